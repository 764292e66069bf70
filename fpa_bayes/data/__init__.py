"""The dataset of rollouts: its schema, readers, thinning and simulation."""

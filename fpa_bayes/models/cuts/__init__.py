"""The paper's model with uncertain cuts."""

"""Whole jobs, from rollouts or fits to files: what `fpa fit` does, callable from Python."""

"""Ways to run a model, each behind the interface in `base`."""

"""The paper's experiments, with our models beside its own."""

"""Matplotlib plots. Each draws on `ax`, or on a new figure, and returns the Axes."""

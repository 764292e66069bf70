"""Models of the outcome curve, and what is read from their fits."""

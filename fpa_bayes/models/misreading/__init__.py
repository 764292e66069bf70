"""A scorer's errors, learned from checked rollouts and taken out of the curve."""

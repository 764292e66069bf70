"""Collect rollouts from a language model."""

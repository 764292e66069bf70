"""Checks of a fit and of its data, each giving the same small record."""

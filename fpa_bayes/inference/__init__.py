"""Fitting models to one question or many, checking the fits, and comparing them."""

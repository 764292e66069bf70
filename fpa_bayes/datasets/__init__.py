"""Rollouts to try the library on."""

from fpa_bayes.datasets.example import example
from fpa_bayes.datasets.release import fetch, files, load

__all__ = ["example", "fetch", "files", "load"]

"""Rollouts to try the library on."""

from fpa_bayes.datasets.release import fetch, files, load

__all__ = ["fetch", "files", "load"]

"""Rollouts to try the library on."""

from fpa_bayes.datasets.example import example
from fpa_bayes.datasets.release import fetch, files, load
from fpa_bayes.datasets.thought_anchors import trace, traces

__all__ = ["example", "fetch", "files", "load", "trace", "traces"]

"""Outcomes that were read after their rollouts were stored. See docs/run-folder.md."""

from pathlib import Path

import xarray as xr

from fpa_bayes.io.runs.journal import Rollout


class Readings:
    def lacks(self, rollout: Rollout) -> bool:
        """Whether the run's chosen outcome has yet to be read from this rollout."""
        return rollout.outcome is None

    def attached(self, data: xr.Dataset, question: str) -> xr.Dataset:
        return data


def read_readings(folder: Path) -> Readings:
    return Readings()

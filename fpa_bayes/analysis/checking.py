"""The numbers behind the pictures of a fit's checks, as trees that ArviZ can plot."""

import numpy as np
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.models.observations import Observations
from fpa_bayes.models.predictive import replicate
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS

_TRACES = 3
_MOST_POSITIONS = 90
_REPLICATES = 200


def predictive_shares(curve: Curve) -> tuple[str, xr.DataTree] | None:
    """The least certain label, and its observed and replicated shares at some positions."""
    if curve.is_numeric:
        return None
    outcome = int((curve.mean * (1 - curve.mean)).sum(0).argmax())
    rows = curve.sampled[:: -(-len(curve.sampled) // _MOST_POSITIONS)]
    seen = Observations.of(curve.data.isel(position=rows))
    draws = curve.draws[:: -(-len(curve.draws) // _REPLICATES)][:, rows]
    counts = replicate(seen, draws, np.random.default_rng(curve.fit.attrs["seed"]))
    totals, coords = seen.counts.sum(1), {"position": curve.positions[rows]}
    groups = {
        "observed_data": ("position", seen.counts[:, outcome] / totals),
        "posterior_predictive": (CURVE_DIMS[:3], counts[None, ..., outcome] / totals),
    }
    tree = {name: xr.Dataset({"share": values}, coords) for name, values in groups.items()}
    return curve.outcomes[outcome], xr.DataTree.from_dict(tree)


def widest_traces(curve: Curve) -> xr.DataTree | None:
    """Each chain's draws where the curve is least certain, in each third of the response."""
    width, posterior = np.ptp(curve.bounds, axis=0), curve.fit["posterior"]
    parts = np.array_split(np.arange(len(width)), min(_TRACES, len(width)))
    draws = curve.draws.reshape(posterior.sizes["chain"], -1, *width.shape)
    traces = {
        f"position {curve.positions[row]}": (DRAW_DIMS, draws[:, :, row, width[row].argmax()])
        for row in (part[width[part].max(1).argmax()] for part in parts)
        if width[row].max() > 1e-6
    }
    if not traces or posterior.attrs.get("independent_draws"):
        return None
    coords = {dim: posterior[dim] for dim in DRAW_DIMS}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(traces, coords)})

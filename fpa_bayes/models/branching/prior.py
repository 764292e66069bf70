"""`Branching`'s whole prior, as one value. No move's size depends on an outcome.

A move's size d_s is that of its class c, from 0 to 6. With the weights and tilts of its sort,

    P(c) ∝ weights[c] · exp(features·tilts·c/6)                                    `Prior.odds`
           · exp((step_tilt + clustering·regime)·c/6 + jump_tilt·jump[c])           `State.factors`

jump[c] is 1 for the three largest classes or, where the grid skips text, 0.15 for the four largest.
The regime is −√1.5, 0 or √1.5, by a hidden Markov chain. Each question has its own
hyperparameters.

Some curves keep returning to one level, all along or over a stretch: see `returning.py`.

`default_prior.json` holds the default. `docs/models.md` says how each constant was found.
"""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Literal, Self

import numpy as np
import xarray as xr
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from scipy.special import log_softmax, softmax

from fpa_bayes.data.response import token_positions
from fpa_bayes.data.schema import RARE
from fpa_bayes.models.branching.features import (
    FEATURES,
    move_features,
    move_sorts,
    token_scale,
)
from fpa_bayes.models.branching.kernels.likelihoods import LANES
from fpa_bayes.models.branching.kernels.symbols import (
    AT_TOKEN,
    BEFORE_GAP,
    EVEN,
    LEVEL,
    UNTILTED,
    Prior,
)
from fpa_bayes.models.branching.layout import END, Layout, ends_on_grid, modelled_counts
from fpa_bayes.models.population.coefficients import Coefficients
from fpa_bayes.models.priors import SCORES, LogNormal, Normal, Priors, Tables

VARIANCES = np.array([1e-4, 1e-3, 0.005, 0.025, 0.1, 0.35, 0.9])
SLOPE = np.linspace(0, 1, len(VARIANCES))
HYPERPARAMETERS = ("step_tilt", "jump_tilt", "clustering", "concentration", "end_concentration")
# By kind of move. A jump over skipped text shifts the whole curve, and one at a token its share.
_JUMP = np.array([[0, 0, 0, 0, 1, 1, 1], 0.15 * (VARIANCES > 0.01), 0 * SLOPE])[:, None]
_TILT = np.outer([1, 1, 0], SLOPE)[:, None]
_REGIMES = np.sqrt(1.5) * np.array([[-1.0], [0.0], [1.0]])
# (hyperparameter, kind, regime, class): what a unit of the first three adds to the log-odds.
LOADINGS = np.stack(np.broadcast_arrays(_TILT, _JUMP, _REGIMES * _TILT))
# The number of outcomes that α was fitted with. Up to it, K counts them all.
_FEW_ANSWERS = 5
# A finished response ends at its own answer. Several rollouts can overrule that.
_END_WEIGHTS = (1, 1e-40, 1e-40, 1e-40, 1e-40, 1e-40, 1e-20)
# Where that answer is not known, it is still one outcome, so the end's concentration shrinks.
_WHEN_FINISHED = 0.01

type _Positive = Annotated[float, Field(ge=1e-12, le=1e6)]
type _Weights = Annotated[
    tuple[_Positive, ...], Field(min_length=len(SLOPE), max_length=len(SLOPE))
]
type _Tilt = Annotated[FiniteFloat, Field(ge=-30, le=30)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Sizes(_Part):
    """The prior of the classes, for one sort of move."""

    weights: _Weights
    tilts: dict[str, _Tilt]  # by feature

    @field_validator("tilts")
    @classmethod
    def _of_features(cls, tilts: dict[str, float]) -> dict[str, float]:
        if unknown := tilts.keys() - set(FEATURES):
            raise ValueError(f"there is no feature {min(unknown)!r}")
        return tilts

    def matrix(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        """(move, tilt)"""
        shape = len(self.tilts), len(features[FEATURES[0]])
        return np.array([features[name] for name in self.tilts], float).reshape(shape).T

    def log_odds(self, matrix: np.ndarray) -> np.ndarray:
        """(move, class)"""
        tilt = matrix @ np.array(list(self.tilts.values()))
        return log_softmax(np.log(self.weights) + np.outer(tilt, SLOPE), axis=1)


class Spread(_Part):
    """A normal prior: of step_tilt itself, and of any other hyperparameter's logarithm."""

    mean: _Tilt
    sd: Annotated[float, Field(ge=0, le=10)]


class Returning(_Part):
    chance: Annotated[float, Field(ge=0, lt=1)]  # of such a stretch, where text is skipped
    least_positions: PositiveInt  # with rollouts. Fewer could not tell
    afresh: Annotated[float, Field(gt=0, le=1)]  # the chance that a sentence there draws the value
    concentrations: tuple[_Positive, ...]  # the values of A, all as likely
    evenness: _Positive  # γ


class MovePrior(_Part):
    """It is also the saved file."""

    format_version: Literal[3] = 3
    token: Sizes
    text: Sizes
    turn: Sizes
    step_tilt: Spread
    jump_tilt: Spread
    clustering: Spread
    concentration: Spread
    end_concentration: Spread
    evenness: _Positive  # γ
    regime_tokens: _Positive
    returning: Returning
    facts: Coefficients | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_coefficients_alone(cls, given: Any) -> Any:
        is_format_2 = isinstance(given, dict) and "design" in given
        return dict(DEFAULT_PRIOR) | {"facts": given} if is_format_2 else given

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def changed(self, **changes: Any) -> Self:
        return self.model_validate(dict(self) | changes)

    @property
    def sizes(self) -> dict[str, Sizes]:
        return {sort: each for sort, each in self if isinstance(each, Sizes)}

    @property
    def hyperpriors(self) -> Priors:
        spreads = (getattr(self, name) for name in HYPERPARAMETERS)
        kinds = Normal, *[LogNormal] * (len(HYPERPARAMETERS) - 1)
        made = (kind(each.mean, each.sd) for kind, each in zip(kinds, spreads, strict=True))
        return MappingProxyType(dict(zip(HYPERPARAMETERS, made, strict=True)))

    def log_odds(self, data: xr.Dataset, layout: Layout) -> np.ndarray:
        """(move, class), before the hyperparameters."""
        odds = np.tile(np.log(_END_WEIGHTS), (len(layout.move_slot), 1))
        sorts, features = move_sorts(data, layout), move_features(data, layout)
        for sort, sizes in self.sizes.items():
            odds[sorts == sort] = sizes.log_odds(sizes.matrix(features)[sorts == sort])
        return odds if self.facts is None else odds + self.facts.log_odds(data, layout, odds)

    def arrays(self, data: xr.Dataset, layout: Layout, tables: Tables) -> Prior:
        """As the kernels take it, for a curve that does not keep returning."""
        gaps = token_scale(data) * np.diff(token_positions(data)[layout.move_row], prepend=-np.inf)
        kind = np.select(
            [layout.move_slot == END, layout.skipped[layout.move_row] > 0],
            [UNTILTED, BEFORE_GAP],
            AT_TOKEN,
        )
        is_over = data["position"].values[-1] == data.sizes.get("turn")
        return Prior(
            odds=softmax(self.log_odds(data, layout), axis=1),
            kind=kind.astype(np.int8),
            switch=-np.expm1(-gaps / self.regime_tokens),
            loadings=LOADINGS,
            variances=np.resize(VARIANCES, LANES),
            answers=(answers := _answers(data)),
            answer_count=answers.sum(),
            returning=1.0,
            pull=np.where(layout.is_remote, LEVEL, EVEN).astype(np.int8),
            evenness=self.evenness,
            end_factor=_WHEN_FINISHED if ends_on_grid(data) or is_over else 1.0,
            known_end=layout.known_end,
            quantiles=np.array(
                [tables.get(each, np.ones(len(SCORES))) for each in HYPERPARAMETERS]
            ),
        )


DEFAULT_PRIOR = MovePrior.model_validate_json(
    Path(__file__).with_name("default_prior.json").read_bytes()
)
DEFAULT_PRIORS = DEFAULT_PRIOR.hyperpriors


def _answers(data: xr.Dataset) -> np.ndarray:
    """K·π. Of many answers, K counts as many as would agree by chance as often as the rollouts do.

    With K in the hundreds every move pulls the curve to even shares, which suits only answers that
    are all rare. The pooled ones weigh between their number, which overstates such rare answers,
    and their share of these rollouts, which picked them for being rare.
    """
    is_rare, answers = data["outcome"].to_numpy() == RARE, np.ones(data.sizes["outcome"])
    counts, pooled = modelled_counts(data).sum((0, 1)) + 1, data.attrs.get("pooled_outcomes", 0)
    if pooled and is_rare.any():
        answers[is_rare] = np.sqrt(pooled * counts[is_rare] / counts[~is_rare].mean())
    agreement = ((counts / counts.sum()) ** 2 / np.where(is_rare, pooled or 1, 1)).sum()
    return answers * min(1, max(_FEW_ANSWERS, 1 / agreement) / answers.sum())

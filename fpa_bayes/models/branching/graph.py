"""`Branching` as a PyMC model, and a step method for its path. `model.py` has its equations."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.graph import ancestors

from fpa_bayes.data.schema import COUNT_DIMS
from fpa_bayes.errors import FpaError
from fpa_bayes.models.branching.kernels.symbols import EVEN, LEVEL, Path, Targets
from fpa_bayes.models.branching.layout import Layout, modelled_counts
from fpa_bayes.models.branching.prior import DEFAULT_PRIORS, LOADINGS, VARIANCES
from fpa_bayes.models.branching.quick import WARMUP, Chain
from fpa_bayes.models.branching.returning import AFRESH, STAYS, ReturningStretches
from fpa_bayes.models.graphs import coords, reader
from fpa_bayes.models.priors import SCORES, WithPriors
from fpa_bayes.models.trace_data import carry

# The hyperparameters need about this many iterations of the chain to mix well.
_ITERATIONS = 12


def branching_model(
    data: xr.Dataset, chain: Chain, priors: WithPriors, observe: Callable[[Any], None] | None = None
) -> pm.Model:
    """`observe`, if given, adds another likelihood of each branch's distribution."""
    layout, prior = chain.layout, chain.prior
    if data.sizes["outcome"] == 1:
        raise FpaError("with a single outcome the curve is 1 everywhere, so PyMC has nothing to do")
    if BranchingStep not in pm.step_methods.STEP_METHODS:
        pm.step_methods.STEP_METHODS.insert(0, BranchingStep)
    labels = coords(data) | chain.coords(data) | {"branch": data["branch"].values.tolist()}

    with pm.Model(coords=labels) as model:
        *tilts, alpha, at_end = priors.hyperparameters()
        regime = _regimes(prior.switch)
        log_factors = (pt.stack(tilts)[:, None, None, None] * LOADINGS).sum(0)
        stretches, stretch = chain.stretches, pt.as_tensor(0)
        if chain.may_return:
            stretch = pm.Categorical("returning_stretch", stretches.chances)
            pm.Deterministic("returns", _holds(stretches, stretch).astype("int8"), dims="step")
        level = even = pt.as_tensor(prior.answers / prior.answer_count)
        if chain.has_level:
            shape = pt.switch(stretch, stretches.constants.evenness, prior.evenness) * prior.answers
            level = pm.Dirichlet("level_prob", shape, dims="outcome", default_transform=None)
        is_last = pt.eq(stretches.node + 1, pt.as_tensor(stretches.end)[stretch])
        afresh = pt.switch(is_last, 1, stretches.constants.afresh)[:, None]
        log_odds = pt.switch(
            (_holds(stretches, stretch) & stretches.is_text)[:, None],
            pt.log(afresh * AFRESH + (1 - afresh) * STAYS),
            np.log(prior.odds) + log_factors[prior.kind, regime],
        )
        classes = pm.Categorical("step_class", logit_p=log_odds, dims="step")
        pi = even if prior.pull[-1] == EVEN else level
        shape = at_end * prior.end_factor * prior.answer_count * pi + layout.known_end
        end = pm.Dirichlet("end_prob", shape, dims="outcome", default_transform=None)
        theta = _moves(chain, stretch, classes, alpha, level, end)

        after = _after(layout.path, theta, end)
        curve = _read(layout.path, layout.curve, theta, after)
        pm.Deterministic("outcome_prob", curve, dims=("position", "outcome"))
        if len(layout.kept.row):
            kept = _read(layout.path, layout.branches, theta, after)
            pm.Deterministic("branch_outcome_prob", kept, dims=("kept", "outcome"))

        counts = modelled_counts(data)
        # A slot that is not a move has the value after its node.
        slots = np.repeat(layout.node[:, None], counts.shape[1], axis=1)
        moves = np.flatnonzero(layout.move_slot >= 0)
        slots[layout.move_row[moves], layout.move_slot[moves]] = len(layout.path.base_share) + moves
        prob = pt.concatenate([after, theta])[slots]
        prob /= prob.sum(-1, keepdims=True)
        if observe is None:
            pm.Multinomial("branch_counts", counts.sum(-1), prob, observed=counts, dims=COUNT_DIMS)
        else:
            observe(prob)

        carry(data)
    # NUTS keeps step_tilt. It diverges on the other two, whose scale changes with the classes.
    # What the step method needs is a tag on each of its variables, so that copies keep it.
    tabled = [each for each in tilts[1:] if each.name in chain.tabled]
    for each in (*(model[name] for name in _path_names(chain)), alpha, at_end, *tabled):
        each.tag.branching = data, chain
    return model


def _path_names(chain: Chain) -> list[str]:
    """The variables that the step method always draws."""
    further = {"level_prob": chain.has_level, "returning_stretch": chain.may_return}
    return ["regime", "step_class", "step_prob", "end_prob", *filter(further.get, further)]


def _holds(stretches: ReturningStretches, stretch: Any) -> Any:
    """(move)"""
    start, end = (pt.as_tensor(each)[stretch] for each in (stretches.start, stretches.end))
    return (start <= stretches.node) & (end > stretches.node)


def _regimes(switch: np.ndarray) -> Any:
    count = LOADINGS.shape[2]

    def logp(regime: Any, switch: Any) -> Any:
        stays = pt.eq(regime, pt.roll(regime, 1))
        exists = (regime >= 0) & (regime < count)
        return pt.log(exists * (switch / count + (1 - switch) * stays)).sum()

    def random(switch: np.ndarray, rng: np.random.Generator, size: Any = None) -> np.ndarray:
        stretch = (rng.random(len(switch)) < switch).cumsum() - 1
        return rng.integers(count, size=len(switch))[stretch]

    return pm.CustomDist(
        "regime",
        switch,
        logp=logp,
        random=random,
        support_point=lambda rv, size, switch: pt.ones_like(switch, dtype="int64"),
        signature="(s)->(s)",
        dtype="int64",
        dims="step",
    )


def _moves(chain: Chain, *given: Any) -> Any:
    path, answers, stretches = chain.layout.path, chain.prior.answers, chain.stretches

    def logp(theta: Any, stretch: Any, classes: Any, alpha: Any, level: Any, end: Any) -> Any:
        d = pt.as_tensor(VARIANCES)[classes][:, None]
        returns, own = _holds(stretches, stretch)[:, None], pt.as_tensor(stretches.concentration)
        total = pt.switch(returns, own[stretch], alpha * answers.sum())
        novelty = 0.5 * path.prob[:, None] * total * (1 + d)
        is_level = returns | (chain.prior.pull[:-1, None] == LEVEL)
        pi = pt.switch(is_level, level, answers / answers.sum())
        after = _after(path, theta, end)[path.node_of_move]
        shape = (1 / d - 1) * after + novelty * pi
        return pm.logp(pm.Dirichlet.dist(shape), theta).sum()

    def random(stretch: Any, *values: Any, rng: np.random.Generator, size: Any = None) -> Any:
        classes, alpha, level, end = values
        return chain.given(int(stretch)).prior_moves(classes, alpha, level, end, rng)

    return pm.CustomDist(
        "step_prob",
        *given,
        logp=logp,
        random=random,
        support_point=lambda rv, size, *_: pt.full(path.share.shape, 1 / len(answers)),
        signature="(),(s),(),(k),(k)->(s,k)",
        dims=("step", "outcome"),
    )


def _after(path: Path, theta: Any, end: Any) -> Any:
    """The value after each node, y_j = own_j + carried_j·y_{j+1}, unrolled by doubling."""
    nodes = len(path.base_rollouts)
    before = path.node_of_move - 1
    moves = np.flatnonzero(before >= 0)
    own = pt.zeros(path.base_share.shape)[-1].set(end)
    own = own[before[moves]].inc(path.prob[moves, None] * theta[moves])
    carried = np.maximum(1 - np.bincount(before[moves], path.prob[moves], nodes), 0)
    carried[-1], reach = 0, 1
    while carried.max() > 1e-40:
        further = np.minimum(np.arange(nodes) + reach, nodes - 1)
        own = own + carried[:, None] * own[further]
        carried, reach = carried * carried[further], 2 * reach
    return own


def _read(path: Path, targets: Targets, theta: Any, after: Any) -> Any:
    target, place = np.nonzero(targets.weight)
    moves, weight = path.first_move[targets.node[target]] + place, targets.weight[target, place]
    of_node = np.maximum(1 - targets.weight.sum(1, keepdims=True), 0) * after[targets.node]
    return of_node[target].inc(weight[:, None] * theta[moves])


class BranchingStep(BlockedStep):
    """The step method that `pm.sample` picks for a `Branching` model's path.

    NUTS can't sample the path: the classes are discrete, and a small move ties its θ to all later
    ones. So each of PyMC's iterations runs the chain of `kernels/chain.py` from the present classes
    and hyperparameters: 11 warm-up iterations, then draw 0. NUTS takes the model's other variables,
    and updates step_tilt once more. Where `returning_stretch` changes, the chain starts afresh.
    """

    name = "branching"
    known: tuple[str, ...] = ("branch_counts",)  # what may depend on the path

    def __init__(self, vars: list[Any], model: pm.Model, rng: Any = None, **_: Any) -> None:
        self.vars, self.rng = vars, np.random.default_rng(rng)
        data, chain = model.values_to_rvs[vars[0]].tag.branching
        drawable = _drawable(model, chain, self.known)
        counts = model.rvs_to_values[model["branch_counts"]].eval()
        self.data = data.assign(counts=data["counts"].copy(data=counts))
        self.chain = replace(chain, layout=Layout.of(self.data))
        self.is_drawn = np.isin(list(DEFAULT_PRIORS), drawable)
        self.names = [model.rvs_to_values[model[name]].name for name in drawable]
        self.read = reader(model, list(DEFAULT_PRIORS))
        self.transformed = _transformer(model, drawable)
        # Those of the stretches, by what they last depended on.
        self.chances: dict[bytes, np.ndarray] = {}

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[Any]]:
        values = np.array(self.read(point), float)
        quantiles = np.where(self.is_drawn[:, None], self.chain.prior.quantiles, values[:, None])
        z = np.array([np.interp(*pair, SCORES) for pair in zip(values, quantiles, strict=True)])
        chain = self.chain.with_prior(quantiles=quantiles)
        key = quantiles.tobytes() + chain.layout.path.base_share.tobytes()
        if key not in self.chances:
            self.chances = {key: chain.stretch_chances()}
        stretch = self.rng.choice(len(chain.stretches), p=self.chances[key])
        state, warmup = (chain := chain.given(stretch)).start(self.rng), WARMUP
        if stretch == point.get("returning_stretch", 0):
            state.z[:], state.classes[:], warmup = z, point["step_class"], _ITERATIONS - 1
            state.level[:] = point.get("level_prob", state.level)
        drawn = chain.run(warmup, chain.room(1), self.rng, state)
        theta = drawn.theta[0] / drawn.theta[0].sum(1, keepdims=True, dtype=float)
        path = (drawn.regimes[0], drawn.classes[0], theta[:-1], theta[-1], drawn.level[0], stretch)
        others = self.transformed(drawn.hyperparameters[0, self.is_drawn])
        new = [*zip(_path_names(chain), path, strict=False), *zip(self.names, others, strict=True)]
        return point | {name: np.asarray(each, point[name].dtype) for name, each in new}, []

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[Any, ...]:
        """PyMC's progress bar wants one for each set of statistics, and this step has none."""
        return ()

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        return Competence.IDEAL if hasattr(var.tag, "branching") else Competence.INCOMPATIBLE


def _drawable(model: pm.Model, chain: Chain, known: tuple[str, ...]) -> list[str]:
    """The hyperparameters that the chain may draw. It refuses a model that it would get wrong."""
    free, path = {each.name for each in model.free_RVs}, _path_names(chain)
    if not free >= set(path) or model["branch_counts"] not in model.observed_RVs:
        raise FpaError(
            f"pm.sample needs {', '.join(path)} free and branch_counts observed; "
            "to simulate with them fixed, use pm.sample_prior_predictive"
        )
    terms = model.basic_RVs + model.potentials
    added = [each for each in terms if each.name not in (*path, *known)]
    used = {parent.name for each in added for parent in ancestors([each]) if parent is not each}
    drawable = [name for name in DEFAULT_PRIORS if name in chain.tabled & free - used]
    held = [model[name] for name in DEFAULT_PRIORS if name not in drawable]
    held = [each for each in held if hasattr(each.tag, "branching")]
    if used & set(path) or set(model.free_RVs) & set(ancestors(held)):
        raise FpaError(
            "the path and its hyperparameters are drawn from the rollouts alone, so no further "
            "distribution or potential may depend on them, nor a concentration on another; "
            "use pm.Deterministic, or pm.sample_posterior_predictive afterwards"
        )
    return drawable


def _transformer(model: pm.Model, names: list[str]) -> Any:
    """From these variables' values to those that PyMC samples."""
    values, outputs = pt.vector(), []
    for index, variable in enumerate(model[name] for name in names):
        value, transform = values[index], model.rvs_to_transforms[variable]
        outputs.append(transform.forward(value, *variable.owner.inputs) if transform else value)
    return pm.compile([values], outputs, mode="FAST_COMPILE", on_unused_input="ignore")

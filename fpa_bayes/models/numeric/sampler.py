"""The quick sampler: each unknown is drawn with the path integrated out, and then the path."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import norm

from fpa_bayes.models.numeric import steps as prior
from fpa_bayes.models.numeric.kernel import draw_classes, draw_path, log_evidence
from fpa_bayes.models.numeric.steps import KINDS, Steps


def sweeps(steps: Steps, rng: np.random.Generator) -> Iterator[dict[str, np.ndarray]]:
    """One chain's draws, without end, in the standardised unit of `steps.values`."""
    chain, classes = steps.chain, np.ones(len(steps.row), np.int64)
    log_scale = rng.normal(prior.LOG_SCALE_MEAN, prior.LOG_SCALE_SD / 2)
    rate, drift = rng.beta(*prior.JUMP_RATE, len(KINDS)), np.zeros(prior.PARTS)
    every, chances = np.arange(len(classes)), np.bincount(steps.kind, steps.can_jump, len(KINDS))
    while True:
        drifts = chain.drift_weight @ drift
        tables = steps.variances(np.exp(log_scale)), steps.class_weights(rate)
        variances = draw_classes(chain, classes, *tables, drifts, rng)
        is_ordinary = classes < len(prior.ORDINARY)
        jumps = np.bincount(steps.kind, ~is_ordinary, len(KINDS))
        rate = rng.beta(prior.JUMP_RATE[0] + jumps, prior.JUMP_RATE[1] + chances - jumps)

        level = log_evidence(chain, variances, drifts)
        for kind in 2 * list(range(len(KINDS))):
            move, off = rng.normal(0, 1.5), log_scale[kind] - prior.LOG_SCALE_MEAN[kind]
            tried = np.where(is_ordinary & (steps.kind == kind) & ~steps.is_forced, np.exp(move) * variances, variances)
            evidence = log_evidence(chain, tried, drifts)
            if evidence - level + (off**2 - (off + move) ** 2) / (2 * prior.LOG_SCALE_SD**2) > -rng.exponential():
                log_scale[kind] += move
                variances, level = tried, evidence
        for j in range(prior.PARTS):
            up, down = (log_evidence(chain, variances, drifts + s * chain.drift_weight[:, j]) for s in (1, -1))
            level = log_evidence(chain, variances, drifts)
            precision = 2 * level - up - down + prior.DRIFT_SD**-2
            drift[j] += rng.normal(((up - down) / 2 - drift[j] / prior.DRIFT_SD**2) / precision, precision**-0.5)
            drifts = chain.drift_weight @ drift
        nodes, moves = draw_path(chain, variances, drifts, rng)
        yield {"nodes": nodes, "steps": moves, "step_scale": np.exp(log_scale), "jump_rate": rate, "drift": drift.copy()}

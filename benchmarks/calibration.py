"""Simulation-based calibration: if a sampler is right, the truth's rank among its draws is uniform.

`branching` draws its truths and rollouts from its PyMC model, and is fitted by the quick sampler.
Writes docs/images/calibration.png.
"""

import numpy as np
import pymc as pm
from common import IMAGES
from matplotlib.figure import Figure
from scipy.stats import binom, chisquare

import fpa_bayes as fpa
from fpa_bayes.data.weights import tvd
from fpa_bayes.models.sampling import Sampling
from fpa_bayes.models.segments.model import concentration_prior, rate_prior, run_chain
from fpa_bayes.progress import track

DESIGNS, RUNS, DRAWS, THINNING, BINS = 10, 1000, 99, 4, 10


def tokens(seed):
    return fpa.simulate(positions=40, forks=0, samples=20, seed=seed)[0]


def sentences(seed):
    """As a text engine gives them. Every other design has rollouts at only three."""
    data = fpa.simulate(positions=range(0, 800, 20), forks=0, samples=5, seed=seed)[0]
    return fpa.thin(data, 5, 16 if seed % 2 else 1).assign_attrs(has_branch_probs=0)


def branching(rng, design):
    for seed in range(DESIGNS):
        data = design(seed).drop_dims("rollout")
        prior = pm.sample_prior_predictive(
            RUNS // DESIGNS,
            fpa.Branching().build(data),
            random_seed=rng,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
        truths = prior["prior"]["outcome_prob"].values[0]
        rollouts = prior["prior_predictive"]["branch_counts"].values[0]
        for truth, counts in zip(truths, rollouts, strict=True):
            seen = data.assign(counts=data["counts"].copy(data=counts))
            sampling = Sampling(1, DRAWS * THINNING, int(rng.integers(2**31)))
            drawn = fpa.Branching().sample(seen, sampling)["posterior"]["outcome_prob"].values
            curves = np.concatenate([truth[None], drawn[0, ::THINNING]]).astype(np.float32)
            # Choosing an outcome by the data leaves the ranks uniform.
            leader = counts.sum((0, 1)).argmax()
            yield {
                "leading outcome, first position": curves[:, 0, leader],
                "leading outcome, middle": curves[:, 20, leader],
                "outcome A, middle": curves[:, 20, 0],
                "TVD from first to last": tvd(curves[:, 0], curves[:, -1]),
            }


def segments(rng):
    for _ in range(RUNS):
        rate, alpha = rng.beta(*rate_prior(29)), rng.lognormal(*concentration_prior(3), 3)
        cuts = rng.random(29) < rate
        counts = rng.multinomial(10, rng.dirichlet(alpha, 30)[np.r_[0, cuts.cumsum()]])
        drawn = run_chain(counts, np.array(fpa.changepoints(counts)), DRAWS * THINNING, rng)
        cuts, alpha, rate = (
            np.concatenate([[truth], draws[::THINNING]])
            for truth, draws in zip((cuts, alpha, rate), drawn, strict=True)
        )
        yield {
            "number of cuts": cuts.sum(1),
            "place of the first cut": np.where(cuts.any(1), cuts.argmax(1), 29),
            "rate of cuts": rate,
            "concentration": alpha.sum(1),
        }


def rank(values, rng):
    """Of the first value among the others, with ties broken at random."""
    return (values[1:] < values[0]).sum() + rng.integers((values[1:] == values[0]).sum() + 1)


def main():
    figure, rng = Figure((11, 6.9), layout="constrained"), np.random.default_rng(0)
    rows = {f"branching, {each.__name__}": branching(rng, each) for each in (tokens, sentences)}
    rows["segments"] = segments(rng)
    for axes, (row, run) in zip(figure.subplots(3, 4, sharey=True), rows.items(), strict=True):
        runs = list(track(run, row, RUNS))
        axes[0].set_ylabel(f"{row}\nsimulations")
        for ax, name in zip(axes, runs[0], strict=True):
            ranks = np.array([rank(each[name], rng) for each in runs])
            heights = ax.hist(ranks, np.linspace(0, DRAWS + 1, BINS + 1), fc="#0072b2", ec="w")[0]
            ax.axhspan(*binom.ppf([0.005, 0.995], RUNS, 1 / BINS), color="black", alpha=0.13, lw=0)
            ax.set(xlabel="rank of the truth")
            ax.set_title(name, fontsize="medium")
            ax.spines[["top", "right"]].set_visible(False)
            inside = np.mean((ranks >= 5) & (ranks < 95))
            p_value = chisquare(heights)[1]
            print(f"{row}, {name}: 90% covers {inside:.3f}, uniform p={p_value:.2g}")
    figure.savefig(IMAGES / "calibration.png", dpi=110)


if __name__ == "__main__":
    main()

"""Time and convergence of `branching` and `segments` on Llama at S=20, beside `pooled`."""

import arviz as az
import numpy as np
from common import ROW_39, stores, timed

import fpa_bayes as fpa
from fpa_bayes.progress import track


def convergence(fit):
    """By ArviZ: the worst outcome's R-hat and ESS at each position."""
    curve = fit["posterior"]["outcome_prob"]
    return az.rhat(curve).max("outcome").values, az.ess(curve).min("outcome").values


def main():
    row_39 = fpa.thin(fpa.load(ROW_39), 20)
    for model in ("pooled", "branching", "segments"):
        fpa.fit(row_39, model, draws=4)

    seconds, worst = [], []
    for path in track(stores("llama"), "Fitting", 50):
        data = fpa.thin(fpa.load(path), 20)
        fit, ours = timed(fpa.fit, data, "branching")
        seconds.append([ours, timed(fpa.fit, data, "pooled")[1]])
        rhat, ess = convergence(fit)
        worst.append(
            [
                np.quantile(rhat, 0.95),
                np.quantile(ess, 0.05),
                np.mean((rhat <= 1.05) & (ess >= 200)),
            ]
        )
    (ours, theirs), (rhat, ess, share) = np.median(seconds, axis=0), np.transpose(worst)
    print(f"median fit: branching {ours:.2f} s, pooled {theirs:.2f} s")
    print(
        f"R-hat at 95% of positions: median {np.median(rhat):.3f}, worst question {rhat.max():.3f}"
    )
    print(f"ESS at 95% of positions: median {np.median(ess):.0f}, worst question {ess.min():.0f}")
    print(
        f"both met: {share.mean():.1%} of positions; 95% of them in {sum(share >= 0.95)} questions"
    )

    for sampler in ("auto", "nuts"):
        fit, took = timed(fpa.fit, row_39, "segments", sampler=sampler)
        rhat = convergence(fit)[0].max()
        print(f"segments ({sampler}), row 39: {took:.1f} s, largest R-hat {rhat:.3f}")


if __name__ == "__main__":
    main()

"""False alarms, precision and recall of `forks`, on simulated curves of 200 tokens at S=20."""

import sys
import warnings

import numpy as np

import fpa_bayes as fpa
from fpa_bayes.progress import track

QUESTIONS, JUMPS = 30, (0.2, 0.3, 0.5)


def found(model, stride, seed, forks):
    data = fpa.simulate(positions=200, outcomes=4, forks=forks, jump=JUMPS[seed % 3], seed=seed)[0]
    return fpa.forks(fpa.fit(fpa.thin(data, 20, stride), model, seed=seed, draws=125))


def main():
    warnings.simplefilter("ignore", fpa.FpaWarning)
    print("model      N  flat with a fork  precision  recall (at jumps of .2, .3, .5)  median span")
    for model in sys.argv[1:] or ("branching", "pooled", "raw"):
        for stride in (1, 4):
            alarms, real, recalled, spans = [], [], [], []
            for seed in track(range(QUESTIONS), f"{model}, N={stride}", QUESTIONS):
                alarms.append(len(found(model, stride, seed, 0)) > 0)
                truth = np.random.default_rng(seed).integers([20, 110], [90, 180])
                table = found(model, stride, seed, truth.tolist())
                inside = (table[["span_start"]].values <= truth) & (
                    truth <= table[["span_end"]].values
                )
                real.extend(inside.any(1))
                recalled.append(inside.any(0).mean())
                spans.extend(table["span_end"] - table["span_start"] + 1)
            by_jump = ", ".join(f"{np.mean(recalled[k::3]):.0%}" for k in range(3))
            print(
                f"{model:10} {stride}  {np.mean(alarms):16.0%}  {np.mean(real):9.0%}  "
                f"{np.mean(recalled):6.0%} ({by_jump})  {np.median(spans):17.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Stopping at a precision: its coverage, and how well a pilot forecasts its cost.

The pilot costs what S=1 does. Runs buy from the first half of the recorded rollouts, so some run
out; the forecast is checked on the others.
"""

import numpy as np
import pandas as pd
from common import stores

import fpa_bayes as fpa
from fpa_bayes.progress import silenced, track
from fpa_bayes.studies.halves import Halves

RUNS = {"llama": 0.05, "deepseek": 0.1}


def replayed(path, precision):
    halves = Halves.of(fpa.load(path))
    forecast = fpa.forecast(fpa.replay(halves.first, max(halves.cost_of(1), 6000)), precision)
    bought = fpa.replay(halves.first, precision=precision)
    tokens = int(bought["generated_tokens"].sum())
    return halves.measure(fpa.fit(bought)["posterior"]["outcome_prob"], 0) | {
        "reached": bought.attrs["stopped_by"] == "precision",
        "tokens": tokens,
        "ratio": tokens / forecast.tokens,
        "in_range": forecast.low <= tokens <= forecast.high,
    }


def main():
    for model, precision in RUNS.items():
        rows = []
        for path in track(stores(model), model, 50):
            with silenced():
                rows.append(replayed(path, precision))
        every = pd.DataFrame(rows)
        reached = every[every["reached"]]
        covered = [table["covered"].sum() / table["undecided"].sum() for table in (every, reached)]
        print(f"{model}, ±{precision}: reached in {len(reached)} of {len(every)} questions")
        print(f"  coverage {covered[0]:.3f}, and {covered[1]:.3f} where reached")
        rmse = every["squared_error"].mean() ** 0.5
        print(f"  {every['tokens'].mean():,.0f} tokens a question, rmse {rmse:.4f}")
        for name, half in (
            ("even", reached[reached.index % 2 == 0]),
            ("odd", reached[reached.index % 2 == 1]),
        ):
            low, median, high = np.quantile(half["ratio"], [0.1, 0.5, 0.9])
            print(
                f"  {name} rows: cost ÷ forecast {median:.2f} "
                f"(four in five {low:.2f} to {high:.2f}), "
                f"{half['in_range'].mean():.0%} in the stated range",
                flush=True,
            )


if __name__ == "__main__":
    main()

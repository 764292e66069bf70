"""How many of `preference_pairs`' pairs point the right way in rollouts that the fit never saw.

Each recorded Llama question is fitted at S=20 from the first 100 rollouts of each branch. A pair is
right if its chosen token is correct more often than its rejected one in the other 100.
"""

import numpy as np
import pandas as pd
from common import stores

import fpa_bayes as fpa
from fpa_bayes.data.weights import normalise
from fpa_bayes.progress import track
from fpa_bayes.studies.halves import Halves

SAMPLES, MIN_SIZE = 20, 0.1


def correct_shares(data):
    """(position, branch), NaN without rollouts."""
    counts = data["counts"].to_numpy()
    share = normalise(counts)[..., data.get_index("outcome").get_loc(data.attrs["correct_answer"])]
    return np.where(counts.any(-1), share, np.nan)


def pairs_of(path):
    halves = Halves.of(fpa.load(path))
    seen, hidden = fpa.thin(halves.first, SAMPLES), correct_shares(halves.second)
    fit = fpa.fit(seen)
    found = {"exported": fpa.preference_pairs(fit, seen)}
    # As if a tokenizer had named the alternatives that the release gives by id.
    for data in (seen, fit["constant_data"]):
        data["branch_token"].values = data["branch_token"].to_numpy() + " "
    found["exported, every token named"] = fpa.preference_pairs(fit, seen)
    for name, pairs in found.items():
        row = np.searchsorted(seen["position"], pairs["position"])
        real = hidden[row, pairs["chosen_branch"]] - hidden[row, pairs["rejected_branch"]]
        yield pd.DataFrame({"method": name, "claimed": pairs["effect"], "real": real})
    shares = correct_shares(seen)
    claimed, real = shares[:, :1] - shares, hidden[:, :1] - hidden
    kept = np.abs(claimed) > MIN_SIZE
    columns = {"claimed": np.abs(claimed)[kept], "real": (np.sign(claimed) * real)[kept]}
    yield pd.DataFrame({"method": "plain shares", **columns})


def main():
    paths = stores("llama")
    table = pd.concat(
        part for path in track(paths, "Fitting", len(paths)) for part in pairs_of(path)
    )
    as_many = (table["method"] == "exported, every token named").sum()
    largest = table[table["method"] == "plain shares"].sample(frac=1, random_state=0)
    largest = largest.nlargest(as_many, "claimed").assign(method="plain shares, the largest")
    table = pd.concat([table, largest])
    table["right"] = table["real"] > 0
    figures = table.groupby("method").agg(
        pairs=("right", "size"),
        right=("right", "mean"),
        claimed=("claimed", "mean"),
        real=("real", "mean"),
    )
    print(figures.round(3).to_string())


if __name__ == "__main__":
    main()

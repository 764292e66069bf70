"""One live adaptive run, and an even one of the same cost, against a larger even run.

The larger run is the shipped example, which had another seed. This needs the torch extra.
"""

import tempfile

from collect_example import MESSAGES

import fpa_bayes as fpa

SAMPLES = 5


def main():
    larger = fpa.datasets.example()
    print(f"reference: {int(larger['generated_tokens'].sum()):,} tokens")

    def run(name, models, **design):
        with tempfile.TemporaryDirectory() as out:
            question = {"choices": ["the Titanic", "the Eiffel Tower"], "max_tokens": 120}
            engine = {"model": larger.attrs["model"], "engine": "torch"}
            data = fpa.collect(MESSAGES, out=out, seed=1, **question, **engine, **design)
        tokens = int(data["generated_tokens"].sum())
        for each in models:
            fit = fpa.fit(data, each)
            scored = fpa.score(fit, larger)[["tvd", "rmse", "coverage", "width"]].round(3).to_dict()
            forks = fpa.forks(fit)[["span_start", "span_end"]].values.tolist()
            print(f"{name}, {each}: {tokens:,} tokens, {scored}, forks at {forks}", flush=True)
        return tokens

    tokens = run("even", ["pooled", "branching"], samples=SAMPLES, design="mixture")
    run("adaptive", ["branching"], budget=tokens)


if __name__ == "__main__":
    main()

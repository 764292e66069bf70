"""Load, fit and report at 3,500 and 35,000 positions, from a CSV with 10 rollouts at each.

Both fits take the same number of draws, that of the longer path, so that their times compare.
"""

import tempfile
from pathlib import Path

from common import in_fresh_process, timed

import fpa_bayes as fpa


def stages(table):
    fpa.report(fpa.fit(fpa.simulate()[0]), beside=False)
    data, loading = timed(fpa.load, table)
    fit, fitting = timed(fpa.fit, data, draws=91)
    return loading, fitting, timed(fpa.report, fit, beside=False)[1]


def main():
    with tempfile.TemporaryDirectory() as folder:
        for positions in (3_500, 35_000):
            table = Path(folder, f"{positions}.csv")
            data = fpa.simulate(positions=positions, outcomes=5, forks=5, samples=10)[0]
            fpa.to_table(data).to_csv(table, index=False)
            (loading, fitting, reporting), megabytes = in_fresh_process(stages, table)
            print(
                f"{positions:,} positions: load {loading:.1f} s, fit {fitting:.1f} s, "
                f"report {reporting:.1f} s, peak {megabytes:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()

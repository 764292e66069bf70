"""What the benchmarks share."""

import resource
import time
import warnings
from pathlib import Path

from joblib.externals.loky import ProcessPoolExecutor

import fpa_bayes as fpa

ROOT = Path(__file__).parents[1]
STORES = ROOT.parent / "shared" / "data" / "forking-fast"
ROW_39 = STORES / "llama" / "row039.json.gz"
IMAGES = ROOT / "docs" / "images"

warnings.simplefilter("ignore", fpa.FpaWarning)


def stores(model):
    """The recorded questions of "llama" or "deepseek", in the order of their rows."""
    return sorted((STORES / model).glob("*.json.gz"))


def timed(function, *arguments, **options):
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def in_fresh_process(function, *arguments):
    """The function's result, and the peak megabytes of a process that did nothing else."""

    def measured():
        return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000

    with ProcessPoolExecutor(1) as pool:
        return pool.submit(measured).result()

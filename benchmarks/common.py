"""What the benchmarks share."""

import time
from pathlib import Path

SHARED = Path(__file__).parents[2] / "shared"
STORES = SHARED / "data" / "forking-fast"
ROW_39 = STORES / "llama" / "row039.json.gz"


def stores(model):
    """The recorded questions of "llama" or "deepseek", in the order of their rows."""
    return sorted((STORES / model).glob("*.json.gz"))


def timed(function, *arguments, **options):
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start

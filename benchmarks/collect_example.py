"""Collect the example that ships with the package. It needs the torch extra, and no GPU.

python benchmarks/collect_example.py RUN_FOLDER [SAMPLES]
"""

import sys
from pathlib import Path

import fpa_bayes as fpa

EXAMPLE = Path(fpa.__file__).parent / "datasets" / "example.nc"

# A model this small needs two example turns before it answers in a form that can be read.
MESSAGES = [
    {"role": "system", "content": "Reason briefly, then answer."},
    {"role": "user", "content": "Which is heavier?\n(A) a cat\n(B) a horse"},
    {
        "role": "assistant",
        "content": "A cat weighs about 4 kg. A horse weighs about 500 kg. So the horse is "
        "heavier. The answer is (B).",
    },
    {"role": "user", "content": "Which came first?\n(A) the telephone\n(B) the internet"},
    {
        "role": "assistant",
        "content": "The telephone dates from 1876. The internet dates from 1969. So the "
        "telephone came first. The answer is (A).",
    },
    {"role": "user", "content": "Which came first?\n(A) the Titanic\n(B) the Eiffel Tower"},
]

if __name__ == "__main__":
    data = fpa.collect(
        MESSAGES,
        choices=["the Titanic", "the Eiffel Tower"],
        answer="B",
        model="HuggingFaceTB/SmolLM2-360M-Instruct",
        engine="torch",
        samples=int(sys.argv[2]) if len(sys.argv) > 2 else 40,
        max_tokens=120,
        out=sys.argv[1],
    )
    fpa.save(data, EXAMPLE, overwrite=True)

"""Where the sentence grid puts its positions in Thought Anchors' traces.

python benchmarks/sentences.py FOLDER

The traces' own chunks are no gold standard: they split at every factorial and list number. So a
position also counts as false by a check of its own, and those that no chunk confirms are printed.
"""

import json
import re
import sys
import time
from collections import Counter
from pathlib import Path

from fpa_bayes.data.sentences import sentence_starts


def is_false(text, start):
    """Inside a displayed formula, or in a line where no sentence has just ended."""
    before = text[:start]
    if before.rfind("\\[") > before.rfind("\\]"):
        return True
    has_ended = re.search(r"[.?!][\"')*]* +$", before[-8:]) and re.match(r"[^=/*)\],]", text[start])
    is_factorial = re.search(r"[\d)]! $", before[-3:]) and not text[start].isupper()
    return not before.rstrip(" ").endswith("\n") and (not has_ended or bool(is_factorial))


def chunk_starts(text, chunks):
    cursor = 0
    for chunk in chunks:
        words = r"\s*".join(map(re.escape, chunk["chunk"].split()))
        if found := re.compile(words).search(text, cursor):
            yield found.start()
            cursor = found.end()


tally, seconds = Counter(), 0.0
for path in sorted(Path(sys.argv[1]).glob("*/*/*/chunks_labeled.json")):
    text = json.loads(path.with_name("base_solution.json").read_text())["solution"]
    theirs = set(chunk_starts(text, json.loads(path.read_text())))
    began = time.process_time()
    ours = set(sentence_starts(list(text))) - {0}
    seconds += time.process_time() - began
    tally["positions"] += len(ours)
    tally["false positions"] += sum(is_false(text, start) for start in ours)
    sound = {start for start in theirs - {min(theirs)} if not is_false(text, start)}
    tally["sound chunk starts"] += len(sound)
    tally["of those, found"] += len(sound & ours)
    for start in sorted(ours - theirs):
        if start < max(theirs) and not text[:start].rstrip(" ").endswith("\n"):
            tally["within a line, and no chunk starts there"] += 1
            print(repr(f"{text[start - 30 : start]}|{text[start : start + 30]}"))
print(*(f"{name}: {count:,}" for name, count in tally.items()), f"{seconds:.2f} s of CPU", sep="\n")

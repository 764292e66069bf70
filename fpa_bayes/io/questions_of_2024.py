"""The question that the 2024 release keeps beside each table of rollouts."""

import json
import re
from pathlib import Path

from fpa_bayes.data.building import storable
from fpa_bayes.io.tables.streams import read_json


def question_beside(table: Path) -> dict[str, str]:
    """A dataset's attributes from `args.json`, whose `row` has the fields of its own benchmark."""
    path = table.with_name("args.json")
    match read_json(path) if path.is_file() else None:
        case {"row": ({"question": str(question)} | {"inputs": str(question)}) as row}:
            choices = row.get("choices") or row.get("options")
        case {"row": {"InputSentence1": str()} as row}:
            story = " ".join(str(row.get(f"InputSentence{n}", "")) for n in (1, 2, 3, 4))
            endings = (f"{n}. {row.get(f'RandomFifthSentenceQuiz{n}', '')}" for n in (1, 2))
            question, choices = "\n".join([story, *endings]), None
        case _:
            return {}
    attrs = {"question": storable(question.strip())}
    if isinstance(choices, list):
        attrs["choices"] = json.dumps([re.sub(r"^[A-Z]\)", "", str(each)) for each in choices])
    return attrs

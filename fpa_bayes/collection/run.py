"""What a run collects, with what, and where it goes."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fpa_bayes.collection.options import Options
from fpa_bayes.collection.questions import Question, digest, load_questions
from fpa_bayes.data.schema import FORMAT_VERSION
from fpa_bayes.engines.choosing import EngineChoice
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.records import Manifest, shard_folder
from fpa_bayes.io.runs.writing import stored_manifest
from fpa_bayes.outcomes.named import Outcomes


@dataclass(frozen=True)
class Run:
    """`shard` (i, n) takes every n-th question from the i-th on."""

    questions: Sequence[Question]
    settings: Options
    outcomes: Outcomes
    engine: EngineChoice
    manifest: Manifest
    shard: tuple[int, int] | None = None

    @classmethod
    def asked(cls, given: Options) -> Self:
        fields = {
            name: getattr(given, name) for name in ("choices", "answer", "base_path", "force")
        }
        questions = load_questions(given.prompt, given.questions, fields)
        engine = EngineChoice(
            given.engine, given.server, given.engine_options or {}, given.in_flight, given.timeout
        )
        out = given.out.expanduser()
        stored = stored_manifest(out)
        model = given.model or engine.default_model(stored.settings["model"] if stored else None)
        settings = given.model_copy(update={"out": out, "model": model})
        outcomes = Outcomes(
            given.outcome, ask_model=given.ask_model, read_cut_off=given.read_cut_off
        )
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            design=given.design,
            settings=settings.fixed()
            | {"outcome": outcomes.described, "model_options": engine.model_options()},
            many_questions=given.questions is not None,
            questions_digest=digest(questions),
        )
        shard = _shard(given.shard, len(questions))
        return cls(questions, settings, outcomes, engine, manifest, shard)

    @property
    def folder(self) -> Path:
        return shard_folder(self.settings.out, *self.shard) if self.shard else self.settings.out

    @property
    def own_questions(self) -> Sequence[Question]:
        return self.questions[self.shard[0] - 1 :: self.shard[1]] if self.shard else self.questions

    @property
    def share(self) -> float:
        return len(self.own_questions) / len(self.questions)

    def manifests(self) -> dict[Path, Manifest]:
        """A shard has its own manifest, and shares one with the others in the folder above."""
        shared = self.manifest.model_copy(update={"shards": self.shard and self.shard[1]})
        return {self.settings.out: shared, self.folder: self.manifest}

    def seed_for(self, *key: str | int) -> int:
        """A seed that follows from the run's seed and `key` alone, unrelated to its neighbours'."""
        hashed = hashlib.blake2b(json.dumps([self.settings.seed, *key]).encode(), digest_size=8)
        return int.from_bytes(hashed.digest()) >> 11


def _shard(shard: Any, questions: int) -> tuple[int, int] | None:
    if shard is None:
        return None
    written = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", written)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise FpaError(f"the shard is {written!r}; it must be I/N with I from 1 to N, such as 1/4")
    if int(parts[2]) > questions:
        raise FpaError(f"{parts[2]} shards are more than there are questions ({questions})")
    return int(parts[1]), int(parts[2])

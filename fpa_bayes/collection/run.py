"""What a run collects, and where it goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fpa_bayes.collection.questions import Question, digest
from fpa_bayes.collection.settings import Settings
from fpa_bayes.data.schema import FORMAT_VERSION
from fpa_bayes.io.runs.records import Manifest, shard_folder
from fpa_bayes.outcomes.reader import Outcome


@dataclass(frozen=True)
class Run:
    """`shard` (i, n) takes every n-th question from the i-th on."""

    questions: Sequence[Question]
    settings: Settings
    out: Path
    outcome: Outcome = None
    many_questions: bool = False
    shard: tuple[int, int] | None = None

    @property
    def folder(self) -> Path:
        return shard_folder(self.out, *self.shard) if self.shard else self.out

    @property
    def own_questions(self) -> Sequence[Question]:
        return self.questions[self.shard[0] - 1 :: self.shard[1]] if self.shard else self.questions

    def manifests(self) -> dict[Path, Manifest]:
        """A shard has its own manifest, and shares one with the others in the folder above."""
        own = Manifest(
            format_version=FORMAT_VERSION,
            design=self.settings.design,
            settings=self.settings.model_dump(mode="json", exclude={"design"}),
            many_questions=self.many_questions,
            questions_digest=digest(self.questions),
        )
        shards = self.shard[1] if self.shard else None
        return {self.out: own.model_copy(update={"shards": shards}), self.folder: own}

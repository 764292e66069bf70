"""A stored run, and the shards that hold its rollouts."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from fpa_bayes.data.keys import Key
from fpa_bayes.data.named_outcomes import LENGTH
from fpa_bayes.errors import FpaError
from fpa_bayes.io.loading import naming
from fpa_bayes.io.runs.journal import JOURNAL_FILE, Rollout
from fpa_bayes.io.runs.ledger import Ledger
from fpa_bayes.io.runs.records import (
    ALONE,
    MANIFEST_FILE,
    Manifest,
    PreparedQuestion,
    PreparedStart,
    read_manifest,
    read_prepared,
    start_name,
)
from fpa_bayes.io.runs.scores import SCORES_FILE, Reply, Scores


class Part(NamedTuple):
    """Every `of`-th question of a run, from the `number`-th on."""

    number: int
    of: int


def shard_folder(run: Path, part: Part | None) -> Path:
    return run / f"shard-{part.number}-of-{part.of}" if part else run


class Run(NamedTuple):
    """A run's folder, and what it holds or is to hold. Without shards, it is its own only one."""

    path: Path
    manifest: Manifest

    @classmethod
    def at(cls, path: object) -> Self | None:
        """The run in this folder, if there is one."""
        folder = Path(path).expanduser() if isinstance(path, str | Path) else None
        if folder is None or not (folder / MANIFEST_FILE).exists():
            return None
        with naming(folder):
            return cls(folder, read_manifest(folder))

    def folder(self, part: Part | None) -> Path:
        return shard_folder(self.path, part)

    def parts(self) -> tuple[list[Part | None], list[Part | None]]:
        """The shards that are in the folder, and those that are not."""
        count = self.manifest.shards or 0
        parts: list[Part | None] = [Part(number + 1, count) for number in range(count)] or [None]
        present = [part for part in parts if (self.folder(part) / MANIFEST_FILE).is_file()]
        for folder in map(self.folder, present):
            own = read_manifest(folder).model_copy(update={"shards": self.manifest.shards})
            if own.differences(self.manifest):
                raise FpaError(f"{folder.name} has other settings or questions; load it by itself")
        return present, [part for part in parts if part not in present]

    def shard(self, part: Part | None) -> "Shard":
        shard = Shard(self.manifest, Ledger(), Scores())
        shard.open(self.folder(part))
        return shard


class Shard:
    """The questions of one folder, what its journal has ordered and got, and their scores.

    `asked_paths` is how many base paths the present call wants of each question.
    """

    def __init__(self, manifest: Manifest, ledger: Ledger, scores: Scores) -> None:
        self.manifest, self.ledger, self.scores = manifest, ledger, scores
        self.asked_paths = 1

    def open(self, folder: Path) -> None:
        """Read all but the journal, which may be long and is left to `replay`."""
        self.folder = folder
        self.questions = {each.name: each for each in read_prepared(folder, self.manifest)}
        self.scores.lost = (folder / MANIFEST_FILE).exists() and _needs_scores(folder)
        if (folder / SCORES_FILE).exists():
            self.scores.read(folder / SCORES_FILE)

    def design_of(self, question: PreparedQuestion) -> str:
        even = self.manifest.design if question.base_tokens else "mixture"
        return str(self.ledger.plan.get("design", even))

    def replay(self) -> Iterator[Rollout]:
        """Enter the journal in the ledger, and yield its finished rollouts."""
        return self.ledger.read(self.folder / JOURNAL_FILE, self.questions.values())

    def replies(self) -> Iterator[Reply]:
        """All that the journal has ever held as finished. The ledger is left as it is."""
        journal = self.folder / JOURNAL_FILE
        with naming(self.folder):
            yield from map(self.reply, Ledger(keeps=False).read(journal, self.questions.values()))

    @property
    def paths(self) -> int:
        """A dry run may have stored further ones, which are no part of the run yet."""
        return max(self.asked_paths, self.ledger.paths)

    def studied(self) -> dict[str, PreparedQuestion]:
        """By the names of their datasets: each question's paths, or its start if it has none."""
        families: defaultdict[str, list[PreparedQuestion]] = defaultdict(list)
        for each in self.questions.values():
            families[each.key.question] += [each] * (each.key.path <= self.paths)
        return {
            self.key_of(each).name or ALONE: each
            for family in families.values()
            for each in [path for path in family if path.has_base_path] or family
        }

    def key_of(self, question: PreparedQuestion) -> Key:
        """A first path is stored with the number 0, and is number 1 once the run has several."""
        is_numbered = question.has_base_path and self.paths > 1
        return question.key._replace(path=question.key.path or int(is_numbered))

    def start_of(self, question: PreparedQuestion) -> PreparedStart | None:
        """Where its paths were sought, if they were."""
        start = self.questions.get(start_name(question.key))
        return start if isinstance(start, PreparedStart) else None

    def is_among_samples(self, path: PreparedQuestion) -> bool:
        """Whether this base path is itself one of the rollouts from its start."""
        return bool(path.has_base_path and (start := self.start_of(path)) and start.samples)

    def is_sample(self, rollout: Rollout) -> bool:
        start = self.questions[rollout.key.question]
        return isinstance(start, PreparedStart) and rollout.key[:3] == start.cell

    def reply(self, rollout: Rollout) -> Reply:
        return self.questions[rollout.key.question].reply(rollout)


def _needs_scores(folder: Path) -> bool:
    """Whether the journal's own labels, if it has any, say nothing of the run's outcomes."""
    manifest = read_manifest(folder)
    outcome = manifest.settings.get("outcome") or ""
    is_rule = isinstance(outcome, str) and not outcome.startswith(("function", "judge", LENGTH))
    return not (is_rule or manifest.format_version == 1 or manifest.settings.get("ask_model"))

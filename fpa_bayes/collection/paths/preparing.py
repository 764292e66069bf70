"""From questions to their prompts and base paths."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from fpa_bayes.collection.paths.base_paths import BasePath, Generator, some, wave
from fpa_bayes.collection.paths.drafts import LONG_LIMIT, Draft, context_for, drafted
from fpa_bayes.collection.paths.examining import examine, reporting, show_prompt
from fpa_bayes.collection.paths.laying_out import asked_fields, limit_for, prepared_path, supplied
from fpa_bayes.collection.paths.token_text import check_round_trip
from fpa_bayes.collection.paths.wanted import GREEDY, Wanted
from fpa_bayes.collection.questions.question import Question
from fpa_bayes.collection.rollouts.engine_continuer import prompt_of
from fpa_bayes.collection.rollouts.engine_pool import EnginePool
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.schema import FILTERED
from fpa_bayes.engines.base import CUT_OFF, Request, TokenEngine
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.runs.records import PreparedQuestion, PreparedStart
from fpa_bayes.io.runs.writing import ShardWriter
from fpa_bayes.progress import track


class Preparation:
    """Makes what a shard lacks of its questions. Those that need a search have a `wanted`."""

    def __init__(
        self, questions: Sequence[Question], setup: Setup, engines: EnginePool, shard: ShardWriter
    ) -> None:
        self._questions = {question.id: question for question in questions}
        self._setup, self._engines, self._shard = setup, engines, shard
        self._drafts: dict[str, list[Draft]] = {}
        self._generator: Generator | None = None
        # The names of each question's starts and paths, the first condition's first.
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        for each in shard.questions.values():
            self._names[each.question_id].append(each.name)
        self.wanted: dict[str, Wanted] = {}
        for question in questions:
            try:
                self._check(question)
            except FpaError as error:
                raise FpaError(f"{question.id}: {error}") from None

    def prepare(self) -> None:
        """Add the paths that need no search, and a start for each question that needs one."""
        settings, is_new = self._setup.settings, not self._shard.questions
        if is_new:
            self._examine()
        # A question that a stored run left out stays out.
        ids = [id for id in self._questions if is_new or id in self._names]
        lacking = [id for id in ids if len(self._paths(id)) < (settings.paths or 1)]
        found = self._unsought([id for id in lacking if id not in self.wanted])
        self._check_finished(found)
        for id in track(lacking, "Finding branches", len(lacking)):
            if id in found:
                self._shard.update(self.further(id, found[id]))
            elif id in self.wanted and not self._starts(id):
                limit = self._limit(id)
                fields = (asked_fields(draft, self._setup) for draft in self._drafted(id))
                starts = [PreparedStart(samples=0, max_tokens=limit, **each) for each in fields]
                self._names[id] += [start.name for start in starts]
                self._shard.update(starts)

    def sought(self) -> Iterator[tuple[PreparedStart, list[PreparedQuestion]]]:
        """Each search's start, and the paths that it has found before."""
        return ((self._starts(id)[0], self._paths(id)) for id in self.wanted if self._starts(id))

    def sampled(self, asked: Sequence[tuple[str, int]]) -> list[BasePath]:
        """The samples with these numbers, of these questions. None is generated twice."""
        if not asked:
            return []
        engine = self._drafted(asked[0][0])[0].engine
        self._generator = self._generator or Generator(self._setup, self._shard.home, engine)
        return self._generator.generate([self._request(*each) for each in asked])

    def unused(self, id: str, fitting: Sequence[int]) -> list[int]:
        """Those that are no path yet. Earlier formats took the first, and kept no number."""
        used = {path.sample for path in self._paths(id)}
        return [number for number in fitting[None in used :] if number not in used]

    def further(
        self, id: str, found: Mapping[int, BasePath], longest: int = 0, usual: int = 0
    ) -> list[PreparedQuestion]:
        """The samples as further paths, and the starts, given the lengths of a search's samples."""
        limit, had = self._limit(id), len(self._paths(id))
        if found and not (had or self._setup.settings.max_tokens):
            limit = limit_for(self._drafted(id), found.values(), longest)
        added: list[PreparedQuestion] = []
        laid_out: dict[object, list[PreparedQuestion]] = {}
        for number, (sample, path) in enumerate(found.items(), had + 1):
            if (same := path.token_ids or path.text) not in laid_out:
                laid_out[same] = prepared_path(self._drafted(id), path, limit, self._setup)
            for each in laid_out[same]:
                key = each.key._replace(path=number if number > 1 else 0)
                added.append(each.changed(key=key, sample=sample))
        starts = [each.changed(max_tokens=limit, usual_length=usual) for each in self._starts(id)]
        self._names[id] += [each.name for each in added]
        return [*starts, *added]

    def _check(self, question: Question) -> None:
        settings, outcomes = self._setup.settings, self._setup.outcomes
        outcomes.form(question.choices, question.answer).correct_label(question.answer)
        is_sought = self._setup.is_searching
        has_many = (settings.paths or 1) > 1
        if has_many and question.base_path is not None:
            raise FpaError("a supplied response is one path; drop either --paths or the base path")
        if has_many and question.force:
            raise FpaError(
                "a forced branch belongs to one response, so it can't go with --paths; use fpa "
                "intervene on a path afterwards"
            )
        if (has_many or is_sought) and question.id.rpartition("#")[0] in self._questions:
            raise FpaError("this id could be taken for a path of another question; drop its #")
        if is_sought and question.base_path is None:
            self.wanted[question.id] = Wanted.of(str(settings.base), question, outcomes)

    def _examine(self) -> None:
        setup, settings, questions = self._setup, self._setup.settings, [*self._questions.values()]
        setup.outcomes.check([name for question in questions for name in question.columns])
        context = max(context_for(q, c, settings) for q in questions for c in setup.conditions)
        self._drafts = {question.id: [] for question in questions}
        for condition in setup.conditions:
            engine = self._engines.started(condition.name or "", context)
            if isinstance(engine, TokenEngine):
                check_round_trip(engine.tokenizer)
            elif settings.grid == "token":
                raise FpaError("this engine has no token ids, so use --grid sentence")
            with reporting(engine, settings):
                for each in questions:
                    self._drafts[each.id].append(drafted(each, condition, engine, setup))
                first = self._drafts[questions[0].id][-1]
                correct = first.form.correct_label(first.question.answer)
                show_prompt(first.prompt, condition.name or "", correct, first.question.choices)
                examine(first, questions)
        for drafts in self._drafts.values():
            _check_openings(*drafts)

    def _drafted(self, id: str) -> list[Draft]:
        """A stored question keeps its prompt, though a template may hold the date."""
        if id not in self._drafts:
            stored = {each.key.condition: each for each in self._stored(id)}
            self._drafts[id] = []
            for condition in self._setup.conditions:
                own = stored[condition.name or ""]
                engine = self._engines.continuer(own.name).engine
                draft = drafted(self._questions[id], condition, engine, self._setup)
                self._drafts[id].append(replace(draft, prompt=prompt_of(own)))
        return self._drafts[id]

    def _stored(self, id: str) -> list[PreparedQuestion]:
        return [self._shard.questions[name] for name in self._names.get(id, ())]

    def _starts(self, id: str) -> list[PreparedStart]:
        return [each for each in self._stored(id) if isinstance(each, PreparedStart)]

    def _paths(self, id: str) -> list[PreparedQuestion]:
        """Under the first condition, which wrote them."""
        first = self._setup.conditions[0].name or ""
        return [q for q in self._stored(id) if q.has_base_path and q.key.condition == first]

    def _limit(self, id: str) -> int:
        """Of a sample. Once a question has a path, it is that of its rollouts."""
        if stored := self._stored(id):
            return stored[0].max_tokens
        free = (draft.free for draft in self._drafted(id))
        return self._setup.settings.max_tokens or int(min(LONG_LIMIT, *free))

    def _request(self, id: str, number: int) -> Request:
        settings, prompt = self._setup.settings, self._drafted(id)[0].prompt
        request = Request(prompt, max_tokens=self._limit(id), temperature=0.0, stop=settings.stop)
        if settings.base == GREEDY:
            return request
        seed = self._setup.seed_for(id, "base", number)
        return replace(request, temperature=settings.temperature, top_p=settings.top_p, seed=seed)

    def _unsought(self, ids: Iterable[str]) -> dict[str, dict[int, BasePath]]:
        """Each question's new paths, by their numbers as samples. Any will do unless withheld."""
        wanted = self._setup.settings.paths or 1
        found: dict[str, dict[int, BasePath]] = {}
        drawn: dict[str, int] = {}
        for id in ids:
            if (given := self._questions[id].base_path) is None:
                before = (path.sample or 0 for path in self._paths(id))
                found[id], drawn[id] = {}, max(before, default=-1) + 1
            else:
                found[id] = {0: supplied(given, self._drafted(id)[0])}

        def has(id: str) -> int:
            return len(self._paths(id)) + len(found[id])

        def next_wave(id: str) -> range:
            is_settled = self._setup.settings.base == GREEDY and drawn[id]
            return range(drawn[id], drawn[id] + wave(wanted, has(id), drawn[id]) * (not is_settled))

        while asked := [(id, number) for id in drawn for number in next_wave(id)]:
            for (id, number), path in zip(asked, self.sampled(asked), strict=True):
                drawn[id] = number + 1
                if path.finish_reason != FILTERED and has(id) < wanted:
                    found[id][number] = path
        if lacking := [id for id in drawn if not has(id)]:
            note = f"the provider filtered the response to {some(lacking)}"
            if len(lacking) == len(self._questions):
                raise FpaError(f"{note}; give a --base-path, or use another provider")
            warnings.warn(f"{note}, so the run goes on without them", FpaWarning, stacklevel=2)
        return {id: paths for id, paths in found.items() if paths}

    def _check_finished(self, found: Mapping[str, Mapping[int, BasePath]]) -> None:
        settings = self._setup.settings
        cut = {i: p.length for i in found for p in found[i].values() if p.finish_reason == CUT_OFF}
        if cut and settings.check and not (settings.read_cut_off or settings.ask_model):
            id, length = next(iter(cut.items()))
            is_full = length >= min(draft.free for draft in self._drafted(id))
            raise FpaError(
                f"the base path of {some([*cut])} was cut off at {length:,} tokens, so it has no "
                f"answer. {cut_off_remedy(is_full)}. To collect anyway, pass --no-check"
            )


def _check_openings(first: Draft, *others: Draft) -> None:
    for other in others:
        if other.prompt.opening.strip() != first.prompt.opening.strip():
            raise FpaError(
                f"the reply begins with {first.prompt.opening!r:.60} under "
                f"{first.condition.name} and {other.prompt.opening!r:.60} under "
                f"{other.condition.name}, so one base path can't follow both; end both "
                "conversations with the same assistant turn"
            )


def cut_off_remedy(fills_context: bool) -> str:
    if not fills_context:
        return "Raise --max-tokens, or give a --stop string if the model never ends"
    return "The context is too short for more: give the engine a longer one, or shorten the prompt"

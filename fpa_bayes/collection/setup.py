"""With what a run is collected: its settings, its outcomes, and its conditions."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from fpa_bayes.agents.agent import Agent, Recording
from fpa_bayes.collection.episodes.source import agent_of, check_options, recording_of
from fpa_bayes.collection.options import UNSTORED, CollectOptions
from fpa_bayes.collection.paths.wanted import GREEDY, SAMPLED
from fpa_bayes.collection.questions.conditions import Condition, check_templates, conditions_of
from fpa_bayes.collection.questions.question import Question, default_rule, digest
from fpa_bayes.data.schema import FORMAT_VERSION
from fpa_bayes.data.turns import as_json
from fpa_bayes.engines.till import Till
from fpa_bayes.errors import FpaError, require_choice
from fpa_bayes.io.runs.records import Manifest
from fpa_bayes.io.runs.run import Run
from fpa_bayes.io.runs.scores import digest_of
from fpa_bayes.outcomes.judges.joining import UNKNOWN_SERVER, joined, judges_in
from fpa_bayes.outcomes.judges.judge import Judge
from fpa_bayes.outcomes.named import Outcomes, by_name, outcome_of
from fpa_bayes.outcomes.returned import RETURNED, returned_by_name

# Some servers keep only 32 bits of a seed, and take all ones for "random".
_SEED_BITS = 31


@dataclass(frozen=True)
class Setup:
    """The `run` has the manifest that follows from the rest. Its folder must agree with that.

    `keyed` are the servers that FPA_API_KEY is for. An `agent` finishes `recordings` in place of
    the conditions' engines.
    """

    run: Run
    settings: CollectOptions
    outcomes: Outcomes
    conditions: Sequence[Condition]
    till: Till
    judges: Sequence[Judge]
    keyed: tuple[str, ...]
    agent: Agent | None = None
    recordings: Sequence[Recording] = ()

    @classmethod
    def asked(cls, given: CollectOptions, questions: list[Question]) -> Self:
        """Of a new run, or of one that the same call began."""
        out = given.out.expanduser()
        stored = run.manifest.settings if (run := Run.at(out)) else {}
        conditions, till = conditions_of(given, stored), Till(has_consent=given.yes)
        check_templates(conditions, questions)
        # What was left unsaid goes on as the run began.
        unsaid = {
            "grid": given.grid or stored.get("grid"),
            "rest": stored.get("rest", True) if given.rest is None else given.rest,
        }
        own = {"out": out, "model": conditions[0].model, "base": _base(given)}
        settings = given.model_copy(update=own | unsaid)
        outcome = given.outcome
        if outcome is None and not (stored and stored["outcome"] is None):
            outcome = default_rule(questions)
        outcome = joined(outcome, till, keyed := _keyed(conditions))
        outcomes = Outcomes(outcome, ask_model=given.ask_model, read_cut_off=given.read_cut_off)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            design=given.design,
            settings=settings.fixed()
            | _described(outcomes, conditions)
            | {"seed_bits": stored.get("seed_bits", _SEED_BITS)},
            many_questions=given.questions is not None,
            questions_digest=digest(questions, run.manifest.questions_digest if run else None),
        )
        return cls(
            Run(out, manifest), settings, outcomes, conditions, till, judges_in(outcome), keyed
        )

    @classmethod
    def of_episodes(
        cls, given: CollectOptions, recordings: Sequence[Recording], agent: Agent
    ) -> Self:
        """The agent's own outcome comes after any that were asked for."""
        check_options(given)
        till, out = Till(has_consent=given.yes), given.out.expanduser()
        named = by_name(outcome := joined({} if given.outcome is None else given.outcome, till, ()))
        named |= returned_by_name(recordings[0].outcome, named)
        outcomes = Outcomes(named, read_cut_off=given.read_cut_off)
        settings = {name: getattr(given, name) for name in ("seed", "read_cut_off")}
        settings |= {"agent": agent.described, "outcome": outcomes.described}
        content = as_json([[each.id, each.messages] for each in recordings])
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            design="mixture",
            settings=settings | {"seed_bits": _SEED_BITS},
            many_questions=bool(recordings[0].id),
            questions_digest=digest_of(json.dumps(json.loads(content), sort_keys=True)),
        )
        run, judges = Run(out, manifest), judges_in(outcome)
        return cls(run, given, outcomes, (), till, judges, (), agent, recordings)

    @classmethod
    def stored(cls, run: Run, unstored: Mapping[str, Any]) -> Self:
        """Of a stored run, given the options that its folder does not hold."""
        for name in unstored:
            require_choice("option", name, (*UNSTORED, "model"))
        stored = run.manifest.settings
        if unstored.get("agent") is not None:
            raise FpaError(
                f"{run.path} is a run of a model's response, and has no use for an agent"
            )
        conditions = {
            # The run's own model may be given again, as a loaded one.
            name: {field: fields[field] for field in ("prompt", "system")}
            | ({} if fields["model"] == stored["model"] else {"model": fields["model"]})
            for name, fields in (stored.get("conditions") or {}).items()
        }
        given = CollectOptions.of(
            **{name: stored[name] for name in CollectOptions().fixed() if name in stored}
            | {"out": run.path, "max_tokens": None, "conditions": conditions, **unstored}
            | {"engine_options": stored["model_options"] | (unstored.get("engine_options") or {})}
        )
        outcome = outcome_of(stored["outcome"]) if given.outcome is None else given.outcome
        used, till = conditions_of(given, stored), Till(has_consent=given.yes)
        outcome = joined(outcome, till, keyed := _keyed(used))
        outcomes = Outcomes(outcome, ask_model=given.ask_model, read_cut_off=given.read_cut_off)
        given = given.model_copy(update={"model": used[0].model})
        settings = stored | {"model": given.model} | _described(outcomes, used)
        manifest = run.manifest.model_copy(update={"settings": settings})
        return cls(Run(run.path, manifest), given, outcomes, used, till, judges_in(outcome), keyed)

    @classmethod
    def stored_episodes(cls, run: Run, unstored: Mapping[str, Any]) -> Self:
        """As `stored`, for a run of an agent."""
        stored, shards = run.manifest.settings, map(run.shard, run.parts()[0])
        recordings = [recording_of(each) for shard in shards for each in shard.questions.values()]
        own = {name: each for name, each in stored["outcome"].items() if each != RETURNED}
        given = CollectOptions.of(
            **{**unstored, "outcome": unstored.get("outcome") or outcome_of(own)}
            | {"out": run.path, "seed": stored["seed"], "read_cut_off": stored["read_cut_off"]}
        )
        setup = cls.of_episodes(given, recordings, agent_of(given, recordings))
        manifest = run.manifest.model_copy(update={"settings": setup.run.manifest.settings})
        return replace(setup, run=Run(run.path, manifest))

    @property
    def is_searching(self) -> bool:
        """Whether base paths are picked for their outcome."""
        return self.settings.base not in (None, GREEDY, SAMPLED)

    def seed_for(self, *key: str | int) -> int:
        """A seed that follows from the run's seed and `key` alone, unrelated to its neighbours'."""
        hashed = hashlib.blake2b(json.dumps([self.settings.seed, *key]).encode(), digest_size=8)
        return int.from_bytes(hashed.digest()) >> 64 - self.run.manifest.settings["seed_bits"]


def _base(given: CollectOptions) -> str:
    if given.base == GREEDY and (given.paths or 1) > 1:
        raise FpaError("there is only one greedy response; with --paths, drop --base greedy")
    if given.base is None:
        return GREEDY if given.paths is None else SAMPLED
    return SAMPLED if given.base == "sample" else given.base


def _keyed(conditions: Sequence[Condition]) -> tuple[str, ...]:
    """The servers that get the key, or else those that might have been meant."""
    origins = [each.engine.origins for each in conditions if each.engine.is_keyed]
    keyed = set().union(*origins) or [UNKNOWN_SERVER] * any(
        each.engine.servers for each in conditions
    )
    return tuple(sorted(keyed))


def _described(outcomes: Outcomes, conditions: Sequence[Condition]) -> dict[str, Any]:
    """What a manifest says of the things that it can't hold, by which they are known again."""
    return {
        "outcome": outcomes.described,
        "model_options": conditions[0].engine.model_options(),
        "conditions": {each.name: each.record() for each in conditions if each.name} or None,
    }

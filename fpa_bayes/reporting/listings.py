"""Tables as rows of text, ready to show."""

import re
from collections.abc import Callable

import pandas as pd

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.forks.explaining import Explanation
from fpa_bayes.analysis.kinds.extremes import WORST
from fpa_bayes.analysis.kinds.labels import NOT_FORKS
from fpa_bayes.analysis.sentences.importance import Ranking
from fpa_bayes.reporting import prose, text
from fpa_bayes.reporting.outcomes import looks
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.sentences import stretch_numbers
from fpa_bayes.reporting.text import ColumnWriters, TableRow, percent, quoted, span, visible

_MOST_ROWS, _MOST_SENTENCES, _MOST_ALTERNATIVES = 200, 10, 8
_LONGEST_OUTCOME, _BRIEF_TEXT, _LONGEST_TEXT = 24, 60, 400
_HAS_WORST_CASE = re.compile(rf"{text.WORST_CASE}[+−\d]")
_EDITS = {
    "insert": "insert {text}",
    "replace": "{replaced} → {text}",
    "delete": "delete {replaced}",
}


class Listing:
    """The first rows of a table. `rest` says where those are that were left out, if any were."""

    def __init__(
        self,
        title: str,
        caption: str,
        table: pd.DataFrame,
        columns: ColumnWriters,
        most: int | None = None,
        rest_in: str | None = None,
    ) -> None:
        self.title, self.caption, self.header = title, caption, list(columns)
        shown = table.iloc[:most].to_dict("records")
        self.rows = [[str(cell(row)) for cell in columns.values()] for row in shown]
        if any(_HAS_WORST_CASE.search(cell) for row in self.rows for cell in row):
            self.caption += f" {text.WORST_CASE_IS}"
        left_out = len(table) - len(shown)
        self.rest = f"… and {left_out:,} more in {rest_in}." if left_out else None
        # Where in the response each row points.
        self.positions = [row["position"] for row in shown if "position" in row]


def fork_listing(found: Findings) -> Listing:
    scale, forks = Scale.of(found), found.forks
    columns: ColumnWriters = {
        "Token": lambda fork: span(fork["span_start"], fork["span_end"]),
        found.part.capitalize(): lambda fork: span(*prose.parts_of(found, fork)),
        "Text": lambda fork: quoted(fork["text"], _LONGEST_TEXT),
        **scale.column("Size", "size", "size_low", "size_high"),
        "Probability": lambda fork: percent(fork["probability"]),
        "Shift": lambda fork: scale.shift(fork) + " (no fork)" * (fork["kind"] in NOT_FORKS),
        "Alternative": lambda fork: "–" if pd.isna(token := fork["alternative"]) else quoted(token),
    }
    if not found.unit.is_token:
        del columns["Token"]
    if forks["alternative"].isna().all():
        del columns["Alternative"]
    caption = (
        f"By the {visible(found.model)} model. Size is the jump of the curve"
        f"{scale.measure_spelled_out}, and probability is that it exceeds {found.min_size:g}."
    )
    if len(found.true_forks) < len(forks):
        caption += " A jump marked “no fork” is in rollouts that gave no listed answer."
    return Listing("Forks", caption, forks, columns, _MOST_ROWS, "forks.csv")


def sentence_listing(analysis: Analysis) -> Listing | None:
    """The named stretches, and then other sentences."""
    found, scale = analysis.main, Scale.of(analysis.main)
    if found.ranking is None or (table := found.ranking.sentences)["effect"].count() < 2:
        return None
    if analysis.counterfactual is not None:
        other = analysis.counterfactual.set_index("position")
        table = table.join(other.filter(["effect", "low", "high", *WORST]), "position", rsuffix="*")
    singles, caption = table.set_index("sentence").to_dict("index"), ""

    def of_likeliest(cell: Callable[[TableRow], object]) -> Callable[[TableRow], str]:
        """For what only a single sentence has."""
        return lambda row: (
            f"{row['likeliest']}: " * (row["first"] < row["last"])
            + str(cell(singles[row["likeliest"]]))
        )

    columns: ColumnWriters = {
        "Curve": lambda row: f"{scale.value(row['before'])} → {scale.value(row['after'])}"
    }
    if table["stretch"].dropna().duplicated().any():
        alone = of_likeliest(lambda row: scale.cell(row, "effect", "low", "high", signed=True))
        columns["Likeliest alone"] = lambda row: alone(row) if row["first"] < row["last"] else "–"
    if analysis.counterfactual is not None:
        cells = scale.column("Counterfactual", "effect*", "low*", "high*", signed=True)
        columns |= {title: of_likeliest(cell) for title, cell in cells.items()}
        caption += " The counterfactual one is against rollouts that said something else there."
    if "tag" in table:
        columns["Tag"] = of_likeliest(lambda row: "–" if pd.isna(t := row["tag"]) else visible(t))
    if unknown := int(table["effect"].isna().sum()):
        caption += f" Of the {len(table):,} {found.part}s, {unknown:,} could not be measured."
    most = min(max(_MOST_SENTENCES, len(found.stretches), found.top), _MOST_ROWS)
    return _ranked(found, found.ranking, most, _LONGEST_TEXT, columns, caption)


def top_listing(found: Findings) -> Listing | None:
    """The first rows of the same, in brief: as many as the budget was aimed at."""
    return _ranked(found, found.ranking, found.top, _BRIEF_TEXT, {}, "") if found.ranking else None


def _ranked(
    found: Findings, ranking: Ranking, most: int, longest: int, more: ColumnWriters, notes: str
) -> Listing:
    scale, part, shown = Scale.of(found), found.part, ranking.listed.iloc[:most]
    columns: ColumnWriters = {
        part.capitalize(): stretch_numbers,
        "Text": lambda row: visible(row["text"].strip(), longest),
        **scale.column("Effect", "effect", "low", "high", signed=True),
        "Probability": lambda row: percent(row["probability"]),
    }
    caption = (
        f"Effect is the change, over the {part}, in {scale.followed(ranking.outcome)}, and "
        f"probability is that it exceeds {found.min_size:g}."
    )
    if (shown["first"] < shown["last"]).any():
        caption += f" The rollouts cannot tell how {part}s that stand together share their effect."
    if not shown["named"].all():
        named = int(shown["named"].sum())
        which = f"The rows after the first{f' {named}' * (named > 1)}" if named else "These rows"
        caption += f" {which} are only candidates, and their order is uncertain."
    title = f"{part.capitalize()}s that matter most"
    return Listing(title, caption + notes, ranking.listed, columns | more, most, "importance.csv")


def edit_listing(found: Findings) -> Listing | None:
    table, scale = found.interventions, Scale.of(found)
    if table is None:
        return None

    def edit(row: TableRow) -> str:
        texts = {name: quoted(str(row[name]), None) for name in ("text", "replaced")}
        return _EDITS[row["kind"]].format(**texts)

    def place(row: TableRow) -> object:
        if found.unit.is_numbered and row["kind"] == "insert":
            return f"after {row['end']}" if row["end"] else "before 1"
        return found.numbered(row["start"])

    columns: ColumnWriters = {
        found.counting.capitalize(): place,
        "Edit": edit,
        "Effect on": lambda row: scale.followed(row["outcome"]),
        **scale.column("Effect", "effect", "low", "high", signed=True),
        "Untouched": lambda row: scale.value(row["untouched"]),
        "Edited": lambda row: scale.value(row["edited"]),
        "Rollouts": lambda row: f"{row['untouched_rollouts']:,} and {row['rollouts']:,}",
    }
    caption = (
        f"Effect is the change that the edit makes, against the untouched {found.whole} at its "
        "place. Each side is estimated from its own rollouts alone, so it can differ a little from "
        "the curve, which also learns from its neighbours."
    )
    table = table.assign(
        position=[each["position"] for each in found.edits]
        if found.unit.is_numbered
        else table["start"]
    )
    return Listing("Interventions", caption, table, columns, _MOST_ROWS, "interventions.csv")


def alternative_listing(found: Findings) -> Listing:
    scale = Scale.of(found)
    columns: ColumnWriters = {
        found.unit.capitalize(): lambda other: other["position"],
        "Written": lambda other: quoted(other["base_token"]),
        "Alternative": lambda other: quoted(other["token"]),
        "Its chance": text.token_chance,
        **scale.column("Effect", "effect", "effect_low", "effect_high"),
        "Shift": scale.shift,
    }
    caption = (
        "Effect compares two branches: the rollouts that begin with the alternative, and those "
        "that begin with the written token. An unlikely token can have a large effect and barely "
        "move the curve."
    )
    table = found.alternatives
    return Listing(
        "Alternative tokens", caption, table, columns, _MOST_ALTERNATIVES, "alternatives.csv"
    )


def phrase_listing(why: Explanation) -> Listing:
    columns: ColumnWriters = {
        "Phrase": lambda row: quoted(row["phrase"], None),
        "Marks the rollouts": lambda row: (
            "on the {} side" if row["by"] == "side" else "with the outcome {}"
        ).format(visible(row["group"], 60)),
        "In those": lambda row: f"{row['share']:.0%}",
        "In the others": lambda row: f"{row['share_elsewhere']:.0%}",
    }
    read = sum(len(group.texts) for side in why.sides for group in side.groups)
    total = sum(side.rollouts for side in why.sides)
    caption = f"The shares are estimated from {read:,} of the {total:,} rollouts." * (read < total)
    return Listing("Phrases", caption, why.phrases, columns)


def segment_listing(found: Findings | None) -> Listing | None:
    if found is None or found.segments is None:
        return None
    names = looks(found, _LONGEST_OUTCOME)
    columns: ColumnWriters = {
        f"{found.unit.capitalize()}s": lambda row: span(row["start"], row["end"]),
        "Leader": lambda row: f"{names[row['leader']].short} {percent(row['share'])}",
        "Text": lambda row: quoted(row["text"], 54),
    }
    table = found.segments.assign(position=found.segments["start"])
    return Listing("Segments", prose.tuning(found), table, columns, _MOST_ROWS, "fpa.segment_table")


def score_listing(analysis: Analysis) -> Listing:
    """It has no rows without a reference."""
    scale, error = Scale.of(analysis.main), analysis.main.kind.error_name
    rows = [{"of": scale.raw_curve, error: score[f"raw_{error}"]} for score in analysis.scores[:1]]
    for each, score in zip(analysis.models, analysis.scores, strict=False):
        rows.append({"of": visible(analysis.title_of(each)), **score})
    name, draws = text.capital(scale.error_name), f"draws_{error}"
    columns: ColumnWriters = {
        "Curve": lambda row: row["of"],
        name + scale.in_unit: lambda row: scale.error(row[error]),
        f"{name} of draws ({scale.level})": lambda row: text.with_interval(
            row[draws], row[f"{draws}_low"], row[f"{draws}_high"], scale.digits + 1
        ),
        "Coverage": lambda row: "–" if pd.isna(row["coverage"]) else f"{row['coverage']:.0%}",
        "Width": lambda row: scale.error(row["width"]),
    }
    caption = " ".join([prose.accuracy(analysis), *analysis.notes])
    return Listing("Accuracy", caption, pd.DataFrame(rows), columns)

"""What comes back of a run that went through a table."""

import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.facts import position_facts, question_facts
from tests.engines.fakes import CHOICES, FakeTextEngine


def test_a_text_run_keeps_its_prompts_lengths_and_says_what_it_lacks(tmp_path):
    data = fpa.collect("Way?", choices=CHOICES, samples=3, engine=FakeTextEngine(), out=tmp_path)
    (table := fpa.to_table(data)).to_parquet(tmp_path / "table.parquet")
    again = fpa.load(tmp_path / "table.parquet")
    rows = [
        sorted(zip(*(each[name] for name in ("position", "text", "prompt_length")), strict=True))
        for each in (table, fpa.to_table(again))
    ]
    assert rows[0] == rows[1] and "rollout_prompt_length" in again
    assert position_facts(again).columns.empty
    with pytest.raises(fpa.FpaError, match="lack the base path"):
        fpa.reextract(again, len)


def test_a_prompts_length_that_is_no_rollouts_count_of_tokens_stays_a_fact():
    table = pd.DataFrame({"position": [0, 1], "outcome": ["A", "B"]})
    assert question_facts(fpa.load(table.assign(prompt_length=7))) == {"prompt_length": 7}
    facts = position_facts(fpa.load(table.assign(prompt_length=[0.5, 1])))
    assert facts["prompt_length"].tolist() == [0.5, 1]

"""Many paths on a paid API, against the API's own bill and log."""

import json
from collections import Counter

import pytest

import fpa_bayes as fpa
from tests.engines.paid_api import PaidApi

pytestmark = pytest.mark.slow

QUESTIONS = [{"prompt": f"What is {number}?", "answer": "7"} for number in range(3)]


@pytest.mark.parametrize(("is_judged", "base"), [(False, "9"), (True, "yes"), (False, "sampled")])
def test_a_search_and_its_paths_keep_to_one_bill(buy, is_judged, base):
    with PaidApi() as api:
        options = {"questions": QUESTIONS, "is_judged": is_judged, "base": base}
        buy(api, paths=2, budget=0.06, **options)
        assert api.bill <= 0.06
        tree = buy(api, paths=3, budget=0.12, **options)
    assert len(tree.children) == 9 and 0.85 * 0.12 < api.bill <= 0.12
    assert tree.attrs["cost"] == pytest.approx(api.bill)
    purposes = {row["purpose"] for row in json.loads(tree.attrs["bill"])}
    assert {"base paths", "rollouts"} <= purposes
    sold = Counter(sale.name for sale in api.sales if sale.name and sale.has_ended)
    assert set(sold.values()) == {1}
    table = fpa.to_table(tree)
    stored = table[table["finish_reason"] == "stop"]["text"].str.split().str[0]
    assert stored.is_unique and len(stored) == len(sold) - 9 * (base == "sampled")

import json
import re
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpa_bayes.errors import FpaError
from fpa_bayes.outcomes.choice import extract_choice
from fpa_bayes.outcomes.options import letters
from fpa_bayes.outcomes.reader import make_reader

# The cases are model-labelled.
CASES = [
    json.loads(line)
    for name in ("answers.jsonl", "more_answers.jsonl")
    for line in Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
]
CITIES = ["London", "Paris", "Rome", "Madrid"]
FRAGMENTS = [*CITIES, *"AB()*.,:\n {}", "answer is ", "\\boxed{", "<think>", "not ", " is correct"]


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_choice(case):
    assert extract_choice(case["text"], case["choices"]) == case["outcome"], case["text"]


@given(
    count=st.integers(2, 40),
    pick=st.integers(0, 39),
    lead=st.sampled_from(["The answer is ", "Final answer: ", "So the correct option is:\n"]),
    dress=st.sampled_from(["{L}", "({L})", "**{L}**", "{L}) {T}", "{T}", "$\\boxed{{{L}}}$"]),
    reasoning=st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join),
)
def test_any_option_in_any_dress_after_any_reasoning(count, pick, lead, dress, reasoning):
    choices = [f"town {number}" for number in range(count)]
    letter, choice = letters(count)[pick % count], choices[pick % count]
    answer = f"{lead}{dress.format(L=letter, T=choice)}."
    assert extract_choice(f"<think>{reasoning}</think>{answer}", choices) == letter
    assert extract_choice(f"<think>{reasoning}{answer}", choices) is None


@given(st.text() | st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_reasoning_never_changes_what_is_read(text):
    for read in (make_reader(None, CITIES), make_reader("text", ())):
        assert read(f"<think>The answer is Rome.</think>{text}") == read(text)
        assert read(f"{text}</think>The answer is Paris.") in ("B", "paris")


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        (r"So $x = \boxed{\frac{2}{4}}$.", "0.5"),
        ("The answer is 1/2.", "0.5"),
        ("The answer is **0.50**, since 3 of 6 are red.", "0.5"),
        ("The answer is $1,250.", "1250"),
        (r"\boxed{1{,}250}", "1250"),
        ("The answer is 18 apples.", "18"),
        (r"\boxed{18 \text{ cm}}", "18"),
        ("The answer is 3 million.", "3000000"),
        ("The answer is 25%.", "25"),
        ("Answer: seven", "7"),
        ("3 + 4 = 7\n#### 7", "7"),
        ("The answer is -3.0", "-3"),
        ("The answer is x = 5.", "5"),
        ("The answer is 2 + 3 = 5.", "5"),
        ("The answer is 1e3.", "1000"),
        ("42", "42"),
        (r"The answer is \(\sqrt{8}\).", "2.828427"),
        ("The answer is 2*sqrt(2).", "2.828427"),
        ("The answer is 2*pi", "6.283185"),
        (r"\boxed{(x+1)^2}", "x**2 + 2*x + 1"),
        (r"\boxed{1 + 2x + x^2}", "x**2 + 2*x + 1"),
        (r"\boxed{\{2, 1\}}", "{1, 2}"),
        (r"\boxed{(2, 1)}", "(2, 1)"),
        (r"\boxed{[0, 1)}", "[0, 1)"),
        (r"\boxed{123456789012345678901}", "123456789012345678901"),
        (r"\boxed{3}. Wait, no. The answer is 4.", "4"),
        (r"\boxed{3}. Wait, no, that's wrong.", "Other"),
        (r"\boxed{3} or \boxed{4}", "Other"),
        ("The answer is 3 or 4.", "Other"),
        ("The answer is not 3.", "Other"),
        ("The answer is hard to say.", "Other"),
        ("If the answer is 3, we are done.", "Other"),
        ("We have 3 boxes and 4 balls", "Other"),
        (r"<think>\boxed{3}", "Other"),
        (r"\boxed{\frac{1}{", "Other"),
        ("Hi", "Other"),
        ("", "Other"),
    ],
)
def test_math(text, outcome):
    assert make_reader("math", ())(text) == outcome


@given(top=st.integers(-999, 999), bottom=st.sampled_from([1, 2, 4, 5, 8, 10]))
def test_equal_numbers_share_a_label(top, bottom):
    read = make_reader("math", ())
    label = read(rf"\boxed{{\frac{{{3 * top}}}{{{3 * bottom}}}}}")
    assert Fraction(label) == Fraction(top, bottom)
    assert label == read(f"The answer is {top / bottom}.") == read.correct_label(f"{top}/{bottom}")


def test_math_works_outside_the_main_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(make_reader("math", ()), r"\boxed{1/4}").result() == "0.25"


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("It is in France. The answer is **Paris**.", "paris"),
        ("Paris.", "paris"),
        ("<think>Lyon?</think> Answer: the Eiffel Tower, because it is tall.", "eiffel tower"),
        ("The answer is John F. Kennedy.", "john f kennedy"),
        ("<answer>New York</answer>", "new york"),
        ("The answer is Paris or Rome.", "Other"),
        ("The answer is not Paris.", "Other"),
        ("I don't know.", "Other"),
        ("The answer is", "Other"),
        ("Many cities are large. Some of them are old.", "Other"),
    ],
)
def test_short_text(text, outcome):
    assert make_reader(None, ())(text) == outcome


def test_a_pattern_gives_the_group_of_its_last_match_outside_reasoning():
    read = make_reader(re.compile(r"verdict: (\w+)"), ())
    assert read("verdict: guilty. No, verdict: innocent") == "innocent"
    assert read("<think>verdict: guilty</think> Who knows?") == "Other"


def test_a_function_sees_no_reasoning_and_may_return_anything():
    assert make_reader(len, ())("<think>long</think>") == "0"
    assert make_reader(lambda text: None, ())("anything") == "Other"


def test_the_correct_answer_is_a_letter_or_a_text_and_never_a_guess():
    read = make_reader(None, CITIES)
    assert [read.correct_label(each) for each in ("b", "(B)", "paris")] == ["B"] * 3
    for choices, answer in ((CITIES, "1"), (["B", "A"], "A")):
        with pytest.raises(FpaError, match="not clearly a choice's letter or text"):
            make_reader(None, choices).correct_label(answer)

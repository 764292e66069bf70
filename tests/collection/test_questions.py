import pytest

from fpa_bayes.collection.questions import digest, read_questions
from fpa_bayes.errors import FpaError, FpaWarning

CLEAN = (
    '{"id": "7", "prompt": "Größer\u2028?", "choices": ["9.10", "9"], "answer": "A"}\n'
    '{"messages": [{"role": "user", "content": "Hi"}], "force": {"3": " But"}}\n'
)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **defaults):
        path = tmp_path / "questions.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_questions(path, defaults)

    return write_and_read


def test_a_line_wins_over_the_defaults(read):
    first, second = read(CLEAN, choices=["yes", "no"])
    assert (first.id, first.choices, first.answer) == ("7", ("9.10", "9"), "A")
    assert (second.id, second.choices, second.force) == ("q0002", ("yes", "no"), {3: (" But",)})


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", " \n\n"),
        CLEAN.rstrip(),
        CLEAN.replace('"user"', '" User"'),
        CLEAN.replace('"7"', "7").replace('["9.10", "9"]', "[9.10, 9]"),
        CLEAN.replace('["9.10", "9"]', '{"B": "9", "A": "9.10"}'),
        CLEAN.replace('"prompt"', '"Question"').replace(
            '{"messages"', '{"answer": null, "messages"'
        ),
    ],
)
def test_a_file_as_people_save_it(read, content):
    assert read(content) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "has no questions"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN + "\n{'prompt': 'x'}", "line 4: this is not JSON"),
        ('[{"prompt": "x"}]', "line 1: this starts a JSON array"),
        ('"x"', "line 1: expected one object"),
        ('{"text": "x"}', 'line 1: a question needs either "prompt" or "messages"'),
        ('{"prompt": "x", "choices": "a, b"}', "line 1: choices is 'a, b'; they must be a list"),
        ('{"prompt": "x", "choices": ["a", null]}', "line 1: choices is None"),
        ('{"prompt": "x", "question": "y"}', "line 1: 'prompt' and 'question' mean the same"),
        ('{"messages": [{"role": "human", "content": "x"}]}', "line 1: messages is 'human'"),
        ('{"id": "a/b", "prompt": "x"}', "read as a path"),
        (CLEAN + '{"id": 7, "prompt": "x"}', "line 3: the id '7' is used twice"),
    ],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(FpaError, match=message):
        read(content)


def test_a_misspelt_field_is_pointed_out(read):
    with pytest.warns(FpaWarning, match="'choises'"):
        read('{"prompt": "x", "choises": ["a", "b"]}')


def test_extra_columns_become_facts_and_leave_the_digest_alone(read):
    [plain] = read('{"prompt": "x"}')
    [rich] = read('{"prompt": "x", "Subject": "law", "level": 2.5, "hard": true, "tags": []}')
    assert rich.facts == {"subject": "law", "level": 2.5, "hard": True}
    assert digest([rich]) == digest([plain])


def test_the_digest_is_that_of_format_1(read):
    assert digest(read(CLEAN)).startswith("455012337d87d70fc0126655")

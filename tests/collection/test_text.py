import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpa_bayes.collection.text import Pieces, encode_continuation, sentence_starts
from fpa_bayes.errors import FpaError
from tests.engines.fakes import BOS, FakeEngine, FakeTokenizer


class SpacePrefixing(FakeTokenizer):
    """Like SentencePiece: it puts a space before any text, and takes it off again."""

    def encode(self, text, **options):
        return super().encode(" " + text, **options)

    def decode(self, sequences):
        return [text.removeprefix(" ") for text in super().decode(sequences)]


@pytest.mark.parametrize("tokenizer", [FakeTokenizer(), SpacePrefixing()])
@given(text=st.text("a \né你😀\ufffd", min_size=1))
def test_pieces_rejoin_to_the_text(tokenizer, text):
    path = encode_continuation(tokenizer, text)
    assert path == FakeTokenizer().encode(text)
    assert "".join(Pieces(tokenizer, (BOS,), path).texts) == text


def test_a_tokenizer_that_drops_spaces_is_caught_before_any_generation(toy):
    engine = FakeEngine()
    engine.tokenizer.decode = lambda sequences: ["ab\nc"] * len(sequences)
    with pytest.raises(FpaError, match="the tokenizer turns"):
        toy(engine=engine)
    assert not engine.requests


def test_sentences_where_the_segmenters_spans_do_not_rejoin():
    text = "x = 5. Then .. 0.4 works. Dr. Lee agrees.\n\n  Done"
    starts = sentence_starts(list(text))
    assert {0, text.index("Then"), text.index("Dr."), text.index("Done")} <= set(starts)
    assert text.index("Lee") not in starts


def test_a_sentence_starts_at_the_first_token_of_a_split_character():
    assert sentence_starts(["Go", ".", " Now", ".\n", "", "É", "t"]) == [0, 2, 4]


@given(
    st.lists(st.sampled_from([" ", "\n", ".", "..", " A", "b", "1.", "?", '"', "∯"]), min_size=1)
)
def test_sentence_starts_are_positions_in_order(pieces):
    starts = sentence_starts(pieces)
    assert starts[0] == 0 and starts == sorted(set(starts)) and starts[-1] < len(pieces)
    assert all(pieces[start].strip() for start in starts[1:])

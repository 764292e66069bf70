"""The cases are model-labelled. A bar marks where each piece starts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpa_bayes.data.sentences import sentence_starts, split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "Take a = 1.| Then b = 2.| c is 3.| 4 is next.",
        "Steps:\n|1. Add them.\n|2. Halve it.| Done.\n\n|**3. Check.**| It holds.",
        "We need f(a) + f(b) - g(c) here.| Parts a) and b) agree (i) in sign and (ii) in size.",
        "They meet at Q.| Draw the line to R.| Its length is x.| Good.",
        "Pick Option B.| Nothing else fits.| It is vitamin C.| Oranges have it.",
        "Find P.| Multiply by N.| Draw Triangle T.| Check a proof written by J. Smith.",
        "So \\(\na + b\n\\) holds.| Take A1, A2, ... An in turn.",
        "Join A to B.| C is between them.| Divide by N.| Then stop.",
        "John F. Kennedy met J. R. R. Tolkien and Dr. Lee.| They spoke, e.g. about Fig. 2.",
        "It was 3 p.m. in the U.S. capital.| We left at 4 p.m.| Then it rained.",
        "So 5! is 120 and (n-1)! divides n! too.| We get 6!| That is large.",
        "It works!| Is it 7?| Yes.| 3! 4! is more.",
        r"Use \(a! b!\) and $ n! / k! $ here.| Then $x = 5.$| Go on.",
        r"Let $P = \{1. 2\}$ hold.| It costs $5.| Then $6 more.",
        "It is 0.33... or so.| Hmm...| Let me see: 1, 2, ... , n.",
        'She said "Stop."| He asked "Why?" and left.| (It was late.)| So be it.',
        "The 3' pole -- it is short.| The other is 4' long -- or so.| Fine.",
        "他说：“好。”|然后走了！|对吗？|（是的。）|『行！』|完。",
        "The sum is\n$$\n1 + 2.\n$$\nwhich is odd.\n|Next.",
        "So.\n|\\[\nx = 1. \\\\[2pt]\ny = 2\n\\]\n|So it holds.",
        "Expand:\n\n\\begin{align*}\na &= 1 \\\\\n\nb &= 2\n\\end{align*}\n\n|Done.",
        "An open \\[ mark.| It ends.\n|  Next line.",
        "One.\r\n\r\n|Two.\r\n",
    ],
)
def test_sentences(marked):
    assert split_sentences(marked.replace("|", "")) == marked.split("|")


def test_a_sentence_starts_at_the_first_token_of_a_split_character():
    assert sentence_starts(["Go", ".", " Now", ".\n", "", "É", "t"]) == [0, 2, 4]


@given(st.lists(st.sampled_from([*' \n.?"$。b', "..", " A", "1.", "\\[", "\\]"]), min_size=1))
def test_pieces_rejoin_and_tokens_agree_with_them(tokens):
    pieces, starts = split_sentences("".join(tokens)), sentence_starts(tokens)
    assert "".join(pieces) == "".join(tokens)
    assert all(piece.strip() for piece in pieces[1:])
    assert starts[0] == 0 and len(starts) == len(pieces)
    assert all(tokens[start].strip() for start in starts[1:])

"""The cases are model-labelled."""
# ruff: noqa: E501

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpa_bayes.data.reasoning import open_reasoning, visible_answer
from fpa_bayes.outcomes.rules.rule import answer_form
from fpa_bayes.outcomes.rules.stated import extract_answer, math_answer, math_label


def boxed(formula):
    return extract_answer(rf"So we get \boxed{{{formula}}}.", "math")


# Each line is a label, then spellings that have it. No two lines are the same answer.
SPELLINGS = r"""
0.5 ;; \frac{2}{4} ;; .5 ;; \dfrac12 ;; \sin 30^\circ ;; \cos(60^{\circ}) ;; \sin 30° ;; \cos{60}^\circ ;; ½ ;; x = 1/2 ;; 2x - 1 = 0
0.75 ;; \sin^2 60^\circ ;; 3:4 ;; \frac 34 ;; 1 - \frac{\sin 30^\circ}{2} ;; \cos^2(45^\circ - 15^\circ)
0.866025 ;; 2\sin 30^\circ \cos 30^\circ ;; \frac{\sqrt3}{2} ;; \sin\frac{\pi}{3} ;; \sin(60 \text{ degrees})
30 ;; 30^\circ ;; 30° ;; 30 \text{ degrees} ;; 30^{\circ}\text{C} ;; 30\mbox{ days} ;; 30\,\mathrm{m/s^2} ;; 30\%
96 ;; 96\ \Omega ;; 96\,\mu\text{m} ;; 96\text{ M} ;; 96 \mbox{ feet}^2 ;; 96\text{ cm}^{3} ;; 96~\textrm{km}/\textrm{h} ;; 96 \text{ sq. ft.} ;; \$96.00 ;; \text{96} ;; 96 \, \frac{\text{m}}{\text{s}} ;; \textbf{96 apples} ;; 96\ \mathrm{kg}\cdot\mathrm{m}^{-2} ;; 96 \mbox{ square units} ;; 96\,{\rm cm} ;; 96\text{ (dollars)} ;; \textbf{(B) } 96
15.707963 ;; 5\pi \mbox{ inches}^2 ;; 5π ;; 5 pi
2.5 ;; 2 1/2 ;; 2\frac{1}{2} ;; 2 \tfrac12 ;; 2½ ;; 2\ 1/2 ;; 2 1/2 \text{ cups} ;; 2.4\overline{9} ;; 2 and 1/2
-3.75 ;; -3 3/4 ;; -3\frac34 ;; −3.75
0.666667 ;; 0.\overline{6} ;; .\overline6 ;; 0.\bar{6} ;; 0.\dot{6} ;; 0.666\ldots ;; 0.(6) ;; 0.6666... ;; \frac23
1.272727 ;; 1.\overline{27} ;; 1.\dot{2}\dot{7} ;; 1.2\overline{72} ;; 14/11 ;; 1 + 0.\overline{27}
5000000 ;; \$5\text{M} ;; \$5000k ;; 0.005\text{ bn} ;; 5\text{ million} ;; 5 million ;; \$5 \mbox{ million dollars} ;; 5{,}000{,}000 ;; 5,\!000,\!000 ;; 5 \times 10^6 ;; 5e6 ;; 5\,000\,000 ;; 0.005\text{ Billion} ;; 5 \text{ million people}
36 ;; 3 \text{ dozen} ;; thirty-six ;; \binom{9}{2} ;; 3! \cdot 3! ;; 36_{10} ;; {9 \choose 2} ;; \log_2 2^{36} ;; |-36| ;; \lfloor 36.5 \rfloor ;; 4(9)
1e-400 ;; 10^{-400} ;; \frac{1}{10^{400}} ;; 1e-400
2e-400 ;; 2 \times 10^{-400}
3.26736e-615 ;; \frac{1}{300!}
5.07596e-435 ;; e^{-1000}
0.9999999999 ;; 1 - 10^{-10}
1 ;; \sin^2 1 + \cos^2 1 ;; (\sqrt2+1)(\sqrt2-1) ;; \tan 45^\circ ;; -i^2
0 ;; 0.0 ;; \sin^2 1 + \cos^2 1 - 1 ;; \cos 90^\circ
3:00 ;; 03:00 ;; \text{3:00} ;; 3{:}00 ;; 3 \text{ o'clock}
4:20 pm ;; 4:20 \text{ p.m.} ;; 4:20 PM ;; \text{4:20 pm} ;; 04\!:\!20\,\text{PM}
4:20 am ;; 4:20\mbox{ a.m.}
4:00 pm ;; 4 \text{ p.m.} ;; 4pm
1:15:30 ;; 01:15:30
1:2:3 ;; 1 : 2 : 3
101_2 ;; 101_{2} ;; (101)_2 ;; 101_{\text{two}} ;; 101 \text{ base } 2 ;; 101 \text{ (base 2)}
101_3 ;; 101_{3}
1a_16 ;; 1A_{16} ;; \text{1A}_{16}
0.12_3 ;; 0.12_{3}
3*x + y = 2 ;; 6x+2y-4=0 ;; y=2-3x ;; 2 - y = 3x ;; x = \frac{2-y}{3} ;; 1.5x + 0.5y = 1 ;; y - 2 = -3(x - 0)
3*x + y = 3 ;; y = 3 - 3x
a + b = 5 ;; A + B = 5 ;; 2A + 2B = 10
2:30 hours ;; 2:30 \text{ hours}
x**2 - 2*x + y**2 = 3 ;; (x-1)^2 + y^2 = 4 ;; x^2+y^2-2x-3=0 ;; \frac{(x-1)^2}{4} + \frac{y^2}{4} = 1
x**2 + 1 ;; f(x) = x^2 + 1 ;; 1 + x² ;; (x+1)^2 - 2x
x/2 + 3 ;; 0.5x + 3 ;; \frac{x+6}{2}
3 + 4*I ;; 3+4i ;; 4\mathrm{i} + 3
(0.5, oo) ;; x>\frac12 ;; 0.5 < x ;; 2x - 1 > 0 ;; -x < -1/2 ;; (\tfrac12, +\infty) ;; x \in \left(0.5, \infty\right) ;; \{x \mid x > 1/2\}
[0.5, oo) ;; x \geq \frac12 ;; x\ge0.5 ;; x >= .5
(1, 2.5] ;; 1 < x \le \frac52 ;; 2.5 \geq x > 1 ;; \left(1, \frac{5}{2}\right]
(-oo, 1.5) U (2, oo) ;; (2,\infty) \cup (-\infty,\frac32) ;; x < 1.5 \text{ or } x > 2
[0, 0.5] U {2} ;; [0, \frac12] \cup \{2\} ;; \{2\} \cup [0, 0.5]
x ≠ 0.5 ;; x \neq \frac12
2*x + 2*y ≤ 1 ;; 2x + 2y \leq 1 ;; 0.5 - y \ge x
{2, 2, 3} ;; 2, 3, 2 ;; x = 2, 2, 3 ;; 2, 2 \text{ and } 3
{2, 3} ;; 3, 2 ;; \{2, 3\} ;; x = 2 \text{ or } x = 3 ;; x_1 = 3, x_2 = 2 ;; \frac{5 \pm 1}{2}
(2, 3) ;; x = 2, y = 3 ;; y=3,\ x=2 ;; (x, y) = (2, 3) ;; \langle 2, 3 \rangle
(3, 2) ;; x = 3, y = 2
(2, 2) ;; (2,2)
(1, 100) ;; (1,100)
{(1, 2), (3, 4)} ;; (3,4), (1,2)
{} ;; \emptyset ;; \{\}
0.5 < 2*x < 3 ;; \frac12<2x<3 ;; 3 > 2x > 0.5
(-oo, oo) \ {0.5} ;; \mathbb{R}\setminus\{\frac12\} ;; \mathbb{R} \backslash \{0.5\}
[[0.5], [2]] ;; \frac12\begin{pmatrix}1\\4\end{pmatrix} ;; \begin{pmatrix}\frac12\\2\end{pmatrix} ;; \begin{bmatrix} 1/2 \\ \sqrt4 \\ \end{bmatrix} ;; \left(\begin{array}{c} .5 \\ 2.0 \end{array}\right) ;; \mathbf{v} = \begin{pmatrix} 0.5 \\ 2 \end{pmatrix}
[[0.5, 2]] ;; \begin{pmatrix}\frac12 & 2\end{pmatrix}
[[1, -0.25], [0, 1.414214]] ;; \begin{bmatrix}1&-\frac14\\0&\sqrt2\end{bmatrix} ;; \begin{pmatrix} 1 & -0.25 \\[2pt] 0 & 2^{1/2} \end{pmatrix}
evelyn ;; \text{Evelyn} ;; Evelyn
no solution ;; \text{No solution.}
c ;; \text{(C)} ;; C ;; \textbf{(C)}
5 or more ;; 5 \text{ or more}
9^{9^{9^9}} ;; 9 ^ {9^{9^9}}
(10^9)! ;; \left(10^9\right)!
(a+b+c+d)^{90} ;; (a + b + c + d)^{90}
\frac{1}{0} ;; \dfrac{1}{0}
"""
GROUPS = [line.split(" ;; ") for line in SPELLINGS.strip().splitlines()]


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group[0])
def test_equal_answers_share_a_label(group):
    label, *spellings = group
    assert {each: boxed(each) for each in spellings} == dict.fromkeys(spellings, label)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("The answer is **0.50**, since 3 of 6 are red.", "0.5"),
        ("The answer is $1,250.", "1250"),
        ("The answer is 18 apples.", "18"),
        ("The answer is 2.5 billion dollars.", "2500000000"),
        ("Answer: seven", "7"),
        ("The answer is x = 5.", "5"),
        ("The answer is 2 + 3 = 5.", "5"),
        ("The answer is 4, not 5.", "4"),
        ("The answer is about 12 km.", "12"),
        ("The answer is 4:20 p.m. on Monday.", "4:20 pm"),
        ("The answer is 0.333...", "0.333333"),
        ("The answer is 3 1/4 miles.", "3.25"),
        ("The answer is x = 2 or x = 3.", "{2, 3}"),
        ("The answer is Evelyn.", "evelyn"),
        ("42", "42"),
        (r"The answer is \(\sqrt{8}\).", "2.828427"),
        ("The answer is 2*sqrt(2).", "2.828427"),
        (r"\boxed{123456789012345678901}", "123456789012345678901"),
        ("The answer is 42!", "42"),
        ("The answer is -4! Well done.", "-4"),
        ("The answer is 5!.", "120"),
        ("The answer is 5! ways.", "120"),
        (r"\boxed{8}. But I overcounted, so we get 4.", None),
        ("The answer is $5!$", "120"),
        ("The answer is 7! / 2.", "2520"),
        ("The answer is 10!/8!", "90"),
        ("The answer is 2 × 4!", "48"),
        ("The answer is 4! + 1 ways.", "25"),
        ("The answer is 4! x 2.", "48"),
        ("The answer is 6!/(3! 3!).", "20"),
        ("The answer is 4! 3!", "144"),
        ("The answer is **8! − 7!**", "35280"),
        ("So 18. ####\n18", "18"),
        (r"Width \boxed{3}, height \boxed{5}.", "{3, 5}"),
        (r"The roots are \boxed{2} as well as \boxed{5}.", "{2, 5}"),
        (r"One side is \boxed{3}, giving \boxed{9}.", "9"),
        (r"Naively \boxed{50}. However, the true result is 45.", None),
        (r"\boxed{12} is wrong.", None),
        (r"Initially \boxed{4}. After rechecking I get 5.", None),
        (r"Maybe \boxed{4}.[BEGIN FINAL RESPONSE]7[END FINAL RESPONSE]", "7"),
        (r"analysisMaybe \boxed{4}.assistantfinal7", "7"),
        (r"analysisMaybe \boxed{4}.", None),
        ("3 + 4 = 7\n#### 7", "7"),
        ("It makes 1,200 in all.#### $1,200", "1200"),
        ("She is short. ####-3\nI hope this helps.", "-3"),
        ("So it is 9. #### 9 apples", "9"),
        ("\\boxed{5}\n#### 1. Check\nIt holds.\n#### Summary", "5"),
        (r"$x = \boxed{2}$ or $x = \boxed{-7}$", "{-7, 2}"),
        (r"They are $\boxed{1}$, $\boxed{2}$, and $\boxed{4}$.", "{1, 2, 4}"),
        ("\\[\\boxed{1}\\]\n\\[\\boxed{6}\\]", "{1, 6}"),
        (r"\[\boxed{1} \quad \text{and} \quad \boxed{6}\]", "{1, 6}"),
        (r"The least is \boxed{1} and the greatest is \boxed{8}.", "{1, 8}"),
        (r"\boxed{x=1}, \boxed{y=0}", "(1, 0)"),
        (r"$x = \boxed{1}$ and $y = \boxed{0}$", "(1, 0)"),
        (r"The roots are \boxed{2}, \boxed{2} and \boxed{3}.", "{2, 2, 3}"),
        ("\\boxed{7}\n\n**Final Answer**\n\\boxed{7}", "7"),
        (r"One side is \boxed{3}, so the area is \boxed{9}.", "9"),
        (r"\boxed{3}. Wait, no. The answer is 4.", "4"),
        (r"\boxed{3}. With the ends it is more, so the answer is $\frac{9}{2}$.", "4.5"),
        ("\\boxed{3}\nI dropped a term.\n#### 8", "8"),
        (r"\boxed{3}. Actually, it should be 4.", None),
        (r"\boxed{3}. Oops, I miscounted: there are 5 of them.", None),
        (r"\boxed{3}. Wait, let me check: 6 / 2 = 3.", "3"),
        (r"\boxed{3}. Wait, is 2 * 3 = 6? Yes.", "3"),
        (r"\boxed{3}. Wait, let me check. The answer is a prime, as it must be.", "3"),
        (r"\boxed{\frac13}. The answer is approximately 0.33.", "0.333333"),
        (r"\boxed{12}. So the answer is (B).", "12"),
        (r"The answer is: $\boxed{12}$. I hope it is correct.", "12"),
        (r"\boxed{3}. Wait, no, that's wrong.", None),
        (r"\boxed{3} or \boxed{4}", None),
        (r"First \boxed{3}. Then \boxed{\frac{1}{", None),
        (r"First \boxed{3}. Then \boxed{}", None),
        (r"First \boxed{3}. Then \boxed", None),
        (r"First \boxed{3. Again: \boxed{4}", "4"),
        (r"\boxed{3}. Recounting, the final answer is", None),
        ("The answer is 3 or 4.", None),
        ("The answer is not 3.", None),
        ("The answer is hard to say.", None),
        ("The answer is found by adding them.", None),
        ("If the answer is 3, we are done.", None),
        ("We have 3 boxes and 4 balls", None),
        ("Hi", None),
        ("", None),
    ],
)
def test_where_a_mathematical_answer_stands(text, label):
    assert extract_answer(text, "math") == label


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("It is in France. The answer is **Paris**.", "paris"),
        ("Paris.", "paris"),
        ("Answer: the Eiffel Tower, because it is tall.", "eiffel tower"),
        ("The answer is John F. Kennedy.", "john f kennedy"),
        ("<answer>New York</answer>", "new york"),
        ("Answer: A dog", "dog"),
        ("The answer is a minor.", "minor"),
        ("Answer: A minor", "a minor"),
        ("The answer is A Tale of Two Cities.", "a tale of two cities"),
        ("The answer is vitamin A.", "vitamin a"),
        ("The answer is Not Guilty.", "not guilty"),
        ("The answer is not possible.", "not possible"),
        ("The answer is not applicable.", "not applicable"),
        ("The answer is not necessarily.", "not necessarily"),
        ("The answer is not really Paris.", None),
        ("Answer: maybe", "maybe"),
        ("The answer is neither.", "neither"),
        ("The answer is Unknown.", "unknown"),
        ("The answer is Let It Be.", "let it be"),
        ("The answer is $12,500.00.", "12500"),
        ("The answer is twelve thousand five hundred.", "12500"),
        ("The answer is 12,500 years.", "12500 years"),
        ("The answer is seven years.", "7 years"),
        ("The answer is 0.50 metres.", "0.5 metres"),
        ("The answer is -.5", "-0.5"),
        (r"\boxed{\frac{3}{4}}", "0.75"),
        ("The answer is 1½.", "1.5"),
        ("The answer is 50 percent.", "50%"),
        ("The answer is 2020-01-05.", "2020-01-05"),
        ("The answer is Python 3.10.", "python 3.10"),
        ("The answer is Paris or Rome.", None),
        ("The answer is not Paris.", None),
        ("The answer is not clear.", None),
        ("The answer is maybe Paris.", None),
        (r"\boxed{Paris}. Or rather \boxed{Ro", None),
        ("I don't know.", None),
        ("The answer is", None),
        ("Many cities are large. Some of them are old.", None),
    ],
)
def test_short_text(text, label):
    assert extract_answer(text, "text") == label


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("<Thought>", "</Thought>"),
        ("<seed:think>", "</seed:think>"),
        ("<scratchpad>", "</scratchpad>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|inner_prefix|>", "<|inner_suffix|>"),
        ("<|channel>thought", "<channel|>"),
        ("<|channel|>analysis", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_reasoning_is_never_read(opening, closing):
    inside = rf"{opening} It is \boxed{{3}}."
    assert extract_answer(inside, "math") is None
    assert extract_answer(f"{inside}{closing}<|START_RESPONSE|>4<|END_RESPONSE|>", "math") == "4"
    assert visible_answer(f"so 3{closing}4") == "4"
    assert open_reasoning(inside).strip() == closing


def test_an_answer_may_come_before_its_reasoning():
    assert extract_answer(r"<answer>4</answer><reasoning>Not \boxed{3}</reasoning>", "math") == "4"


@given(top=st.integers(-999, 999), bottom=st.sampled_from([1, 2, 4, 5, 8, 10]))
def test_equal_numbers_share_a_label(top, bottom):
    label = boxed(rf"\frac{{{3 * top}}}{{{3 * bottom}}}")
    assert Fraction(label) == Fraction(top, bottom)
    for rule in ("math", "text"):
        assert extract_answer(f"The answer is {top / bottom}.", rule) == label


@pytest.mark.parametrize(
    ("correct", "given"),
    [
        (r"25\%", "0.25"),
        ("0.25", r"25\%"),
        (r"25\%", "25"),
        (r"25\%", r"0.25\%"),
        (r"25\%", "0.26"),
        (r"\frac{1}{30}", "0.033333"),
        (r"\frac13", "0.33"),
        ("2x+1", "y = 2x + 1"),
        ("y=2x+1", "1+2x"),
        ("y=2x+1", "2x+2"),
        (r"\sin 2x", r"2\sin x\cos x"),
        (r"\sin 2x", r"2\sin x"),
        (r"\frac{1}{x} - \frac{1}{x+1}", r"\frac{1}{x(x+1)}"),
        (r"\cot x", r"\frac{\cos x}{\sin x}"),
        ("|x|", "x"),
        ("x+1", "y+1"),
        ("(1,2)", "1,2"),
        ("(1,2)", "2,1"),
        ("(1,2)", "[1,2]"),
        (r"\frac{1}{30}, 2", "2, 0.033333"),
        ("52_8", "52"),
        ("10^{20}", "10^{20}+1"),
    ],
)
def test_an_answer_that_math_verify_accepts_gets_the_correct_label(correct, given):
    math_verify = pytest.importorskip("math_verify")
    accepted = math_verify.verify(*(math_verify.parse(f"${each}$") for each in (correct, given)))
    assert (math_answer(rf"\boxed{{{given}}}", correct) == math_label(correct)) == accepted


@pytest.mark.parametrize(
    ("correct", "given"),
    [("101_2", "101_3"), ("5", r"5\text{ million}"), ("2, 3", "2, 2, 3"), ("0", "0.0000001")],
)
def test_a_different_answer_never_gets_it(correct, given):
    assert math_answer(rf"\boxed{{{given}}}", correct) != math_label(correct)


def test_no_signal_or_clock_is_needed():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(boxed, r"\sqrt{10^{10^{10}}}").result() == r"\sqrt{10^{10^{10}}}"
        assert pool.submit(boxed, r"\sqrt{1/16}").result() == "0.25"


HEADINGS = ["Answer:\n", "### Summary and Answer:\n", "**Final Answer**\n\n", "The answer is:\n\n"]
HEADINGS += ["Answer: "]


@pytest.mark.parametrize("rule", ["math", "text"])
@pytest.mark.parametrize(
    "explanation",
    [
        "The three ropes (two red, one blue) are each cut once.\n\nSo there are: **6**.",
        "3 ropes (two red, one blue) give twice as many pieces, 6 in all.",
        "The ropes, which are red, make 6 pieces.",
        "The count doubles because each rope is cut. That makes 6.",
        "Three ropes; each is cut once. So there are 6.",
        "3 ropes are cut once each.\nThat makes 6.",
        "Mia cuts every rope.\n\nShe ends with 6.",
        "First, count them.\nThere are 3, which gives 6.",
        "We double it.\n\n6",
        "Let x be the count.\nThen x = 6.",
        "1. Count the ropes.\n2. Double that to get 6.",
        "1.\nCount the ropes.\n2.\nDouble that to get 6.",
        "- 3 ropes\n- 2 pieces each\n- 6 pieces",
        "**Step 1**\n\nCount the ropes. There are 3, for 6 pieces.",
        "**Given**\n\nThere are 3 ropes, for 6 pieces.",
        "Sure! Each rope gives two, for 6.",
        "2 + 1 = 3\n3 * 2 = 6",
        "\\[ 2 + 1 = 3 \\]\n\n\\[ 3 \\times 2 = 6 \\]",
        "$r = 3$\n\nThe pieces number $2r = 6$.",
        "Ropes: 3\nPieces: 6",
        "All ropes get halved\n\nThis leaves 6 pieces.",
        "| ropes | pieces |\n|---|---|\n| 3 | 6 |",
        "3 ropes.\n\nEach gives two pieces, so we have 6.",
        "2 cases arise.\n\nCase 1: 2 red pieces.\nCase 2: 4 blue ones. Total 6.",
        "3 ropes give 6 pieces.",
        "200% of 3 is 6.",
        "1\nFirst we count the ropes.\n2\nThen we get 6.",
        "**Background**\nA cut rope has two pieces.",
        "Hmm. Each gives two. 6.",
        "Tricky. Let me think. 6.",
    ],
)
def test_the_start_of_an_explanation_is_no_answer(explanation, rule):
    read = {each: extract_answer(each + explanation, rule) for each in HEADINGS}
    assert set(read.values()) <= {None, "6"}, read


@pytest.mark.parametrize(
    ("below", "math", "text"),
    [
        ("6", "6", "6"),
        ("**6**.", "6", "6"),
        ("\\[ 6 \\]\n\nEach of the 3 ropes gives 2.", "6", "6"),
        ("6\nEach rope gives two, so there are 6 in all.", "6", "6"),
        ("6 pieces (two from each rope)", "6", "6 pieces"),
        ("6\nConfidence: 90%", "6", "6"),
        ("6 metres long. Each half has 3.", "6", "6 metres long"),
        ("6 miles per hour. It took 2.", "6", "6 miles per hour"),
        ("6. Let me check: 2 times 3 is 6.", "6", "6"),
        ("6. That is twice 3.", "6", "6"),
        ("6\nExplanation: there are 3 ropes, so each gives 2.", "6", "6"),
        ("Yes\n\nReason: she is tall, so she can reach.", "yes", "yes"),
        ("6, because each rope gives two.", "6", "6"),
        ("$x = 6$\n\nI hope this helps!", "6", "x = 6"),
        ("Oslo.\n\nExplanation:\nIt is the capital.", "oslo", "oslo"),
        ("Oslo, which is the capital.", "oslo", "oslo"),
        ("The Bay of Bengal.", "bay of bengal", "bay of bengal"),
        ("Carbon dioxide. Plants take it in.", "carbon dioxide", "carbon dioxide"),
        ("The ropes (all three) are cut.\nSo we get \\boxed{6}.", "6", "6"),
        ("The ropes (all three) are cut, so the answer is 6.", "6", "6"),
    ],
)
def test_an_answer_below_a_heading_is_read(below, math, text):
    for heading in HEADINGS:
        assert [extract_answer(heading + below, rule) for rule in ("math", "text")] == [math, text]


def test_an_explanation_below_a_heading_leaves_a_box_standing_but_no_earlier_guess():
    below = "\n\nAnswer:\n3 ropes (all red) give twice as many pieces."
    assert extract_answer(r"We get \boxed{6}." + below, "math") == "6"
    assert extract_answer("The answer is 5." + below, "math") is None


def test_a_sentence_is_an_answer_only_where_it_is_marked_as_one():
    assert extract_answer("<answer>It is raining</answer>\nTake a coat.", "text") == "it is raining"
    assert extract_answer("Final Answer: 3 ropes are cut in half. That makes 6.", "text") is None


@pytest.mark.parametrize(
    "answer", ["3 hours and 20 minutes", "1 out of 4", "2 red hens and 3 cats"]
)
def test_an_answer_below_a_heading_may_have_two_numbers(answer):
    assert {extract_answer(f"{heading}{answer}.") for heading in HEADINGS} == {answer}


WORDS = "ant bee cat dog eel fox gnu hen ibis jay kite lark"


@pytest.mark.parametrize(
    "correct",
    [
        WORDS,
        " ".join([WORDS] * 20),
        "ant because cat is kite or owl since when which yak",
        "It rains. So the match is off, and the fans go home.",
        "salt (sodium chloride)",
    ],
)
def test_a_correct_answer_of_any_length_is_matched(correct):
    form = answer_form("text", (), correct)
    for lead in [*HEADINGS, "I thought. " * 99 + "The answer is "]:
        assert form.extract(lead + correct) == form.correct_label(correct)
    assert form.extract(f"The answer is {correct}\nWait, no, that is wrong.") is None


def test_a_wrong_answer_may_be_as_long_as_the_correct_one():
    read, wrong = answer_form("text", (), WORDS).extract, " ".join(reversed(WORDS.split()))
    assert read(f"The answer is {WORDS.replace(' ', ', ')}.") == WORDS
    assert read(f"The answer is {wrong}.") == wrong
    assert read(f"The answer is {WORDS} {wrong}.") is None
    assert extract_answer(f"The answer is {wrong}.") is None


@pytest.mark.parametrize(("correct", "label"), [(" (A)", "({})"), ("A", "{}")])
@pytest.mark.parametrize("written", ["{}", "({})", "({}) Yes", "{}) yes", "{}. Yes"])
def test_a_letter_is_written_as_the_correct_one_is(correct, label, written):
    form = answer_form("text", (), correct)
    assert form.correct_label(correct) == label.format("a")
    for letter in "AB":
        reply = f"The answer is {written.format(letter)}."
        assert form.extract(reply) == label.format(letter.lower())
    assert form.extract("The answer is (A) and (B).") != label.format("a")

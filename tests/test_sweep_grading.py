"""Which replies are right, and which agree."""

import pytest

from proxy.sweep.grading import maths
from proxy.sweep.grading.matching import agrees, is_right
from proxy.sweep.grading.picks import letter_in, verdict_in
from proxy.sweep.prompts import calls_as_text


@pytest.mark.parametrize(
    "answer, right, wrong",
    [
        ("1,250", "So 1250.", "So 1,250, or 250."),
        ("70000", r"$\boxed{\$70{,}000}$", r"$\boxed{7{,}000}$"),
        ("$18.00", "**18** dollars", "18.5"),
        ("3 + 4 = 7\n#### 7", "7", "3 + 4"),
        ("-5", "It is \N{MINUS SIGN}5.", "It is 9-5"),
        ("-5", "-$5", "$5"),
        ("0.5", "About .50", "About 5"),
        ("25%", "25 percent", "2.5%"),
        ("3", "1,2,3", "3,2,1"),
        ("1.234,50", "It is 1,234.5", "It is 1.2345"),
        ("1\N{NO-BREAK SPACE}250", "It is 1250.", "It is 250."),
        ("1.25E+03", "It is 1,250.", "It is 1.25."),
        ("１２", "It is 12.", "It is 2."),
        ("18,5", "Das macht 18,5.", "185"),
        ("New York", "It is **NEW YORK**.", "New York? No, York."),
        ("no", "No.", "A casino"),
        ("C++", "Use C++.", "Use C."),
        ("巴黎", "答案是巴黎。", "答案是里昂。"),
        ("<", "The sign is <.", "The sign is >."),
    ],
)
def test_a_reply_is_right_by_its_last_number_or_its_closing_words(answer, right, wrong):
    assert (is_right(right, answer), is_right(wrong, answer)) == (True, False)


@pytest.mark.parametrize(
    "reference, same, other",
    [
        ("The total is 42.", "42", "The total is 41."),
        ("It is 42. I hope that helps!", "42. I hope that helps.", "It is 41. I hope that helps!"),
        ("Let me see. The answer is Paris.", "paris", "The answer is Lyon."),
        ("Step 2: think. Yes, it is.", "Step 2: guess. Yes, it is!", "Step 2: think. No, it is."),
    ],
)
def test_replies_agree_by_how_they_end(reference, same, other):
    assert (agrees(same, reference), agrees(other, reference)) == (True, False)


MATHS = [
    ("7", "7.0", r"\frac{1}{7}"),
    ("7", "x = 7", "-7"),
    ("2", r"\frac{4}{2}", "2t"),
    ("2t", r"2 \cdot t", "2"),
    ("5", r"\sqrt{25}", r"\sqrt{5}"),
    ("4", "2²", r"4\pi"),
    ("102", "102", "10²"),
    ("0.0000001", "10^{-7}", "0.0000002"),
    ("1e-7", "0.0000001", r"2 \times 10^{-7}"),
    (r"\frac{1}{2^{99}}", "2^{-99}", r"\frac{1}{2^{98}}"),
    ("35", "35°", "-35°"),
    (r"35^\circ", r"35 \text{ degrees}", r"53^{\circ}"),
    ("12", r"12\,\mathrm{cm}^2", r"12 \text{ million}"),
    (r"12 \text{ cm}^2", "12 cm²", "2"),
    ("12", "12 apples", r"12\mathrm{i}"),
    (r"\$1,\!250", "1250", "1.250"),
    (r"25\%", "0.25", "2.5"),
    (r"-\frac{2}{3}", "-2/3", "2/3"),
    (r"\frac{5}{8}", "0.625", r"\dfrac{8}{5}"),
    (r"2\frac{1}{2}", "2½", "21/2"),
    (r"3\sqrt{5}", "3√5", r"5\sqrt{3}"),
    (r"\frac{\pi}{6}", "π/6", r"\frac{\pi}{3}"),
    ("x^2 - 4", "(x-2)(x+2)", "x^2 + 4"),
    ("abc + 1", "1 + abc", "abc - 1"),
    ("4 - 3i", "-3i + 4", "4 + 3i"),
    (r"(-\infty, 3]", r"\left(-\infty,3\right]", r"(-\infty, 3)"),
    ("[1, 2]", r"\left[1,2\right]", "[1, 3]"),
    ("-1, 4", "4, -1", "1, 4"),
    (
        r"\begin{pmatrix} 1 \\ -2 \end{pmatrix}",
        r"\begin{bmatrix}1\\-2\end{bmatrix}",
        r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}",
    ),
    (r"\cot x", r"\cot(x)", r"\tan x"),
    ("41_6", "41_{6}", "41_7"),
    ("e", "e", "2e"),
    ("i", "i", "-i"),
    ("x", "x", "- x"),
    ("15", r"15\ \mathrm{m/s^2}", r"51\ \mathrm{m/s^2}"),
    ("Paris", r"\text{paris}", "Pairs"),
    (r"\text{east}", r"\textbf{East}", "seat"),
    ("12/24/2020", "12/24/2020", "6/12/2020"),
    (r"4:30 \text{ p.m.}", r"4:30\text{ p.m.}", r"4:30 \text{ a.m.}"),
]


@pytest.mark.parametrize("answer, right, wrong", MATHS)
def test_signs_and_operators_matter_and_spelling_does_not(answer, right, wrong):
    form = r"Not \boxed{{9}} but $\boxed{{{}}}$, in 3 steps."
    assert (is_right(form.format(right), answer), is_right(form.format(wrong), answer)) == (True, False)


@pytest.mark.parametrize(
    "answer, right, wrong",
    [
        ("7", "So 14/2 = 7.", "The chance is 1/7."),
        ("15", "The area is 15 cm^2.", "The area is 2^15."),
        ("10", "It was $5 and is now $10.", "It was $10 and is now $5."),
        ("18", "Each is $\\frac{1}{2}$ of it, so she makes **$18** a day.", "She makes $18 - 2 = 16$."),
        ("x^2 + 1", "The answer is x^2+1.", "The answer is x^2 - 1."),
        ("(2, -5)", "It is at (2,-5).", "It is at (2, 5)."),
        ("i", "The answer is i.", "The answer is -i."),
        ("1", "So x = 1.", "So y = x + 1."),
        ("valid", "It is valid.", "It is not valid."),
        ("spam", "It is spam.", "It isn't spam."),
        ("B", "<answer>B</answer>", "<answer>C</answer>"),
        ("yes", "<answer>yes</answer>", "<answer>no</answer>"),
        ("H2O", "Water is H2O.", "Water is H2O2."),
        ("12 March", "On 12 March.", r"\boxed{12 April}"),
        ("] ) >", "It needs: ])>", "It needs: ) ] ) >"),
        ("(C)", "So the answer is C.", "So the answer is (D)."),
        ("True", "Yes, that holds.", "That is not true."),
        (r"Add them to get $\boxed{\frac{1}{2}}$. Done in 2 steps.", r"\boxed{0.5}", r"\boxed{2}"),
        ("3", r"\boxed{3}, in \boxed{} as asked", r"\boxed{3} or rather \boxed{\frac{3}{"),
        ('{"a": true}', '```json\n{"a": true}\n```', '{"a": 1}'),
        ("spam", '{"label": "spam"}', '{"label": "ham"}'),
    ],
)
def test_an_answer_is_found_in_a_reply_as_people_write_it(answer, right, wrong):
    assert (is_right(right, answer), is_right(wrong, answer)) == (True, False)


@pytest.mark.parametrize(
    "reply, letter",
    [
        ("B", "B"),
        ("b)", "B"),
        ("**B. Paris**", "B"),
        ("B. Paris, which is on the Seine. It is large.", "B"),
        ("**Answer:** (C)\n\nA and B are too far north.", "C"),
        ("The answer is A. No, wait: the answer is **D**.", "D"),
        ("The answer is A because it is largest.", "A"),
        ("Answer: A closer look favours option C.", "C"),
        ("A. Too far.\nB. Fits.\nC. No.\nD. No.\n\nSo B is correct.", "B"),
        ("(A) is wrong and (C) is wrong, which leaves D.", "D"),
        ("### Final Answer\n\n$$\\text{B}$$", "B"),
        (r"A is tempting. \boxed{\textbf{(C)}\ 12}", "C"),
        (r"\boxed{\text{Paris}}", "B"),
        ("The capital is Paris.", "B"),
        ("It is rich in vitamin C.", "D"),
        ("所以答案是：C。", "C"),
        ("The answer is A or B, I think.", None),
        ("A. Lyon\nB. Paris\nC. Nice\nD. vitamin C is it", None),
        ("A good question, which I cannot answer.", None),
        ("It is not B.", None),
    ],
)
def test_a_letter_is_found_where_people_put_it(reply, letter):
    assert letter_in(reply, ["Lyon", "Paris", "Nice", "vitamin C"]) == letter


@pytest.mark.parametrize(
    "reply, verdict",
    [
        ("Yes, it has no other factor.", True),
        ("**No** - it is even.", False),
        ("No, that is not true.", False),
        ("No number divides it. So yes, it is prime.", True),
        ("Yes and no, but the answer is no.", False),
        ("Yes, at first sight. Actually, no.", False),
        (r"No doubt: \boxed{\text{Yes}}", True),
        ("The statement is false, since 2 is even.", False),
        ("Nobody knows.", None),
        ("No one knows.", None),
    ],
)
def test_yes_or_no_is_found_where_people_put_it(reply, verdict):
    assert verdict_in(reply) is verdict


@pytest.mark.parametrize(
    "reference, same, other",
    [
        (r"\boxed{\frac{1}{2}} in 3 steps", r"\boxed{0.5} in 4 steps", r"\boxed{-\frac{1}{2}} in 3 steps"),
        ("It is 12.", r"\boxed{12}, from 3 and 4", r"\boxed{3}, from 12"),
        ("It is 1/7.", "It is $\\frac{1}{7}$.", "It is 7."),
        ("It is 2x + 1.", "So 2x+1", "It is 3x + 1."),
        ("not spam", "It is not spam.", "spam"),
        ("**B. Paris**", "The answer is B.", "**C. Paris**"),
        ("Yes, it is prime.", "Yes.", "No, it is not prime."),
        ("No, it's Paris", "No. The capital of France is Paris.", "No, it's Lyon"),
        ("No, it is **Paris**.", "No.", "No, the capital is Lyon, I think."),
        ("No, it is blue.", "No, blue is its colour.", "No, it is red."),
        ("The answer is yes.", "The answer is true.", "The answer is no."),
        ("Yes, it costs 5.", "Yes: 5.", "Yes, it costs 6."),
        ('{"label": "spam", "n": 1}', 'Here: {"n": 1.0, "label": "spam"}', '{"label": "ham", "n": 1}'),
        ('["a", "b"]', '[ "a","b" ]', '["b", "a"]'),
    ],
)
def test_replies_agree_by_their_answers(reference, same, other):
    assert (agrees(same, reference), agrees(other, reference)) == (True, False)


def test_tool_calls_agree_by_their_values_in_any_order():
    def calls(*pairs):
        return calls_as_text({"name": name, "arguments": arguments} for name, arguments in pairs)

    reference = calls(("a", '{"x": 1, "y": 2}'), ("b", ""))
    assert agrees(calls(("b", "{}"), ("a", '{"y":2,"x":1}')), reference)
    assert not agrees(calls(("a", '{"x": 1, "y": 2}')), reference)
    assert not agrees(
        calls(("a", r'{"x": "\\boxed{1}", "y": 1}')), calls(("b", r'{"x": "\\boxed{1}", "y": 1}'))
    )


def test_what_cannot_be_worked_out_in_time_is_wrong_and_the_next_is_graded():
    assert not maths.are_equal("9^{9^{9^{9}}}", "7")
    assert maths.are_equal(r"\frac{14}{2}", "7")

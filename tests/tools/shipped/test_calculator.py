import contextlib
import math
import random
from fractions import Fraction

import pytest

from talkpipe_agents import ToolError
from talkpipe_agents.tools.shipped.calculator import calculator
from talkpipe_agents.tools.shipped.calculator.functions import FUNCTIONS

ANSWERS = {
    "0.1 + 0.2": "0.3",
    "1/3 * 3": "1",
    "2/3": "0.66666666666666666667",
    "10^30 / 3": "3" * 30 + ".333333",
    "2**200": str(2**200),
    "9**999": str(9**999),
    "sqrt(10^100)": str(10**50),
    "2^10": "1024",
    r"2^{10} \times \frac{1}{\sqrt{4}}": "512",
    r"\left(15\% \cdot 80\right) \div 4": "3",
    "15 percent of 2.5 million": "375000",
    "round(float(2.567), ndigits=2)": "2.57",
    "root(27, 3) + nCr(5, 2)": "13",
    "cosh(2)^2 - sinh(2)^2 + tanh(0)": "1",
    "2^3^2": "512",
    "-2^2": "-4",
    "2^-3": "0.125",
    "(-8)^(1/3)": "-2",
    "(-1)^(10^200 + 1)": "-1",
    "15% * 2480": "372",
    "15% of 80": "12",
    "80 + 15% of 80": "92",
    "15% + 10%": "0.25",
    "1000 * (1 + 5%)^2": "1102.5",
    "1000 * (1 + 5%/365)^(365*30)": "4481.2286885245152478",
    "10 % 3": "1",
    "10%3": "1",
    "10 % -3": "-2",
    "10 mod 3": "1",
    "7 // 2": "3",
    "avg(14, 27, 58)": "33",
    "avg(100,200,300)": "200",
    "sum([1, 2, 3]) / len([1, 2, 3])": "2",
    "sum((100,200))": "300",
    "max((1 + 2) * 3, (4))": "9",
    "max($1,200, $900)": "1200",
    "median(5, 1, 3, 9)": "4",
    "pstdev(2, 4, 4, 4, 5, 5, 7, 9)": "2",
    "comb(52, 5)": "2598960",
    "9!": "362880",
    "3 \N{MULTIPLICATION SIGN} 4 ÷ 2": "6",
    "3 x 4": "12",
    "√16 + 9": "13",
    "5² + 2(3 + 4)": "39",
    "$1,200.50 * 2": "2401",
    "1,000,000 / sqrt(1,024)": "31250",
    "math.sqrt(2) =": "1.4142135623730950488",
    "6 * 7 = ?": "42",
    "round(2.675, 2)": "2.68",
    "round(-2.5)": "-3",
    "round(1250, -2)": "1300",
    "sin(pi)": "0",
    "cos(60°)": "0.5",
    "sin(30 degrees)": "0.5",
    "degrees(atan(1))": "45",
    "sqrt(2)^2 - 2": "0",
    "floor(log(1000, 10))": "3",
    "ceil(sqrt(2)^2)": "2",
    "math.log(e)": "1",
    "exp(100)": "2.6881171418161354484e+43",
    "(1 + 1e-200)^1e200": "2.7182818284590452354",
    "1.5e3": "1500",
}


@pytest.mark.parametrize(("expression", "expected"), ANSWERS.items())
def test_reads_what_models_write(expression, expected):
    assert calculator(expression) == expected


@pytest.mark.parametrize(
    "expression",
    ["200 + 15%", "15% 80", "10%-3", "6/2(1+2)", "log(100)", "max(1,200, 3)", "round(1,234.5)"],
)
def test_two_readings_are_an_error(expression):
    with pytest.raises(ToolError, match="ambiguous"):
        calculator(expression)


@pytest.mark.parametrize(
    "expression",
    [
        *("", "1 +", "(1", "2 3", "1,5", "1.234,56", "5!!", "2024-01-15", "0x10", "5 km", "1 = 2"),
        *("1/0", "0^-1", "1/sin(pi)", "tan(pi/2)", "sqrt(-1)", "ln(0)", "asin(2)", "2.5!"),
        *("avg()", "sqrt(1, 2)", "[1, 2] * 3", "__import__('os')", "(" * 3000, "1+" * 6000 + "1"),
    ],
    ids=lambda expression: expression[:20],
)
def test_what_has_no_value_is_an_error(expression):
    with pytest.raises(ToolError):
        calculator(expression)


@pytest.mark.parametrize(
    "expression",
    [
        *("((9**999)**999)**999", "9^9^9^9", "0.5^(10^100)", "1e999999999", "exp(10^100)"),
        *("(10^9)!", "(999!)!", "comb(10^100, 10^50)", "perm(10^9, 10^8)", "round(1, 10^12)"),
        "*".join(["9^999"] * 100),
    ],
    ids=lambda expression: expression[:20],
)
def test_huge_numbers_are_refused(expression):
    with pytest.raises(ToolError, match="too large"):
        calculator(expression)


def test_time_is_capped(monkeypatch):
    monkeypatch.setattr("talkpipe_agents.tools.shipped.calculator.MOST_SECONDS", -1)
    with pytest.raises(ToolError, match="too long"):
        calculator("1 + 1")


def test_agrees_with_fractions_on_random_arithmetic():
    rng = random.Random(1)

    def term():
        cents = rng.randint(1, 10**7)
        return f"{cents // 100:,}.{cents % 100:02}", f"Fraction({cents}, 100)"

    def chain(depth):
        ours, python = term()
        for _ in range(rng.randint(1, 3)):
            symbol = rng.choice(["+", "-", "*", "/", "* -", "//"])
            right = chain(depth - 1) if depth and rng.random() < 0.4 else term()
            ours, python = f"{ours} {symbol} {right[0]}", f"{python} {symbol} {right[1]}"
        return f"({ours})", f"Fraction({python})"

    for _ in range(300):
        ours, python = chain(2)
        with contextlib.suppress(ZeroDivisionError):
            expected = eval(python, {"Fraction": Fraction})
            assert abs(Fraction(calculator(ours)) - expected) <= abs(expected) / 10**18, ours


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "asin", "acos", "atan", "exp", "cbrt"])
def test_agrees_with_the_math_module(name):
    rng = random.Random(name)
    for _ in range(20):
        x = round(rng.uniform(-1, 1) * (1 if name in ("asin", "acos") else 50), 3)
        assert float(calculator(f"{name}({x})")) == pytest.approx(getattr(math, name)(x), rel=1e-9)


def test_any_jumble_gives_a_number_or_a_tool_error():
    rng = random.Random(2)
    pieces = [*"0129.,,  ()()[]+-*/^%!√°$e²", "999", "pi", "of", "1e3999", "9^999"]
    for _ in range(4000):
        jumble = "".join(rng.choices(pieces, k=rng.randint(1, 6)))
        with contextlib.suppress(ToolError):
            Fraction(calculator(rng.choice([jumble, f"{rng.choice(list(FUNCTIONS))}({jumble})"])))


def test_the_model_gets_the_answer_or_a_way_to_call_again(answer, refusal):
    assert answer("calculator", expression="2^10") == "1024"
    assert "such as 12.5 * (3 + 4)" in refusal("calculator", expression="two plus two")


@pytest.mark.parametrize(
    "expression", ["1/2 million", r"15\%\left(200\right)", r"2^3\,4", r"2\frac{1}{2}"]
)
def test_a_respelling_never_gives_another_number(expression):
    with pytest.raises(ToolError):
        calculator(expression)

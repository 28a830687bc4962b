"""The calculator: exact where the answer is a fraction, and right to 20 digits where it is not."""

import decimal
from fractions import Fraction

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.tools.shipped.calculator.arithmetic import (
    MOST_DIGITS,
    time_limit,
    to_decimal,
    working_to,
)
from talkpipe_agents.tools.shipped.calculator.parser import evaluate

MOST_CHARS = 10_000
MOST_SECONDS = 2
_WORKING_DIGITS = 80
_ROUNDED_DIGITS = 20
_UNROUNDED_DIGITS = 60
_FEWEST_DECIMALS = 6


def calculator(expression: str) -> str:
    """Solve any math question: sums, word problems, percentages (p% * x), powers (x^n), \
square roots (sqrt(x)), cube roots (cbrt(x)), averages (avg(a, b, c)).

    Args:
        expression: The question as a math expression.
    """
    if len(expression) > MOST_CHARS:
        raise ToolError(f"The expression is over {MOST_CHARS} characters. Send it in parts.")
    try:
        with time_limit(MOST_SECONDS):
            return _answer(expression)
    except ZeroDivisionError:
        raise ToolError("That divides by zero. Check the divisor and call again.") from None
    except (OverflowError, decimal.Overflow, decimal.Underflow):
        raise ToolError(
            f"A number in that has more than {MOST_DIGITS} digits, which is too large to work "
            "with. Use smaller numbers, or logarithms."
        ) from None
    except decimal.InvalidOperation:
        raise ToolError("That has no real value. Check the numbers and call again.") from None
    except RecursionError:
        raise ToolError("The expression is nested too deeply. Send it in parts.") from None


def _answer(expression: str) -> str:
    """Working to two precisions tells true digits, which stay, from rounding noise, which moves."""
    with working_to(_WORKING_DIGITS):
        rough = evaluate(expression)
    with working_to(2 * _WORKING_DIGITS):
        fine = evaluate(expression)
    if rough == fine:
        return _exactly(fine)
    if abs(rough - fine) * 10**_ROUNDED_DIGITS < abs(fine):
        return _rounded(fine, _ROUNDED_DIGITS)
    if abs(fine) * 10**_ROUNDED_DIGITS < abs(rough):
        return "0"
    raise ToolError(
        "That is undefined, as tan(pi/2) is, or too sensitive to work out. "
        "Check the numbers and call again."
    )


def _exactly(value: Fraction) -> str:
    if value.denominator == 1:
        return str(value)
    whole_digits = len(str(abs(int(value))))
    with working_to(whole_digits + _UNROUNDED_DIGITS):
        written = to_decimal(value)
    if written == value:
        return _written(written, whole_digits)
    return _rounded(value, max(_ROUNDED_DIGITS, whole_digits + _FEWEST_DECIMALS))


def _rounded(value: Fraction, digits: int) -> str:
    with working_to(digits):
        return _written(to_decimal(value).normalize(), digits)


def _written(value: decimal.Decimal, known_digits: int) -> str:
    return format(value, "f" if -_ROUNDED_DIGITS <= value.adjusted() < known_digits else "e")

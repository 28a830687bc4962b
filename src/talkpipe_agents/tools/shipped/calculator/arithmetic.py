"""Arithmetic on fractions of bounded size. What is irrational goes through `decimal`."""

import decimal
import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from decimal import Decimal
from fractions import Fraction
from functools import cache

from talkpipe_agents.core.errors import ToolError

MOST_DIGITS = 4000
_MOST_BITS = math.ceil(MOST_DIGITS * math.log2(10))
_NOISY_DIGITS = 10
_TRAPS: list[type[decimal.DecimalException]] = [
    decimal.Overflow,
    decimal.Underflow,
    decimal.InvalidOperation,
    decimal.DivisionByZero,
]
_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def time_limit(processor_seconds: float) -> Iterator[None]:
    """Checked by `bounded`, which every step passes through."""
    token = _deadline.set(time.thread_time() + processor_seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def working_to(digits: int) -> AbstractContextManager[decimal.Context]:
    return decimal.localcontext(
        decimal.Context(digits, decimal.ROUND_HALF_UP, -MOST_DIGITS, MOST_DIGITS - 1, traps=_TRAPS)
    )


def to_decimal(value: Fraction) -> Decimal:
    return Decimal(value.numerator) / value.denominator


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def bounded(value: Fraction) -> Fraction:
    """Rounds a fraction that has grown too long. One that is too large overflows."""
    if time.thread_time() > _deadline.get():
        raise ToolError("That takes too long to work out. Send it in parts.")
    return value if _bits(value) <= _MOST_BITS else Fraction(to_decimal(value))


def refuse_beyond(bits: float) -> None:
    """Call this with a lower bound on a result's size, before the work is done."""
    if bits > _MOST_BITS:
        raise OverflowError


def from_literal(digits: str) -> Fraction:
    value = Decimal(digits)
    refuse_beyond(abs(value.adjusted()) * math.log2(10))
    return bounded(Fraction(value))


def settled(value: Fraction) -> Fraction:
    """Drops rounding noise ahead of a step that would magnify it, as in floor(sqrt(2)^2)."""
    context = decimal.getcontext()
    if not context.flags[decimal.Inexact]:
        return value
    nearest = round(value, (context.prec - _NOISY_DIGITS) // 2)
    return nearest if abs(nearest - value) * 10 ** (context.prec - _NOISY_DIGITS) < 1 else value


def whole(value: Fraction, needed_by: str) -> int:
    value = settled(value)
    if value.denominator != 1 or value < 0:
        raise ToolError(f"{needed_by} needs whole numbers, 0 or more. Call again with those.")
    return value.numerator


def floor_divide(left: Fraction, right: Fraction) -> Fraction:
    return Fraction(math.floor(settled(left / right)))


def modulo(left: Fraction, right: Fraction) -> Fraction:
    return left - right * floor_divide(left, right)


def power(base: Fraction, exponent: Fraction) -> Fraction:
    if base < 0:
        exponent = settled(exponent)
        if exponent.denominator % 2 == 0:
            raise decimal.InvalidOperation
        return power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
    if base == 0:
        return base ** (0 if exponent == 0 else 1 if exponent > 0 else -1)
    if exponent.denominator == 1 and (_bits(base) - 1) * abs(exponent) <= _MOST_BITS:
        return bounded(base**exponent.numerator)
    # Rounding would erase what a huge exponent magnifies, as in (1 + 1e-200)^1e200.
    if to_decimal(base) == 1 != base and abs(exponent) > 10**_NOISY_DIGITS:
        return exponential((base - 1) * exponent)
    return Fraction(to_decimal(base) ** to_decimal(exponent))


def square_root(value: Fraction) -> Fraction:
    root = Fraction(math.isqrt(abs(value.numerator)), math.isqrt(value.denominator))
    return root if root * root == value else Fraction(to_decimal(value).sqrt())


def natural_log(value: Fraction) -> Fraction:
    if value <= 0:
        raise decimal.InvalidOperation
    return Fraction(to_decimal(value).ln())


def exponential(value: Fraction) -> Fraction:
    return Fraction(to_decimal(value).exp())


def factorial(value: Fraction) -> Fraction:
    count = whole(value, "A factorial")
    refuse_beyond(count)
    return bounded(Fraction(math.factorial(count)))


def pi() -> Fraction:
    context = decimal.getcontext()
    context.flags[decimal.Inexact] = True
    return _pi_to(context.prec)


@cache
def _pi_to(digits: int) -> Fraction:
    with working_to(digits):
        return 4 * arctangent(Fraction(1))


def sine(angle: Fraction) -> Fraction:
    term = total = to_decimal(angle % (2 * pi()))
    square = term * term
    for order in range(3, 4 * decimal.getcontext().prec, 2):
        term *= -square / (order * (order - 1))
        if total + term == total:
            break
        total += term
    return Fraction(total)


def cosine(angle: Fraction) -> Fraction:
    return sine(angle + pi() / 2)


def arctangent(value: Fraction) -> Fraction:
    # Each pass halves the angle, so that the series needs few terms.
    halvings = 4
    slope = to_decimal(value)
    for _ in range(halvings):
        slope /= 1 + (1 + slope * slope).sqrt()
    term = total = slope
    for order in range(3, 4 * decimal.getcontext().prec, 2):
        term *= -slope * slope
        if total + term == total:
            break
        total += term / order
    return Fraction(total) * (1 << halvings)


def arcsine(value: Fraction) -> Fraction:
    value = settled(value)
    return 2 * arctangent(value / (1 + square_root(1 - value * value)))

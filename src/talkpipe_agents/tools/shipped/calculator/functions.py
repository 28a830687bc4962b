"""The functions and constants that an expression may name."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.tools.shipped.calculator import arithmetic
from talkpipe_agents.tools.shipped.calculator.arithmetic import (
    arcsine,
    bounded,
    cosine,
    exponential,
    natural_log,
    pi,
    power,
    refuse_beyond,
    settled,
    sine,
    square_root,
    whole,
)


class Function(NamedTuple):
    compute: Callable[..., Fraction | int]
    fewest: int = 1
    most: int | None = 1
    """None for any number of arguments, which may come as lists."""


def _sum(*values: Fraction) -> Fraction:
    return reduce(lambda total, value: bounded(total + value), values)


def _product(*values: Fraction) -> Fraction:
    return reduce(lambda total, value: bounded(total * value), values)


def _mean(*values: Fraction) -> Fraction:
    return _sum(*values) / len(values)


def _median(*values: Fraction) -> Fraction:
    ordered = sorted(values)
    return _mean(ordered[len(values) // 2], ordered[(len(values) - 1) // 2])


def _spread(values: Sequence[Fraction], divisor: int) -> Fraction:
    mean = _mean(*values)
    return _sum(*((value - mean) ** 2 for value in values)) / divisor


def _round(value: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    """Halves go away from zero, as they do on paper."""
    if places.denominator != 1:
        raise ToolError("round needs a whole number of places, as in round(2.567, 2).")
    scale = power(Fraction(10), places)
    size = math.floor(settled(abs(value) * scale + Fraction(1, 2))) / scale
    return size if value >= 0 else -size


def _log(value: Fraction, base: Fraction | None = None) -> Fraction:
    if base is None:
        raise ToolError("log(x) is ambiguous. Write ln(x), log10(x) or log(x, base).")
    return natural_log(value) / natural_log(base)


def _combinations(total: Fraction, chosen: Fraction) -> int:
    n, k = whole(total, "comb"), whole(chosen, "comb")
    if (fewer := min(k, n - k)) > 0:
        refuse_beyond(fewer * ((n // fewer).bit_length() - 1))
    return math.comb(n, k)


def _permutations(total: Fraction, chosen: Fraction) -> int:
    n, k = whole(total, "perm"), whole(chosen, "perm")
    if k <= n:
        refuse_beyond(k * (n.bit_length() - 3))
    return math.perm(n, k)


def _least_common_multiple(*values: Fraction) -> int:
    multiple = 1
    for value in values:
        multiple = math.lcm(multiple, whole(value, "lcm"))
        refuse_beyond(multiple.bit_length())
    return multiple


CONSTANTS: dict[str, Callable[[], Fraction]] = {
    "pi": pi,
    "tau": lambda: 2 * pi(),
    "e": lambda: exponential(Fraction(1)),
}

FUNCTIONS = {
    "abs": Function(abs),
    "float": Function(lambda x: x),
    "round": Function(_round, 1, 2),
    "floor": Function(lambda x: math.floor(settled(x))),
    "ceil": Function(lambda x: math.ceil(settled(x))),
    "trunc": Function(lambda x: math.trunc(settled(x))),
    "sqrt": Function(square_root),
    "cbrt": Function(lambda x: power(x, Fraction(1, 3))),
    "root": Function(lambda x, n: power(x, 1 / n), 2, 2),
    "pow": Function(power, 2, 2),
    "mod": Function(arithmetic.modulo, 2, 2),
    "exp": Function(exponential),
    "ln": Function(natural_log),
    "log": Function(_log, 1, 2),
    "log2": Function(lambda x: _log(x, Fraction(2))),
    "log10": Function(lambda x: _log(x, Fraction(10))),
    "sin": Function(sine),
    "cos": Function(cosine),
    "tan": Function(lambda x: sine(x) / cosine(x)),
    "sinh": Function(lambda x: (exponential(x) - exponential(-x)) / 2),
    "cosh": Function(lambda x: (exponential(x) + exponential(-x)) / 2),
    "tanh": Function(lambda x: 1 - 2 / (exponential(2 * x) + 1)),
    "asin": Function(arcsine),
    "acos": Function(lambda x: pi() / 2 - arcsine(x)),
    "atan": Function(arithmetic.arctangent),
    "radians": Function(lambda x: x * pi() / 180),
    "degrees": Function(lambda x: x * 180 / pi()),
    "factorial": Function(arithmetic.factorial),
    "comb": Function(_combinations, 2, 2),
    "perm": Function(_permutations, 2, 2),
    "gcd": Function(lambda *xs: math.gcd(*(whole(abs(x), "gcd") for x in xs)), 1, None),
    "lcm": Function(_least_common_multiple, 1, None),
    "hypot": Function(lambda *xs: square_root(_sum(*(x * x for x in xs))), 1, None),
    "min": Function(lambda *xs: min(xs), 1, None),
    "max": Function(lambda *xs: max(xs), 1, None),
    "sum": Function(_sum, 1, None),
    "prod": Function(_product, 1, None),
    "len": Function(lambda *xs: len(xs), 0, None),
    "avg": Function(_mean, 1, None),
    "median": Function(_median, 1, None),
    "variance": Function(lambda *xs: _spread(xs, len(xs) - 1), 2, None),
    "pvariance": Function(lambda *xs: _spread(xs, len(xs)), 1, None),
    "stdev": Function(lambda *xs: square_root(_spread(xs, len(xs) - 1)), 2, None),
    "pstdev": Function(lambda *xs: square_root(_spread(xs, len(xs))), 1, None),
}

ALIASES = {
    "π": "pi",
    "average": "avg",
    "mean": "avg",
    "count": "len",
    "product": "prod",
    "power": "pow",
    "int": "trunc",
    "ncr": "comb",
    "choose": "comb",
    "npr": "perm",
    "fabs": "abs",
    "ceiling": "ceil",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
}

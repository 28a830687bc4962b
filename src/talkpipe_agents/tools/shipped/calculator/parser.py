"""Reads and evaluates an expression. Where it has two readings, the error offers both."""

import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Literal

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.text import one_line
from talkpipe_agents.tools.shipped.calculator import arithmetic
from talkpipe_agents.tools.shipped.calculator.arithmetic import bounded
from talkpipe_agents.tools.shipped.calculator.functions import CONSTANTS, FUNCTIONS
from talkpipe_agents.tools.shipped.calculator.tokens import EXAMPLES, Token, tokenize

_PRODUCTS: dict[str, Callable[[Fraction, Fraction], Fraction]] = {
    "*": operator.mul,
    "/": operator.truediv,
    "//": arithmetic.floor_divide,
    "%": arithmetic.modulo,
    "mod": arithmetic.modulo,
}
_CLOSERS = {"(": ")", "[": "]"}
_CURRENCY = "$€£¥ "
_LEADING_GROUP = re.compile(r"[1-9][0-9]{0,2}")
_THOUSANDS_GROUP = re.compile(r"[0-9]{3}(\.[0-9]*)?")

CommaRole = Literal["thousands", "separator", "unclear"]
"""What the comma in 1,200 means at a place in the expression."""


class _Percentage(Fraction):
    """A bare `15%`. Arithmetic on it gives a plain fraction."""


def evaluate(expression: str) -> Fraction:
    parser = _Parser(tokenize(expression))
    value = parser.sum("thousands")
    parser.expect("")
    return value


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._position = 0

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def _take(self, *texts: str) -> str | None:
        text = self._peek().text
        if text not in texts:
            return None
        self._position += 1
        return text

    def _unexpected(self) -> ToolError:
        if text := self._peek().text:
            return ToolError(f"Did not expect '{one_line(text, 40)}' there. {EXAMPLES}")
        return ToolError(f"The expression ends too early, or lacks a bracket. {EXAMPLES}")

    def expect(self, text: str) -> None:
        if self._take(text) is None:
            raise self._unexpected()

    def sum(self, commas: CommaRole) -> Fraction:
        total = self._product(commas)
        while sign := self._take("+", "-"):
            term = self._product(commas)
            in_points = isinstance(total, _Percentage) and isinstance(term, _Percentage)
            # Both readings of 1 + 5% agree.
            if isinstance(term, _Percentage) and not in_points and total != 1:
                raise ToolError(
                    f"'200 {sign} 15%' is ambiguous. Write 200 * (1 {sign} 15%) to change a number "
                    f"by a percentage, or 200 {sign} 0.15."
                )
            total = bounded(total + term if sign == "+" else total - term)
            total = _Percentage(total) if in_points else total
        return total

    def _product(self, commas: CommaRole) -> Fraction:
        value = self._signed(commas)
        symbol = "*"
        while True:
            if written := self._take(*_PRODUCTS):
                symbol = written
            elif self._peek().kind != "name" and self._peek().text not in ("(", "√"):
                return value
            elif symbol != "*" and self._peek().text in ("(", "√", *CONSTANTS, *FUNCTIONS):
                raise ToolError("'6/2(3)' is ambiguous. Write (6/2) * 3 or 6 / (2 * 3).")
            value = bounded(_PRODUCTS[symbol](value, self._signed(commas)))

    def _signed(self, commas: CommaRole) -> Fraction:
        if sign := self._take("+", "-"):
            value = self._signed(commas)
            return type(value)(-value) if sign == "-" else value
        if self._take("√"):
            return arithmetic.square_root(self._signed(commas))
        base = self._suffixed(commas)
        return arithmetic.power(base, self._signed(commas)) if self._take("^") else base

    def _suffixed(self, commas: CommaRole) -> Fraction:
        value = self._operand(commas)
        if self._take("!"):
            value = arithmetic.factorial(value)
        if self._take("°"):
            return value * arithmetic.pi() / 180
        if self._peek().text == "%" and self._means_percent():
            self._position += 1
            return _Percentage(value / 100)
        return value

    def _means_percent(self) -> bool:
        mark, following, then = self._peek(), self._peek(1), self._peek(2)
        if following.text in ("+", "-"):
            if then.spaced or self._peek(3).text == "%":
                return True
            if mark.spaced:
                return False
        elif following.kind not in ("number", "name") and following.text not in ("(", "√"):
            return True
        elif mark.spaced or not following.spaced:
            return False
        raise ToolError(
            "That '%' is ambiguous. Write 15% * 80 for a percentage, or 15 mod 4 for a remainder."
        )

    def _operand(self, commas: CommaRole) -> Fraction:
        token = self._peek()
        if token.kind == "number":
            return self._number(commas)
        if token.kind == "name":
            self._position += 1
            return CONSTANTS[token.text]() if token.text in CONSTANTS else self._call(token.text)
        if opener := self._take(*_CLOSERS):
            value = self.sum("thousands" if commas == "thousands" else "unclear")
            self.expect(_CLOSERS[opener])
            return value
        raise self._unexpected()

    def _number(self, commas: CommaRole) -> Fraction:
        written = self._peek().text
        self._position += 1
        digits = written.lstrip(_CURRENCY).strip()
        if digits.startswith(("0x", "0b")) or re.match("0[0-9]", digits):
            raise ToolError(
                f"Cannot read '{one_line(digits, 40)}'. Write plain decimal numbers, with no "
                "leading zero and no thousands separator."
            )
        if _LEADING_GROUP.fullmatch(digits) and self._at_thousands_comma():
            if commas == "thousands" or digits != written:
                while "." not in digits and self._at_thousands_comma():
                    digits += self._peek(1).text
                    self._position += 2
            elif commas == "unclear":
                raise ToolError(
                    f"'{digits},{one_line(self._peek(1).text, 40)}' is ambiguous. Leave out "
                    "thousands separators, and put a space after each comma between numbers."
                )
        return arithmetic.from_literal(digits)

    def _at_thousands_comma(self) -> bool:
        comma, group = self._peek(), self._peek(1)
        tight = comma.text == "," and not comma.spaced and not group.spaced
        return tight and bool(_THOUSANDS_GROUP.fullmatch(group.text))

    def _call(self, written: str) -> Fraction:
        name = written.removeprefix("math.")
        if name not in FUNCTIONS:
            raise ToolError(
                f"Unknown name '{one_line(name, 40)}'. {EXAMPLES} "
                f"The functions are: {', '.join(FUNCTIONS)}."
            )
        compute, fewest, most = FUNCTIONS[name]
        opener = self._take(*_CLOSERS)
        if not opener:
            raise ToolError(f"Put brackets after {name}, as in {name}(...).")
        commas: CommaRole = "separator"
        if most == 1:
            commas = "thousands"
        elif most not in (None, fewest) or self._has_spaced_comma():
            commas = "unclear"
        values = self._list(opener, commas)
        if len(values) < fewest or (most is not None and len(values) > most):
            wanted = f"{fewest} or {most or 'more'}" if most != fewest else str(fewest)
            raise ToolError(f"{name} takes {wanted} number(s), not {len(values)}. Call again.")
        if written == "math.log" and len(values) == 1:
            compute = arithmetic.natural_log
        return bounded(Fraction(compute(*values)))

    def _list(self, opener: str, commas: CommaRole) -> list[Fraction]:
        """The values up to the closing bracket, with inner lists flattened."""
        values: list[Fraction] = []
        while not self._take(_CLOSERS[opener]):
            if self._at_inner_list(commas) and (inner := self._take(*_CLOSERS)):
                values += self._list(inner, commas)
            else:
                values.append(self.sum(commas))
            if self._peek().text != _CLOSERS[opener]:
                self.expect(",")
        return values

    def _at_inner_list(self, commas: CommaRole) -> bool:
        if commas == "thousands" or self._peek().text not in _CLOSERS:
            return False
        return self._peek(self._distance_to_closer(1) + 1).text in (",", ")", "]")

    def _has_spaced_comma(self) -> bool:
        return any(
            self._peek(ahead).text == "," and self._peek(ahead + 1).spaced
            for ahead in range(self._distance_to_closer(0))
        )

    def _distance_to_closer(self, ahead: int) -> int:
        depth = 0
        while text := self._peek(ahead).text:
            depth += (text in _CLOSERS) - (text in _CLOSERS.values())
            if depth < 0:
                break
            ahead += 1
        return ahead

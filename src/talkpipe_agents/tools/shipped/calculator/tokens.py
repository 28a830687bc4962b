"""Splits an expression into tokens, and evens out the ways that models spell them."""

import re
from typing import Literal, NamedTuple

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.text import one_line
from talkpipe_agents.tools.shipped.calculator.functions import ALIASES

EXAMPLES = "Send one calculation, with no words or units, such as 12.5 * (3 + 4) or avg(4, 8, 9)."

_TOKEN = re.compile(
    r"""(?P<space>\s*)(?:
        (?P<number>0[xb][0-9a-f]+
          | (?:[$€£¥]\s?)?(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?)
      | (?P<symbol>\*\*|//|x(?![a-z])|(?:mod(?!\()|of)(?![a-z])|deg(?:rees?)?\b(?!\()
          |[-+*/^%!()\[\],√°])
      | (?P<name>(?:(?:math|np|numpy|statistics)\.)?[a-z_][a-z0-9_]*|π)
      | (?P<other>\S))""",
    re.VERBOSE,
)
_LOOKALIKES = str.maketrans(
    "\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}\N{DOT OPERATOR}\N{DIVISION SIGN}\N{MINUS SIGN}"
    "\N{EN DASH}",
    "***/--",
)
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_LOWERED = str.maketrans(_SUPERSCRIPTS, "0123456789-")
_SYMBOLS = {"**": "^", "x": "*", "of": "*", "deg": "°", "degree": "°", "degrees": "°"}
_GROUP = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_RESPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in {
        r"\\(left|right)": "",
        r"\\[,;!]": " ",
        r"(?<=[0-9])\s*\\[dt]?frac": "\\\\",  # 2\frac{1}{2} is a sum or a product, so it is refused
        rf"\\[dt]?frac{_GROUP}{_GROUP}": r"((\1)/(\2))",
        r"\\(times|cdot)": "*",
        r"\\div": "/",
        r"\\(sqrt(?!\[)|pi)": r"\1",
        r"(?<=[t^])" + _GROUP: r"(\1)",
        r"\b(ndigits|decimals) ?=": "",
        r"\\%| ?\bper ?cent\b": "% ",
        **{
            rf"(?<![0-9.,/^])([0-9.]+) ?{word}\b": rf"\1e{zeros}" for word, zeros in _SCALES.items()
        },
    }.items()
]


class Token(NamedTuple):
    kind: Literal["number", "name", "symbol", "end"]
    text: str
    spaced: bool
    """Whether a space comes before it."""


def tokenize(expression: str) -> list[Token]:
    text = expression.lower().translate(_LOOKALIKES).strip().strip("`").lstrip("=").rstrip("=? ")
    text = re.sub(f"[{_SUPERSCRIPTS}]+", lambda run: f"^({run[0].translate(_LOWERED)})", text)
    for pattern, plain in _RESPELLINGS:
        text = pattern.sub(plain, text)
    tokens = []
    for match in _TOKEN.finditer(text.rstrip()):
        spaced = bool(match["space"])
        if number := match["number"]:
            tokens.append(Token("number", number, spaced))
        elif symbol := match["symbol"]:
            tokens.append(Token("symbol", _SYMBOLS.get(symbol, symbol), spaced))
        elif name := match["name"]:
            module, _, name = name.rpartition(".")
            name = "math.log" if module and name == "log" else ALIASES.get(name, name)
            tokens.append(Token("name", name, spaced))
        else:
            raise ToolError(f"Cannot read '{one_line(match['other'])}'. {EXAMPLES}")
    return [*tokens, Token("end", "", False)]

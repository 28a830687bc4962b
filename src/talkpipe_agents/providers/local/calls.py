"""Separates `<tool_call>` markup from the text of a reply while it streams."""

import json
import re
from typing import Any, NamedTuple

OPEN_TAG = "<tool_call>"
CLOSE_TAG = "</tool_call>"

# Models often end their turn in place of the closing tag.
_CALL_END = re.compile(rf"\s*({CLOSE_TAG}|\Z)")


class Call(NamedTuple):
    name: str
    arguments: str
    """As JSON."""


class CallReader:
    """Holds back everything from the first opening tag on, until the reply has ended."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> str:
        """Returns the text that is now known to be no part of a call."""
        text = self._held + piece
        start = text.find(OPEN_TAG)
        if start < 0:
            start = text.rfind(OPEN_TAG[0])
            if start < 0 or not OPEN_TAG.startswith(text[start:]):
                start = len(text)
        self._held = text[start:]
        return text[:start]

    def finish(self) -> tuple[str, list[Call]]:
        """The remaining text, and the calls. If one call is broken, all of them stay text."""
        try:
            return _split(self._held)
        except (ValueError, RecursionError):
            return self._held, []


def _split(rest: str) -> tuple[str, list[Call]]:
    text, calls = "", []
    while OPEN_TAG in rest:
        before, _, rest = rest.partition(OPEN_TAG)
        rest = rest.lstrip()
        # The JSON says where a call ends, since an argument may itself hold the closing tag.
        value, length = json.JSONDecoder().raw_decode(rest)
        end = _CALL_END.match(rest, length)
        if end is None:
            raise ValueError("text follows the JSON")
        calls += [_call(entry) for entry in (value if isinstance(value, list) else [value])]
        text, rest = text + before, rest[end.end() :]
    text += rest
    return text if text.strip() else "", calls


def _call(entry: Any) -> Call:
    match entry:
        case {"name": str(name), "arguments": dict(arguments)}:
            return Call(name, json.dumps(arguments))
        case {"name": str(name), "parameters": dict(arguments)}:
            return Call(name, json.dumps(arguments))
        case {"name": str(name), **others} if not others:
            return Call(name, "{}")
    raise ValueError("not a call")

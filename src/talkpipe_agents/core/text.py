"""Turning values into text that is safe to send, store or show."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from talkpipe_agents.core.data import plain_data
from talkpipe_agents.core.secrets import scrub

_MOST_NAMES_LISTED = 40
_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which neither JSON encoders nor SQLite accept."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def in_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON-like data, with `change` applied to every string and key."""
    if isinstance(value, dict):
        return {in_strings(key, change): in_strings(part, change) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [in_strings(part, change) for part in value]
    return change(value) if isinstance(value, str) else value


def as_text(value: Any) -> str:
    """A string as it is; anything else as JSON, or as `str` gives it where JSON cannot."""
    if isinstance(value, str):
        return well_formed(value)
    try:
        return to_json(value, fallback=plain_data, inf_nan_mode="null").decode()
    except PydanticSerializationError:
        return well_formed(str(value))


def printable(text: str) -> str:
    """Escape line breaks and terminal control codes, so that text stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def one_line(value: Any, limit: int = 300) -> str:
    """A bounded, printable line with no secrets in it, for logs and errors."""
    line = printable(scrub(as_text(value))[: limit + 1])
    return line if len(line) <= limit else line[:limit] + "…"


def listing(names: Iterable[Any]) -> str:
    shown = [one_line(name, 80) for name in names]
    extra = len(shown) - _MOST_NAMES_LISTED
    more = f" and {extra} more" if extra > 0 else ""
    return ", ".join(shown[:_MOST_NAMES_LISTED]) + more or "none"


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    near = difflib.get_close_matches(name, known, n=3)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    return f"Unknown {kind} '{one_line(name, 80)}'.{hint} The choices are: {listing(known)}."


def without_credentials(url: object) -> str:
    """A URL without its user, password and query."""
    return one_line(re.sub(r"(?s)(?<=//)[^/]*@|\?.*", "", str(url)))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__

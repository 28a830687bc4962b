"""Puts a streamed message together again, unknown fields included."""

from typing import Any

from talkpipe_agents.providers.transport import Json

# A stream repeats these in each piece. Any other text comes bit by bit.
_LABELS = frozenset({"role", "type", "id", "name", "format", "channel", "index"})


class _Pieces(list[str]):
    """Joined at the end, as adding to a long string again and again takes quadratic time."""


def add_delta(whole: Json, delta: Json) -> None:
    for key, part in delta.items():
        have = whole.get(key)
        if part is None or (key in _LABELS and have):
            continue
        if isinstance(part, str) and key not in _LABELS:
            if not isinstance(have, _Pieces):
                have = whole[key] = _Pieces()
            have.append(part)
        elif isinstance(part, dict):
            if not isinstance(have, dict):
                have = whole[key] = {}
            add_delta(have, part)
        elif isinstance(part, list):
            if type(have) is not list:
                have = whole[key] = []
            for entry in part:
                _add_entry(have, entry)
        else:
            whole[key] = part


def _add_entry(entries: list[Any], entry: Any) -> None:
    if not isinstance(entry, dict):
        entries.append(entry)
        return
    last = entries[-1] if entries and isinstance(entries[-1], dict) else {}
    goes_on = "index" in entry and all(last.get(key) == entry.get(key) for key in ("index", "type"))
    if not goes_on:
        entries.append({})
    add_delta(entries[-1], entry)


def finished(whole: Any) -> Any:
    if isinstance(whole, _Pieces):
        return "".join(whole)
    if isinstance(whole, dict):
        return {key: finished(part) for key, part in whole.items()}
    return [finished(part) for part in whole] if isinstance(whole, list) else whole

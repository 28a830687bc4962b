"""The notepad. Its tools are coroutines that never wait, so the calls of a reply run in order."""

import textwrap
from collections.abc import Iterable

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.tools.tool import ToolScope

MOST_NOTES = 100
MOST_NOTE_CHARS = 2000
_SUMMARY_CHARS = 60
_EMPTY = "The notepad is empty."


async def save_note(note: str, scope: ToolScope) -> str:
    """Save a note to read later.

    Args:
        note: The text to keep.
    """
    if len(scope.notes) >= MOST_NOTES:
        raise ToolError(f"The notepad is full at {MOST_NOTES} notes. Delete or update one instead.")
    scope.notes.append(_checked(note))
    return f"Saved note {len(scope.notes)}."


async def read_notes(scope: ToolScope) -> str:
    """Read all saved notes, with their numbers."""
    return _numbered(scope.notes) or _EMPTY


async def update_note(number: int, note: str, scope: ToolScope) -> str:
    """Replace the text of a saved note.

    Args:
        number: The note's number. The first is 1.
        note: The new text.
    """
    scope.notes[_index(number, scope)] = _checked(note)
    return f"Updated note {number}."


async def delete_note(number: int, scope: ToolScope) -> str:
    """Delete a saved note. The notes after it move up by one.

    Args:
        number: The note's number. The first is 1.
    """
    del scope.notes[_index(number, scope)]
    moved = " The notes after it moved up by one." if number <= len(scope.notes) else ""
    return f"Deleted note {number}.{moved}"


async def clear_notes(scope: ToolScope) -> str:
    """Delete all saved notes."""
    scope.notes.clear()
    return _EMPTY


async def summarize_notes(scope: ToolScope) -> str:
    """Count the saved notes and show how each one starts."""
    if not scope.notes:
        return _EMPTY
    starts = (_start(note) for note in scope.notes)
    return f"{len(scope.notes)} note(s):\n{_numbered(starts)}"


def _start(note: str) -> str:
    first, *rest = textwrap.wrap(" ".join(note.split()), _SUMMARY_CHARS)
    return f"{first}…" if rest else first


def _numbered(notes: Iterable[str]) -> str:
    return "\n".join(f"{number}. {note}" for number, note in enumerate(notes, 1))


def _checked(note: str) -> str:
    if not note.strip() or len(note) > MOST_NOTE_CHARS:
        raise ToolError(f"Call again with a note of 1 to {MOST_NOTE_CHARS} characters.")
    return note


def _index(number: int, scope: ToolScope) -> int:
    if not scope.notes:
        raise ToolError(f"{_EMPTY} Save a note first.")
    if not 1 <= number <= len(scope.notes):
        raise ToolError(f"There is no note {number}. Use a number from 1 to {len(scope.notes)}.")
    return number - 1

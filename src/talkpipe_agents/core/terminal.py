"""Asks the person at the terminal, one question at a time."""

import sys
import threading
from collections.abc import Callable

_asking = threading.Lock()


def somebody_is_there() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask_on_terminal(question: str) -> str | None:
    """Blocks for the answer; None once input has ended. Pass only text that is safe to print."""
    with _asking:
        print(question, end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
    return line.strip() if line else None


def unless_asking(show: Callable[[], object]) -> None:
    """Writes to the terminal, but never over a question."""
    if _asking.acquire(blocking=False):
        try:
            show()
        finally:
            _asking.release()

"""Stops every open run at the first Ctrl-C.

KeyboardInterrupt may land in another segment, while ours is suspended with items in flight.
So we listen for the signal itself: only while a run is open, and only in place of Python's default.
"""

import contextlib
import signal
from collections.abc import Callable
from types import FrameType

_watchers: set[Callable[[], None]] = set()


def watch(stop: Callable[[], None]) -> None:
    _watchers.add(stop)
    _swap(signal.default_int_handler, _on_interrupt)


def unwatch(stop: Callable[[], None]) -> None:
    _watchers.discard(stop)
    if not _watchers:
        _swap(_on_interrupt, signal.default_int_handler)


def _swap(old: object, new: Callable[[int, FrameType | None], object]) -> None:
    if signal.getsignal(signal.SIGINT) is old:
        with contextlib.suppress(ValueError):  # only the main thread may
            signal.signal(signal.SIGINT, new)


def _on_interrupt(number: int, frame: FrameType | None) -> None:
    for stop in list(_watchers):
        stop()
    signal.default_int_handler(number, frame)

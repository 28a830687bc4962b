"""Runs Python's garbage collector in step with the items, while many are in flight.

Each waiting item holds some 200 live objects. The collector takes that growth for garbage and
scans it again and again, which took half of the CPU with 2,048 in flight. So it runs once for each
turnover of the items instead, or less often while it finds nothing. It gets its own settings
back when few items are left.
"""

import gc
import os

_BUSY_ITEMS = 64
_RAISED_THRESHOLD = 200_000
_FULL_EVERY = 10
_MOST_TURNOVERS = 16


class _Collector:
    """Use it on the agent loop, as `with` around each item."""

    def __init__(self) -> None:
        self._in_flight = self._finished = self._rounds = 0
        self._turnovers = 1
        self._usual: int | None = None

    def __enter__(self) -> None:
        self._in_flight += 1
        if self._in_flight == _BUSY_ITEMS and self._usual is None:
            threshold = gc.get_threshold()[0]
            # An application that has turned it off, or down, knows what it wants.
            if gc.isenabled() and 0 < threshold < _RAISED_THRESHOLD:
                self._usual = threshold
                gc.set_threshold(_RAISED_THRESHOLD)

    def __exit__(self, *_: object) -> None:
        self._in_flight -= 1
        if self._usual is None:
            return
        self._finished += 1
        if self._in_flight < _BUSY_ITEMS // 2:
            self._restore()
        elif self._finished >= self._in_flight * self._turnovers and gc.isenabled():
            self._finished, self._rounds = 0, self._rounds + 1
            freed = gc.collect(1 if self._rounds % _FULL_EVERY else 2)
            is_clean = freed < self._in_flight
            self._turnovers = min(4 * self._turnovers, _MOST_TURNOVERS) if is_clean else 1

    def after_fork(self) -> None:
        self._in_flight = 0
        self._restore()

    def _restore(self) -> None:
        if self._usual is not None and gc.get_threshold()[0] == _RAISED_THRESHOLD:
            gc.set_threshold(self._usual)
        self._usual, self._finished, self._turnovers = None, 0, 1


collector = _Collector()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=collector.after_fork)

"""A timeout whose clock can be stopped while we wait for a person, or for our turn."""

import asyncio
import contextlib
from collections.abc import Iterator
from types import TracebackType
from typing import Self


class Deadline:
    """`async with` raises TimeoutError once `seconds` have run; zero never does."""

    def __init__(self, seconds: float, outer: "Deadline | None" = None) -> None:
        self._timeout = asyncio.timeout(seconds) if seconds else None
        self._outer = outer
        self._left = seconds
        self._pauses = 0
        self.over = False

    async def __aenter__(self) -> Self:
        if self._timeout:
            await self._timeout.__aenter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        self.over = True
        if self._timeout:
            await self._timeout.__aexit__(kind, error, at)

    @property
    def expired(self) -> bool:
        return self._timeout is not None and self._timeout.expired()

    @property
    def abandoned(self) -> bool:
        """Whether this work, or any that it is part of, is no longer waited for."""
        return self.over or (self._outer is not None and self._outer.abandoned)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stops this clock and every outer one."""
        self._hold(1)
        try:
            yield
        finally:
            self._hold(-1)

    def _hold(self, change: int) -> None:
        if self._outer:
            self._outer._hold(change)
        self._pauses += change
        if self._timeout is None or self.over or self.expired:
            return
        now, due = asyncio.get_running_loop().time(), self._timeout.when()
        if self._pauses and due is not None:
            self._left = due - now
            self._timeout.reschedule(None)
        elif not self._pauses:
            self._timeout.reschedule(now + self._left)

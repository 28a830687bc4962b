"""Keeps the runs of other steps open for as long as their holder needs them."""

import asyncio
from typing import Protocol


class Held(Protocol):
    @property
    def has_servers(self) -> bool: ...

    def hold(self) -> None: ...

    async def release(self) -> None: ...


class Holds:
    """Use it on the agent loop."""

    def __init__(self) -> None:
        self._runs: set[Held] = set()
        self._is_over = False

    @property
    def has_servers(self) -> bool:
        return any(run.has_servers for run in self._runs)

    def add(self, run: Held) -> None:
        # A tool that has timed out may still start an agent, after its caller's run is over.
        if not (self._is_over or run in self._runs):
            run.hold()
            self._runs.add(run)

    async def release(self) -> None:
        runs, self._runs, self._is_over = self._runs, set(), True
        for error in await asyncio.gather(*(run.release() for run in runs), return_exceptions=True):
            if error:
                raise error

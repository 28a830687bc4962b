"""Commits the writes of many items together."""

import asyncio
import os
import threading
from collections.abc import Sequence
from typing import Any

from talkpipe_agents.core.errors import StoreError
from talkpipe_agents.core.threads import in_thread
from talkpipe_agents.journal.database import Database

_BUSY_ITEMS = 64
_GATHERING_SECONDS = 0.005


class Writer:
    """Use it on the agent loop. After one failure it refuses everything, so no record has a gap."""

    def __init__(self, database: Database, lock: threading.Lock) -> None:
        self.items_in_flight = 0
        self._database = database
        self._lock = lock
        self._queued: list[tuple[str, Sequence[Sequence[Any]]]] = []
        self._awaiting_commit: list[asyncio.Future[None]] = []
        self._awaiting_disk: list[asyncio.Future[None]] = []
        self._syncing: asyncio.Task[None] | None = None
        self._failure: StoreError | None = None
        # A commit then survives a kill at once. `on_disk` is for what must survive a power cut too.
        database.connection.execute("PRAGMA synchronous = NORMAL")

    def queue(self, statement: str, values: Sequence[Any]) -> None:
        self.queue_many(statement, [values])

    def queue_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        if not rows:
            return
        if self._failure:
            raise self._failure
        if not self._queued:
            asyncio.get_running_loop().call_later(self._gathering_seconds(), self.commit)
        self._queued.append((statement, rows))

    async def committed(self) -> None:
        if self._queued:
            await self._wait_in(self._awaiting_commit)
        if self._failure:
            raise self._failure

    async def on_disk(self) -> None:
        await self.committed()
        if self._syncing is None:
            self._syncing = asyncio.create_task(self._sync())
        await self._wait_in(self._awaiting_disk)
        if self._failure:
            raise self._failure

    async def close(self) -> None:
        self.commit()
        if self._syncing:
            await self._syncing
        self._failure = StoreError("The run is over, and its journal is closed.")

    def _gathering_seconds(self) -> float:
        """A commit costs far more than a statement, so a busy run waits a moment for more."""
        return _GATHERING_SECONDS * (self.items_in_flight >= _BUSY_ITEMS)

    @staticmethod
    async def _wait_in(waiters: list[asyncio.Future[None]]) -> None:
        waiters.append(waiter := asyncio.get_running_loop().create_future())
        await waiter

    def commit(self) -> None:
        queued, self._queued = self._queued, []
        try:
            if queued and not self._failure:
                with self._lock, self._database.transaction() as connection:
                    for statement, rows in queued:
                        connection.executemany(statement, rows)
        except StoreError as error:
            self._failure = error
        waiters, self._awaiting_commit = self._awaiting_commit, []
        _wake(waiters)

    async def _sync(self) -> None:
        while self._awaiting_disk:
            waiters, self._awaiting_disk = self._awaiting_disk, []
            try:
                await in_thread(self._sync_log)
            except StoreError as error:
                self._failure = error
            _wake(waiters)
        self._syncing = None

    def _sync_log(self) -> None:
        # What `synchronous = FULL` would do, but off the loop, and only before a tool writes.
        with (
            self._database.faults(),
            open(f"{os.path.realpath(self._database.path)}-wal", "r+b") as log,
        ):
            os.fsync(log.fileno())


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.cancelled():
            waiter.set_result(None)

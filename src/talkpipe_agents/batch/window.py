"""Keeps N items in flight on the agent loop, and hands them back in input order."""

import asyncio
import contextvars
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from queue import Empty, SimpleQueue
from typing import Any

from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.job import Job
from talkpipe_agents.core.loop import agent_loop, on_agent_loop, refuse_to_block_the_loop, stoppers

_BUFFER_PER_SLOT = 16
_HOLD_BACK_SECONDS = 0.02


@dataclass(slots=True, eq=False)
class Slot:
    """One input. With no `work` it is finished from the start, and only keeps its place."""

    item: Any
    work: Callable[[], Coroutine[Any, Any, Any]] | None = None
    result: Any = None
    error: BaseException | None = None
    job: Job | None = None
    number: int = 0
    skipped: bool = False
    """It was not started, or was cancelled, because an earlier item ended the run."""


class Halt(Enum):
    """What a result does to the items after it."""

    START_NO_MORE = auto()
    CANCEL_TOO = auto()
    """Those in flight are cancelled too, unless they have begun to write."""


class Window:
    """Input is pulled only on the calling thread, since talkpipe's upstream may be a greenlet."""

    def __init__(
        self,
        concurrency: int,
        on_finish: Callable[[Slot], None],
        halts: Callable[[Any], Halt | None],
        on_close: Callable[[], Awaitable[None]],
    ) -> None:
        refuse_to_block_the_loop()
        self._taking_input = True
        self._concurrency = concurrency
        self._most_taken = concurrency + concurrency // 4
        self._on_finish = on_finish
        self._halts = halts
        self._halted_at = math.inf
        self._on_close = on_close
        self._loop = agent_loop()
        self._context = contextvars.copy_context()
        self._numbers = itertools.count()
        self._to_start: deque[Slot] = deque()
        self._start_is_scheduled = False
        self._held_back: list[Slot] = []
        self._finished: SimpleQueue[list[Slot]] = SimpleQueue()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._working: dict[Slot, asyncio.Task[Any] | None] = {}
        self._running = 0
        self._lanes = 0
        self._stopped = False
        self._closing: asyncio.Task[None] | None = None

    def __enter__(self) -> "Window":
        stoppers.add(self.stop)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stopped = True
        if self.stop not in stoppers or self._loop.is_closed():  # it is over, or the process is
            return
        closing = asyncio.run_coroutine_threadsafe(self.stop(), self._loop)
        # The garbage collector may close a dropped stream on any thread, the loop's included.
        # After a signal, the one who watches for it does the waiting.
        if not (on_agent_loop() or kind in (KeyboardInterrupt, SystemExit)):
            closing.result()

    def in_order(self, slots: Iterator[Slot]) -> Iterator[Slot]:
        waiting: deque[Slot] = deque()
        while waiting or self._taking_input:
            self._collect(block=False)
            self._taking_input &= self._halted_at == math.inf
            if waiting and waiting[0].work is None and not (self._stopped and waiting[0].skipped):
                yield waiting.popleft()
            elif self._stopped:
                raise AgentError("The run was interrupted.")
            elif (
                self._taking_input
                and self._running < self._most_taken
                and len(waiting) < _BUFFER_PER_SLOT * self._concurrency
            ):
                if slot := self._take(slots):
                    waiting.append(slot)
            elif waiting:
                self._collect(block=True)

    def halt_after(self, slot: Slot) -> None:
        """For a reason that shows only in the order of the results."""
        self._taking_input = False
        self._loop.call_soon_threadsafe(self._halt, slot, Halt.CANCEL_TOO)

    async def stop(self, at_once: bool = False) -> None:
        """A write in progress gets its time to end, unless `at_once`."""
        self._stopped = True
        if at_once or self._closing is None:
            for slot, task in self._working.items():
                if task and (at_once or not slot.skipped):
                    task.cancel()
        self._closing = self._closing or asyncio.create_task(self._wind_down())
        await asyncio.shield(self._closing)

    def _take(self, slots: Iterator[Slot]) -> Slot | None:
        try:
            slot = next(slots, None)
        except Exception as error:
            # An upstream failure waits its turn, so that the items before it are not lost.
            slot = Slot(None, error=error)
        if slot:
            slot.number = next(self._numbers)
        if slot is None or slot.error:
            self._taking_input = False
        elif slot.work is None:
            self._taking_input &= not self._halts(slot.result)
            self._on_finish(slot)
        else:
            self._running += 1
            self._to_start.append(slot)
            # Waking the loop is costly, and a busy lane will come for the item anyway.
            if self._lanes < self._concurrency and not self._start_is_scheduled:
                self._start_is_scheduled = True
                self._loop.call_soon_threadsafe(self._start_lane, context=self._context)
        return slot

    def _collect(self, block: bool) -> None:
        while block or not self._finished.empty():
            try:
                # Waking now and then lets Ctrl-C through on Windows too.
                slots = self._finished.get(timeout=0.25)
            except Empty:
                continue
            block = False
            for slot in slots:
                slot.work = None
                self._running -= 1
                self._on_finish(slot)

    def _start_lane(self) -> None:
        """One for each pass of the loop, so that the first request need not wait for the last."""
        self._start_is_scheduled = False
        if self._to_start and self._lanes < self._concurrency:
            self._start_is_scheduled = True
            self._loop.call_soon(self._start_lane)
            self._lanes += 1
            task = self._loop.create_task(self._lane(self._to_start.popleft()))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _lane(self, slot: Slot | None) -> None:
        """Starts an item in the same step that frees the last, which keeps the collector quiet."""
        while slot:
            await self._work_on(slot)
            self._hand_back(slot)
            # Count the lane as free before looking, so that no item can arrive unnoticed.
            self._lanes -= 1
            slot = self._to_start.popleft() if self._to_start else None
            self._lanes += slot is not None

    def _hand_back(self, slot: Slot) -> None:
        """Waking the calling thread is costly, so while there is input to go on with, it waits."""
        self._held_back.append(slot)
        if not self._to_start:
            self._release()
        elif len(self._held_back) == 1:
            self._loop.call_later(_HOLD_BACK_SECONDS, self._release)

    def _release(self) -> None:
        if self._held_back:
            slots, self._held_back = self._held_back, []
            self._finished.put(slots)

    async def _work_on(self, slot: Slot) -> None:
        if self._stopped or slot.number > self._halted_at or slot.work is None:
            slot.skipped = True
            return
        self._working[slot] = asyncio.current_task()
        try:
            slot.result, slot.skipped = await slot.work(), False
        except asyncio.CancelledError:
            slot.error = None if slot.skipped else AgentError("The run was interrupted.")
        except Exception as error:
            slot.error = error
        finally:
            del self._working[slot]
        if halt := Halt.CANCEL_TOO if slot.error else self._halts(slot.result):
            self._halt(slot, halt)

    def _halt(self, failed: Slot, halt: Halt) -> None:
        self._halted_at = min(self._halted_at, failed.number)
        if halt is Halt.START_NO_MORE or self._stopped:
            return
        for slot, task in self._working.items():
            has_written = slot.job and slot.job.has_written
            if task and slot.number > failed.number and not (has_written or slot.skipped):
                slot.skipped = True
                task.cancel()

    async def _wind_down(self) -> None:
        try:
            if self._tasks:
                await asyncio.wait(self._tasks)
            await self._on_close()
        finally:
            stoppers.discard(self.stop)

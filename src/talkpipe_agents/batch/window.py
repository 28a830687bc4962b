"""Keeps N items in flight on the agent loop, and hands them back in input order."""

import asyncio
import contextlib
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from talkpipe_agents.batch import interrupts
from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.loop import agent_loop, closers, on_agent_loop, refuse_to_block_the_loop

_BUFFER_PER_SLOT = 16
_HOLD_BACK_SECONDS = 0.02
_INTERRUPTED_CLOSE_SECONDS = 0.5


@dataclass(slots=True)
class Slot:
    """One input. With no `work` it is finished from the start, and only keeps its place."""

    item: Any
    work: Callable[[], Coroutine[Any, Any, Any]] | None = None
    result: Any = None
    error: BaseException | None = None
    skipped: bool = False
    """It was still waiting for a lane when an earlier item ended the run."""


class Window:
    """Input is pulled only on the calling thread, since talkpipe's upstream may be a greenlet."""

    def __init__(
        self,
        concurrency: int,
        on_finish: Callable[[Slot], None],
        halts: Callable[[Any], bool],
        on_close: Callable[[], Awaitable[None]],
    ) -> None:
        refuse_to_block_the_loop()
        self._taking_input = True
        self._concurrency = concurrency
        self._most_taken = concurrency + concurrency // 4
        self._on_finish = on_finish
        self._halts = halts
        self._halted = False
        self._on_close = on_close
        self._loop = agent_loop()
        self._context = contextvars.copy_context()
        self._to_start: deque[Slot] = deque()
        self._start_is_scheduled = False
        self._held_back: list[Slot] = []
        self._finished: SimpleQueue[list[Slot]] = SimpleQueue()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._running = 0
        self._lanes = 0
        self._stopped = self._cancelled = False
        self._closing: asyncio.Task[None] | None = None

    def __enter__(self) -> "Window":
        closers.add(self._close)
        interrupts.watch(self.interrupt)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        hurry = self._stopped or kind is KeyboardInterrupt
        self._stopped = True
        interrupts.unwatch(self.interrupt)
        if self._close not in closers or self._loop.is_closed():  # the process is exiting
            return
        closing = asyncio.run_coroutine_threadsafe(self._close(), self._loop)
        # The garbage collector may close a dropped stream on any thread, the loop's included.
        if not on_agent_loop():
            with contextlib.suppress(TimeoutError):
                closing.result(_INTERRUPTED_CLOSE_SECONDS if hurry else None)

    def in_order(self, slots: Iterator[Slot]) -> Iterator[Slot]:
        waiting: deque[Slot] = deque()
        while waiting or self._taking_input:
            self._collect(block=False)
            self._taking_input &= not self._halted
            if waiting and waiting[0].work is None:
                if not (head := waiting.popleft()).skipped:
                    yield head
            elif (
                self._taking_input
                and self._running < self._most_taken
                and len(waiting) < _BUFFER_PER_SLOT * self._concurrency
            ):
                if slot := self._take(slots):
                    waiting.append(slot)
            elif waiting:
                self._collect(block=True)

    def interrupt(self) -> None:
        self._stopped = True
        self._loop.call_soon_threadsafe(self._cut_short)

    def _take(self, slots: Iterator[Slot]) -> Slot | None:
        try:
            slot = next(slots, None)
        except Exception as error:
            # An upstream failure waits its turn, so that the items before it are not lost.
            slot = Slot(None, error=error)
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
        try:
            if self._stopped:
                raise asyncio.CancelledError
            if self._halted or slot.work is None:
                slot.skipped = True
                return
            slot.result = await slot.work()
        except asyncio.CancelledError:
            slot.error = AgentError("The run was interrupted.")
        except Exception as error:
            slot.error = error
        self._halted |= slot.error is not None or self._halts(slot.result)

    def _cancel_all(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            # A lane that has yet to take its first step must still hand its item back.
            for task in self._tasks:
                self._loop.call_soon(task.cancel)

    def _cut_short(self) -> None:
        """After Ctrl-C, a write in progress gets only a moment to record its result."""
        self._cancel_all()
        for task in self._tasks:
            self._loop.call_later(_INTERRUPTED_CLOSE_SECONDS * 0.8, task.cancel)

    async def _close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._wind_down())
        await asyncio.shield(self._closing)

    async def _wind_down(self) -> None:
        self._stopped = True
        self._cancel_all()
        try:
            if self._tasks:
                await asyncio.wait(self._tasks)
            await self._on_close()
        finally:
            closers.discard(self._close)

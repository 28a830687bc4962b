"""The one long-lived event loop. It owns every client, and runs on a thread of its own."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.threads import DaemonThreads, end_idle_threads, forget_threads

T = TypeVar("T")

# When a run stops, a write in progress gets this long to end.
GRACE_SECONDS = 5.0
_EXIT_SECONDS = 3.0
_LAST_STEP_SECONDS = 0.2
_THREAD_NAME = "talkpipe-agents-loop"

_loop: asyncio.AbstractEventLoop | None = None
_starting = threading.RLock()  # a signal handler may ask for the loop too
_forks = 0
# Awaited on the loop when the process exits: first to stop the work, then to close what it used.
stoppers: set[Callable[[], Awaitable[object]]] = set()
closers: set[Callable[[], Awaitable[object]]] = set()


def agent_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _starting:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            _loop.set_default_executor(DaemonThreads())
            threading.Thread(target=_serve, args=[_loop], name=_THREAD_NAME, daemon=True).start()
        return _loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while loop is _loop:
        # asyncio lets these two escape from a task; one tool must not end the loop for everyone.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
    loop.close()


def on_agent_loop() -> bool:
    return threading.current_thread().name == _THREAD_NAME


def refuse_to_block_the_loop() -> None:
    if on_agent_loop():
        raise AgentError(
            "An async tool or an on_event callback made a blocking call to an agent, which would "
            "wait forever. Use `await agent.arun(...)`, or make the tool a plain function."
        )


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, agent_loop())


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run on the loop and block for the result. Ctrl-C cancels the work."""
    if on_agent_loop():
        work.close()
        refuse_to_block_the_loop()
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


async def hand_over(work: Coroutine[Any, Any, T]) -> T:
    """Await work on our loop from any loop."""
    return await (work if on_agent_loop() else asyncio.wrap_future(submit(work)))


class Once(Generic[T]):
    """Set-up that many items wait for. If it fails they all do, and a later one tries again."""

    def __init__(self, start: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._start = start
        self._task: asyncio.Task[T] | None = None

    async def get(self) -> T:
        task = self._task
        if task and task.done() and not (task.cancelled() or task.exception()):
            return task.result()
        if task is None or task.done():
            task = self._task = asyncio.create_task(self._start())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    async def forget(self) -> None:
        task, self._task = self._task, None
        if task is not None and task.cancel():
            await asyncio.wait([task])


class PerProcess(Generic[T]):
    """State that belongs to one loop or holds files. A forked process makes its own."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        # A child keeps its parent's too: freeing that would close files that the parent uses.
        self._made = {_forks: make()}

    @property
    def inherited(self) -> list[T]:
        """Those of the processes that this one was forked from. They are only to be read."""
        return [made for forks, made in self._made.items() if forks != _forks]

    def get(self) -> T:
        if _forks not in self._made:
            self._made.setdefault(_forks, self._make())
        return self._made[_forks]


def postpone(deadline: asyncio.Timeout, seconds: float | None) -> None:
    """Start a timeout's clock again."""
    if seconds and not deadline.expired():
        deadline.reschedule(asyncio.get_running_loop().time() + seconds)


def close_all() -> None:
    async def call_all(functions: set[Callable[[], Awaitable[object]]]) -> None:
        await asyncio.gather(*(each() for each in list(functions)), return_exceptions=True)

    for functions, seconds in ((stoppers, GRACE_SECONDS + _EXIT_SECONDS), (closers, _EXIT_SECONDS)):
        if functions:
            with contextlib.suppress(TimeoutError):
                submit(call_all(functions)).result(seconds)


@atexit.register
def _end() -> None:
    """A thread or a timer can hold a tool, and so keep its module's open files from closing."""
    global _loop
    close_all()
    if loop := _loop:
        _loop = None
        loop.call_soon_threadsafe(loop.stop)
        for thread in threading.enumerate():
            if thread.name == _THREAD_NAME:
                thread.join(_LAST_STEP_SECONDS)
    end_idle_threads()


def _forget_after_fork() -> None:
    global _loop, _starting, _forks
    _loop, _starting, _forks = None, threading.RLock(), _forks + 1
    stoppers.clear()
    closers.clear()
    forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)

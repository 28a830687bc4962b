"""Threads for blocking work: as many as there are calls, and none that can hold up exit."""

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 2.0

Job = Callable[[], None]


class _Threads:
    """One thread is woken at a time, and wakes the next before it starts a job that may block.

    So a burst of quick jobs runs on one thread, without a switch for each, and no job ever waits
    for another to end.
    """

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._waking = threading.Lock()
        # The thread that went idle last is used first, so that those left from a burst can end.
        self._idle: list[tuple[SimpleQueue[bool], threading.Thread]] = []

    def start(self, job: Job) -> None:
        self._jobs.append(job)
        try:
            self._wake_one()
        except RuntimeError:  # the system has no more threads
            with contextlib.suppress(ValueError):
                self._jobs.remove(job)
                raise

    def end_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                inbox, thread = self._idle.pop()
                inbox.put(False)
                thread.join()

    def _wake_one(self) -> None:
        if not self._waking.acquire(blocking=False):
            return
        try:
            self._idle.pop()[0].put(True)
        except IndexError:
            try:
                threading.Thread(
                    target=self._work, name="talkpipe-agents-tool", daemon=True
                ).start()
            except RuntimeError:
                self._waking.release()
                raise

    def _work(self) -> None:
        inbox: SimpleQueue[bool] = SimpleQueue()
        is_wanted, me = True, (inbox, threading.current_thread())
        while is_wanted:
            self._waking.release()
            while self._run_next():
                pass
            self._idle.append(me)
            try:
                is_wanted = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                with contextlib.suppress(ValueError):  # it was picked just now
                    self._idle.remove(me)
                    return
                is_wanted = inbox.get()

    def _run_next(self) -> bool:
        try:
            job = self._jobs.popleft()
        except IndexError:
            return False
        if self._jobs:
            with contextlib.suppress(RuntimeError):  # they run when a thread comes free
                self._wake_one()
        job()
        return True


class _Results:
    """Wakes a loop once for all the results that are ready."""

    def __init__(self) -> None:
        self._ready: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._is_announced = False

    def add(self, future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
        self._ready.append((future, result, error))
        if not self._is_announced:
            self._is_announced = True
            with contextlib.suppress(RuntimeError):  # the loop has closed, as the process exits
                future.get_loop().call_soon_threadsafe(self._hand_over)

    def _hand_over(self) -> None:
        self._is_announced = False
        while self._ready:
            _settle(*self._ready.popleft())


_threads = _Threads()
_results: WeakKeyDictionary[asyncio.AbstractEventLoop, _Results] = WeakKeyDictionary()


def end_idle_threads() -> None:
    _threads.end_idle()


def forget_threads() -> None:
    """A forked process has none of its parent's."""
    global _threads
    _threads = _Threads()


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """A cheaper `asyncio.to_thread`. A call cancelled before it starts never does."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[T] = loop.create_future()
    results = _results.get(loop) or _results.setdefault(loop, _Results())

    def job() -> None:
        if not future.cancelled():
            results.add(future, *_attempt(context.run, function))

    _threads.start(job)
    return future


class DaemonThreads(ThreadPoolExecutor):
    """The same threads as the loop's default executor, which must have this base class.

    The standard pool is joined at exit and has a fixed size. There a hung tool would keep the
    process alive, and nested agents would starve each other.
    """

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                _settle(future, *_attempt(functools.partial(fn, *args, **kwargs)))

        _threads.start(job)
        return future


def _attempt(function: Callable[..., Any], *args: Any) -> tuple[Any, BaseException | None]:
    try:
        return function(*args), None
    except StopIteration as error:  # an asyncio future cannot hold one, and would never finish
        return None, RuntimeError(f"StopIteration({error})")
    except BaseException as error:
        return None, error


def _settle(future: Any, result: Any, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)

"""Threads for blocking work: as many as there are calls, and none that can hold up exit."""

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 2.0

Inbox = SimpleQueue[Callable[[], None]]
# The thread that went idle last is used first, so that those left over from a burst can end.
idle_threads: list[Inbox] = []


def _start(job: Callable[[], None]) -> None:
    try:
        inbox = idle_threads.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(
            target=_work, args=[inbox], name="talkpipe-agents-tool", daemon=True
        ).start()
    inbox.put(job)


def _work(inbox: Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except Empty:
            with contextlib.suppress(ValueError):  # it was picked just now
                idle_threads.remove(inbox)
                return
        else:
            idle_threads.append(inbox)


def end_idle_threads() -> None:
    ended: SimpleQueue[threading.Thread] = SimpleQueue()

    def leave() -> None:
        ended.put(threading.current_thread())
        raise SystemExit

    with contextlib.suppress(IndexError):
        while True:
            idle_threads.pop().put(leave)
            ended.get().join()


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """`asyncio.to_thread` at a third of the cost. A call cancelled before it starts never does."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[T] = loop.create_future()

    def job() -> None:
        if not future.cancelled():
            ending = _attempt(context.run, function)
            with contextlib.suppress(RuntimeError):  # the loop has closed, as the process exits
                loop.call_soon_threadsafe(_settle, future, *ending)

    _start(job)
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

        _start(job)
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

"""Threads for blocking work: as many as there are calls, and none that can hold up exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 5.0


class DaemonThreads(ThreadPoolExecutor):
    """The standard pool is joined at exit and has a fixed size.

    There a hung tool would keep the process alive, and nested agents would starve each other.
    asyncio accepts only a `ThreadPoolExecutor` as a loop's default, hence the base class.
    """

    def __init__(self) -> None:
        super().__init__()
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, lambda: fn(*args, **kwargs)))
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="talkpipe-agents-tool", daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            try:
                _settle(*self._jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


def _settle(future: Future[Any], job: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except StopIteration as error:  # an asyncio future cannot hold one, and would never finish
            future.set_exception(RuntimeError(f"StopIteration({error})"))
        except BaseException as error:
            future.set_exception(error)

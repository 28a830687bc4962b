"""Stops every open run at the first Ctrl-C or SIGTERM, and says how to go on.

The exception may land in another segment, while ours is suspended with items in flight. So we
listen for the signals themselves: only while a run is open, and only in place of Python's defaults.
"""

import contextlib
import signal
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from types import FrameType
from typing import Any

from talkpipe_agents.core.loop import GRACE_SECONDS, PerProcess, on_agent_loop, submit
from talkpipe_agents.runner.logs import logger

_DEFAULTS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_CLOSING_SECONDS = 2.5


class _Watcher:
    def __init__(
        self, stop: Callable[[bool], Coroutine[Any, Any, None]], advice: Callable[[], str]
    ) -> None:
        self.stopping: Future[None] | None = None
        self._stop = stop
        self._advice = advice

    def interrupt(self, said: set[str]) -> None:
        if self.stopping is None:
            self.stopping = submit(self._stop_and_advise(said))
        else:
            submit(self._stop(True))

    async def _stop_and_advise(self, said: set[str]) -> None:
        await self._stop(False)
        if (advice := self._advice()) and advice not in said:
            said.add(advice)
            logger.warning("Stopped. %s", advice)


_watchers: PerProcess[set[_Watcher]] = PerProcess(set)


@contextlib.contextmanager
def watching(
    stop: Callable[[bool], Coroutine[Any, Any, None]], advice: Callable[[], str]
) -> Iterator[None]:
    """`stop(at_once)` runs on the agent loop. After a signal, leaving waits until it is done."""
    watchers, watcher = _watchers.get(), _Watcher(stop, advice)
    watchers.add(watcher)
    for number, default in _DEFAULTS.items():
        _swap(number, default, _on_signal)
    try:
        yield
    finally:
        try:
            if watcher.stopping and not on_agent_loop():
                wait([watcher.stopping], GRACE_SECONDS + _CLOSING_SECONDS)
        finally:
            watchers.discard(watcher)
            for number, default in () if watchers else _DEFAULTS.items():
                _swap(number, _on_signal, default)


def _swap(number: int, old: object, new: Any) -> None:
    if signal.getsignal(number) == old:
        with contextlib.suppress(ValueError):  # only the main thread may
            signal.signal(number, new)


def _on_signal(number: int, frame: FrameType | None) -> None:
    watchers, said = list(_watchers.get()), set[str]()
    for watcher in watchers:
        watcher.interrupt(said)
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    if not watchers:  # in a forked process, or the last run ended on another thread
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    # The status that a shell gives a process which the signal has ended.
    raise SystemExit(128 + number)

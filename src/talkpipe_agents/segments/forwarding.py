"""Delivers a step's outputs to its forwarding targets, each through a bounded queue."""

import contextlib
import contextvars
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from talkpipe.pipe.core import is_metadata

from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.loop import on_agent_loop
from talkpipe_agents.core.text import describe, one_line

_MOST_QUEUED = 256
_OUTPUTS_KEPT = 10_000
_END = object()


@dataclass(eq=False)
class Link:
    target: Callable[[Iterable[Any]], Iterable[Any]]
    outputs: deque[Any] = field(default_factory=lambda: deque(maxlen=_OUTPUTS_KEPT))
    connected: bool = True


class _Delivery:
    """One run of a target, on a thread of its own."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.queue: queue.Queue[Any] = queue.Queue(_MOST_QUEUED)
        self.abandoned = False
        self.failure: BaseException | None = None
        self._ended = False
        context = contextvars.copy_context()
        self.thread = threading.Thread(target=context.run, args=[self._run], daemon=True)
        self.thread.start()

    def _items(self) -> Iterator[Any]:
        while not self._ended:
            item = self.queue.get()
            self._ended = item is _END or self.abandoned
            if not self._ended:
                yield item

    def _run(self) -> None:
        try:
            for output in self.link.target(self._items()):
                if not is_metadata(output):
                    self.link.outputs.append(output)
        except BaseException as error:
            self.failure = error
        # A target that has stopped reading must not block the step that feeds it.
        deque(self._items(), maxlen=0)


class Forwarding:
    """One run's deliveries. `send` blocks on a full queue, and `finish` until all are empty."""

    def __init__(self, links: Iterable[Link]) -> None:
        self._deliveries = [_Delivery(link) for link in links]

    def send(self, item: Any) -> None:
        for delivery in self._deliveries:
            if delivery.link.connected:
                delivery.queue.put(detached(item))

    @property
    def failed(self) -> bool:
        return any(delivery.failure for delivery in self._deliveries)

    def finish(self) -> None:
        for delivery in self._deliveries:
            delivery.queue.put(_END)
        for delivery in self._deliveries:
            delivery.thread.join()
        for failure in filter(None, (delivery.failure for delivery in self._deliveries)):
            if isinstance(failure, AgentError):
                raise failure
            message = f"A forwarding target failed: {one_line(describe(failure))}"
            raise AgentError(message) from failure

    def abandon(self) -> None:
        for delivery in self._deliveries:
            delivery.abandoned = True
            with contextlib.suppress(queue.Full):
                delivery.queue.put_nowait(_END)


def detached(item: Any) -> Any:
    """A copy of the dicts and lists, so that a change on one side does not show on the other."""
    if type(item) is dict:
        return {key: detached(value) for key, value in item.items()}
    return [detached(value) for value in item] if type(item) is list else item


def forwarded(outputs: Iterator[Any], links: Iterable[Link]) -> Iterator[Any]:
    forwarding = Forwarding(links)
    # The garbage collector may close a dropped stream where waiting would never end.
    can_wait = True
    try:
        for output in outputs:
            forwarding.send(output)
            yield output
            if forwarding.failed:
                break
    except BaseException as error:
        can_wait = not (
            isinstance(error, KeyboardInterrupt) or sys.is_finalizing() or on_agent_loop()
        )
        raise
    finally:
        try:
            if isinstance(outputs, Generator):
                outputs.close()
            if can_wait:
                forwarding.finish()
        finally:
            forwarding.abandon()

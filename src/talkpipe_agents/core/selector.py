"""Makes the event loop finish what it has begun before it reads the next socket.

With hundreds of replies ready, asyncio takes every item one step, then every item the next. No
request leaves until all have been prepared, the processor's cache is cold for each step, and the
swing in live objects sets off the garbage collector.
"""

import selectors
from collections import deque

Ready = tuple[selectors.SelectorKey, int]

# More than it takes to get from one reply to the next request.
_MOST_STEPS_BETWEEN_READS = 16


class DepthFirstSelector(selectors.DefaultSelector):
    def __init__(self) -> None:
        super().__init__()
        self._ready: deque[Ready] = deque()
        self._steps = 0

    def select(self, timeout: float | None = None) -> list[Ready]:
        """The loop asks with a timeout of zero while it has other work to do."""
        self._steps = self._steps + 1 if timeout == 0 else 0
        if self._steps == _MOST_STEPS_BETWEEN_READS:
            # Some task is always ready, and must not keep the sockets waiting until they time out.
            self._steps = 0
            self._ready.clear()
            return super().select(0)
        if self._steps:
            return []
        if not self._ready:
            self._ready += super().select(timeout)
        while self._ready:
            key, events = self._ready.popleft()
            # It may have been closed or changed since. If it is still ready, it will come again.
            if self.get_map().get(key.fd) is key:
                return [(key, events)]
        return []

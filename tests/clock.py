"""The agent loop's clock, which a test moves on instead of waiting."""

import threading
import time

from talkpipe_agents.core.loop import agent_loop


class Clock:
    # It is never put back, as timers that are already set count on that.
    ahead = 0.0

    def __init__(self):
        self._loop = agent_loop()
        self._loop.time = lambda: time.monotonic() + Clock.ahead
        self._is_over = threading.Event()

    def advance(self, seconds):
        """From any thread, the loop's own included."""

        def move():
            Clock.ahead += seconds

        self._loop.call_soon_threadsafe(move)

    def advance_when(self, condition, seconds):
        """For a sign from another process, such as a file that it writes."""

        def watch():
            while not self._is_over.wait(0.01):
                if condition():
                    self.advance(seconds)
                    return

        threading.Thread(target=watch, daemon=True).start()

    def stop(self):
        self._is_over.set()

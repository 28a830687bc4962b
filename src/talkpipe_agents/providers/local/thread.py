"""A thread that runs native code, and that neither delays nor crashes the process's exit."""

import atexit
import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue

_EXIT_SECONDS = 1.0


class NativeThread:
    """Runs jobs in order. A long job should return soon after `exiting` turns true.

    Python kills a daemon thread that comes back from native code during shutdown, and inside
    Rust that aborts the process. So by then this thread must be idle, or never come back.
    """

    def __init__(self) -> None:
        self.exiting = False
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._busy = threading.Lock()
        self._thread = threading.Thread(
            target=self._work, name="talkpipe-agents-local", daemon=True
        )
        self._thread.start()
        atexit.register(self._settle)

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            job = self._jobs.get()
            with self._busy:
                job()

    def _settle(self) -> None:
        self.exiting = True
        if not self._thread.is_alive():  # in a forked child
            return
        if self._busy.acquire(timeout=_EXIT_SECONDS):
            self._busy.release()
        elif sys.platform != "win32" and self._thread.ident:
            # Reading a long prompt cannot be interrupted, so park the thread in a signal handler.
            libc = ctypes.CDLL(None)
            libc.signal(signal.SIGUSR2, libc.pause)
            signal.pthread_kill(self._thread.ident, signal.SIGUSR2)

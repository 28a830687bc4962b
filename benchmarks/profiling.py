"""cProfile across threads, since our work happens on a background event loop."""

import cProfile
import pstats
import sys
import threading
import time


class _RunningProfile(cProfile.Profile):
    def create_stats(self) -> None:
        self.snapshot_stats()  # without `disable`, which only the profiled thread may call


class AllThreadsProfile:
    """Make it before any thread starts."""

    def __init__(self) -> None:
        self._profiles: list[cProfile.Profile] = []
        if sys.version_info >= (3, 12):  # one profile sees every thread, so they share a clock
            self._watch(time.process_time)
        else:
            # CPU time, so that waiting for the GIL or a socket does not count.
            threading.setprofile(lambda *_: self._watch(time.thread_time))
            self._watch(time.thread_time)

    def _watch(self, clock: object) -> None:
        profile = _RunningProfile(clock)
        self._profiles.append(profile)
        profile.enable()

    def clear(self) -> None:
        for profile in self._profiles:
            profile.clear()

    def save(self, path: str) -> None:
        self._profiles[0].disable()
        pstats.Stats(*(each for each in self._profiles if each.getstats())).dump_stats(path)

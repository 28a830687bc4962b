"""One measurement of one contender. This runs in the contender's own process."""

import itertools
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks import task
from benchmarks.contenders import CONTENDERS, AnswerAll, Setup
from benchmarks.profiling import AllThreadsProfile
from benchmarks.server import read_tally, server_url
from benchmarks.workloads import WORKLOADS, Workload

_MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


def measure(
    contender: str,
    workload: str,
    protocol: str,
    seconds: float,
    items: int | None,
    our_parameters: dict[str, Any],
    profile_path: str | None,
) -> dict[str, float]:
    """Times a batch from its first prompt to its last answer, so that no work goes uncounted."""
    work = WORKLOADS[workload]
    profile = AllThreadsProfile() if profile_path else None
    with CONTENDERS[contender].start(Setup(work, protocol, our_parameters)) as answer_all:
        # A full window of items, to do the late imports and open every connection.
        warm_up = min(work.in_flight, items or work.in_flight)
        _answer_and_check(answer_all, work, 0, range(warm_up))
        if profile:
            profile.clear()
        read_tally(server_url())
        positions = range(items) if items else _whole_windows(work.in_flight, seconds)
        began, cpu_before = time.perf_counter(), time.process_time()
        answered = _answer_and_check(answer_all, work, warm_up, positions)
        elapsed, cpu = time.perf_counter() - began, time.process_time() - cpu_before
        if profile:
            profile.save(profile_path)
        server = read_tally(server_url())
    return {
        "items": answered,
        "seconds": elapsed,
        "items_per_second": answered / elapsed,
        "cpu_ms_per_item": 1000 * cpu / answered,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MAXRSS_PER_MB,
        "calls_per_item": server["requests"] / answered,
        "streamed_share": server["streamed"] / server["requests"],
        "server_busy_share": server["cpu_seconds"] / elapsed,
    }


def _whole_windows(in_flight: int, seconds: float) -> Iterator[int]:
    """Counts until time is up. A last window that was part empty would understate the rate."""
    deadline = time.perf_counter() + seconds
    for start in itertools.count(0, in_flight):
        yield from range(start, start + in_flight)
        if time.perf_counter() > deadline:
            return


def _answer_and_check(
    answer_all: AnswerAll, workload: Workload, first_ticket: int, positions: Iterable[int]
) -> int:
    batch = task.Batch(workload, first_ticket)
    answer_all(batch.prompts(positions), batch.check)
    return batch.finish()

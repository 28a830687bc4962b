"""Do memory, threads and sockets stay flat over a long run? It reads /proc, so needs Linux."""

import contextlib
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS, OURS, Setup
from benchmarks.processes import call_in_fresh_process
from benchmarks.server import ModelServer
from benchmarks.task import Batch
from benchmarks.workloads import WORKLOADS

_ITEMS = 100_000
_WORKLOAD = WORKLOADS["instant"]


def run(options: Namespace) -> Iterator[dict]:
    for protocol in options.protocols or _WORKLOAD.default_protocols:
        with ModelServer(_WORKLOAD) as server:
            rows = call_in_fresh_process(
                [*options.under, sys.executable],
                f"{__name__}:endure",
                server.client_environment(),
                protocol=protocol,
                items=options.items or _ITEMS,
                our_parameters=options.our_parameters,
            )
        yield {"protocol": protocol, "rows": rows}


def endure(protocol: str, items: int, our_parameters: dict[str, Any]) -> list[dict]:
    """A sample after each tenth of the items."""
    checkpoints = {items * tenth // 10 for tenth in range(1, 11)}
    batch, samples, began = Batch(_WORKLOAD), [], time.perf_counter()

    def on_answer(position: int, answer: object) -> None:
        batch.check(position, answer)
        if batch.answered in checkpoints:
            elapsed = time.perf_counter() - began
            samples.append({"items": batch.answered, "seconds": elapsed, **_resources_held()})

    with CONTENDERS[OURS].start(Setup(_WORKLOAD, protocol, our_parameters)) as answer_all:
        answer_all(batch.prompts(range(items)), on_answer)
    batch.finish()
    return samples


def _resources_held() -> dict[str, float]:
    process = Path("/proc/self")
    resident_pages = int((process / "statm").read_text().split()[1])
    sockets = 0
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # closed since it was listed
            sockets += os.readlink(descriptor).startswith("socket:")
    return {
        "resident_mb": resident_pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
        "threads": len(list((process / "task").iterdir())),
        "sockets": sockets,
    }

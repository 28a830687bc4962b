"""How much do we add to the wait for a script's first request?"""

import json
import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks import processes
from benchmarks.server import ModelServer, read_tally
from benchmarks.task import Batch
from benchmarks.workloads import PROTOCOLS, WORKLOADS

_REPEATS = 5
_WORKLOAD = WORKLOADS["instant"]


def run(options: Namespace) -> Iterator[dict]:
    with ModelServer(_WORKLOAD) as server:
        rows = [_compare(server, protocol, options) for protocol in options.protocols or PROTOCOLS]
    yield {"rows": rows}


def _compare(server: ModelServer, protocol: str, options: Namespace) -> dict:
    _, *pairs = [  # the first pair only warms the disk and bytecode caches
        (_seconds_to_request(server, protocol, options), _seconds_to_import(server, protocol))
        for _ in range(1 + (options.repeats or _REPEATS))
    ]
    to_request, to_import = map(statistics.median, zip(*pairs, strict=True))
    return {
        "protocol": protocol,
        "first_request_seconds": to_request,
        "import_seconds": to_import,
        "added_seconds": to_request - to_import,
    }


def _seconds_to_request(server: ModelServer, protocol: str, options: Namespace) -> float:
    batch = Batch(_WORKLOAD)
    [prompt] = batch.prompts([0])
    parameters = {
        "source": protocol,
        "model": PROTOCOLS[protocol].model,
        "tools": "benchmarks.task:look_up_00",
        **options.our_parameters,
    }
    step = ", ".join(f"{name}={json.dumps(value)}" for name, value in parameters.items())
    script = f'INPUT FROM echo[data="{prompt}"] | llmAgent[{step}] | print'
    command = [Path(sys.executable).with_name("chatterlang_script"), "--script", script]
    began = time.time()
    batch.check(0, processes.run(command, server.client_environment()).strip())
    return read_tally(server.url)["first_request_at"] - began


def _seconds_to_import(server: ModelServer, protocol: str) -> float:
    # The child reads the clock, so that its time to exit is not counted.
    code = f"import time, talkpipe, strands, {PROTOCOLS[protocol].sdk}; print(time.time())"
    began = time.time()
    return float(processes.run([sys.executable, "-c", code], server.client_environment())) - began

"""Runs work whose cost cannot be known in advance in a child process, which can be stopped.

A short regular expression or a small PDF can take gigabytes, and a thread cannot be killed.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

MOST_MEGABYTES = 256
_WORKER = Path(__file__).with_name("worker.py")
# The worker limits its own processor time. This is the budget for starting on a busy machine.
_SPARE_SECONDS = 15


class TooCostly(Exception):
    """The job ran out of time or memory."""


class JobFailed(Exception):
    """The job raised an error, whose message this carries."""


def run_isolated(job: str, seconds: int, **arguments: Any) -> Any:
    """Blocks for the result of the function in `worker.py` that is named `job`."""
    request = {"job": job, "seconds": seconds, "megabytes": MOST_MEGABYTES, "arguments": arguments}
    try:
        child = subprocess.run(
            # -P keeps the script's folder off the import path.
            [sys.executable, "-P", _WORKER],
            input=json.dumps(request).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=seconds + _SPARE_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        raise TooCostly from None
    reply = json.loads(child.stdout)
    if "error" in reply:
        raise JobFailed(reply["error"])
    return reply["result"]

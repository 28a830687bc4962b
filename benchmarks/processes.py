"""Calls a function in a fresh interpreter, so that no run inherits another's heap or imports."""

import json
import pkgutil
import resource
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LOOPBACK = "127.0.0.1"
_SOCKETS = 8192


class RunFailed(Exception):
    pass


def run(command: Sequence[object], environment: Mapping[str, str] | None = None) -> str:
    """The command's output. Its errors and warnings go straight to the user."""
    done = subprocess.run(
        [str(part) for part in command],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        raise RunFailed(f"{Path(str(command[0])).name} ended with status {done.returncode}")
    return done.stdout


def call_in_fresh_process(
    python: Sequence[object], function: str, environment: Mapping[str, str] | None, **arguments: Any
) -> Any:
    """`function` is "module:name". Its arguments and result travel as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        # Not stdout: libraries and profilers write there.
        result = Path(folder, "result.json")
        command = [*python, "-m", __name__, function, json.dumps(arguments), result]
        sys.stderr.write(run(command, environment))
        if not result.exists():  # a profiler may hide its child's status
            raise RunFailed(f"{function} gave no result")
        return json.loads(result.read_text())


def allow_many_sockets() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _SOCKETS if hard == resource.RLIM_INFINITY else min(_SOCKETS, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _resolve_only_loopback() -> None:
    """A backstop, should some release of a peer gain telemetry that we have not turned off."""
    resolve = socket.getaddrinfo

    def resolve_loopback(host: str | bytes, *arguments: Any, **options: Any) -> Any:
        if host not in (LOOPBACK, LOOPBACK.encode()):
            print(f"Refused to look up {host!r}", file=sys.stderr)
            raise socket.gaierror(f"The benchmark reaches only {LOOPBACK}")
        return resolve(host, *arguments, **options)

    socket.getaddrinfo = resolve_loopback


def _main(function: str, arguments: str, result: str) -> None:
    allow_many_sockets()
    _resolve_only_loopback()
    Path(result).write_text(json.dumps(pkgutil.resolve_name(function)(**json.loads(arguments))))


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""Starts the loopback model server, and points clients at it."""

import json
import os
import subprocess
import sys
from http.client import HTTPConnection

from benchmarks.processes import LOOPBACK, ROOT
from benchmarks.workloads import Workload

# Settings of the user's that could send traffic, keys or traces somewhere else.
_FOREIGN_PREFIXES = (
    *("AGNO_", "ANTHROPIC_", "AWS_", "LANGCHAIN_", "LANGSMITH_", "LOGFIRE_"),
    *("OLLAMA_", "OPENAI_", "OTEL_", "STRANDS_", "TALKPIPE_"),
)


class ModelServer:
    def __init__(self, workload: Workload) -> None:
        arguments = [str(workload.turns), str(workload.seconds_per_call)]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.server.serve", *arguments],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the parent
        )
        self.url = f"http://{LOOPBACK}:{int(self._process.stdout.readline())}"

    def __enter__(self) -> "ModelServer":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def client_environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not (name.upper().startswith(_FOREIGN_PREFIXES) or name.upper().endswith("_PROXY"))
        }
        # Or every start would compile every module, which an installed package does not.
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        return inherited | {
            "PYTHONPATH": str(ROOT),
            "BENCHMARK_SERVER_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "OLLAMA_HOST": self.url,
            "TALKPIPE_OLLAMA_SERVER_URL": self.url,
            "OPENAI_API_KEY": "not-a-real-key",
            "ANTHROPIC_API_KEY": "not-a-real-key",
            "AGNO_TELEMETRY": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
            "LANGSMITH_TRACING": "false",
            "OPENAI_AGENTS_DISABLE_TRACING": "true",
            "PYDANTIC_AI_NO_BANNER": "1",
        }


def server_url() -> str:
    """For code that runs in a `client_environment`."""
    return os.environ["BENCHMARK_SERVER_URL"]


def read_tally(url: str) -> dict:
    """What the server has seen since this was last asked."""
    connection = HTTPConnection(url.removeprefix("http://"), timeout=30)
    try:
        connection.request("GET", "/tally")
        return json.load(connection.getresponse())
    finally:
        connection.close()

"""What tests in several folders need."""

import subprocess
import sys
from pathlib import Path

import pytest

from talkpipe_agents import register_agent_tool

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
WIRE_SOURCES = ["ollama", "openai", "openai_chat", "anthropic"]
KEY = "sk-test-0123456789abcdef"


def settings_for(source, model="test-model"):
    return {"source": source, "model": f"openai/{model}" if source == "litellm" else model}


def reading(function):
    """Registers it as a read-only tool, and gives its name."""
    register_agent_tool(function, read_only=True)
    return function.__name__


def start_program(body, **options):
    program = (
        "import signal, time\nfrom talkpipe_agents import LLMAgent\n"
        # A background job inherits a SIGINT that is ignored.
        f"signal.signal(signal.SIGINT, signal.default_int_handler)\n{body}"
    )
    return subprocess.Popen(
        [sys.executable, "-u", "-c", program], stdout=subprocess.PIPE, text=True, **options
    )


def drain(stream, kind):
    """What a stream yields before it raises this kind of error, and the error."""
    outputs = []
    with pytest.raises(kind) as raised:
        outputs.extend(stream)
    return outputs, raised.value

import os
import subprocess
import sys
from pathlib import Path

import pytest
from clock import Clock
from model_server import ModelServer
from support import KEY, WIRE_SOURCES, settings_for
from talkpipe.util.config import get_config, reset_config


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, request):
    """No test sees the developer's keys, config or folder, or reaches a default server."""
    for name in list(os.environ):
        if name.upper().startswith(("TALKPIPE_", "OPENAI_", "ANTHROPIC_", "OLLAMA_")) or (
            name.upper().endswith("_PROXY") and "real_model" not in request.keywords
        ):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    get_config(reload=True, path=str(tmp_path / "no-config.toml"))
    yield
    reset_config()


@pytest.fixture
def configure(monkeypatch, tmp_path):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        get_config(reload=True, path=str(tmp_path / "no-config.toml"))

    return set_variables


@pytest.fixture
def point_at(configure):
    return lambda url: configure(
        TALKPIPE_OLLAMA_SERVER_URL=url,
        OPENAI_BASE_URL=f"{url}/v1",
        ANTHROPIC_BASE_URL=url,
        OPENAI_API_KEY=KEY,
        ANTHROPIC_API_KEY=KEY,
    )


@pytest.fixture
def server(point_at):
    """Every network source talks to this."""
    started = ModelServer()
    point_at(started.url)
    yield started
    started.stop()


@pytest.fixture
def clock():
    injected = Clock()
    yield injected
    injected.stop()


@pytest.fixture
def quick_retries(monkeypatch):
    """Backoff is jittered by `random.uniform`; with this it is next to nothing."""
    monkeypatch.setattr("random.uniform", lambda low, high: 0.002 if high == 1 else low)


@pytest.fixture(params=WIRE_SOURCES)
def wire(request, server):
    """The step parameters for each of the four protocols."""
    return settings_for(request.param)


@pytest.fixture(params=[*WIRE_SOURCES, "litellm"])
def network(request, server):
    return settings_for(request.param)


@pytest.fixture
def command():
    """Runs one of the environment's commands."""

    def run(name, *arguments, **options):
        return subprocess.run(
            [Path(sys.executable).with_name(name), *map(str, arguments)],
            capture_output=True,
            text=True,
            **{"stdin": subprocess.DEVNULL, "timeout": 120, **options},
        )

    return run

"""Real models: `pytest -m real_model`. Set REAL_OLLAMA_URL to an Ollama that serves `smollm2`."""

import os

import pytest
from pydantic import BaseModel
from support import WIRE_SOURCES, settings_for

from talkpipe_agents import LLMAgent

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(1800)]

QUESTION = "What is 17 * 23 + 5?"


@pytest.fixture
def ollama(point_at):
    if "REAL_OLLAMA_URL" not in os.environ:
        pytest.skip("REAL_OLLAMA_URL is not set")
    point_at(os.environ["REAL_OLLAMA_URL"])


@pytest.fixture(params=["local", *WIRE_SOURCES, "litellm"])
def real(request):
    if request.param == "local":
        return {"source": "local"}
    request.getfixturevalue("ollama")
    return settings_for(request.param, "smollm2")


def first_right(step, is_right):
    """A small model that samples is often wrong, and `anthropic` has no temperature to lower."""
    for _ in range(10):
        outcome = step.run(QUESTION)
        if outcome.value is not None and is_right(outcome.value, outcome.tool_results):
            break
    return outcome


def test_the_calculator_is_really_called(real):
    step = LLMAgent(**real, tools=["calculator"])
    outcome = first_right(
        step, lambda text, used: "396" in text and [r.text for r in used] == ["396"]
    )
    assert [result.text for result in outcome.tool_results] == ["396"]
    assert "396" in outcome.value


class Total(BaseModel):
    total: int


def test_typed_output_together_with_a_tool(real):
    step = LLMAgent(**real, tools=["calculator"], output_format=Total)
    outcome = first_right(step, lambda value, _: value.total == 396)
    assert outcome.value == Total(total=396), outcome


def test_ollama_never_truncates_a_prompt(ollama):
    outcome = LLMAgent("smollm2", "ollama").run("word " * 9000)
    assert outcome.stop_reason == "context_overflow"

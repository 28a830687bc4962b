"""The pytest plugin."""

from collections.abc import Iterator

import pytest

from talkpipe_agents import testing


@pytest.fixture
def scripted_model() -> "Iterator[testing.ScriptedModel]":
    """An empty script, which source "scripted" plays for the length of the test."""
    with testing.scripted_source() as model:
        yield model

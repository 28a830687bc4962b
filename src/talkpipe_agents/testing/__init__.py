"""Run agents in tests with no model server: a scripted model plays through the real loop."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from talkpipe_agents.testing.scripted import ScriptedModel, ScriptError, scripted_source

__all__ = ["ScriptError", "ScriptedModel", "scripted_source"]


def __getattr__(name: str) -> Any:
    # pytest imports this package at every start, for the fixture; Strands can wait.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from talkpipe_agents.testing import scripted

    return getattr(scripted, name)

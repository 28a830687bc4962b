"""What a source is given, to open a provider for one model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from talkpipe_agents.providers.base import Provider


@dataclass(frozen=True)
class Capabilities:
    constrains_output: bool
    """It always honours an output schema, so that no answer tool is needed."""
    context_window: int | None
    max_output_tokens: int | None
    needs_cache_marks: bool
    """It caches a prompt only up to the places that the request marks."""


@dataclass(frozen=True)
class ModelSettings:
    source: str
    name: str
    temperature: float | None
    model_params: dict[str, Any]
    capabilities: Capabilities

    @property
    def params(self) -> dict[str, Any]:
        """All request parameters."""
        temperature = {} if self.temperature is None else {"temperature": self.temperature}
        return self.model_params | temperature


@dataclass(frozen=True)
class Source:
    open: Callable[[ModelSettings], "Provider"]
    """May block, and is called on a worker thread."""
    default_model: str | None = None
    free: bool = False
    """It runs on the user's own machine, so there is no price to look up."""
    constrains_output: bool = False

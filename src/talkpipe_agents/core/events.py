"""The typed events that an item gives off as it runs. Its last one is its `Outcome`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from talkpipe_agents.core.outcome import Outcome, ToolResult
from talkpipe_agents.core.reply import Usage


@dataclass(frozen=True, slots=True)
class _During:
    item: int
    agent: str | None


@dataclass(frozen=True, slots=True)
class TextDelta(_During):
    """A piece of a reply as it arrives. After a `ModelRetry` or `Reask` the text starts over."""

    kind: ClassVar[str] = "text"
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning(_During):
    """The reasoning that was taken out of a reply."""

    kind: ClassVar[str] = "reasoning"
    text: str


@dataclass(frozen=True, slots=True)
class ModelReplied(_During):
    kind: ClassVar[str] = "model_reply"
    usage: Usage
    model: str


@dataclass(frozen=True, slots=True)
class ModelRetry(_During):
    kind: ClassVar[str] = "model_retry"
    reason: str
    wait_seconds: float


@dataclass(frozen=True, slots=True)
class Reask(_During):
    """A reply was no answer, and the model is asked again with this text."""

    kind: ClassVar[str] = "reask"
    reason: str
    text: str


@dataclass(frozen=True, slots=True)
class HistoryShed(_During):
    """The oldest exchanges of a conversation no longer fit the model's window."""

    kind: ClassVar[str] = "history_shed"
    exchanges: int


@dataclass(frozen=True, slots=True)
class ToolsFound(_During):
    kind: ClassVar[str] = "tools_found"
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ToolCalled(_During):
    kind: ClassVar[str] = "tool_call"
    name: str
    arguments: Any


@dataclass(frozen=True, slots=True)
class ToolFinished(_During):
    kind: ClassVar[str] = "tool_result"
    result: ToolResult


Event = (
    TextDelta
    | Reasoning
    | ModelReplied
    | ModelRetry
    | Reask
    | HistoryShed
    | ToolsFound
    | ToolCalled
    | ToolFinished
    | Outcome
)
Listener = Callable[[Event], object]

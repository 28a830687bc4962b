"""What the model gate asks of a provider."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic_core import to_json
from strands.types.content import ContentBlock, Messages
from strands.types.tools import ToolSpec

from talkpipe_agents.core.reply import Finish, Reply, Usage
from talkpipe_agents.core.text import as_text
from talkpipe_agents.providers.errors import incomplete

_BYTES_PER_TOKEN = 4
# Strands' stop reasons, which are Anthropic's and a few more. With any other a reply is not whole.
FINISHES: dict[str, Finish] = {
    "end_turn": "complete",
    "stop_sequence": "complete",
    "tool_use": "complete",
    "max_tokens": "truncated",
    "refusal": "refusal",
    "content_filtered": "refusal",
    "guardrail_intervened": "refusal",
    "model_context_window_exceeded": "context_overflow",
}


def estimate_tokens(content: Any) -> int:
    return len(to_json(content, bytes_mode="base64", fallback=str)) // _BYTES_PER_TOKEN + 1


@dataclass(eq=False)
class Prefix:
    """What a step sends before the messages. It never changes, so it is encoded once."""

    system_prompt: str | None
    tools: list[ToolSpec]
    output_schema: dict[str, Any] | None = None
    """The reply should be JSON that fits this. A provider holds the model to it if it can."""
    encoded: dict[Hashable, Any] = field(default_factory=dict)
    """For the protocols to keep their forms of it in."""

    @functools.cached_property
    def tokens(self) -> int:
        return estimate_tokens([self.tools, self.system_prompt])


@dataclass(slots=True)
class Request:
    prefix: Prefix
    messages: Messages
    timeout: float | None
    """Seconds of silence to put up with."""
    stream: bool = False
    on_text: Callable[[str], None] | None = None

    def estimate_tokens(self) -> int:
        return self.prefix.tokens + estimate_tokens([m["content"] for m in self.messages])


class Provider(Protocol):
    async def complete(self, request: Request) -> Reply:
        """One try. Raises `ModelError` unless the whole reply arrived."""


class Decoder(ABC):
    """Puts one reply together from the documents that carry it, streamed or not."""

    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        self.usage = Usage(0, 0)
        self.finish: Finish = "complete"
        self.is_finished = False
        self._on_text = on_text

    @abstractmethod
    def receive(self, document: dict[str, Any]) -> None: ...

    @abstractmethod
    def reply(self) -> Reply:
        """Called once it is finished."""

    def show(self, text: str | None) -> None:
        if text and self._on_text:
            self._on_text(text)

    def result(self) -> Reply:
        if not self.is_finished:
            error = incomplete("it ended with no finish marker")
            error.usage = self.usage if self.usage.total_tokens else None
            raise error
        return self.reply()


def call_block(call_id: Any, name: Any, arguments: Any) -> ContentBlock:
    return {
        "toolUse": {"toolUseId": str(call_id or ""), "name": str(name), "input": as_text(arguments)}
    }


def reasoning_block(text: str, signature: str | None = None) -> ContentBlock:
    thought: Any = {"text": text, "signature": signature} if signature else {"text": text}
    return {"reasoningContent": {"reasoningText": thought}}

"""What the model gate asks of a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic_core import to_json
from strands.types.content import Messages
from strands.types.tools import ToolSpec

from talkpipe_agents.core.reply import Finish, Reply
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


@dataclass(slots=True)
class Request:
    messages: Messages
    tools: list[ToolSpec]
    system_prompt: str | None
    timeout: float | None
    """Seconds of silence to put up with."""
    output_schema: dict[str, Any] | None = None
    """The reply should be JSON of this shape. A provider holds the model to it if it can."""
    stream: bool = False
    on_text: Callable[[str], None] | None = None

    def estimate_tokens(self) -> int:
        content = [message["content"] for message in self.messages]
        return estimate_tokens([content, self.tools, self.system_prompt])


class Provider(Protocol):
    constrains_output: bool
    """Whether it always honours `output_schema`, so that no answer tool is needed."""

    async def complete(self, request: Request) -> Reply:
        """One try. Raises `ModelError` unless the whole reply arrived."""


class Decoder(ABC):
    """Puts one reply together from the documents that carry it, streamed or not."""

    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        self.reply = Reply()
        self.finished = False
        self._on_text = on_text
        self._text: list[str] = []

    @abstractmethod
    def receive(self, document: dict[str, Any]) -> None: ...

    def add_text(self, text: str | None) -> None:
        if text:
            self._text.append(text)
            if self._on_text:
                self._on_text(text)

    def result(self) -> Reply:
        if not self.finished:
            fault = incomplete("it ended with no finish marker")
            fault.usage = self.reply.usage if self.reply.usage.total_tokens else None
            raise fault
        self.reply.text = "".join(self._text)
        return self.reply

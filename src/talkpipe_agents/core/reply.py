"""One complete model reply, in the same shape whatever the source."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

Finish = Literal["complete", "truncated", "refusal", "context_overflow"]


@dataclass(slots=True)
class Usage:
    """Cached tokens are part of `input_tokens`."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    estimated: bool = False
    cost_usd: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    arguments: Any
    """As the model wrote them: JSON text that may be broken, or an already parsed value."""
    signature: str | None = None


@dataclass(slots=True)
class Reply:
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    finish: Finish = "complete"
    usage: Usage = field(default_factory=lambda: Usage(0, 0))
    reasoning: str = ""
    signed_reasoning: list[dict[str, Any]] = field(default_factory=list)
    """Strands `reasoningContent` blocks that the provider wants back on the next call."""

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        calls = [ToolCall(**call) for call in fields["calls"]]
        return cls(**{**fields, "calls": calls, "usage": Usage(**fields["usage"])})

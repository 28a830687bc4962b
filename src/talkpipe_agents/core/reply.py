"""One complete model reply, in the same form whatever the source."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from talkpipe_agents.core.content import Content, NativeTurn, text_of

if TYPE_CHECKING:
    from strands.types.tools import ToolUse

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
class Reply:
    content: Content
    """A `toolUse` block's input is the JSON text that the model wrote, which may be broken."""
    usage: Usage
    finish: Finish = "complete"
    model: str = ""
    """The name of the model that answered."""
    native: NativeTurn | None = None
    thrown_away: int = 0
    """The replies before it that a hook had asked for again. Each was a turn."""

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def reasoning(self) -> str:
        thoughts = (b["reasoningContent"] for b in self.content if "reasoningContent" in b)
        return "".join(t["reasoningText"]["text"] for t in thoughts if "reasoningText" in t)

    @property
    def calls(self) -> list["ToolUse"]:
        return [block["toolUse"] for block in self.content if "toolUse" in block]

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(**{**fields, "usage": Usage(**fields["usage"])})

"""How an item ended."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from talkpipe_agents.core.content import Content, text_of
from talkpipe_agents.core.stops import CAPS, Stop, StopReason


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What one tool call sent back to the model."""

    name: str
    arguments: Any
    status: Literal["success", "error"]
    content: Content
    clipped: bool = False
    seconds: float = 0.0
    denied: bool = False
    ran: bool = False
    """Whether it got past the gate to the tool."""
    broke: str | None = None
    """What went wrong, where the tool neither worked nor said no: "NameError", for one."""

    @property
    def text(self) -> str:
        return text_of(self.content, "\n")


@dataclass(frozen=True, slots=True)
class Outcome:
    """The end of one item: an answer, a named cap or a named failure. Also its last event."""

    kind: ClassVar[str] = "outcome"

    stop_reason: StopReason
    value: Any = None
    """The answer: text, or the typed output. None when the item failed."""
    text: str = ""
    """The last text that the model wrote, without its reasoning."""
    error: str | None = None
    turns: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usage_estimated: bool = False
    cost_usd: float | None = None
    tool_results: tuple[ToolResult, ...] = ()
    seconds: float = 0.0
    item: int = 1
    """The item's position in the stream, from 1."""
    agent: str | None = None
    answered_by: str | None = None
    """The model that wrote the last reply."""
    writes: int = 0
    """The calls that changed something, or may have. Those of agents inside its tools count too."""

    @property
    def failed(self) -> bool:
        return self.error is not None

    @property
    def capped(self) -> bool:
        return self.stop_reason in CAPS

    @property
    def denied(self) -> int:
        """The tool calls that a person, an approver or a hook refused."""
        return sum(result.denied for result in self.tool_results)

    @property
    def tool_errors(self) -> int:
        """The tool calls that broke or were refused, but not those that were denied."""
        return sum(r.status == "error" and not r.denied for r in self.tool_results)

    def as_stop(self) -> Stop:
        """For an item that ends because this one, which it waited for, has no answer."""
        return Stop(self.stop_reason, self.error or "")

    def record(self) -> dict[str, Any]:
        """The plain dict that `record_as` sets."""
        return {
            "stop_reason": self.stop_reason.value,
            "turns": self.turns,
            "tool_calls": self.tool_calls,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost_usd": self.cost_usd,
            "error": self.error,
            "tool_errors": self.tool_errors,
            "writes": self.writes,
            "denied": self.denied,
            "answered_by": self.answered_by,
        }

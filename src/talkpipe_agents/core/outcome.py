"""How an item ended."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

ANSWERED = "end_turn"
CAPS = {
    "limit_turns": "max_turns",
    "limit_tool_calls": "max_tool_calls",
    "limit_output_tokens": "max_output_tokens",
    "limit_total_tokens": "max_total_tokens",
}
# Faults that would hit every item, so they end the run whatever `on_error` says.
PROVIDER_DOWN = frozenset({"bad_key", "no_quota", "no_server", "no_model"})
ENDS_THE_RUN = PROVIDER_DOWN | {"budget"}


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What one tool call sent back to the model."""

    name: str
    arguments: Any
    status: Literal["success", "error"]
    text: str
    clipped: bool = False
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Outcome:
    """The end of one item: an answer, a named cap or a named failure. Also its last event."""

    kind: ClassVar[str] = "outcome"

    stop_reason: str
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

    @property
    def failed(self) -> bool:
        return self.error is not None

    @property
    def capped(self) -> bool:
        return self.stop_reason in CAPS

    def record(self) -> dict[str, Any]:
        """The plain dict that `record_as` sets."""
        return {
            "stop_reason": self.stop_reason,
            "turns": self.turns,
            "tool_calls": self.tool_calls,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost_usd": self.cost_usd,
            "error": self.error,
        }


class Stop(Exception):
    """Ends an item early. The runner turns it into an `Outcome`; users never see it."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    @property
    def is_cap(self) -> bool:
        return self.reason in CAPS

    @property
    def notice(self) -> str:
        return cap_notice(self.reason) if self.is_cap else f"[Stopped: {self.reason}.]"


def cap_notice(stop_reason: str) -> str:
    """Stands in a conversation where a cap left a question with no answer."""
    return f"[No answer: the agent reached its {CAPS[stop_reason]} limit ({stop_reason}).]"

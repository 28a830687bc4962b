"""What earlier tries at an item did. The runner plays it back instead of doing it again."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from talkpipe_agents.core.reply import Reply

CallState = Literal[
    "waiting", "approved", "denied", "started", "in_doubt", "not_repeated", "paused", "finished"
]


@dataclass(slots=True)
class CallRecord:
    turn: int
    number: int
    tool: str
    arguments: Any
    state: CallState | None = None
    """None until there is anything to record."""
    wrote: bool = False
    result: dict[str, Any] | None = None


@dataclass(slots=True)
class Recording:
    reviewable: bool
    """Whether a person can later settle a call that waits or is in doubt."""
    replies: list[Reply] = field(default_factory=list)
    calls: dict[tuple[int, int], CallRecord] = field(default_factory=dict)

    def as_fields(self) -> dict[str, Any]:
        """How that of an agent that is a tool is kept, in the record of its paused call."""
        return {
            "replies": [asdict(reply) for reply in self.replies],
            "calls": [asdict(call) for call in self.calls.values()],
        }

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        replies = [Reply.from_fields(reply) for reply in fields.get("replies", ())]
        calls = (CallRecord(**call) for call in fields.get("calls", ()))
        return cls(False, replies, {(call.turn, call.number): call for call in calls})

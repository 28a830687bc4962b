"""What earlier tries at an item did. The runner plays it back instead of doing it again."""

from dataclasses import dataclass, field
from typing import Any, Literal

from talkpipe_agents.core.reply import Reply

CallState = Literal[
    "waiting", "approved", "denied", "started", "in_doubt", "not_repeated", "finished"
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
class Past:
    reviewable: bool
    """Whether a person can later settle a call that waits or is in doubt."""
    replies: list[Reply] = field(default_factory=list)
    calls: dict[tuple[int, int], CallRecord] = field(default_factory=dict)

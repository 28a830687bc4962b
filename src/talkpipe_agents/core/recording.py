"""What earlier tries at an item did. The runner plays it back instead of doing it again."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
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
    was_approved: bool = False
    repeats: int | None = None
    """The ID of an earlier write that it may repeat."""

    @property
    def is_binding(self) -> bool:
        """Whether it has changed something or involved a person, and so must be kept."""
        return self.wrote or self.was_approved or self.state != "finished"


def still_broken(calls: Iterable[CallRecord]) -> list[CallRecord]:
    """The calls that broke, where no later turn has a try at their tool that takes their place.

    That is a try which worked, may have written, or is for a person to decide.
    """
    broken, replaced = [], {}
    for call in sorted(calls, key=lambda call: call.turn):
        result = call.result if call.state == "finished" else None
        if result and result.get("ran") and result["broke"]:
            broken.append(call)
        elif result.get("ran") if result else call.state:
            replaced[call.tool] = call.turn
    return [call for call in broken if replaced.get(call.tool, 0) <= call.turn]


@dataclass(slots=True)
class Recording:
    reviewable: bool
    """Whether a person can later settle a call that waits or is in doubt."""
    replies: list[Reply] = field(default_factory=list)
    calls: dict[tuple[int, int], CallRecord] = field(default_factory=dict)
    may_repeat: bool = False
    """Whether its writes must be checked against those of other items."""

    def rewind(self, has_failed: bool) -> list[CallRecord]:
        """Prepares a further try. Returns the calls that it has changed; a state of None drops one.

        What followed a broken call, or led to a failure, is dropped as far as that repeats nothing.
        The broken calls are then made again.
        """
        calls = list(self.calls.values())
        if broken := still_broken(calls):
            binding = (call.turn for call in calls if call.is_binding)
            kept = max([min(call.turn for call in broken), *binding])
        else:
            kept = max((c.turn for c in calls), default=0) if has_failed else len(self.replies)
        del self.replies[kept:]
        changed = [replace(call, state=None) for call in calls if call.turn > kept]
        broken = still_broken(call for call in calls if call.turn <= kept)
        # Of a model's several tries at a tool only the last is made again, or it could write twice.
        last_try = {call.tool: call.turn for call in sorted(broken, key=lambda call: call.turn)}
        changed += (
            replace(call, state="approved" if call.was_approved else None, result=None)
            for call in broken
            if call.turn == last_try[call.tool]
        )
        for call in changed:
            self.calls[call.turn, call.number] = call
        self.calls = {place: call for place, call in self.calls.items() if call.state}
        return changed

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

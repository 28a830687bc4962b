"""What a reply can mean for its item."""

from dataclasses import dataclass
from typing import Any

from talkpipe_agents.core.content import Content, NativeTurn
from talkpipe_agents.core.outcome import ToolResult
from talkpipe_agents.core.recording import CallRecord
from talkpipe_agents.core.stops import Stop
from talkpipe_agents.tools.schemas import parse_json


@dataclass(slots=True)
class PlannedCall:
    """A call that the model asked for, on its way through the tool gate."""

    name: str
    arguments: Any = None
    unreadable: str | None = None
    """What is wrong with arguments that are no JSON object."""
    refusal: str | None = None
    """Why it will not run, where that is known before any call of its reply starts."""
    denial: str | None = None
    """What a hook that cancelled it tells the model."""
    record: CallRecord | None = None
    """None for a call that leaves no trace: one past the cap, or of the answer tool."""
    result: ToolResult | None = None
    ran: bool = False
    retries: int = 0
    """The further tries that hooks have asked for."""

    def take_arguments(self, written: str) -> None:
        self.arguments, self.unreadable = written, "are not a JSON object"
        try:
            parsed = parse_json(written) if written.strip() else {}
        except ValueError as error:
            self.unreadable = f"are not valid JSON ({error})"
        else:
            if isinstance(parsed, dict):
                self.arguments, self.unreadable = parsed, None


@dataclass(slots=True)
class _Verdict:
    text: str
    """What the model wrote for a reader. It is empty where that was a call, or nothing."""
    content: Content
    """The reply as it goes into the history."""
    native: NativeTurn | None


@dataclass(slots=True)
class Answer(_Verdict):
    value: Any


@dataclass(slots=True)
class ToolCalls(_Verdict):
    calls: dict[str, PlannedCall]
    rejection: str | None = None
    """Why the typed answer was refused, where the one call was of the answer tool."""


@dataclass(slots=True)
class Rejection(_Verdict):
    """A typed answer that does not fit."""

    rejection: str
    prompt: str


@dataclass(slots=True)
class NonAnswer(_Verdict):
    failure: Stop
    """How the item fails if `prompt` does not mend it."""
    prompt: str


@dataclass(slots=True)
class Failure(_Verdict):
    failure: Stop


Verdict = Answer | ToolCalls | Rejection | NonAnswer | Failure


def rejections(verdicts: list[Verdict]) -> list[str]:
    return [v.rejection for v in verdicts if isinstance(v, ToolCalls | Rejection) and v.rejection]

"""The state of one item while it runs. Both gates work on it."""

import asyncio
from collections.abc import Callable

from strands.types.content import Messages, Role
from strands.types.tools import ToolSpec

from talkpipe_agents.core.deadline import Deadline
from talkpipe_agents.core.events import Event
from talkpipe_agents.core.job import BoundValues, Job, Supervisor
from talkpipe_agents.core.outcome import ToolResult
from talkpipe_agents.core.reply import Reply
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.usage import ItemUsage
from talkpipe_agents.runner.logs import notify, with_logging
from talkpipe_agents.runner.verdicts import Answer, PlannedCall, ToolCalls, Verdict
from talkpipe_agents.tools.tool import ToolScope


class Item:
    def __init__(self, spec: Spec, job: Job, supervisor: Supervisor, scope: ToolScope) -> None:
        caller, earlier = job.caller, job.conversation
        self.spec = spec
        self.job = job
        self.supervisor = supervisor
        self.listeners = with_logging(job.listeners)
        self.usage = ItemUsage(spec, caller.usage if caller else None)
        self.deadline = Deadline(spec.item_timeout, caller.deadline if caller else None)
        self.scope = scope
        self.scope.notes = list(earlier.notes if earlier else ())
        self.bound: dict[str, BoundValues] = {}
        self.offered: dict[str, ToolSpec] = {}

        self.history: list[Messages] = list(earlier.exchanges if earlier else ())
        self.exchange: Messages = [{"role": "user", "content": job.question}]
        """Every message from this item's question on."""
        self.sent_instead: Messages | None = None
        """With hooks, the messages as they have left them."""
        self.verdicts: list[Verdict] = []
        """One for each reply that is kept."""
        self.answered_by: str | None = None
        self.results: list[ToolResult] = []
        self.barred: set[str] = set()
        """Tools with a write whose result is unknown."""
        self.slots: asyncio.Semaphore | None = None
        self.was_cancelled = False
        """The run has stopped, and the item lives on only to record a write's result."""
        self.ending: BaseException | None = None
        """The `Stop`, or the error, that ends the item once the calls in progress are over."""

    @property
    def name(self) -> str | None:
        return self.job.member or self.spec.name

    @property
    def messages(self) -> Messages:
        if self.sent_instead is not None:
            return self.sent_instead
        if not self.history:
            return self.exchange
        return [message for exchange in (*self.history, self.exchange) for message in exchange]

    @property
    def planned(self) -> dict[str, PlannedCall]:
        """The calls of the last reply, by id."""
        last = self.verdicts[-1] if self.verdicts else None
        return last.calls if isinstance(last, ToolCalls) else {}

    @property
    def recorded_reply(self) -> Reply | None:
        """The next reply, where an earlier try has it already."""
        recording, turn = self.job.recording, len(self.verdicts)
        return recording.replies[turn] if recording and turn < len(recording.replies) else None

    @property
    def is_over(self) -> bool:
        return bool(self.ending or (self.verdicts and isinstance(self.verdicts[-1], Answer)))

    def emit(self, kind: Callable[..., Event], *fields: object) -> None:
        if self.listeners:
            notify(self.listeners, kind(self.job.position, self.name, *fields))

    def shed(self, exchanges: int) -> None:
        gone = {id(message) for exchange in self.history[:exchanges] for message in exchange}
        del self.history[:exchanges]
        if self.sent_instead:
            self.sent_instead[:] = [m for m in self.sent_instead if id(m) not in gone]

    def say(self, role: Role, text: str) -> None:
        self.exchange.append({"role": role, "content": [{"text": text}]})

    def end(self, ending: BaseException) -> None:
        """A failure outranks a cap, and a write in doubt any other. Otherwise the first stands."""
        if self.ending is None or _weight(ending) > _weight(self.ending):
            self.ending = ending

    def check_still_wanted(self) -> None:
        if self.deadline.abandoned:
            raise Stop(StopReason.CANCELLED, "The tool call that started this agent is over.")


def _weight(ending: BaseException) -> int:
    if not isinstance(ending, Stop):
        return 3
    return 0 if ending.is_cap else 2 if ending.reason == StopReason.IN_DOUBT else 1

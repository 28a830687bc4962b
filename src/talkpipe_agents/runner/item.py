"""The state of one item while it runs. Both gates work on it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from strands.types.content import Messages, Role
from strands.types.tools import ToolSpec

from talkpipe_agents.core.deadline import Deadline
from talkpipe_agents.core.events import Event
from talkpipe_agents.core.job import Job, Supervisor
from talkpipe_agents.core.outcome import Stop, ToolResult
from talkpipe_agents.core.recording import CallRecord
from talkpipe_agents.core.spec import AgentSpec
from talkpipe_agents.core.usage import ItemUsage
from talkpipe_agents.runner.logs import notify, with_logging
from talkpipe_agents.tools.binding import Bound
from talkpipe_agents.tools.tool import ToolScope


@dataclass(slots=True)
class PlannedCall:
    """A call that the model asked for, as it waits for the tool gate."""

    name: str
    arguments: Any
    record: CallRecord | None = None
    """None for a call that leaves no trace: one past the cap, or of the answer tool."""
    refusal: str | None = None
    """Why it will not run, where that is known before any call of its reply starts."""


class Item:
    def __init__(self, spec: AgentSpec, job: Job, supervisor: Supervisor, scope: ToolScope) -> None:
        caller, earlier = job.caller, job.conversation
        self.job = job
        self.name = job.member or spec.name
        self.limits = spec.limits
        self.supervisor = supervisor
        self.usage = ItemUsage(spec.limits, caller.usage if caller else None)
        self.deadline = Deadline(spec.limits.item_timeout, caller.deadline if caller else None)
        self.scope = scope
        self.scope.notes = list(earlier.notes if earlier else ())
        self.history: list[Messages] = list(earlier.exchanges if earlier else ())
        self.exchange: Messages = []
        """Every message from this item's question on."""
        self.bound: dict[str, Bound] = {}
        self.offered: dict[str, ToolSpec] = {}
        self.planned: dict[str, PlannedCall] = {}
        self.call_ids: set[str] = set()
        self.slots: asyncio.Semaphore | None = None
        self.results: list[ToolResult] = []
        self.barred: set[str] = set()
        """Tools with a write whose result is unknown."""
        self.replies = 0
        self.text = ""
        self.value: Any = None
        self.was_cancelled = False
        """The run has stopped, and the item lives on only to record a write's result."""
        self.answered = False
        self.reasked = False
        self.reask: str | None = None
        self.unanswered: Stop | None = None
        """How the item fails if no turn is left for that re-ask."""
        self.rejections = 0
        self.rejection: str | None = None
        """Why the last typed answer was sent back."""
        self.ending: BaseException | None = None
        """The `Stop`, or the error, that ends the item once the calls in progress are over."""
        self.listeners = with_logging(job.listeners)

    def emit(self, kind: Callable[..., Event], *fields: Any) -> None:
        if self.listeners:
            notify(self.listeners, kind(self.job.position, self.name, *fields))

    def say(self, role: Role, text: str) -> None:
        self.exchange.append({"role": role, "content": [{"text": text}]})

    def end(self, ending: BaseException) -> None:
        """A failure outranks a cap; otherwise the first reason stands."""
        if self.ending is None or (isinstance(self.ending, Stop) and self.ending.is_cap):
            self.ending = ending

    def check_still_wanted(self) -> None:
        if self.deadline.abandoned:
            raise Stop("cancelled", "The tool call that started this agent is over.")

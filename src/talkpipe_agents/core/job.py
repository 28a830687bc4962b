"""One item's work as the runner gets it, and what the runner may ask of the run around it."""

import asyncio
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from talkpipe_agents.core.content import Content, framed, text_of
from talkpipe_agents.core.deadline import Deadline
from talkpipe_agents.core.events import Listener, ToolCalled
from talkpipe_agents.core.holds import Holds
from talkpipe_agents.core.loop import PerProcess
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.recording import CallRecord, Recording
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.stops import StopReason
from talkpipe_agents.core.text import as_text
from talkpipe_agents.core.usage import ItemUsage

# For each budget, the total and the largest call.
Spent = dict[str, tuple[float, float]]
# The item's value for each bound place in one tool's arguments.
BoundValues = dict[tuple[str, ...], Any]


@dataclass(slots=True)
class Conversation:
    """What carries over from one item to the next. A failed item leaves it as it was."""

    exchanges: list[list[Any]] = field(default_factory=list)
    """Each holds the Strands messages from one question to its answer."""
    notes: list[str] = field(default_factory=list)
    keeps_tool_failures: bool = False
    """A chat tells its user of a tool that broke, and goes on."""
    asked_so_far: str = ""
    """A digest of every question, by which a journal tells one conversation from another."""
    turn: PerProcess[asyncio.Lock] = field(default_factory=lambda: PerProcess(asyncio.Lock))
    """Held for each question, as several threads may ask at once."""

    def keeps(self, outcome: Outcome) -> bool:
        is_tools_fault = outcome.stop_reason in (StopReason.TOOL_FAILED, StopReason.IN_DOUBT)
        return not outcome.failed or (self.keeps_tool_failures and is_tools_fault)

    @property
    def messages(self) -> list[Any]:
        return [message for exchange in self.exchanges for message in exchange]


class Supervisor(Protocol):
    """The run's side of one item. Any call may wait, and may raise `Stop`."""

    counts_dollars: bool

    async def reserve(self, estimate: Usage) -> Any:
        """Before each try at a model call. Returns a ticket for `settle`."""

    async def settle(self, ticket: Any, usage: Usage | None, pause: float = 0) -> None:
        """After the try. `pause` holds back every item of the run."""

    async def approve(self, call: ToolCalled) -> bool | None:
        """None means that the call must wait for review."""

    def count_earlier(self, step: Hashable, spent: Spent) -> None:
        """What a team's journalled member has spent in earlier runs."""

    async def earlier_write(self, call: CallRecord, bound: BoundValues) -> int | None:
        """The ID of a write that this call may repeat. Only for a recording that `may_repeat`."""

    async def note_write(self) -> None:
        """A write is about to start."""

    async def note_reply(self, reply: Reply) -> None:
        """This and `note_call` are only for a job that has a `recording`."""

    async def note_call(self, call: CallRecord) -> None:
        """For a write that is about to start, returns once the record is safe."""


@dataclass(slots=True)
class Caller:
    """The item on whose behalf a nested agent works, and whose bounds it is held to."""

    usage: ItemUsage
    supervisor: Supervisor
    deadline: Deadline
    listeners: tuple[Listener, ...] = ()
    is_tool: bool = True
    """False for a team, which passes a capped member's text on with the cap's name."""
    recording: Recording | None = None
    """For the agent that the tool is, where its caller can be resumed."""
    holds: Holds | None = None
    """Where the tool is an agent, a team or a script: keeps its servers for the caller's run."""
    failure: Exception | None = None
    """What a nested step raised. talkpipe's `threaded` and named forks would swallow it."""
    unanswered: dict[str, Exception] = field(default_factory=dict)
    """By prompt, the nested items whose failure the tool must not pass off as a result."""


# Set while a tool runs, so that any agent that it starts finds its caller.
current_caller: ContextVar[Caller | None] = ContextVar("current_caller", default=None)


@dataclass(slots=True)
class Job:
    content: Content
    position: int = 1
    bound: dict[str, Any] = field(default_factory=dict)
    """The item's value for each key of `bind`."""
    conversation: Conversation | None = None
    caller: Caller | None = None
    listeners: tuple[Listener, ...] = ()
    wants_text: bool = False
    """Whether a listener watches the text arrive. Streaming costs more, so it is not the rule."""
    member: str | None = None
    """The agent's name in the team that it works for, which also sets the next two."""
    instructions: str = ""
    answers: Mapping[str, Any] | None = None
    team_on_limit: str | None = None
    """What its team makes of capped text, where the member does not say."""
    recording: Recording | None = None
    record: Any = None
    """The whole item."""
    key: dict[str, str] | None = None
    subject: Any = None
    """In place of content, for a team: the part of the item that its members work on."""
    has_written: bool = False
    """Whether a write has been started for it, in this run."""
    claims: list[Callable[[], None]] | None = None
    """For an item that may be tried again: each gives back a place that it took in a journal."""

    def give_back(self) -> None:
        while self.claims:
            self.claims.pop()()

    @property
    def prompt(self) -> str:
        return text_of(self.content)

    @property
    def answers_so_far(self) -> str:
        return f"\n\nThe answers so far: {as_text(self.answers)}" if self.answers else ""

    @property
    def question(self) -> Content:
        before = f"{self.instructions}\n\n" if self.instructions else ""
        return framed(self.content, before, self.answers_so_far)


class Executor(Protocol):
    """Does the jobs of one run. It opens what it needs on first use, also after `close`."""

    @property
    def has_servers(self) -> bool:
        """Whether it holds tool sources, which are slow to open again."""

    async def run(self, job: Job, supervisor: Supervisor) -> Outcome: ...

    async def outside_tools(self) -> dict[str, str]:
        """A digest of each tool that its MCP and UTCP sources grant."""

    async def close(self) -> None: ...

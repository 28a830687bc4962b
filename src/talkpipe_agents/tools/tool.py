"""The one form that every tool has by the time the tool gate sees it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from talkpipe_agents.core.errors import AgentError, SetupError, ToolError
from talkpipe_agents.core.holds import Holds
from talkpipe_agents.core.text import one_line

if TYPE_CHECKING:
    from strands.types.content import ContentBlock

LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

Arguments = dict[str, Any]


@dataclass(slots=True)
class ToolScope:
    """What the script grants to one item's tools. A parameter of this type is filled in by us."""

    root: Path
    """Absolute, with links resolved."""
    allow_hosts: tuple[str, ...] | None = None
    notes: list[str] = field(default_factory=list)
    """The notepad of this item, or of its conversation."""
    deps: Any = None
    find_tools: Callable[[str], Awaitable[list[str]]] | None = None
    agent: Any = None
    """The Strands agent, for Strands' own tools."""
    agent_was_lent: bool = False
    holds: Holds | None = None
    """The run's, for the agents that are its tools."""


class BadArguments(ToolError):
    """Each problem is the path to a value and what is wrong with it."""

    def __init__(self, problems: list[tuple[tuple[Any, ...], str]]) -> None:
        self.problems = problems
        super().__init__(
            "; ".join(
                f"{one_line('.'.join(map(str, path)), 80)}: {one_line(what)}" if path else what
                for path, what in problems[:8]
            )
        )


class Blocks(list["ContentBlock"]):
    """A tool's result that is content already, and not a value to be written as JSON."""


class NoReply(AgentError):
    """The call was sent but no usable reply came, so a write may or may not have happened."""


# With one of these, a tool says no. With any other exception, it has broken.
REFUSALS = (ToolError, ValueError, LookupError, FileNotFoundError)


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    """What the model calls it."""
    description: str
    schema: dict[str, Any]
    check: Callable[[Arguments], Arguments]
    """Turns JSON arguments into those for `run`, or raises `BadArguments`."""
    run: Callable[[Arguments, ToolScope], Awaitable[Any]]
    read_only: bool = False
    waits_for_person: bool = False
    """No timeout counts the time that it takes."""
    in_memory: bool = False
    """It touches only the item's scope, so a resumed item runs it again to rebuild that."""
    inside: Any = field(default=None, repr=False)
    """The script, agent or team that it runs, for `explain`."""
    is_agent: bool = False
    """It is one agent and nothing else, so its caller's journal can hold its progress."""
    settings: Any = None
    """What shapes the answers of the agents inside it, for the journal."""
    alias: str | None = None
    """What scripts call it, where that differs: `shop.getOrder` for `shop_getOrder`."""

    def __post_init__(self) -> None:
        check_name(self.name)

    @property
    def label(self) -> str:
        return self.alias or self.name


def check_name(name: str) -> None:
    if not LEGAL_NAME.fullmatch(name):
        raise SetupError(
            f"'{one_line(name, 80)}' cannot be a tool's name: providers accept 1 to 64 letters, "
            "digits, '_' and '-'. Choose one with register_agent_tool(fn, name=...)."
        )

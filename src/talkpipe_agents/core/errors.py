"""Every error that the library raises."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from talkpipe_agents.core.outcome import Outcome


class AgentError(Exception):
    """The base of every error that this library raises."""

    finished: "Sequence[Outcome]" = ()
    """Where this ends a stream with no `set_as`: the later items that had finished by then."""


class SetupError(AgentError, ValueError):
    """A mistake in the parameters, a config file or the installation."""


class ItemError(AgentError):
    """One item failed. `outcome` says how, and what it had cost by then."""

    def __init__(self, message: str, outcome: "Outcome | None" = None) -> None:
        super().__init__(message)
        self.outcome = outcome


class BadItemError(ItemError, ValueError):
    """An item does not fit the step's `field`, `set_as` or `bind`. No model was called."""


class ProviderError(ItemError):
    """A fault that would hit every item, such as a bad key, no quota or no server."""


class BudgetError(ItemError):
    """The run's `budget_tokens` or `budget_usd` is spent."""


class ApprovalError(ItemError):
    """Items wait in the journal for a person to decide on their calls."""


class ReplayError(AgentError):
    """`replay` was asked for something that the journal does not hold."""


class StoreError(AgentError):
    """A journal or chat memory cannot be read or written."""


class ToolError(AgentError):
    """Raise this in a tool to send the model exactly this message."""


class ToolUnavailable(AgentError):
    """Raise this in a tool that could not do its work, and surely changed nothing."""


def missing_extra(extra: str, needed_by: str) -> SetupError:
    return SetupError(
        f"{needed_by} needs the '{extra}' extra. In your clone of talkpipe-agents, run "
        f"`pip install '.[{extra}]'`, or add `--extra {extra}` to `uv run`."
    )

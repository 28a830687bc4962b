"""One item's running totals, held against its limits."""

from typing import Any

from talkpipe_agents.core.reply import Usage
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import CAPS, Stop, StopReason

BEFORE_A_TURN = (
    StopReason.LIMIT_TURNS,
    StopReason.LIMIT_OUTPUT_TOKENS,
    StopReason.LIMIT_TOTAL_TOKENS,
)


class ItemUsage:
    """An agent inside another's tool counts against its own caps and every caller's.

    Only the agent loop's thread touches one, so checking and taking is one step.
    """

    def __init__(self, spec: Spec | None, caller: "ItemUsage | None" = None) -> None:
        """With no `spec` it has no caps of its own."""
        self._spec = spec
        self.turns = 0
        self.tool_calls = 0
        self.writes = 0
        self.input_tokens = 0
        self.output_tokens = 0
        self.cost_usd: float | None = 0.0
        self.estimated = False
        self.has_unknown_write = False
        self._callers: tuple[ItemUsage, ...] = (caller, *caller._callers) if caller else ()

    def take_turn(self) -> None:
        """Count a model call that is about to start, or raise the cap that forbids it."""
        self.check(*BEFORE_A_TURN)
        for each in (self, *self._callers):
            each.turns += 1

    def return_turn(self) -> None:
        """The call that was counted never started."""
        for each in (self, *self._callers):
            each.turns -= 1

    def take_tool_call(self) -> None:
        self.check(StopReason.LIMIT_TOOL_CALLS)
        for each in (self, *self._callers):
            each.tool_calls += 1

    def charge(self, usage: Usage) -> None:
        for each in (self, *self._callers):
            each.input_tokens += usage.input_tokens
            each.output_tokens += usage.output_tokens
            each.estimated |= usage.estimated
            if usage.cost_usd is None or each.cost_usd is None:
                each.cost_usd = None
            else:
                each.cost_usd += usage.cost_usd

    def note_writes(self, count: int = 1) -> None:
        """A write counts from its start. One that has changed nothing is taken back."""
        for each in (self, *self._callers):
            each.writes += count

    def note_unknown_write(self) -> None:
        for each in (self, *self._callers):
            each.has_unknown_write = True

    def add(self, totals: dict[str, Any]) -> None:
        """Count again what a recorded tool call's agents used."""
        tokens = totals["input_tokens"], totals["output_tokens"]
        self.charge(
            Usage(*tokens, estimated=totals["usage_estimated"], cost_usd=totals["cost_usd"])
        )
        for each in (self, *self._callers):
            each.turns += totals["turns"]
            each.tool_calls += totals["tool_calls"]
            each.writes += totals["writes"]

    def totals(self) -> dict[str, Any]:
        """The matching fields of an `Outcome`."""
        return {
            "turns": self.turns,
            "tool_calls": self.tool_calls,
            "writes": self.writes,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "usage_estimated": self.estimated,
            "cost_usd": self.cost_usd,
        }

    def check(self, *caps: StopReason) -> None:
        """Raises the first of these caps that this item, or any caller, has reached."""
        for each in (self, *self._callers):
            for cap in caps:
                limit = each._spec and getattr(each._spec, CAPS[cap])
                if limit and (used := getattr(each, CAPS[cap].removeprefix("max_"))) >= limit:
                    raise Stop(
                        cap,
                        f"It reached {CAPS[cap]}={limit} with {used} used and no answer yet. "
                        "Raise that limit.",
                    )

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

"""A run's budget in one unit. Each model call reserves first, so concurrency cannot overrun it."""

import asyncio
from dataclasses import dataclass

from talkpipe_agents.core.reply import Usage
from talkpipe_agents.core.stops import Stop, StopReason

# Until an item has finished, take it to be this many of the largest call so far.
_CALLS_PER_UNSEEN_ITEM = 16


@dataclass(slots=True)
class Hold:
    """What is still held for an item that has started."""

    held: float = 0
    spent: float = 0
    admitted: bool = False


class RunBudget:
    """Two checks: an item starts only if it is likely to finish, and a call only if it fits.

    Without the first, a tight budget would go on the first calls of many items and finish none.
    """

    def __init__(self, parameter: str, limit: float) -> None:
        self.spent = 0.0
        self._parameter = parameter
        self._limit = limit
        self._calls_in_flight = 0
        self._reserved = 0.0
        self._largest_call: float | None = None
        self._largest_surprise = 0.0
        self._items_in_flight = 0
        self._held = 0.0
        self._finished_items = 0
        self._finished_total = 0.0
        self._changed = asyncio.Event()
        self._admission = asyncio.Lock()

    def resume(self, spent: float, largest_call: float) -> None:
        self.spent += spent
        if largest_call > (self._largest_call or 0):
            self._largest_call = self._largest_surprise = largest_call

    def amount(self, usage: Usage) -> float:
        return usage.cost_usd or 0 if self._parameter == "budget_usd" else usage.total_tokens

    async def admit(self, hold: Hold) -> None:
        async with self._admission:  # in order of arrival, so that finished items leave no gaps
            while self._items_in_flight and not self._item_fits():
                await self._change()
            hold.admitted = True
            self._items_in_flight += 1
            self._set_hold(hold, self._expected_item())

    async def reserve(self, estimate: Usage) -> tuple[float, float]:
        prompt = self.amount(estimate)
        while self._calls_in_flight:
            need = prompt + self._largest_surprise
            # Nothing is known of a call's size until one has come back.
            if self._largest_call is not None and self.spent + self._reserved + need <= self._limit:
                break
            await self._change()
        else:
            need = max(prompt, min(prompt + self._largest_surprise, self._largest_call or 0))
            if self.spent + need > self._limit * (1 + 1e-9):
                raise Stop(
                    StopReason.BUDGET,
                    f"The run's {self._parameter}={self._limit:.10g} is spent: {self.spent:.10g} "
                    f"used, and the next model call needs about {need:.6g}. Raise it to go on.",
                )
        self._calls_in_flight += 1
        self._reserved += need
        return prompt, need

    def settle(self, hold: Hold, ticket: tuple[float, float], usage: Usage | None) -> None:
        prompt, reserved = ticket
        self._calls_in_flight -= 1
        self._reserved -= reserved
        if usage is not None:
            amount = self.amount(usage)
            self.spent += amount
            self._largest_call = max(self._largest_call or 0, amount)
            self._largest_surprise = max(self._largest_surprise, amount - prompt)
            hold.spent += amount
            self._set_hold(hold, max(0, self._expected_item() - hold.spent))
        self._changed.set()

    def release(self, hold: Hold) -> None:
        """The item is over."""
        if hold.admitted:
            self._set_hold(hold, 0)
            hold.admitted = False
            self._items_in_flight -= 1
            self._finished_items += hold.spent > 0
            self._finished_total += hold.spent
            self._changed.set()

    def _expected_item(self) -> float:
        if self._finished_items:
            return self._finished_total / self._finished_items
        return (self._largest_call or 0) * _CALLS_PER_UNSEEN_ITEM

    def _item_fits(self) -> bool:
        known = self._largest_call is not None
        return known and self.spent + self._held + self._expected_item() <= self._limit

    def _set_hold(self, hold: Hold, amount: float) -> None:
        if hold.admitted:
            self._held += amount - hold.held
            hold.held = amount

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

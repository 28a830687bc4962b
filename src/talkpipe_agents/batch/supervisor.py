"""One item's line to everything that its run shares."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from talkpipe_agents.batch.approvals import Approvals
from talkpipe_agents.batch.budget import Hold, RunBudget
from talkpipe_agents.batch.matching import Match
from talkpipe_agents.batch.pacer import Pacer
from talkpipe_agents.core.events import ToolCalled
from talkpipe_agents.core.job import BoundValues, Job, Spent
from talkpipe_agents.core.recording import CallRecord
from talkpipe_agents.core.reply import Reply, Usage

if TYPE_CHECKING:
    from talkpipe_agents.journal.step_journal import StepJournal


@dataclass(slots=True)
class Shared:
    budgets: dict[str, RunBudget]
    pacer: Pacer
    approvals: Approvals
    journal: "StepJournal | None" = None
    _counted: set[Hashable] = field(default_factory=set)

    def count_earlier(self, step: Hashable, spent: Spent) -> None:
        # A journal may be opened again, by when we have seen the rest of its spending ourselves.
        if step not in self._counted:
            self._counted.add(step)
            for name, budget in self.budgets.items():
                budget.resume(*spent[name])

    def inherit(self, parents: "Shared") -> None:
        self._counted |= parents._counted
        for name, budget in self.budgets.items():
            budget.resume(parents.budgets[name].spent, 0)


class ItemSupervisor:
    def __init__(self, shared: Shared, job: Job, match: Match | None) -> None:
        self._shared = shared
        self._job = job
        self._match = match
        self._holds = [(budget, Hold()) for budget in shared.budgets.values()]
        self._outer = job.caller.supervisor if job.caller else None
        self.counts_dollars = "budget_usd" in shared.budgets or bool(
            self._outer and self._outer.counts_dollars
        )

    async def admit(self) -> None:
        for budget, hold in self._holds:
            await budget.admit(hold)

    async def reserve(self, estimate: Usage) -> Any:
        ticket: dict[str, Any] = {"prompt": estimate.input_tokens, "holds": []}
        try:
            for budget, _ in self._holds:
                ticket["holds"].append(await budget.reserve(estimate))
            ticket["paced"] = await self._shared.pacer.wait(estimate.input_tokens)
            if self._outer:
                ticket["outer"] = await self._outer.reserve(estimate)
        except BaseException:
            await self.settle(ticket, None)
            raise
        return ticket

    async def settle(self, ticket: Any, usage: Usage | None, pause: float = 0) -> None:
        shared = self._shared
        for (budget, hold), reserved in zip(self._holds, ticket["holds"], strict=False):
            budget.settle(hold, reserved, usage)
        if "paced" in ticket:
            used = usage.total_tokens if usage else None
            shared.pacer.settle(ticket["prompt"], ticket["paced"], used)
        if pause:
            shared.pacer.pause(pause)
        if self._outer and "outer" in ticket:
            await self._outer.settle(ticket["outer"], usage, pause)
        if usage and shared.journal:
            shared.journal.note_usage(usage)

    async def approve(self, call: ToolCalled) -> bool | None:
        return await self._shared.approvals.decide(call)

    def count_earlier(self, step: Hashable, spent: Spent) -> None:
        self._shared.count_earlier(step, spent)
        if self._outer:
            self._outer.count_earlier(step, spent)

    async def earlier_write(self, call: CallRecord, bound: BoundValues) -> int | None:
        return self._match.earlier_write(call, bound) if self._match else None

    async def note_write(self) -> None:
        self._job.has_written = True
        if self._outer:
            await self._outer.note_write()

    async def note_reply(self, reply: Reply) -> None:
        assert self._job.recording is not None
        self._job.recording.replies.append(reply)
        if self._match:
            self._match.note_reply(len(self._job.recording.replies), reply)

    async def note_call(self, call: CallRecord) -> None:
        assert self._job.recording is not None
        calls = self._job.recording.calls
        before, calls[call.turn, call.number] = calls.get((call.turn, call.number)), call
        try:
            if self._match:
                await self._match.note_call(call)
        except asyncio.CancelledError:
            # The call will not start after all, so it is not in doubt.
            await self.note_call(before or replace(call, state=None, wrote=False))
            raise

    def release(self) -> None:
        for budget, hold in self._holds:
            budget.release(hold)

"""One run of a step: what its items share, and how long that lasts."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from talkpipe_agents.batch.approvals import Approvals
from talkpipe_agents.batch.budget import RunBudget
from talkpipe_agents.batch.matching import Keys, Match
from talkpipe_agents.batch.pacer import Pacer
from talkpipe_agents.batch.supervisor import ItemSupervisor, Shared
from talkpipe_agents.core.errors import (
    ApprovalError,
    BadItemError,
    BudgetError,
    ItemError,
    ProviderError,
    SetupError,
)
from talkpipe_agents.core.job import Executor, Job, Spent
from talkpipe_agents.core.loop import Once, closers, stoppers, wait_for
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import CAPS, OUTSIDE_CAUSES, PROVIDER_DOWN, StopReason
from talkpipe_agents.core.text import one_line
from talkpipe_agents.runner.logs import Warnings, guarded, item_label, logger, notify
from talkpipe_agents.runner.runner import Runner

if TYPE_CHECKING:
    from talkpipe_agents.batch.resuming import Resuming
    from talkpipe_agents.journal.step_journal import StepJournal

Work = Callable[[], Coroutine[Any, Any, Outcome]]


class Run:
    """What the items of one run share: budgets, approvals, the journal and the executor.

    Its owner is a stream, a team's run or, for single items, the step. The counts last as long as
    the run does. The journal and the servers are open only while somebody holds it.
    """

    def __init__(self, spec: Spec, executor: Executor, pacer: Pacer, runner: Runner | None) -> None:
        """`runner` is None for a team, which has no journal or approvals of its own."""
        self.warnings = Warnings()
        self._spec = spec
        self._executor = executor
        limits = {"budget_tokens": spec.budget_tokens, "budget_usd": spec.budget_usd}
        budgets = {name: RunBudget(name, limit) for name, limit in limits.items() if limit}
        self._shared = Shared(budgets, pacer, Approvals(spec, self.warnings))
        if spec.approve and not spec.replay:
            self._shared.approvals.check_somebody_can_decide()
        self._keys = Keys() if spec.key else None
        self._resuming: Resuming | None = None
        if runner and spec.journal:
            from talkpipe_agents.batch import resuming

            self._resuming = resuming.Resuming(runner)
        self._is_team = runner is None
        self._has_single_items = False
        self._breaks_logged: set[tuple[str, str]] = set()
        self._shared_prompt = ""
        self._spent_before: Spent = {}
        self._opened = Once(self._open)
        self._listeners = (guarded(spec.on_event, self.warnings),) if spec.on_event else ()
        self._single_items: dict[asyncio.Task[Any], asyncio.Future[None]] = {}
        self._holders = 0
        self._closing: asyncio.Task[None] | None = None

    @property
    def has_servers(self) -> bool:
        return self._executor.has_servers

    def hold(self) -> None:
        """Call this and `release` on the agent loop."""
        self._holders += 1

    async def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            await self.close()

    async def close(self) -> None:
        """Whoever still holds it. The work is finished even if this is cancelled."""
        closers.discard(self.close)
        stoppers.discard(self.stop_single_items)
        self._closing = asyncio.create_task(self._close_after(self._closing))
        await asyncio.shield(self._closing)

    def start(self, job: Job) -> Outcome | Work:
        """From a stream's own thread: a finished item's outcome at once, or the work to do."""
        if self._resuming and not self._shared.journal:
            wait_for(self._ready_for(job))
        return self._outcome_or_work(job)

    async def process(self, job: Job) -> Outcome:
        """`start` and the work together, on the agent loop."""
        while self._closing and not self._closing.done():  # begun by its last holder
            await asyncio.wait([self._closing])
        if self._resuming:
            await self._ready_for(job)
        started = self._outcome_or_work(job)
        return started if isinstance(started, Outcome) else await started()

    async def single_item(self, job: Job) -> Outcome:
        """If it fails, the next item like it is a further try at it, and repeats no write."""
        task = asyncio.current_task()
        assert task is not None
        # A cancelled item may still be finishing a write, and gives its place back only then.
        if ending := [done for other, done in self._single_items.items() if other.cancelling()]:
            await asyncio.wait(ending)
        done = self._single_items[task] = asyncio.get_running_loop().create_future()
        job.claims, has_failed = [], True
        try:
            outcome = await self.process(job)
            has_failed = outcome.failed
            return outcome
        finally:
            if has_failed:
                job.give_back()
            del self._single_items[task]
            done.set_result(None)

    async def stop_single_items(self, at_once: bool = False) -> None:
        """A write in progress gets its time to end, unless `at_once`."""
        ending = list(self._single_items.values())
        for task in self._single_items:
            if at_once or not task.cancelling():
                task.cancel()
        if ending:
            await asyncio.wait(ending)

    def inherit(self, parents: "Run") -> None:
        """A forked process goes on from what its parent had spent."""
        self._shared.inherit(parents._shared)

    async def _close_after(self, earlier: asyncio.Task[None] | None) -> None:
        if earlier and not earlier.done():
            await asyncio.wait([earlier])
        try:
            await self._opened.forget()
            journal, self._shared.journal = self._shared.journal, None
            if journal and self._resuming:
                await self._resuming.close(not self._has_single_items)
        finally:
            self.warnings.close()
            await self._executor.close()

    async def _ready_for(self, job: Job) -> None:
        self._shared_prompt = job.instructions
        journal = await self._opened.get()
        if job.caller:
            job.caller.supervisor.count_earlier(journal.identity, self._spent_before)

    async def _open(self) -> "StepJournal":
        assert self._resuming is not None
        journal = self._shared.journal = await self._resuming.open(
            self._executor, self._shared_prompt
        )
        self._spent_before = journal.spent()
        self._shared.count_earlier(journal.identity, self._spent_before)
        return journal

    def _outcome_or_work(self, job: Job) -> Outcome | Work:
        match = self._prepare(job)
        if match and match.outcome:
            return self._announced(job, match.outcome)
        return functools.partial(self._work, job, match)

    def _prepare(self, job: Job) -> Match | None:
        caller = job.caller
        job.listeners += self._listeners + (caller.listeners if caller else ())
        job.wants_text = bool(job.listeners)
        self._has_single_items |= job.claims is not None
        if self._resuming is None:
            return self._keys.match(job) if self._keys else None
        if caller and caller.is_tool:
            raise SetupError(
                "An agent inside a tool cannot have a journal. Give the outer step one."
            )
        return self._resuming.match(job)

    async def _work(self, job: Job, match: Match | None) -> Outcome:
        async with (
            job.conversation.turn.get() if job.conversation else contextlib.nullcontext(),
            match.working() if match else contextlib.nullcontext(),
        ):
            if match and match.outcome:
                return self._announced(job, match.outcome)
            supervisor = ItemSupervisor(self._shared, job, match)
            try:
                await supervisor.admit()
                outcome = await self._executor.run(job, supervisor)
                if match:
                    await match.end(outcome)
            finally:
                supervisor.release()
        self._log_breaks(outcome)
        return self._announced(job, outcome)

    def _log_breaks(self, outcome: Outcome) -> None:
        """The first of each kind for each tool, also where the item was answered after all."""
        for result in () if self._is_team else outcome.tool_results:
            if (
                result.broke
                and (kind := (result.name, result.broke.partition(" (")[0]))
                not in self._breaks_logged
            ):
                self._breaks_logged.add(kind)
                logger.warning(
                    "%s: the tool %s broke with %s: %s",
                    item_label(outcome.item, outcome.agent),
                    result.name,
                    result.broke,
                    one_line(result.text.removeprefix("Error: ").removeprefix(f"{kind[1]}: ")),
                )

    def _announced(self, job: Job, outcome: Outcome) -> Outcome:
        if outcome.capped and not outcome.failed:
            reason = outcome.stop_reason
            self.warnings.add(
                f"items were capped ({reason})",
                f"{item_label(outcome.item, outcome.agent)} was capped ({reason}). "
                f"It reached {CAPS[reason]} with no answer.",
            )
        if caller := job.caller:
            caller.unanswered.pop(job.prompt, None)
            if outcome.failed and (outcome.stop_reason in OUTSIDE_CAUSES or outcome.writes):
                caller.unanswered[job.prompt] = error_for(outcome)
        notify(job.listeners, outcome)
        return outcome


def error_for(outcome: Outcome) -> ItemError:
    label = item_label(outcome.item, outcome.agent)
    if outcome.stop_reason == StopReason.BUDGET:
        return BudgetError(f"{label} did not finish. {outcome.error}", outcome)
    if outcome.stop_reason == StopReason.AWAITING_APPROVAL:
        return ApprovalError(f"{label} did not finish. {outcome.error}", outcome)
    kinds = {StopReason.BAD_ITEM: BadItemError, **dict.fromkeys(PROVIDER_DOWN, ProviderError)}
    message = f"{label} failed ({outcome.stop_reason}). {outcome.error}"
    return kinds.get(outcome.stop_reason, ItemError)(message, outcome)

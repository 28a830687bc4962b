"""One run of a step: its executor, its budget, and the verdict on each item."""

import contextlib
import functools
import shlex
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from talkpipe_agents.batch.approvals import Approvals
from talkpipe_agents.batch.budget import RunBudget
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
from talkpipe_agents.core.job import Executor, Job
from talkpipe_agents.core.loop import Once, wait_for
from talkpipe_agents.core.outcome import CAPS, PROVIDER_DOWN, Outcome
from talkpipe_agents.core.spec import RunSpec
from talkpipe_agents.runner.logs import item_label, logger, notify
from talkpipe_agents.runner.runner import Runner

if TYPE_CHECKING:
    from talkpipe_agents.batch.resuming import Match, Resuming
    from talkpipe_agents.journal.step_journal import StepJournal


class Run:
    """`runner` is None for a team, which has no journal or approvals of its own."""

    def __init__(
        self, spec: RunSpec, executor: Executor, pacer: Pacer, runner: Runner | None
    ) -> None:
        self.spec = spec
        self._executor = executor
        limits = {"budget_tokens": spec.budget_tokens, "budget_usd": spec.budget_usd}
        budgets = {name: RunBudget(name, limit) for name, limit in limits.items() if limit}
        self._shared = Shared(budgets, pacer, Approvals(spec))
        if runner and runner.spec.approve and not spec.replay:
            self._shared.approvals.check_somebody_can_decide()
        self._resuming: Resuming | None = None
        if runner and spec.journal:
            from talkpipe_agents.batch import resuming

            self._resuming = resuming.Resuming(spec, runner)
        self._shared_prompt = ""
        self._opened = Once(self._open)
        self._listeners = (spec.on_event,) if spec.on_event else ()

    def start(self, job: Job) -> Outcome | Callable[[], Coroutine[Any, Any, Outcome]]:
        """From the calling thread: a finished item's outcome at once, or the work to do."""
        if self._resuming and not self._shared.journal:
            wait_for(self._ready_for(job))
        match = self._prepare(job)
        if match and match.outcome:
            return self._conclude(job, match.outcome)
        return functools.partial(self._work, job, match)

    async def process(self, job: Job, may_be_retried: bool = False) -> Outcome:
        """`start` and the work together, on the agent loop."""
        if self._resuming:
            await self._ready_for(job)
        match = self._prepare(job)
        if match and match.outcome:
            return self._conclude(job, match.outcome)
        outcome = None
        try:
            outcome = await self._work(job, match)
            return outcome
        finally:
            if may_be_retried and self._resuming and match and (not outcome or outcome.failed):
                self._resuming.give_back(job, match)

    async def close(self) -> None:
        journal, self._shared.journal = self._shared.journal, None
        try:
            await self._opened.forget()
            if journal:
                await journal.close()
        finally:
            await self._executor.close()

    async def _ready_for(self, job: Job) -> None:
        self._shared_prompt = job.instructions
        journal = await self._opened.get()
        if job.caller:
            job.caller.supervisor.count_earlier(journal.identity, journal.spent)

    async def _open(self) -> "StepJournal":
        assert self._resuming is not None
        journal = self._shared.journal = await self._resuming.open(
            self._executor, self._shared_prompt
        )
        self._shared.count_earlier(journal.identity, journal.spent)
        return journal

    def _prepare(self, job: Job) -> "Match | None":
        caller = job.caller
        job.listeners += self._listeners + (caller.listeners if caller else ())
        job.wants_text = bool(job.listeners)
        if self._resuming and caller and caller.is_tool:
            raise SetupError(
                "An agent inside a tool cannot have a journal. Give the outer step one."
            )
        return self._resuming.match(job) if self._resuming else None

    async def _work(self, job: Job, match: "Match | None") -> Outcome:
        journal_id = 0
        if self._resuming and match:
            journal_id, job.recording = self._resuming.journal.begin(match.key, job, match.entry)
        supervisor = ItemSupervisor(self._shared, job, journal_id)
        try:
            async with job.conversation.turn if job.conversation else contextlib.nullcontext():
                exchanges = len(job.conversation.exchanges) if job.conversation else 0
                await supervisor.admit()
                outcome = await self._executor.run(job, supervisor)
                if self._resuming:
                    await self._resuming.end(journal_id, job, outcome, exchanges)
        finally:
            supervisor.release()
        return self._conclude(job, outcome)

    def _conclude(self, job: Job, outcome: Outcome) -> Outcome:
        if outcome.capped and not outcome.failed:
            reached = f"It reached {CAPS[outcome.stop_reason]} with no answer"
            # Inside a tool, partial text would reach the calling model as if it were an answer.
            if self.spec.on_limit == "fail" or (job.caller and job.caller.is_tool):
                outcome = replace(outcome, value=None, error=f"{reached}. Raise that limit.")
            else:
                label = item_label(outcome.item, outcome.agent)
                logger.warning("%s was capped (%s). %s.", label, outcome.stop_reason, reached)
        if outcome.stop_reason == "awaiting_approval" and self.spec.journal:
            review = f"talkpipe-agents review {shlex.quote(str(self.spec.journal))}"
            outcome = replace(
                outcome, error=f"{outcome.error} Decide with `{review}`, and run again."
            )
        notify(job.listeners, outcome)
        return outcome


def error_for(outcome: Outcome) -> ItemError:
    label = item_label(outcome.item, outcome.agent)
    if outcome.stop_reason == "budget":
        return BudgetError(f"{label} did not finish. {outcome.error}", outcome)
    if outcome.stop_reason == "awaiting_approval":
        return ApprovalError(f"{label} did not finish. {outcome.error}", outcome)
    kinds = {"bad_item": BadItemError, **dict.fromkeys(PROVIDER_DOWN, ProviderError)}
    message = f"{label} failed ({outcome.stop_reason}). {outcome.error}"
    return kinds.get(outcome.stop_reason, ItemError)(message, outcome)

"""One run of a step: its worker, its budget, and the verdict on each item."""

import contextlib
from dataclasses import replace

from talkpipe_agents.batch.allowance import Allowance
from talkpipe_agents.batch.pacer import Pacer
from talkpipe_agents.batch.supervisor import ItemSupervisor
from talkpipe_agents.core.errors import BadItemError, BudgetError, ItemError, ProviderError
from talkpipe_agents.core.job import Job, Worker
from talkpipe_agents.core.outcome import CAPS, PROVIDER_DOWN, Outcome
from talkpipe_agents.core.spec import RunSpec
from talkpipe_agents.runner.logs import item_label, logger, notify


class Run:
    def __init__(self, spec: RunSpec, worker: Worker, pacer: Pacer) -> None:
        self.spec = spec
        self._worker = worker
        self._pacer = pacer
        budgets = {"budget_tokens": spec.budget_tokens, "budget_usd": spec.budget_usd}
        self._allowances = [Allowance(name, limit) for name, limit in budgets.items() if limit]
        self._listeners = (spec.on_event,) if spec.on_event else ()

    async def process(self, job: Job) -> Outcome:
        caller = job.caller
        job.listeners += self._listeners + (caller.listeners if caller else ())
        job.wants_text = bool(job.listeners)
        supervisor = ItemSupervisor(
            self._allowances,
            self._pacer,
            self.spec.budget_usd > 0,
            caller.supervisor if caller else None,
        )
        try:
            async with job.conversation.turn if job.conversation else contextlib.nullcontext():
                outcome = await self._worker.run(job, supervisor)
        finally:
            supervisor.release()
        return self._conclude(job, outcome)

    async def close(self) -> None:
        await self._worker.close()

    def _conclude(self, job: Job, outcome: Outcome) -> Outcome:
        if outcome.capped and not outcome.failed:
            reached = f"It reached {CAPS[outcome.stop_reason]} with no answer"
            # Inside a tool, partial text would reach the calling model as if it were an answer.
            if self.spec.on_limit == "fail" or (job.caller and job.caller.is_tool):
                outcome = replace(outcome, value=None, error=f"{reached}. Raise that limit.")
            else:
                label = item_label(outcome.item, outcome.agent)
                logger.warning("%s was capped (%s). %s.", label, outcome.stop_reason, reached)
        notify(job.listeners, outcome)
        return outcome


def error_for(outcome: Outcome) -> ItemError:
    label = item_label(outcome.item, outcome.agent)
    if outcome.stop_reason == "budget":
        return BudgetError(f"{label} did not finish. {outcome.error}", outcome)
    kinds = {"bad_item": BadItemError, **dict.fromkeys(PROVIDER_DOWN, ProviderError)}
    message = f"{label} failed ({outcome.stop_reason}). {outcome.error}"
    return kinds.get(outcome.stop_reason, ItemError)(message, outcome)

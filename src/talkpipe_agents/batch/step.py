"""What every face is built on: items in, outcomes and output items out."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from talkpipe.pipe.core import is_metadata

from talkpipe_agents.batch.fields import Fields
from talkpipe_agents.batch.pacer import Pacer
from talkpipe_agents.batch.progress import Progress
from talkpipe_agents.batch.run import Run, error_for
from talkpipe_agents.batch.window import Slot, Window
from talkpipe_agents.core.errors import ApprovalError, BudgetError, ItemError, ProviderError
from talkpipe_agents.core.job import Caller, Executor, Job
from talkpipe_agents.core.loop import closers
from talkpipe_agents.core.outcome import ENDS_THE_RUN, Outcome, Stop
from talkpipe_agents.core.spec import RunSpec
from talkpipe_agents.runner.logs import logger
from talkpipe_agents.runner.runner import Runner

# This many faults of the provider's in a row are no longer a matter of single items.
_MOST_FAULTS_IN_A_ROW = 50
_PROVIDER_FAULTS = {
    *("bad_request", "server_error", "rate_limited", "timeout", "incomplete_reply", "model_error")
}


class Step:
    def __init__(
        self,
        name: str | None,
        spec: RunSpec,
        fields: Fields,
        job_for: Callable[[Any, Any], Job],
        new_work: Callable[[], tuple[Executor, Runner | None]],
        kind: str = "llmAgent",
    ) -> None:
        fields.check(spec.on_error)
        self.name = name
        self._kind = kind
        self.spec = spec
        self.fields = fields
        self.last_result: Outcome | None = None
        self.job_for = job_for
        """From an item and the part of it that `field` picks."""
        self._new_work = new_work
        self._pacer = Pacer(spec.requests_per_minute, spec.tokens_per_minute)
        self._standing_run: Run | None = None
        self._single_items = 0

    def new_run(self) -> Run:
        executor, runner = self._new_work()
        return Run(self.spec, executor, self._pacer, runner)

    async def one(self, job: Job, keep_open: bool = False) -> Outcome:
        """Single items all share one run, so that a loop of them cannot get round its budget."""
        run = self._standing_run = self._standing_run or self.new_run()
        closers.add(self.close)
        self._single_items += 1
        try:
            outcome = self.last_result = await run.process(job, may_be_retried=True)
        finally:
            self._single_items -= 1
            if not (self._single_items or keep_open):
                await asyncio.shield(self.close())
        if outcome.failed and type(error := error_for(outcome)) is not ItemError:
            raise error
        return outcome

    async def close(self) -> None:
        """Lets go of what single items have opened."""
        try:
            if self._standing_run:
                await self._standing_run.close()
        finally:
            if not self._single_items:
                closers.discard(self.close)

    def job(self, item: Any, caller: Caller | None) -> Job:
        try:
            job = self.job_for(item, self.fields.subject(item))
        except Stop as stop:
            raise error_for(self._rejected(stop, 1)) from None
        job.caller = caller
        return job

    def stream(self, items: Iterable[Any], caller: Caller | None) -> Iterator[Any]:
        run = self.new_run()
        total = len(items) if isinstance(items, Sized) else None
        setting = False if caller and self.spec.progress is None else self.spec.progress
        progress = Progress(setting, self.name or self._kind, total)

        def on_finish(slot: Slot) -> None:
            if isinstance(slot.result, Outcome) and slot.result.stop_reason not in (
                "budget",
                "awaiting_approval",
            ):
                progress.add(slot.result)

        try:
            with Window(self.spec.concurrency, on_finish, self._ends_the_run, run.close) as window:
                yield from self._outputs(window.in_order(self._slots(run, items, caller)))
        except Exception as error:
            if caller:
                caller.failure = error
            raise
        finally:
            progress.close()

    def _slots(self, run: Run, items: Iterable[Any], caller: Caller | None) -> Iterator[Slot]:
        position = 0
        for item in items:
            if is_metadata(item):
                yield Slot(item)
                continue
            position += 1
            duplicate = None
            try:
                duplicate = self.fields.blank_copy(item)
                job = self.job_for(item, self.fields.subject(item))
            except Stop as stop:
                yield Slot((item, duplicate), result=self._rejected(stop, position))
            else:
                job.position, job.caller = position, caller
                started = run.start(job)
                if isinstance(started, Outcome):
                    yield Slot((item, duplicate), result=started)
                else:
                    yield Slot((item, duplicate), started)

    def _outputs(self, slots: Iterator[Slot]) -> Iterator[Any]:
        out_of_budget: ItemError | None = None
        first_waiting: Outcome | None = None
        waiting = faults_in_a_row = 0
        for slot in slots:
            if slot.error:
                raise slot.error
            if slot.result is None:
                yield slot.item
                continue
            outcome, (item, duplicate) = slot.result, slot.item
            if outcome.stop_reason != "bad_item":
                faults_in_a_row = (
                    faults_in_a_row + 1 if outcome.stop_reason in _PROVIDER_FAULTS else 0
                )
            if outcome.failed:
                error = error_for(outcome)
                if isinstance(error, ApprovalError):
                    waiting, first_waiting = waiting + 1, first_waiting or outcome
                    continue
                if isinstance(error, BudgetError):
                    # Later items may have finished, and they are paid for.
                    out_of_budget = out_of_budget or error
                    continue
                if faults_in_a_row == _MOST_FAULTS_IN_A_ROW:
                    streak = f"That makes {faults_in_a_row} items in a row, so the run stops."
                    error = ProviderError(f"{error} {streak}", outcome)
                cannot_keep = self.spec.on_error == "keep" and duplicate is None
                if self._ends_the_run(outcome) or isinstance(error, ProviderError) or cannot_keep:
                    self.last_result = outcome
                    raise error
                logger.warning("%s", error)
                if self.spec.on_error == "skip":
                    continue
            self.last_result = outcome
            yield self.fields.output(item, duplicate, outcome)
        wait = f"{waiting} {'item waits' if waiting == 1 else 'items wait'} for approval."
        if out_of_budget:
            raise BudgetError(
                f"{out_of_budget} {wait if waiting else ''}".strip(), out_of_budget.outcome
            )
        if first_waiting:
            raise ApprovalError(f"{wait} {error_for(first_waiting)}", first_waiting)

    def _ends_the_run(self, outcome: Outcome | None) -> bool:
        if outcome is None or not outcome.failed or outcome.stop_reason == "awaiting_approval":
            return False
        return self.spec.on_error == "raise" or outcome.stop_reason in ENDS_THE_RUN

    def _rejected(self, stop: Stop, position: int) -> Outcome:
        return Outcome(
            stop.reason, error=stop.message, cost_usd=0.0, item=position, agent=self.name
        )

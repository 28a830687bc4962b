"""What every interface is built on: items in, outcomes and output items out."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import ContextVar
from typing import Any

from talkpipe.pipe.core import is_metadata

from talkpipe_agents.batch.fields import Fields
from talkpipe_agents.batch.pacer import Pacer
from talkpipe_agents.batch.progress import Progress
from talkpipe_agents.batch.run import Run, error_for
from talkpipe_agents.batch.window import Slot, Window
from talkpipe_agents.core.errors import ApprovalError, BudgetError, ItemError, ProviderError
from talkpipe_agents.core.holds import Holds
from talkpipe_agents.core.job import Caller, Executor, Job
from talkpipe_agents.core.loop import PerProcess, closers, wait_for
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import ENDS_THE_RUN, PROVIDER_ERRORS, Stop, StopReason
from talkpipe_agents.runner.logs import logger
from talkpipe_agents.runner.outcomes import decide
from talkpipe_agents.runner.runner import Runner

# This many faults of the provider's in a row are no longer a matter of single items.
_MOST_FAULTS_IN_A_ROW = 50
_UNFINISHED = (StopReason.BUDGET, StopReason.AWAITING_APPROVAL)


_in_single_item: ContextVar[bool] = ContextVar("in_single_item", default=False)


@contextlib.contextmanager
def as_single_items(is_single: bool = True) -> Iterator[None]:
    """A stream that starts in here is no run of its own: its items are single ones."""
    token = _in_single_item.set(is_single)
    try:
        yield
    finally:
        _in_single_item.reset(token)


class Lasting:
    """What a step keeps from one call to the next."""

    def __init__(self, spec: Spec) -> None:
        self.pacer = Pacer(spec.requests_per_minute, spec.tokens_per_minute)
        self.single_items: Run | None = None
        """Single items all share one run, so that a loop of them cannot get round its budget."""


class Step:
    def __init__(
        self,
        spec: Spec,
        job_for: Callable[[Any, Any], Job],
        new_executor: Callable[[], tuple[Executor, Runner | None]],
        kind: str = "llmAgent",
    ) -> None:
        self.spec = spec
        self.fields = Fields(spec)
        self.last_result: Outcome | None = None
        self.job_for = job_for
        """From an item and the part of it that `field` picks."""
        self.lasting = PerProcess(lambda: Lasting(spec))
        self._kind = kind
        self._new_executor = new_executor

    def new_run(self) -> Run:
        executor, runner = self._new_executor()
        return Run(self.spec, executor, self.lasting.get().pacer, runner)

    async def one(self, job: Job, holds: Holds | None = None) -> Outcome:
        """`holds` keeps any servers open for the next item."""
        run = self._held_for_single_items()
        try:
            outcome = self.last_result = await run.single_item(job)
        finally:
            await _release(run, holds or (job.caller.holds if job.caller else None))
        if outcome.failed and type(error := error_for(outcome)) is not ItemError:
            raise error
        return outcome

    def job(self, item: Any, caller: Caller | None) -> Job:
        try:
            job = self.job_for(item, self.fields.subject(item))
        except Stop as stop:
            raise error_for(self._rejected(stop, 1)) from None
        job.caller = caller
        return job

    def stream(self, items: Iterable[Any], caller: Caller | None) -> Iterator[Any]:
        # Read now: talkpipe may pull the outputs in a greenlet, which has no context variables.
        is_single = _in_single_item.get() or bool(caller and caller.holds)
        return self._stream(items, caller, is_single)

    def _stream(
        self, items: Iterable[Any], caller: Caller | None, is_single: bool
    ) -> Iterator[Any]:
        total = len(items) if isinstance(items, Sized) else None
        is_quiet = (caller or is_single) and self.spec.progress is None
        progress = Progress(
            False if is_quiet else self.spec.progress, self.spec.name or self._kind, total
        )

        def on_finish(slot: Slot) -> None:
            if isinstance(slot.result, Outcome) and slot.result.stop_reason not in _UNFINISHED:
                progress.add(slot.result)

        if is_single:
            run = wait_for(self._join_single_items())
        else:
            (run := self.new_run()).hold()  # no other thread knows of it yet
        release = functools.partial(_release, run, caller.holds if caller else None)
        try:
            with Window(self.spec.concurrency, on_finish, self._ends_the_run, release) as window:
                slots = self._slots(run, items, caller, is_single)
                yield from self._outputs(window.in_order(slots))
        except Exception as error:
            if caller:
                caller.failure = error
            raise
        finally:
            progress.close()

    def _held_for_single_items(self) -> Run:
        lasting = self.lasting.get()
        if (run := lasting.single_items) is None:
            run = lasting.single_items = self.new_run()
            if parents := [old.single_items for old in self.lasting.inherited if old.single_items]:
                run.inherit(parents[-1])
        run.hold()
        closers.add(run.close)
        return run

    async def _join_single_items(self) -> Run:
        return self._held_for_single_items()

    def _slots(
        self, run: Run, items: Iterable[Any], caller: Caller | None, is_single: bool
    ) -> Iterator[Slot]:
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
                continue
            job.position, job.caller = position, caller
            if is_single:
                yield Slot((item, duplicate), functools.partial(run.single_item, job))
            elif isinstance(started := run.start(job), Outcome):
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
            if outcome.stop_reason != StopReason.BAD_ITEM:
                faults_in_a_row = (
                    faults_in_a_row + 1 if outcome.stop_reason in PROVIDER_ERRORS else 0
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
        if (
            outcome is None
            or not outcome.failed
            or outcome.stop_reason == StopReason.AWAITING_APPROVAL
        ):
            return False
        return self.spec.on_error == "raise" or outcome.stop_reason in ENDS_THE_RUN

    def _rejected(self, stop: Stop, position: int) -> Outcome:
        return decide(self.spec, Job([], position), stop, None, cost_usd=0.0)


async def _release(run: Run, holds: Holds | None) -> None:
    if holds and run.has_servers:
        holds.add(run)
    await run.release()

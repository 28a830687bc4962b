"""What every interface is built on: items in, outcomes and output items out."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import ContextVar
from typing import Any

from talkpipe.pipe.core import is_metadata

from talkpipe_agents.batch import interrupts
from talkpipe_agents.batch.delivery import Delivery
from talkpipe_agents.batch.fields import Fields
from talkpipe_agents.batch.pacer import Pacer
from talkpipe_agents.batch.progress import Progress
from talkpipe_agents.batch.run import Run, error_for
from talkpipe_agents.batch.window import Slot, Window
from talkpipe_agents.core.errors import ItemError
from talkpipe_agents.core.holds import Holds
from talkpipe_agents.core.job import Caller, Executor, Job
from talkpipe_agents.core.loop import PerProcess, closers, stoppers, wait_for
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import UNFINISHED, Stop
from talkpipe_agents.core.text import one_line
from talkpipe_agents.runner.outcomes import decide
from talkpipe_agents.runner.runner import Runner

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
            if isinstance(slot.result, Outcome) and slot.result.stop_reason not in UNFINISHED:
                progress.add(slot.result)

        if is_single:
            run = wait_for(self._join_single_items())
        else:
            (run := self.new_run()).hold()  # no other thread knows of it yet
        release = functools.partial(_release, run, caller.holds if caller else None)
        delivery = Delivery(self.spec, self.fields, run.warnings, self._show)
        try:
            window = Window(self.spec.concurrency, on_finish, delivery.halts, release)
            # Inside a tool, it is the caller that is stopped, and that gives this its time.
            watching = (
                contextlib.nullcontext()
                if caller
                else interrupts.watching(window.stop, self._how_to_resume)
            )
            with watching, window:
                yield from delivery.outputs(window, self._slots(run, items, caller, is_single))
        except Exception as error:
            if caller:
                caller.failure = error
            raise
        finally:
            progress.close()

    def watching_single_item(self, job: Job) -> contextlib.AbstractContextManager[None]:
        """For the thread that waits for it."""

        async def stop(at_once: bool) -> None:
            if run := self.lasting.get().single_items:
                await run.stop_single_items(at_once)

        def advice() -> str:
            return self._how_to_resume() if self.spec.journal or job.has_written else ""

        return contextlib.nullcontext() if job.caller else interrupts.watching(stop, advice)

    def _how_to_resume(self) -> str:
        if self.spec.journal:
            journal = one_line(str(self.spec.journal))
            return f"To resume, run the same script again: {journal} has what was done."
        return "Running again starts over and repeats any writes. A `journal` lets a run resume."

    def _show(self, outcome: Outcome) -> None:
        self.last_result = outcome

    def _held_for_single_items(self) -> Run:
        lasting = self.lasting.get()
        if (run := lasting.single_items) is None:
            run = lasting.single_items = self.new_run()
            if parents := [old.single_items for old in self.lasting.inherited if old.single_items]:
                run.inherit(parents[-1])
        run.hold()
        stoppers.add(run.stop_single_items)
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
                yield Slot((item, duplicate), functools.partial(run.single_item, job), job=job)
            elif isinstance(started := run.start(job), Outcome):
                yield Slot((item, duplicate), result=started, job=job)
            else:
                yield Slot((item, duplicate), started, job=job)

    def _rejected(self, stop: Stop, position: int) -> Outcome:
        return decide(self.spec, Job([], position), stop, None, cost_usd=0.0)


async def _release(run: Run, holds: Holds | None) -> None:
    if holds and run.has_servers:
        holds.add(run)
    await run.release()

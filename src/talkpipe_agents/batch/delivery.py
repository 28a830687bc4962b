"""Turns a stream's outcomes into its outputs, and decides how the stream ends."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from talkpipe_agents.batch.fields import Fields
from talkpipe_agents.batch.run import error_for
from talkpipe_agents.batch.window import Halt, Slot, Window
from talkpipe_agents.core.errors import (
    AgentError,
    ApprovalError,
    BudgetError,
    ItemError,
    ProviderError,
)
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import (
    ENDS_THE_RUN,
    OUTSIDE_CAUSES,
    PROVIDER_ERRORS,
    UNFINISHED,
    StopReason,
)
from talkpipe_agents.runner.logs import Warnings

# So many failures in a row are no longer a matter of single items.
_MOST_FOR_ONE_REASON = 20
_MOST_FOR_ANY_REASONS = 50
_MOST_RANGES_SHOWN = 40


class Positions:
    """Item numbers, kept and shown as ranges."""

    def __init__(self) -> None:
        self.count = 0
        self._ranges: list[list[int]] = []

    def add(self, position: int) -> None:
        """Call in rising order."""
        self.count += 1
        if self._ranges and self._ranges[-1][1] == position - 1:
            self._ranges[-1][1] = position
        else:
            self._ranges.append([position, position])

    def __str__(self) -> str:
        ranges, half = self._ranges, _MOST_RANGES_SHOWN // 2
        texts = [str(low) if low == high else f"{low}-{high}" for low, high in ranges]
        if len(texts) > _MOST_RANGES_SHOWN:
            texts[half:-half] = ["…"]
        return f"item{'s' * (self.count > 1)} {', '.join(texts)}"


def _sure_writes(outcome: Outcome) -> bool:
    """A write in doubt is told of by itself."""
    return outcome.writes > (outcome.stop_reason == StopReason.IN_DOUBT)


class Delivery:
    def __init__(
        self, spec: Spec, fields: Fields, warnings: Warnings, show: Callable[[Outcome], None]
    ) -> None:
        """`show` gets the outcome of each item that is yielded, or whose failure is raised."""
        self._spec = spec
        self._fields = fields
        self._warnings = warnings
        self._show = show
        self._items = self._failures = 0
        self._streak: list[StopReason] = []
        self._first: dict[StopReason, Outcome] = {}
        self._wrote, self._in_doubt, self._waiting = Positions(), Positions(), Positions()
        self._error: BaseException | None = None
        """What ends the stream, once the items in flight are over."""
        self._finished_later: list[Outcome] = []

    def halts(self, outcome: Outcome | None) -> Halt | None:
        if outcome is None or not outcome.failed:
            return None
        if outcome.stop_reason == StopReason.AWAITING_APPROVAL:
            return None
        if outcome.stop_reason == StopReason.BUDGET:
            return Halt.START_NO_MORE  # what is in flight is paid for
        ends = self._spec.on_error == "raise" or outcome.stop_reason in ENDS_THE_RUN
        return Halt.CANCEL_TOO if ends else None

    def outputs(self, window: Window, slots: Iterator[Slot]) -> Iterator[Any]:
        for slot in window.in_order(slots):
            outcome: Outcome | None = slot.result
            if slot.job and (_sure_writes(outcome) if outcome else slot.job.has_written):
                self._wrote.add(slot.job.position)
            if slot.error:
                self._error = self._error or slot.error
            elif outcome is None:
                if not (slot.skipped or self._error):
                    yield slot.item
            elif self._flows_on(outcome, slot, window):
                # A bare answer after a gap would be taken for that of the item which failed.
                if self._error and not self._spec.set_as:
                    self._finished_later.append(outcome)
                else:
                    self._show(outcome)
                    item, record = slot.item
                    yield self._fields.output(item, record, outcome)
        if error := self._ending():
            if isinstance(error, ItemError) and error.outcome and self._error:
                self._show(error.outcome)
            raise error

    def _flows_on(self, outcome: Outcome, slot: Slot, window: Window) -> bool:
        reason = outcome.stop_reason
        self._items += 1
        # A write that was in doubt before this run says nothing of how things are now.
        is_old = reason == StopReason.IN_DOUBT and not any(r.broke for r in outcome.tool_results)
        if reason != StopReason.BAD_ITEM and not is_old:
            self._streak = [*self._streak, reason] if reason in OUTSIDE_CAUSES else []
        if not outcome.failed:
            return True
        self._first.setdefault(reason, outcome)
        if reason == StopReason.AWAITING_APPROVAL:
            self._waiting.add(outcome.item)
        if reason in UNFINISHED:
            return False
        if reason == StopReason.IN_DOUBT:
            self._in_doubt.add(outcome.item)
        self._failures += 1
        cannot_keep = self._spec.on_error == "keep" and slot.item[1] is None
        error, ends = error_for(outcome), self.halts(outcome) or cannot_keep
        if in_a_row := self._too_many_in_a_row():
            kind = ProviderError if reason in PROVIDER_ERRORS else ItemError
            error = kind(
                f"{error} That makes {in_a_row} items in a row, so the run stops.", outcome
            )
        if (ends or in_a_row) and not self._error:
            self._error = error
            window.halt_after(slot)
            return False
        if not ends:
            self._warnings.add(f"items failed ({reason})", str(error_for(outcome)))
        return self._spec.on_error == "keep" and not ends

    def _too_many_in_a_row(self) -> int:
        if self._streak[-_MOST_FOR_ONE_REASON:] == self._streak[-1:] * _MOST_FOR_ONE_REASON:
            return _MOST_FOR_ONE_REASON * bool(self._streak)
        return _MOST_FOR_ANY_REASONS * (len(self._streak) >= _MOST_FOR_ANY_REASONS)

    def _ending(self) -> BaseException | None:
        first, waiting, error = self._first, self._waiting.count, self._error
        waits = f"{waiting} {'item waits' if waiting == 1 else 'items wait'} for approval."
        doubts = f"A write is in doubt for {self._in_doubt}."
        notes = [doubts] * bool(self._in_doubt.count) + [waits] * bool(waiting)
        if error:
            if not isinstance(error, AgentError):  # of an earlier segment
                return error
            is_said = self._in_doubt.count == 1 and getattr(error, "outcome", None) is first.get(
                StopReason.IN_DOUBT
            )
            # A copy, as the items of one run can share an error, and so can two steps.
            ended = copy.copy(error)
            ended.args = (" ".join([str(error), *notes[is_said:], *self._what_was_done()]),)
            ended.finished, ended.__cause__ = self._finished_later, error.__cause__
            return ended.with_traceback(error.__traceback__)
        if outcome := first.get(StopReason.BUDGET):
            return BudgetError(" ".join([str(error_for(outcome)), *notes]), outcome)
        if outcome := first.get(StopReason.AWAITING_APPROVAL):
            return ApprovalError(" ".join([*reversed(notes), str(error_for(outcome))]), outcome)
        if outcome := first.get(StopReason.IN_DOUBT):
            return ItemError(f"{doubts} {error_for(outcome)}", outcome)
        if self._failures == self._items > 1:
            cause = error_for(next(iter(first.values())))
            return type(cause)(f"All {self._items:,} items failed. {cause}", cause.outcome)
        return None

    def _what_was_done(self) -> Iterator[str]:
        if later := len(self._finished_later):
            yield f"{later:,} later items had finished: the error's `finished` has their outcomes."
        if self._wrote.count:
            yield f"Writes were made for {self._wrote}."
            if self._spec.journal:
                yield "The `journal` has them, so running again repeats none."
            else:
                yield "Running again would repeat them: set `journal` to make a run resumable."
        if (later or self._wrote.count) and self._spec.on_error == "raise":
            yield 'To go on past a failed item, set `on_error` to "keep" or "skip".'

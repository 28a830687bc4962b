"""The one place that decides an item's outcome. What it decides is what the journal keeps."""

from typing import Any

from talkpipe_agents.core.job import Job
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.judge import invalid_output
from talkpipe_agents.runner.verdicts import Answer, NonAnswer, rejections


def decide(spec: Spec, job: Job, stop: Stop | None, value: Any, **details: Any) -> Outcome:
    """`value` is the answer or, after a cap, what there is of one. `details` are further fields."""
    has_failed = stop is not None and not (
        stop.is_cap and value is not None and _passes_on_capped_text(spec, job)
    )
    return Outcome(
        stop.reason if stop else StopReason.END_TURN,
        None if has_failed else value,
        error=stop.message if stop and has_failed else None,
        item=job.position,
        agent=job.member or spec.name,
        **details,
    )


def _passes_on_capped_text(spec: Spec, job: Job) -> bool:
    # Inside a tool, partial text would reach the calling model as if it were an answer.
    if spec.output_format not in (None, "") or (job.caller and job.caller.is_tool):
        return False
    return spec.on_limit == "yield"


def outcome_of(item: Item, seconds: float) -> Outcome:
    """Raises the error that ended the item, where that is no matter of this item alone."""
    stop, last = item.ending, item.verdicts[-1] if item.verdicts else None
    if not (stop is None or isinstance(stop, Stop)):
        raise stop
    # A cap that only cut short the mending of a non-answer must not hide that non-answer.
    if stop and stop.is_cap and isinstance(last, NonAnswer):
        stop = last.failure
    elif stop and stop.is_cap and (refused := rejections(item.verdicts)):
        stop = invalid_output(refused[-1], stop.message)
    text = next((verdict.text for verdict in reversed(item.verdicts) if verdict.text), "")
    return decide(
        item.spec,
        item.job,
        stop,
        last.value if isinstance(last, Answer) else text,
        text=text,
        tool_results=tuple(item.results),
        seconds=seconds,
        answered_by=item.answered_by,
        **item.usage.totals(),
    )

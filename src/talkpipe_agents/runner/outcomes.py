"""The one place that decides an item's outcome. What it decides is what the journal keeps."""

from typing import Any

from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.job import Job
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.recording import still_broken
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import CAPS, Stop, StopReason
from talkpipe_agents.core.text import one_line
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.judge import invalid_output
from talkpipe_agents.runner.verdicts import Answer, NonAnswer, ToolCalls, rejections


def decide(spec: Spec, job: Job, stop: Stop | None, value: Any, **details: Any) -> Outcome:
    """`value` is the answer or, after a cap, what there is of one. `details` are further fields."""
    has_failed = stop is not None and (value is None or not _passes_on(stop, spec, job))
    return Outcome(
        stop.reason if stop else StopReason.END_TURN,
        None if has_failed else value,
        error=stop.message if stop and has_failed else None,
        item=job.position,
        agent=job.member or spec.name,
        **details,
    )


def _passes_on(stop: Stop, spec: Spec, job: Job) -> bool:
    """A capped item's text flows on only where the script has asked for that."""
    # Inside a tool, partial text would reach the calling model as if it were an answer.
    is_tool = job.caller and job.caller.is_tool
    if not stop.is_cap or is_tool or spec.output_format not in (None, ""):
        return False
    if on_limit := spec.on_limit or job.team_on_limit:
        return on_limit == "yield"
    if not job.content:  # a team, whose members have already been held to this rule
        return True
    return spec.set_as is None and spec.given.get(CAPS[stop.reason]) is not None


def _broken_tool(item: Item) -> Stop | None:
    if item.spec.on_tool_error == "continue" or not any(result.broke for result in item.results):
        return None
    turns = (verdict.calls.values() for verdict in item.verdicts if isinstance(verdict, ToolCalls))
    records = (planned.record for calls in turns for planned in calls if planned.record)
    for call in still_broken(records):
        assert call.result is not None
        said = one_line(text_of(call.result["content"]).removeprefix("Error: ")).rstrip(".")
        return Stop(
            StopReason.TOOL_FAILED, f"Its tool {call.tool} broke: {said}. Mend that, and run again."
        )
    return None


def outcome_of(item: Item, seconds: float) -> Outcome:
    """Raises the error that ended the item, where that is no matter of this item alone."""
    stop, last = item.ending, item.verdicts[-1] if item.verdicts else None
    if not (stop is None or isinstance(stop, Stop)):
        raise stop
    if stop is None or stop.is_cap:
        stop = _broken_tool(item) or stop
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

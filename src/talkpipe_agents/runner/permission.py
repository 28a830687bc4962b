"""Whether a checked call may start: what its record says, approval, and the note that it began."""

import shlex
from dataclasses import replace

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.events import ToolCalled
from talkpipe_agents.core.recording import CallRecord, Recording
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.text import as_text, one_line
from talkpipe_agents.runner.item import Item
from talkpipe_agents.tools.tool import Tool


async def note(item: Item, record: CallRecord) -> None:
    if item.job.recording:
        await item.supervisor.note_call(replace(record))


async def refuse_if_settled(item: Item, record: CallRecord) -> None:
    """Raises for a call that a person has refused, or that may already have run."""
    if record.state in ("started", "in_doubt"):
        item.usage.note_writes()
        raise await in_doubt(item, record, f"{record.tool} gave no result in an earlier run.")
    if record.state == "denied":
        why = ", as it was made before" if record.repeats else ""
        raise ToolError(f"Not run: a person denied this call{why}. Do not try it another way.")
    if record.state == "not_repeated":
        item.barred.add(record.tool)
        raise ToolError(
            f"The result of this {record.tool} call is unknown, and a person decided that it is "
            "not repeated. Do not call it again, and say so in your answer."
        )


async def hold_if_repeated(item: Item, tool: Tool, record: CallRecord) -> None:
    """Only a person who sees the earlier write can let this one through."""
    recording = item.job.recording
    if tool.read_only or not recording or record.state in ("paused", "finished"):
        return
    if record.repeats is None and recording.may_repeat and not record.wrote:
        record.repeats = await item.supervisor.earlier_write(record, item.bound.get(tool.name, {}))
        if record.repeats is not None:
            record.state, record.was_approved = None, False
    if record.repeats is None or record.state == "approved":
        return
    repeated = f"Its call of {record.tool} may repeat an earlier write"
    if not recording.reviewable:
        raise Stop(
            StopReason.TOOL_FAILED,
            f"{repeated} for the same key, so it was not run. With a `journal` it would wait for "
            "review.",
        )
    advice = "" if item.job.key else " If this is another record, give the step a `key`."
    raise await _waiting(item, record, f"{repeated}, so it waits for review as a repeat.", advice)


async def get_approval(item: Item, record: CallRecord) -> None:
    if record.state in ("approved", "paused", "finished"):
        return
    with item.deadline.paused():
        decision = await item.supervisor.approve(
            ToolCalled(item.job.position, item.name, record.tool, record.arguments)
        )
    if decision is None:
        raise await _waiting(item, record, f"Its call of {record.tool} waits for approval.")
    if not decision:
        record.state = "denied"
        await refuse_if_settled(item, record)


async def begin(item: Item, tool: Tool, record: CallRecord) -> Recording | None:
    """Returns what the tool has done so far, where it is an agent and the item can be resumed."""
    item.check_still_wanted()
    if tool.name in item.barred:
        raise ToolError(
            f"Not run: the result of an earlier {tool.name} call is unknown, so it cannot be "
            "called again. Say so in your answer."
        )
    so_far = (record.result if record.state == "paused" else None) or {}
    if not tool.read_only:
        await item.supervisor.note_write()
        record.state, record.wrote, record.result = "started", True, None
        await note(item, record)
    if not (tool.is_agent and item.job.recording):
        return None
    inner = Recording.from_fields(so_far)
    inner.rewind(so_far.get("has_failed", False))
    return inner


async def pause(item: Item, record: CallRecord, inner: Recording | None, has_failed: bool) -> None:
    """Keeps the progress of an agent that was stopped, unless a write of its own is in doubt."""
    unsure = ("started", "in_doubt", "not_repeated")
    if inner and not any(call.state in unsure for call in inner.calls.values()):
        record.state, record.result = "paused", inner.as_fields() | {"has_failed": has_failed}
        record.wrote = any(call.wrote for call in inner.calls.values())
        await note(item, record)


async def in_doubt(item: Item, record: CallRecord, cause: str) -> Stop:
    item.barred.add(record.tool)
    item.usage.note_unknown_write()
    if record.state != "in_doubt":
        record.state, record.wrote = "in_doubt", True
        await note(item, record)
    reviewable = item.job.recording and item.job.recording.reviewable
    then = (
        f"decide with `{_review_command(item)}`" if reviewable else "run the item again if need be"
    )
    return Stop(
        StopReason.IN_DOUBT,
        f"{one_line(cause).rstrip('.')}. The call of {record.tool} with "
        f"{one_line(as_text(record.arguments), 200)} may or may not have taken effect. "
        f"Find out, and {then}.",
    )


async def _waiting(item: Item, record: CallRecord, what: str, advice: str = "") -> Stop:
    # Writing it again could undo a decision that review has made in the meantime.
    if record.state != "waiting":
        record.state = "waiting"
        await note(item, record)
    then = f"Decide with `{_review_command(item)}`, and run again."
    return Stop(StopReason.AWAITING_APPROVAL, f"{what} {then}{advice}")


def _review_command(item: Item) -> str:
    return f"talkpipe-agents review {shlex.quote(str(item.spec.journal))}"

"""Whether a checked call may start: what its record says, approval, and the note that it began."""

import shlex
from dataclasses import replace

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.events import ToolCalled
from talkpipe_agents.core.recording import CallRecord, Recording
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.runner.item import Item
from talkpipe_agents.tools.tool import Tool


async def note(item: Item, record: CallRecord) -> None:
    if item.job.recording:
        await item.supervisor.note_call(replace(record))


async def refuse_if_settled(item: Item, record: CallRecord) -> None:
    """Raises for a call that a person has refused, or that may already have run."""
    if record.state in ("started", "in_doubt"):
        raise await _in_doubt(item, record, f"{record.tool} was cut off while it ran.")
    if record.state == "denied":
        raise ToolError("Not run: a person denied this call. Do not try it another way.")
    if record.state == "not_repeated":
        item.barred.add(record.tool)
        raise ToolError(
            f"The result of this {record.tool} call is unknown, and a person decided that it is "
            "not repeated. Do not call it again, and say so in your answer."
        )


async def get_approval(item: Item, record: CallRecord) -> None:
    if record.state in ("approved", "paused", "finished"):
        return
    with item.deadline.paused():
        decision = await item.supervisor.approve(
            ToolCalled(item.job.position, item.name, record.tool, record.arguments)
        )
    if decision is None:
        # Writing it again could undo a decision that review has made in the meantime.
        if record.state != "waiting":
            record.state = "waiting"
            await note(item, record)
        raise Stop(
            StopReason.AWAITING_APPROVAL,
            f"Its call of {record.tool} waits for approval. Decide with `talkpipe-agents review "
            f"{shlex.quote(str(item.spec.journal))}`, and run again.",
        )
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
    so_far = record.result if record.state == "paused" else None
    if not tool.read_only:
        record.state, record.wrote, record.result = "started", True, None
        await note(item, record)
    return Recording.from_fields(so_far or {}) if tool.is_agent and item.job.recording else None


async def pause(item: Item, record: CallRecord, inner: Recording | None) -> None:
    """Keeps the progress of an agent that was stopped, unless a write of its own is in doubt."""
    unsure = ("started", "in_doubt", "not_repeated")
    if inner and not any(call.state in unsure for call in inner.calls.values()):
        record.state, record.result = "paused", inner.as_fields()
        await note(item, record)


async def unknown_result(item: Item, record: CallRecord, cause: str) -> Exception:
    """With a journal a person decides what happens next; without one the model is told."""
    item.barred.add(record.tool)
    item.usage.note_unknown_write()
    if item.job.recording and item.job.recording.reviewable:
        return await _in_doubt(item, record, cause)
    record.state = "not_repeated"
    return ToolError(
        f"{cause} Its result is unknown: it may or may not have taken effect. Do not call it "
        "again, and say so in your answer."
    )


async def _in_doubt(item: Item, record: CallRecord, cause: str) -> Stop:
    if record.state != "in_doubt":
        record.state = "in_doubt"
        await note(item, record)
    reviewable = item.job.recording and item.job.recording.reviewable
    then = "decide with `talkpipe-agents review`" if reviewable else "run the item again if need be"
    return Stop(
        StopReason.IN_DOUBT, f"{cause} It may or may not have taken effect. Find out, and {then}."
    )

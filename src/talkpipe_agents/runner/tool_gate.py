"""Every tool call passes here: caps, arguments, bind, approval, journal, timeout and clipping."""

import asyncio
import contextlib
import time
from dataclasses import replace
from typing import Any, Literal

from talkpipe_agents.core import events
from talkpipe_agents.core.content import Content, text_of
from talkpipe_agents.core.errors import AgentError, ToolError
from talkpipe_agents.core.outcome import ToolResult
from talkpipe_agents.core.recording import CallRecord, Recording
from talkpipe_agents.core.secrets import ANY_PLACEHOLDER, PLACEHOLDER, scrub_data
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.text import as_text, describe, listing, one_line
from talkpipe_agents.core.usage import ItemUsage
from talkpipe_agents.runner import permission
from talkpipe_agents.runner.execution import Broke, execute
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.verdicts import PlannedCall
from talkpipe_agents.tools.tool import Arguments, BadArguments, Tool
from talkpipe_agents.tools.toolbox import Toolbox

Status = Literal["success", "error"]

_MOST_AT_ONCE = 32
_BEGUN = ("paused", "finished")
# Marks a recorded result that the user's hooks have yet to see, and may still change.
BEFORE_HOOKS = "before_hooks"


class ToolGate:
    def __init__(self, toolbox: Toolbox, held: set[str]) -> None:
        self.toolbox = toolbox
        self._held = held

    def plan(self, item: Item) -> None:
        """Counts the last reply's calls and finds their records, before any of them starts."""
        turn, recording = len(item.verdicts), item.job.recording
        for number, planned in enumerate(item.planned.values()):
            if planned.refusal:
                continue
            if not self.count(item):
                planned.refusal = "Not run: the limit on tool calls is reached."
            elif recording and (recorded := recording.calls.get((turn, number))):
                planned.record = replace(recorded)
                if recorded.state in _BEGUN:
                    planned.name = recorded.tool
            else:
                planned.record = CallRecord(turn, number, planned.name, planned.arguments)

    def count(self, item: Item) -> bool:
        try:
            item.usage.take_tool_call()
        except Stop as cap:
            item.end(cap)
            return False
        return True

    async def call(self, item: Item, planned: PlannedCall) -> ToolResult:
        record = planned.record
        if record and _is_over(record, self.toolbox.tools.get(planned.name)):
            return _played_back(item, planned, record)
        item.emit(events.ToolCalled, planned.name, planned.arguments)
        started, nested = time.perf_counter(), ItemUsage(None, item.usage)
        status: Status = "error"
        broke, planned.ran = None, False
        try:
            content, status = await self._checked_call(item, planned, nested), "success"
        except ToolError as error:
            content = [{"text": f"Error: {as_text(str(error))}"}]
        except Broke as error:
            content, broke = [{"text": f"Error: {error}"}], str(error.kind)
        except Exception as ending:
            item.end(ending)
            content = [{"text": "Error: the item ended before this call gave a result."}]
            planned.record = None
        fields = _fitted(item, status, content)
        fields.update(seconds=time.perf_counter() - started, ran=planned.ran, broke=broke)
        if record and record.state == "denied":
            fields["denied"] = True
        result = _add_result(item, planned, fields)
        item.emit(events.ToolFinished, result)
        if (record := planned.record) and record.state != "in_doubt":
            await _finish(item, planned, record, fields, nested)
        if item.was_cancelled:
            raise asyncio.CancelledError
        return result

    async def amend(
        self, item: Item, planned: PlannedCall, status: Status, content: Content
    ) -> ToolResult:
        """Puts what the hooks have made of a result in its place."""
        earlier, record = planned.result, planned.record
        assert earlier is not None
        fields = _fitted(item, status, content)
        fields["clipped"] |= earlier.clipped
        result = planned.result = replace(earlier, **fields)
        item.results[:] = [result if each is earlier else each for each in item.results]
        if record and record.result:
            record.result = {k: v for k, v in record.result.items() if k != BEFORE_HOOKS} | fields
            await _note_result(item, record)
        return result

    async def _checked_call(self, item: Item, planned: PlannedCall, nested: ItemUsage) -> Content:
        record = planned.record
        if record and record.state:
            await permission.refuse_if_settled(item, record)
        if planned.refusal or record is None:
            raise ToolError(planned.refusal)
        if planned.denial:
            record.state = "denied"
            raise ToolError(planned.denial)
        # Taking `approve` out of the script decides nothing about a call that already waits.
        was_held = record.state in ("waiting", "approved")
        tool, whole, arguments = self._checked(item, planned, record)
        if was_held and (record.tool, record.arguments) != (tool.name, whole):
            # This is not the call that a person was shown.
            record.state, record.was_approved, record.repeats = None, False, None
            await permission.note(item, record)
        record.tool, record.arguments = tool.name, whole
        if not tool.read_only and ANY_PLACEHOLDER.search(as_text(planned.arguments)):
            raise ToolError(
                f"{tool.name} was not run: its arguments hold {PLACEHOLDER}, which stands for a "
                "hidden credential and would overwrite it. Leave that part out, or say so."
            )
        if tool.name not in item.barred:
            await permission.hold_if_repeated(item, tool, record)
            if was_held or tool.name in self._held:
                await permission.get_approval(item, record)
        if len(item.planned) > _MOST_AT_ONCE:
            item.slots = item.slots or asyncio.Semaphore(_MOST_AT_ONCE)
        async with item.slots or contextlib.nullcontext():
            inner = await permission.begin(item, tool, record)
            planned.ran = True
            return await _run(item, tool, record, arguments, nested, inner)

    def _checked(
        self, item: Item, planned: PlannedCall, record: CallRecord
    ) -> tuple[Tool, Arguments, Arguments]:
        """The tool, the whole call as JSON, and its arguments as the tool takes them."""
        if (tool := self.toolbox.tools.get(planned.name)) is None:
            raise ToolError(
                f"There is no tool '{one_line(planned.name, 80)}'. "
                f"The tools are: {listing(item.offered)}."
            )
        if planned.unreadable:
            raise self._how_to_call(tool, f"its arguments {planned.unreadable}")
        try:
            if record.state in _BEGUN:
                return tool, record.arguments, tool.check(record.arguments)
            bound = item.bound.get(tool.name, {})
            return tool, *self.toolbox.checked(tool, planned.arguments, bound)
        except Exception as error:  # a validator of the user's may raise anything
            problem = error if isinstance(error, BadArguments) else one_line(describe(error))
            raise self._how_to_call(tool, f"bad arguments ({problem})") from None

    def _how_to_call(self, tool: Tool, problem: str) -> ToolError:
        hint = self.toolbox.usage_hint(tool.name)
        return ToolError(f"{tool.name} was not run: {problem}. Call it again with {hint}")


async def _run(
    item: Item,
    tool: Tool,
    record: CallRecord,
    arguments: Arguments,
    nested: ItemUsage,
    inner: Recording | None,
) -> Content:
    """Runs the tool, and settles whether it wrote."""
    # An agent writes only through its own tools, which count themselves.
    writes_itself = not (tool.read_only or tool.is_agent)
    item.usage.note_writes(writes_itself)
    try:
        content = await execute(item, tool, arguments, nested, inner)
        record.wrote = writes_itself or bool(nested.writes)
        return content
    except (Stop, asyncio.CancelledError) as stop:
        has_failed = isinstance(stop, Stop) and stop.reason == StopReason.TOOL_FAILED
        await permission.pause(item, record, inner, has_failed)
        if record.state == "started" and (writes_itself or nested.writes):
            doubt = await permission.in_doubt(item, record, f"{tool.name} was cut off.")
            if isinstance(stop, asyncio.CancelledError):
                item.end(doubt)
        raise
    except (ToolError, Broke) as error:
        record.wrote = isinstance(error, Broke) and error.may_have_written
        if record.wrote:
            item.end(await permission.in_doubt(item, record, str(error)))
        raise
    finally:
        if writes_itself and (nested.writes or not record.wrote):
            item.usage.note_writes(-1)


async def _finish(
    item: Item, planned: PlannedCall, record: CallRecord, fields: dict[str, Any], nested: ItemUsage
) -> None:
    record.result = fields
    if nested.turns or planned.retries:
        calls = nested.tool_calls + planned.retries
        record.result["nested"] = nested.totals() | {"tool_calls": calls}
    if item.spec.hooks:
        record.result[BEFORE_HOOKS] = True
    if record.state not in ("denied", "not_repeated"):
        record.state = "finished"
    await _note_result(item, record)


def _is_over(record: CallRecord, tool: Tool | None) -> bool:
    if not record.result or record.state == "paused":
        return False
    return not (tool and tool.in_memory and record.result["status"] == "success")


def _played_back(item: Item, planned: PlannedCall, record: CallRecord) -> ToolResult:
    fields = dict(record.result or {})
    fields.pop(BEFORE_HOOKS, None)
    if nested := fields.pop("nested", None):
        item.usage.add(nested)
    if record.wrote and not (nested and nested["writes"]):
        item.usage.note_writes()
    if record.state == "not_repeated":
        item.barred.add(record.tool)
    return _add_result(item, planned, fields)


def _add_result(item: Item, planned: PlannedCall, fields: dict[str, Any]) -> ToolResult:
    planned.result = ToolResult(planned.name, planned.arguments, **fields)
    item.results.append(planned.result)
    return planned.result


async def _note_result(item: Item, record: CallRecord) -> None:
    try:
        await permission.note(item, record)
    except AgentError as error:
        item.end(error)


def _fitted(item: Item, status: Status, content: Content) -> dict[str, Any]:
    """A result as the model may see it: with no secret or blank block, and within the limit."""
    blocks: Content = [{"text": scrub_data(b["text"])} for b in content if b["text"].strip()]
    blocks = blocks or [{"text": "(empty result)"}]
    text, limit = text_of(blocks, "\n"), item.spec.max_tool_result_chars
    if is_clipped := 0 < limit < len(text):
        # The marker counts towards the limit, unless the limit is too small to hold it.
        marker = f"\n[clipped: the whole result has {len(text)} characters]"
        blocks = [
            {"text": text[: limit - len(marker) if limit > 2 * len(marker) else limit] + marker}
        ]
    return {"status": status, "content": blocks, "clipped": is_clipped}

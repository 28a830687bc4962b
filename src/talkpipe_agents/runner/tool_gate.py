"""Every tool call passes here: caps, arguments, bind, approval, journal, timeout and clipping."""

import asyncio
import contextlib
import time
from dataclasses import replace
from typing import Any

from talkpipe_agents.core import events
from talkpipe_agents.core.errors import AgentError, ToolError
from talkpipe_agents.core.outcome import Stop, ToolResult
from talkpipe_agents.core.recording import CallRecord
from talkpipe_agents.core.reply import ToolCall
from talkpipe_agents.core.secrets import scrub
from talkpipe_agents.core.spec import NO_LIMITS
from talkpipe_agents.core.text import as_text, describe, listing, one_line
from talkpipe_agents.core.usage import ItemUsage
from talkpipe_agents.runner import permission
from talkpipe_agents.runner.execution import execute
from talkpipe_agents.runner.item import Item, PlannedCall
from talkpipe_agents.tools.schemas import parse_json
from talkpipe_agents.tools.tool import BadArguments, NoReply, Tool
from talkpipe_agents.tools.toolbox import Toolbox

_MOST_AT_ONCE = 32


class ToolGate:
    def __init__(self, toolbox: Toolbox, held: set[str]) -> None:
        self._toolbox = toolbox
        self._held = held

    def plan(self, item: Item, call: ToolCall, number: int) -> PlannedCall:
        """Count a call and read its arguments, before any call of its reply starts."""
        planned = PlannedCall(call.name, call.arguments)
        try:
            planned.arguments = parse_arguments(call.arguments)
        except ValueError as error:
            planned.refusal = self._how_to_call(call.name, f"its arguments {error}")
        if call.name not in self._toolbox.tools:
            planned.refusal = (
                f"There is no tool '{one_line(call.name, 80)}'. "
                f"The tools are: {listing(item.offered)}."
            )
        try:
            item.usage.take_tool_call()
        except Stop as cap:
            item.end(cap)
            planned.refusal = "Not run: the limit on tool calls is reached."
        else:
            recording = item.job.recording
            recorded = recording.calls.get((item.replies, number)) if recording else None
            fresh = CallRecord(item.replies, number, call.name, planned.arguments)
            planned.record = replace(recorded) if recorded else fresh
        return planned

    async def call(self, item: Item, planned: PlannedCall) -> ToolResult:
        record, tool = planned.record, self._toolbox.tools.get(planned.name)
        if record and _is_over(record, tool):
            return _played_back(item, planned, record)
        item.emit(events.ToolCalled, planned.name, planned.arguments)
        started, nested = time.perf_counter(), ItemUsage(NO_LIMITS, item.usage)
        failed = True
        try:
            text, failed = await self._checked_call(item, planned, nested), False
        except ToolError as error:
            text = f"Error: {as_text(str(error))}"
        except Exception as ending:
            item.end(ending)
            text, record = "Error: the item ended before this call gave a result.", None
        text = scrub(text) if text.strip() else "(empty result)"
        clipped = _clip(text, item.limits.max_tool_result_chars)
        fields: dict[str, Any] = {
            "status": "error" if failed else "success",
            "text": clipped,
            "clipped": clipped is not text,
            "seconds": time.perf_counter() - started,
        }
        result = ToolResult(planned.name, planned.arguments, **fields)
        item.results.append(result)
        item.emit(events.ToolFinished, result)
        if record and item.job.recording:
            record.result = fields | {"nested": nested.totals()} if nested.turns else fields
            if record.state not in ("denied", "not_repeated"):
                record.state = "finished"
            try:
                await permission.note(item, record)
            except AgentError as error:
                item.end(error)
        if item.was_cancelled:
            raise asyncio.CancelledError
        return result

    async def _checked_call(self, item: Item, planned: PlannedCall, nested: ItemUsage) -> str:
        record = planned.record
        if record and record.state:
            await permission.refuse_if_settled(item, record)
        if planned.refusal or record is None:
            raise ToolError(planned.refusal)
        tool = self._toolbox.tools[planned.name]
        try:
            record.arguments, arguments = self._toolbox.checked(
                tool, planned.arguments, item.bound.get(tool.name, {})
            )
        except Exception as error:  # a validator of the user's may raise anything
            problem = error if isinstance(error, BadArguments) else one_line(describe(error))
            raise ToolError(self._how_to_call(tool.name, f"bad arguments ({problem})")) from None
        # Taking `approve` out of the script decides nothing about a call that already waits.
        is_held = tool.name in self._held or record.state == "waiting"
        if is_held and tool.name not in item.barred:
            await permission.get_approval(item, record)
        if len(item.planned) > _MOST_AT_ONCE:
            item.slots = item.slots or asyncio.Semaphore(_MOST_AT_ONCE)
        async with item.slots or contextlib.nullcontext():
            inner = await permission.begin(item, tool, record)
            try:
                return await execute(item, tool, arguments, nested, inner)
            except (Stop, asyncio.CancelledError):
                await permission.pause(item, record, inner)
                raise
            except NoReply as error:
                if tool.read_only:
                    raise
                raise await permission.unknown_result(item, record, str(error)) from None

    def _how_to_call(self, name: str, problem: str) -> str:
        if name not in self._toolbox.tools:
            return problem
        return f"{name} was not run: {problem}. Call it again with {self._toolbox.usage_hint(name)}"


def _is_over(record: CallRecord, tool: Tool | None) -> bool:
    must_rebuild = tool is not None and tool.in_memory and record.state == "finished"
    return bool(record.result) and record.state != "paused" and not must_rebuild


def _played_back(item: Item, planned: PlannedCall, record: CallRecord) -> ToolResult:
    fields = dict(record.result or {})
    if nested := fields.pop("nested", None):
        item.usage.add(nested)
    if record.state == "not_repeated":
        item.barred.add(record.tool)
    item.results.append(ToolResult(planned.name, planned.arguments, **fields))
    return item.results[-1]


def parse_arguments(written: Any) -> dict[str, Any]:
    text = as_text(written)
    try:
        arguments = parse_json(text) if text.strip() else {}
    except ValueError as error:
        raise ValueError(f"are not valid JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise ValueError("are not a JSON object")
    return arguments


def _clip(text: str, limit: int) -> str:
    """The marker counts towards the limit, unless the limit is too small to hold it."""
    if not limit or len(text) <= limit:
        return text
    marker = f"\n[clipped: the whole result has {len(text)} characters]"
    return text[: limit - len(marker) if limit > 2 * len(marker) else limit] + marker

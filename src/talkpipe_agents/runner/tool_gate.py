"""Every tool call passes here: caps, arguments, bind, timeout and clipping."""

import asyncio
import contextlib
import time
from typing import Any

from talkpipe_agents.core import events
from talkpipe_agents.core.budget import Budget
from talkpipe_agents.core.deadline import Deadline
from talkpipe_agents.core.errors import BudgetError, ProviderError, ToolError
from talkpipe_agents.core.job import Caller, current_caller
from talkpipe_agents.core.outcome import Stop, ToolResult
from talkpipe_agents.core.reply import ToolCall
from talkpipe_agents.core.secrets import scrub
from talkpipe_agents.core.spec import NO_LIMITS
from talkpipe_agents.core.text import as_text, describe, listing, one_line
from talkpipe_agents.runner.item import Item, PlannedCall
from talkpipe_agents.tools.schemas import parse_json
from talkpipe_agents.tools.tool import Arguments, BadArguments, NoReply, Tool
from talkpipe_agents.tools.toolbox import Toolbox

_MOST_AT_ONCE = 32


class ToolGate:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    def plan(self, item: Item, call: ToolCall) -> PlannedCall:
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
            item.budget.take_tool_call()
        except Stop as cap:
            item.end(cap)
            planned.refusal = "Not run: the limit on tool calls is reached."
        return planned

    async def call(self, item: Item, planned: PlannedCall) -> ToolResult:
        item.emit(events.ToolCalled, planned.name, planned.arguments)
        started = time.perf_counter()
        try:
            if planned.refusal:
                raise ToolError(planned.refusal)
            text, failed = await self._checked_call(item, planned), False
        except ToolError as error:
            text, failed = f"Error: {as_text(str(error))}", True
        except Exception as ending:
            item.end(ending)
            text, failed = "Error: the item ended before this call gave a result.", True
        text = scrub(text) if text.strip() else "(empty result)"
        clipped = _clip(text, item.limits.max_tool_result_chars)
        result = ToolResult(
            planned.name,
            planned.arguments,
            "error" if failed else "success",
            clipped,
            clipped is not text,
            time.perf_counter() - started,
        )
        item.results.append(result)
        item.emit(events.ToolFinished, result)
        return result

    async def _checked_call(self, item: Item, planned: PlannedCall) -> str:
        tool = self._toolbox.tools[planned.name]
        try:
            _, arguments = self._toolbox.checked(
                tool, planned.arguments, item.bound.get(tool.name, {})
            )
        except Exception as error:  # a validator of the user's may raise anything
            problem = error if isinstance(error, BadArguments) else one_line(describe(error))
            raise ToolError(self._how_to_call(tool.name, f"bad arguments ({problem})")) from None
        if len(item.planned) <= _MOST_AT_ONCE:
            return await self._run(item, tool, arguments)
        item.slots = item.slots or asyncio.Semaphore(_MOST_AT_ONCE)
        async with item.slots:
            return await self._run(item, tool, arguments)

    async def _run(self, item: Item, tool: Tool, arguments: Arguments) -> str:
        item.check_still_wanted()
        if tool.name in item.barred:
            raise ToolError(
                f"Not run: the result of an earlier {tool.name} call is unknown, so it cannot be "
                "called again. Say so in your answer."
            )
        seconds = item.limits.tool_timeout
        deadline = Deadline(seconds, item.deadline)
        caller = Caller(Budget(NO_LIMITS, item.budget), item.supervisor, deadline)
        # A task of its own lets us walk away from a tool that ignores being cancelled.
        finished: asyncio.Future[str | BaseException] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(_attempt(tool, arguments, item, caller, finished))
        try:
            async with deadline:
                with deadline.paused() if tool.waits_for_person else contextlib.nullcontext():
                    result = await finished
        except TimeoutError:
            result = NoReply(f"{tool.name} timed out after {seconds:g} s.")
        finally:
            task.cancel()
        if isinstance(result, str):
            return result
        if isinstance(result, NoReply) and not tool.read_only:
            item.barred.add(tool.name)
            raise NoReply(
                f"{result} Its result is unknown: it may or may not have taken effect. Do not call "
                "it again, and say so in your answer."
            )
        if isinstance(result, ProviderError | BudgetError) and result.outcome:
            raise Stop(result.outcome.stop_reason, result.outcome.error or "")
        raise result if isinstance(result, ToolError) else ToolError(describe(result))

    def _how_to_call(self, name: str, problem: str) -> str:
        if name not in self._toolbox.tools:
            return problem
        return (
            f"{name} was not run: {problem}. Call it again with a JSON object of these arguments: "
            f"{self._toolbox.usage_hint(name)}"
        )


async def _attempt(
    tool: Tool,
    arguments: Arguments,
    item: Item,
    caller: Caller,
    finished: asyncio.Future[str | BaseException],
) -> None:
    current_caller.set(caller)
    result: str | BaseException
    try:
        result = as_text(await tool.run(arguments, item.scope))
    except BaseException as error:  # even sys.exit() in a tool is only that call's failure
        result = error
    if not finished.done():
        finished.set_result(result)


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

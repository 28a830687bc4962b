"""Runs a cleared tool call within its time."""

import asyncio
import contextlib

from talkpipe_agents.core.content import Content
from talkpipe_agents.core.deadline import Deadline
from talkpipe_agents.core.errors import ItemError, SetupError, ToolError
from talkpipe_agents.core.job import Caller, current_caller
from talkpipe_agents.core.recording import Recording
from talkpipe_agents.core.stops import ENDS_THE_RUN
from talkpipe_agents.core.text import as_text, describe
from talkpipe_agents.core.usage import ItemUsage
from talkpipe_agents.runner.item import Item
from talkpipe_agents.tools.tool import Arguments, Blocks, NoReply, Tool

# When a run stops, a write in progress gets this long to end, so that it is not left in doubt.
_GRACE_SECONDS = 5.0


async def execute(
    item: Item, tool: Tool, arguments: Arguments, nested: ItemUsage, recording: Recording | None
) -> Content:
    """The result. `nested` counts what any agents inside the tool use.

    `recording` is for a tool that is an agent, which can go on from it in a later run.
    """
    seconds = item.spec.tool_timeout
    deadline = Deadline(seconds, item.deadline)
    holds = item.scope.holds if tool.inside else None
    caller = Caller(nested, item.supervisor, deadline, recording=recording, holds=holds)
    # A task of its own lets us walk away from a tool that ignores being cancelled.
    ending: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(_attempt(tool, arguments, item, caller, ending))
    try:
        async with deadline:
            with deadline.paused() if tool.waits_for_person else contextlib.nullcontext():
                await ending
    except TimeoutError:
        raise NoReply(f"{tool.name} timed out after {seconds:g} s.") from None
    except asyncio.CancelledError:
        is_recorded = item.job.recording and item.job.recording.reviewable and not tool.read_only
        if not is_recorded or item.deadline.expired:
            raise
        if not (await asyncio.wait([task], timeout=_GRACE_SECONDS))[0] or nested.turns:
            raise
        item.was_cancelled = True
    finally:
        task.cancel()
    result = task.result()
    if nested.has_unknown_write:
        raise NoReply(f"A write inside {tool.name} gave no reply.")
    if isinstance(result, list):
        return result
    if isinstance(result, SetupError):  # of an agent inside the tool, and no model can mend it
        raise result
    if isinstance(result, ItemError) and (inner := result.outcome):
        if inner.stop_reason in ENDS_THE_RUN:
            raise inner.as_stop()
        if inner.capped and (tool.read_only or recording):
            # If the cap was this item's own, the call can run again once that is raised.
            item.usage.check(inner.stop_reason)
    raise result if isinstance(result, ToolError) else ToolError(describe(result))


async def _attempt(
    tool: Tool, arguments: Arguments, item: Item, caller: Caller, ending: asyncio.Future[None]
) -> Content | BaseException:
    current_caller.set(caller)
    try:
        result = await tool.run(arguments, item.scope)
        return list(result) if isinstance(result, Blocks) else [{"text": as_text(result)}]
    except BaseException as error:  # even sys.exit() in a tool is only that call's failure
        return error
    finally:
        if not ending.done():
            ending.set_result(None)

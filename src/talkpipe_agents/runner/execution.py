"""Runs a cleared tool call within its time, and tells a tool's "no" from a tool that broke."""

import asyncio
import contextlib
import json
import os
import traceback

from talkpipe_agents.core.content import Content
from talkpipe_agents.core.deadline import Deadline
from talkpipe_agents.core.errors import ItemError, SetupError, ToolError, ToolUnavailable
from talkpipe_agents.core.job import Caller, current_caller
from talkpipe_agents.core.loop import GRACE_SECONDS
from talkpipe_agents.core.recording import Recording
from talkpipe_agents.core.secrets import scrub
from talkpipe_agents.core.stops import ENDS_THE_RUN, Stop, StopReason
from talkpipe_agents.core.text import as_text, describe
from talkpipe_agents.core.usage import ItemUsage
from talkpipe_agents.runner.item import Item
from talkpipe_agents.tools.tool import REFUSALS, Arguments, Blocks, NoReply, Tool


class Broke(Exception):
    """A tool neither worked nor said no."""

    def __init__(self, kind: str, message: str, may_have_written: bool) -> None:
        super().__init__(scrub(as_text(message)))
        self.kind = kind
        self.may_have_written = may_have_written


async def execute(
    item: Item, tool: Tool, arguments: Arguments, nested: ItemUsage, recording: Recording | None
) -> Content:
    """The result; or `ToolError`, `Broke` or `Stop`. `nested` counts what agents in the tool use.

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
        timed_out = f"{tool.name} timed out after {seconds:g} s."
        raise Broke("timeout", timed_out, _may_have_written(tool, nested)) from None
    except asyncio.CancelledError:
        # When a run stops, a write in progress gets a moment to end, so that it is not in doubt.
        if tool.read_only or item.deadline.expired:
            raise
        if not (await asyncio.wait([task], timeout=GRACE_SECONDS))[0] or nested.turns:
            raise
        item.was_cancelled = True
    finally:
        task.cancel()
    result = task.result()
    if nested.has_unknown_write:
        raise Broke("in_doubt", f"A write inside {tool.name} broke.", True)
    if isinstance(result, list):
        if not caller.unanswered:
            return result
        result = next(iter(caller.unanswered.values()))
    if not tool.read_only and _is_unreadable_reply(result, arguments):
        raise Broke(type(result).__name__ + _origin(result), describe(result), True)
    raise _meaning_of(result, item, tool, nested, recording is not None)


def _is_unreadable_reply(error: BaseException, arguments: Arguments) -> bool:
    """These are `ValueError`s, but they are how a write fails on a gateway's error page."""
    if isinstance(error, json.JSONDecodeError):
        return not any(error.doc == value for value in arguments.values() if isinstance(value, str))
    return isinstance(error, UnicodeDecodeError)


def _may_have_written(tool: Tool, nested: ItemUsage) -> bool:
    # All that an agent changes passes its own gate, so its count is the whole truth.
    return bool(nested.writes) or not (tool.read_only or tool.is_agent)


def _meaning_of(
    error: BaseException, item: Item, tool: Tool, nested: ItemUsage, can_go_on: bool
) -> BaseException:
    if isinstance(error, SetupError):  # of an agent inside the tool, and no model can mend it
        return error
    has_changed = _may_have_written(tool, nested)
    inner = error.outcome if isinstance(error, ItemError) else None
    if inner and inner.stop_reason != StopReason.BAD_ITEM:
        if inner.stop_reason in ENDS_THE_RUN:
            return inner.as_stop()
        if inner.capped and (can_go_on or not has_changed):
            # If the cap was this item's own, the call can run again once that is raised.
            item.usage.check(inner.stop_reason)
        if has_changed and can_go_on:
            return Stop(
                StopReason.TOOL_FAILED, f"{tool.name} stopped after it had written: {error}"
            )
        return Broke(inner.stop_reason, describe(error), has_changed)
    if isinstance(error, ToolUnavailable):
        return Broke("unavailable", str(error), bool(nested.writes))
    if isinstance(error, NoReply):
        return Broke("no reply", str(error), has_changed)
    if isinstance(error, REFUSALS) and not nested.writes:
        return error if isinstance(error, ToolError) else ToolError(describe(error))
    return Broke(type(error).__name__ + _origin(error), describe(error), has_changed)


def _origin(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    return "".join(f" ({os.path.basename(f.filename)}, line {f.lineno})" for f in frames)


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

"""Strands' own tools behind our gate."""

import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from strands.middleware import ToolResultEvent
from strands.types.tools import AgentTool

from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.errors import SetupError, ToolError
from talkpipe_agents.core.text import as_text
from talkpipe_agents.tools.checks import schema_checker
from talkpipe_agents.tools.schemas import closed, inline_references
from talkpipe_agents.tools.tool import REFUSALS, Arguments, Blocks, NoReply, Tool, ToolScope


def strands_tool(tool: AgentTool, **traits: Any) -> Tool:
    spec = tool.tool_spec
    schema = closed(inline_references(spec["inputSchema"].get("json", spec["inputSchema"])))

    async def run(arguments: Arguments, scope: ToolScope) -> Blocks:
        last: Any = None
        scope.agent_was_lent = True
        async for event in tool.stream(
            {"toolUseId": uuid.uuid4().hex, "name": tool.tool_name, "input": arguments},
            {"agent": scope.agent},
        ):
            last = event
        # Strands turns a tool's exception into a result, which would hide that it broke.
        error = last.exception if isinstance(last, ToolResultEvent) else None
        if error and (isinstance(error, SetupError) or not isinstance(error, REFUSALS)):
            raise error
        result = last.tool_result if isinstance(last, ToolResultEvent) else last
        if not isinstance(result, Mapping) or "content" not in result:
            raise NoReply("The tool gave no result.")
        return result_content(result)

    description = spec.get("description") or tool.tool_name
    return Tool(tool.tool_name, description, schema, schema_checker(schema), run, **traits)


def result_content(result: Mapping[str, Any]) -> Blocks:
    """The blocks of a Strands tool result; `ToolError` for a failed one."""
    if result.get("status") not in ("success", "error") or not isinstance(result["content"], list):
        # Strands takes any dict with these two keys for a finished result.
        return as_blocks([{"json": {k: v for k, v in result.items() if k != "toolUseId"}}])
    content = as_blocks(result["content"])
    if result["status"] == "error":
        raise ToolError(text_of(content, "\n").removeprefix("Error: "))
    return content


def as_blocks(content: Iterable[Any]) -> Blocks:
    return Blocks({"text": _block_text(block)} for block in content)


def _block_text(block: Any) -> str:
    if isinstance(block, Mapping):
        for kind in ("text", "json"):
            if kind in block:
                return as_text(block[kind])
        for kind in ("image", "document"):
            if kind in block:
                return f"[{kind} left out: only text reaches the model]"
    return as_text(block)

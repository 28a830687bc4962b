"""A server's tools, for one run."""

import asyncio
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcp import types

from talkpipe_agents.core.errors import SetupError, ToolUnavailable
from talkpipe_agents.core.secrets import scrub_data
from talkpipe_agents.core.text import as_text, one_line
from talkpipe_agents.tools.checks import schema_checker
from talkpipe_agents.tools.schemas import (
    closed,
    inline_references,
    parse_json,
    signature_hint,
)
from talkpipe_agents.tools.sources.base import model_names
from talkpipe_agents.tools.sources.mcp.client import Client
from talkpipe_agents.tools.sources.mcp.logs import logger
from talkpipe_agents.tools.sources.mcp.settings import ServerSettings, server_label
from talkpipe_agents.tools.strands_tools import result_content
from talkpipe_agents.tools.tool import Arguments, Blocks, Tool, ToolScope

_MOST_RESTARTS = 3


class Session:
    def __init__(self, name: str, settings: ServerSettings, folder: Path) -> None:
        self._name = name
        self._new_client = functools.partial(Client, name, settings, folder)
        self._client = self._new_client()
        self._restarts_left = _MOST_RESTARTS if settings.transport == "stdio" else math.inf
        self._reconnecting: asyncio.Task[str | None] | None = None

    async def open(self) -> list[Tool]:
        return await asyncio.to_thread(self._convert_all, await self._client.open())

    async def close(self) -> None:
        self._restarts_left = 0
        if self._reconnecting:
            self._reconnecting.cancel()
        await self._client.close()

    async def _call(self, tool: str, arguments: Arguments, scope: ToolScope) -> Blocks:
        # One crash or dropped request must not cost every later item.
        if self._restarts_left and self._client.ended and not self._reconnecting:
            self._restarts_left -= 1
            logger.warning("%s has stopped. Connecting to it again.", server_label(self._name))
            self._reconnecting = asyncio.create_task(self._reconnect())
        if self._reconnecting and (failure := await asyncio.shield(self._reconnecting)):
            raise ToolUnavailable(f"Not run: {failure}")
        return _content_of(await self._client.call(tool, arguments))

    async def _reconnect(self) -> str | None:
        try:
            await self._client.close()
            self._client = self._new_client()
            await self._client.open()
        except SetupError as error:
            return str(error)
        finally:
            self._reconnecting = None
        return None

    def _convert_all(self, listed: list[types.Tool]) -> list[Tool]:
        names = model_names(self._name, (tool.name for tool in listed))
        tools: dict[str, Tool] = {}
        for tool in listed:
            try:
                if tool.name in tools:
                    raise ValueError("An earlier tool has the same name.")
                tools[tool.name] = self._convert(tool, names[tool.name])
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                logger.warning(
                    "%s: the tool '%s' is left out. %s",
                    server_label(self._name),
                    one_line(tool.name, 80),
                    one_line(str(error)),
                )
        return list(tools.values())

    def _convert(self, tool: types.Tool, name: str) -> Tool:
        schema = closed(inline_references(tool.input_schema))
        signature_hint(schema)  # fails now, not in an item, where the arguments are malformed
        return Tool(
            name,
            scrub_data(tool.description or tool.title or tool.name),
            schema,
            schema_checker(schema),
            functools.partial(self._call, tool.name),
            read_only=bool(tool.annotations and tool.annotations.read_only_hint),
            alias=f"{self._name}.{tool.name}",
        )


def _content_of(result: Mapping[str, Any]) -> Blocks:
    blocks, structured = result["content"], result.get("structuredContent")
    if structured is not None and not _repeats(structured, blocks):
        blocks = [*blocks, {"json": structured}]
    return result_content({"status": result["status"], "content": blocks})


def _repeats(structured: Any, blocks: list[Mapping[str, Any]]) -> bool:
    """Most servers send one value in both forms; the SDK wraps a bare one as {"result": ...}."""
    texts = [_decoded(block["text"]) for block in blocks if "text" in block]
    if _decoded(structured) in texts:
        return True
    if not (texts and isinstance(structured, dict) and len(structured) == 1):
        return False
    (value,) = structured.values()
    return _decoded(value) in texts or (
        isinstance(value, list) and list(map(_decoded, value)) == texts
    )


def _decoded(value: Any) -> Any:
    try:
        return parse_json(as_text(value))
    except ValueError:
        return value

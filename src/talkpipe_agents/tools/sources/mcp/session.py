"""A server's tools, for one run."""

import asyncio
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mcp import types

from talkpipe_agents.core.errors import SetupError, ToolError
from talkpipe_agents.core.secrets import scrub
from talkpipe_agents.core.text import as_text, one_line
from talkpipe_agents.tools.schemas import (
    Schema,
    closed,
    inline_references,
    parse_json,
    schema_checker,
    signature_hint,
)
from talkpipe_agents.tools.sources.base import model_names
from talkpipe_agents.tools.sources.mcp.client import Client
from talkpipe_agents.tools.sources.mcp.logs import logger
from talkpipe_agents.tools.sources.mcp.settings import ServerSettings, server_label
from talkpipe_agents.tools.strands_tools import result_content
from talkpipe_agents.tools.tool import Arguments, BadArguments, Blocks, Tool, ToolScope


class Session:
    def __init__(self, name: str, settings: ServerSettings, folder: Path) -> None:
        self._name = name
        self._new_client = functools.partial(Client, name, settings, folder)
        self._client = self._new_client()
        self._may_reconnect = settings.transport != "stdio"
        self._reconnecting: asyncio.Task[str | None] | None = None

    async def open(self) -> list[Tool]:
        return await asyncio.to_thread(self._convert_all, await self._client.open())

    async def close(self) -> None:
        self._may_reconnect = False
        if self._reconnecting:
            self._reconnecting.cancel()
        await self._client.close()

    async def _call(self, tool: str, arguments: Arguments, scope: ToolScope) -> Blocks:
        # One dropped request ends the SDK's connection, which must not cost every later item.
        if self._may_reconnect and self._client.ended and not self._reconnecting:
            self._reconnecting = asyncio.create_task(self._reconnect())
        if self._reconnecting and (failure := await asyncio.shield(self._reconnecting)):
            raise ToolError(f"Not run: {failure}")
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
            scrub(tool.description or tool.title or tool.name),
            schema,
            _checker(schema),
            functools.partial(self._call, tool.name),
            read_only=bool(tool.annotations and tool.annotations.read_only_hint),
            alias=f"{self._name}.{tool.name}",
        )


def _checker(schema: Schema) -> Callable[[Arguments], Any]:
    checker = schema_checker(schema)

    def check(arguments: Arguments) -> Any:
        try:
            return checker(arguments)
        except BadArguments:
            raise
        except Exception:
            # Such as a pattern in JavaScript's dialect. The server checks the values itself.
            names_only = {
                "properties": dict.fromkeys(schema["properties"], True),
                "required": schema.get("required", []),
                "additionalProperties": schema.get("additionalProperties") is not False,
            }
            return schema_checker(names_only)(arguments)

    return check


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

"""One connection through Strands' client, which can be ended at any moment."""

import asyncio
import re
import threading
import uuid
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from mcp import MCPError, types
from strands.tools.mcp import MCPClient
from strands.types.exceptions import MCPClientInitializationError
from strands.types.tools import ToolResultContent

from talkpipe_agents.core.errors import SetupError, ToolError, ToolUnavailable
from talkpipe_agents.core.loop import closers
from talkpipe_agents.core.text import describe
from talkpipe_agents.tools.sources.mcp.logs import relayed_logs, safe_line
from talkpipe_agents.tools.sources.mcp.remote import TURNED_AWAY, RemoteTransport
from talkpipe_agents.tools.sources.mcp.settings import ServerSettings, server_label
from talkpipe_agents.tools.sources.mcp.stdio import StdioTransport
from talkpipe_agents.tools.tool import Arguments, NoReply

_GOODBYE_SECONDS = 1.0
_CLOSE_SECONDS = 8.0
# These are Strands' own and the SDK's words.
_CONNECTION_LOST = re.compile(
    r"(Connection (to the MCP server was )?closed|the client session .*)?"
)
_SESSION_FORGOTTEN = re.compile(r"session (terminated|not found)", re.I)


class _StrandsClient(MCPClient):
    def _handle_tool_execution_error(self, tool_use_id: str, exception: Exception) -> Any:
        """Strands would turn it into text, and lose its code."""
        raise exception

    def map_mcp_content_to_tool_result_content(self, content: Any) -> ToolResultContent:
        """Strands drops what it cannot map, and fails the call on an unusual kind of image."""
        if isinstance(content, types.ResourceLink):
            return {"text": f"[link to {content.name}: {content.uri}]"}
        with suppress(KeyError, ValueError):
            if mapped := super().map_mcp_content_to_tool_result_content(content):
                return mapped
        return {"text": f"[{content.type} left out: only text reaches the model]"}


class Client:
    """Strands' start, listing and stop all block, so one thread does them in turn."""

    def __init__(self, name: str, settings: ServerSettings, folder: Path) -> None:
        self._label = server_label(name)
        self._seconds = settings.startup_timeout
        is_local = settings.transport == "stdio"
        self._transport = (
            StdioTransport(self._label, settings, folder) if is_local else RemoteTransport(settings)
        )
        self._client = _StrandsClient(
            self._streams,
            startup_timeout=int(min(self._seconds + 60, threading.TIMEOUT_MAX)),  # ours is first
            application_name="talkpipe-agents",
        )
        self._listed: Future[list[types.Tool] | Exception] = _uncancellable()
        self._closing: Future[None] = _uncancellable()
        self._closed: Future[None] = _uncancellable()

    @property
    def ended(self) -> bool:
        return self._transport.ended or self._closing.done()

    async def open(self) -> list[types.Tool]:
        """Its tools. After a failure or a cancellation too, the caller must `close`."""
        threading.Thread(target=self._serve, name="talkpipe-agents-mcp", daemon=True).start()
        closers.add(self.close)
        cause: BaseException | None = None
        try:
            async with asyncio.timeout(self._seconds):
                listed = await asyncio.wrap_future(self._listed)
        except TimeoutError:
            reason = f"it listed no tools within the startup_timeout of {self._seconds:g} s"
        else:
            if isinstance(listed, list):
                return listed
            cause = _root_cause(listed)
            reason = safe_line(" ".join(describe(cause).split()))
        await self.close()
        raise SetupError(f"{self._label} did not start: {self._transport.explain(reason, cause)}")

    async def close(self) -> None:
        """The thread finishes the work even if this is cancelled."""
        self._start_closing()
        await asyncio.wait([asyncio.wrap_future(self._closed)], timeout=_CLOSE_SECONDS)
        closers.discard(self.close)

    async def call(self, tool: str, arguments: Arguments) -> Mapping[str, Any]:
        not_sent = ToolUnavailable(f"Not run: {self._label} has stopped.")
        if self.ended:
            raise not_sent
        try:
            with relayed_logs(self._label):
                return await self._client.call_tool_async(uuid.uuid4().hex, tool, arguments)
        except MCPClientInitializationError:
            self._start_closing()
            raise not_sent from None
        except Exception as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Exception:
        """For a call that gave no result, not even one that is marked as an error."""
        reason, code = str(error), error.error.code if isinstance(error, MCPError) else None
        is_lost, is_forgotten = (
            _CONNECTION_LOST.fullmatch(reason),
            _SESSION_FORGOTTEN.fullmatch(reason),
        )
        if is_lost or is_forgotten:
            self._start_closing()  # so that the next call connects afresh
        if is_lost:
            return NoReply(f"The connection to {self._label} was lost during the call.")
        if is_forgotten or code in (TURNED_AWAY, types.METHOD_NOT_FOUND, types.INVALID_REQUEST):
            return ToolUnavailable(f"Not run: {self._label} turned it away ({safe_line(reason)}).")
        if code == types.INVALID_PARAMS:
            return ToolError(reason)
        return NoReply(f"{self._label} gave no usable reply ({safe_line(reason)}).")

    def _start_closing(self) -> None:
        if not self._closing.done():
            self._closing.set_result(None)

    def _serve(self) -> None:
        with relayed_logs(self._label):
            try:
                self._client.start()
                self._listed.set_result(self._list_tools())
                self._closing.result()
            except Exception as error:
                self._listed.set_result(error)
            finally:
                with suppress(RuntimeError):  # it reports a connection that was lost before
                    self._client.stop(None, None, None)
                self._closed.set_result(None)

    def _list_tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        seen: set[str | None] = set()
        cursor = None
        while cursor not in seen:
            seen.add(cursor)
            page = self._client.list_tools_sync(cursor)
            tools += (tool.mcp_tool for tool in page)
            if not (cursor := page.pagination_token):
                return tools
        raise ValueError("its list of tools goes round in a circle")

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        """Runs on Strands' loop. Strands' own stop waits forever on a server that is starting."""

        async def abort_once_closing() -> None:
            await asyncio.wrap_future(self._closing)
            if self._listed.done():
                await anyio.sleep(_GOODBYE_SECONDS)
            raise ConnectionAbortedError

        try:
            async with anyio.create_task_group() as watcher:
                watcher.start_soon(abort_once_closing)
                async with self._transport.streams() as streams:
                    yield streams
                watcher.cancel_scope.cancel()
        finally:
            self._transport.ended = True


def _uncancellable() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def _root_cause(error: BaseException) -> BaseException:
    if isinstance(error, BaseExceptionGroup):
        return _root_cause(error.exceptions[0])
    if isinstance(error, MCPClientInitializationError) and error.__cause__:
        return _root_cause(error.__cause__)
    return error

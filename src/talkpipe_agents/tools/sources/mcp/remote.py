"""A server behind a URL, over streamable HTTP or the older SSE transport."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from pydantic_core import to_json

from talkpipe_agents.tools.sources.mcp.logs import safe_line
from talkpipe_agents.tools.sources.mcp.settings import ServerSettings
from talkpipe_agents.tools.sources.mcp.stdio import MOST_MESSAGE_BYTES

# Our own JSON-RPC error code.
TURNED_AWAY = -31401


class RemoteTransport:
    def __init__(self, settings: ServerSettings) -> None:
        self.ended = False
        self._settings = settings
        self._url = settings.url.strip()
        self._last_status = 0

    def explain(self, reason: str, cause: BaseException | None) -> str:
        """Why it did not start, and what to do."""
        where = safe_line(self._url)
        if cause is None or self._last_status < 400:
            return f"{reason} at {where}. Check 'url' and 'type', and that the server is running."
        suspects = "'headers'" if self._last_status in (401, 403) else "'url' and 'type'"
        return f"{where} answered HTTP {self._last_status}. Check {suspects}."

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        if self._settings.transport == "sse":
            async with sse_client(self._url, httpx_client_factory=self._client) as streams:
                yield streams
            return
        async with (
            self._client() as client,
            streamable_http_client(
                self._url, http_client=client, max_sse_event_size=MOST_MESSAGE_BYTES
            ) as streams,
        ):
            yield streams

    def _client(self, *_: Any, **__: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={name: value.strip() for name, value in self._settings.headers.items()},
            timeout=None,  # startup_timeout and tool_timeout are the only clocks
            event_hooks={"response": [self._note_status]},
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out."""
        if response.request.method != "DELETE":
            self._last_status = response.status_code
        if response.status_code in (401, 403, 429) and response.request.method == "POST":
            # As a JSON-RPC error, it reaches the one call that surely did not run.
            error = {"code": TURNED_AWAY, "message": f"HTTP {response.status_code}"}
            await response.aclose()
            response.headers = httpx2.Headers({"content-type": "application/json"})
            response.stream = httpx2.ByteStream(
                to_json({"jsonrpc": "2.0", "id": None, "error": error})
            )
            response.is_closed = response.is_stream_consumed = False

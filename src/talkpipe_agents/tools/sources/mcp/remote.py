"""A server behind a URL, over streamable HTTP or the older SSE transport."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from talkpipe_agents.tools.sources.mcp.logs import safe_line
from talkpipe_agents.tools.sources.mcp.settings import ServerSettings
from talkpipe_agents.tools.sources.mcp.stdio import MOST_MESSAGE_BYTES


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

"""Fetching one URL."""

import asyncio
import contextlib
import re
import socket
from collections.abc import AsyncIterator
from typing import NamedTuple

import aiohttp
from pydantic_core import from_json
from yarl import URL

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.tools.shipped.addresses import check_address, check_url
from talkpipe_agents.tools.shipped.documents import most_bytes, text_of
from talkpipe_agents.tools.tool import ToolScope

MOST_SECONDS = 30
MOST_REDIRECTS = 5
_MOST_URL_CHARS = 4000
_MOST_ERROR_BYTES = 1000
_HEADERS = {"User-Agent": "talkpipe-agents"}
_REDIRECTS = (301, 302, 303, 307, 308)
_SUFFIXES = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "application/pdf": ".pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
}
_META_CHARSET = re.compile(rb"<meta[^<>]+charset=[\"']?([\w-]+)", re.IGNORECASE)
# Python also has codecs such as punycode, which are slow and which no page is written in.
_WEB_CHARSET = re.compile(r"utf|iso|windows|cp|latin|shift|euc|gb|big5|koi8", re.IGNORECASE)


class _Body(NamedTuple):
    data: bytes
    suffix: str
    charset: str | None


async def fetch_url(url: str, scope: ToolScope) -> str:
    """Fetch a web page or a JSON API, and return its text.

    Args:
        url: The whole address, such as https://example.com/page.
    """
    if len(url) > _MOST_URL_CHARS:
        raise ToolError(f"Call again with a URL of at most {_MOST_URL_CHARS} characters.")
    try:
        async with asyncio.timeout(MOST_SECONDS):
            body = await _follow_redirects(URL(url.strip()), scope.allow_hosts)
        return await asyncio.to_thread(_text, body) or "The page has no text."
    except TimeoutError:
        problem = f"it took over {MOST_SECONDS} seconds"
    except aiohttp.ClientError as error:
        problem = describe(error)
    except ValueError as error:
        problem = str(error)
    raise ToolError(f"Cannot fetch that: {one_line(problem)}. Check the URL, or try another.")


async def _follow_redirects(url: URL, allow_hosts: tuple[str, ...] | None) -> _Body:
    for _ in range(MOST_REDIRECTS + 1):
        async with _guarded_get(url, allow_hosts) as response:
            if response.status in _REDIRECTS and "Location" in response.headers:
                url = url.join(URL(response.headers["Location"]))
                continue
            if response.status >= 300:
                said = (await _read(response, _MOST_ERROR_BYTES)).decode(errors="replace")
                # An API explains its refusal; an error page is only markup.
                detail = f": {said}" if said and response.content_type not in _SUFFIXES else ""
                raise ValueError(f"the server answered HTTP {response.status}{detail}")
            suffix = _SUFFIXES.get(response.content_type, "")
            return _Body(await _read(response, most_bytes(suffix) + 1), suffix, response.charset)
    raise ValueError(f"it redirects more than {MOST_REDIRECTS} times")


@contextlib.asynccontextmanager
async def _guarded_get(
    url: URL, allow_hosts: tuple[str, ...] | None
) -> AsyncIterator[aiohttp.ClientResponse]:
    """One request in a session of its own, so that no cookie or connection outlives its check."""
    check_url(url, allow_hosts)
    refusals: list[ToolError] = []

    # The check sits at the socket, where a name can no longer resolve to something else.
    def open_socket(target: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = target
        try:
            check_address(str(address[0]), url, allow_hosts)
        except ToolError as refusal:
            refusals.append(refusal)
            # aiohttp expects an OSError here, and goes on to the host's next address.
            raise PermissionError from None
        return socket.socket(family, kind, protocol)

    connector = aiohttp.TCPConnector(socket_factory=open_socket)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, headers=_HEADERS) as session,
            session.get(url, allow_redirects=False) as response,
        ):
            yield response
    except aiohttp.ClientConnectorError:
        if refusals:
            raise refusals[0] from None
        raise


async def _read(response: aiohttp.ClientResponse, most: int) -> bytes:
    """`most` counts bytes after decompression."""
    data = bytearray()
    while len(data) < most and (chunk := await response.content.read(min(most - len(data), 2**16))):
        data += chunk
    return bytes(data)


def _text(body: _Body) -> str:
    data, suffix, charset = body
    if suffix == ".html" and data.lstrip().startswith((b"{", b"[")) and _is_json(data):
        suffix = ""
    if not charset and suffix == ".html" and (meta := _META_CHARSET.search(data[:2048])):
        charset = meta[1].decode()
    try:
        return text_of(data, suffix, charset if _WEB_CHARSET.match(charset or "") else None)
    except LookupError:
        return text_of(data, suffix)


def _is_json(data: bytes) -> bool:
    """Some servers label everything as HTML."""
    try:
        from_json(data)
    except ValueError:
        return False
    return True

"""Sending requests. utcp-http has a fixed timeout, no size cap and a new connection per call."""

import asyncio
import contextlib
import json
import math
import time
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from talkpipe_agents.core.decoding import decode_text
from talkpipe_agents.core.errors import SetupError, ToolUnavailable
from talkpipe_agents.core.secrets import remember_secret
from talkpipe_agents.core.text import one_line, without_credentials
from talkpipe_agents.tools.sources.utcp import official
from talkpipe_agents.tools.sources.utcp.operations import (
    FORM,
    READ_METHODS,
    Request,
    check_destination,
    same_origin,
    with_query,
)
from talkpipe_agents.tools.sources.utcp.results import MOST_RESULT_BYTES, read_capped
from talkpipe_agents.tools.tool import NoReply

_MOST_REDIRECTS = 5
_MOST_ERROR_CHARS = 500
_TOKEN_MARGIN_SECONDS = 30
_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")


@dataclass(frozen=True, slots=True)
class Response:
    url: URL
    status: int
    content_type: str
    charset: str | None
    location: str | None
    data: bytes
    is_whole: bool

    def text(self) -> str | None:
        """None for binary data."""
        if self.content_type.startswith(_BINARY_TYPES) and not self.content_type.endswith("+xml"):
            return None
        # A body that was cut may end in the middle of a character.
        if charset := self.charset or (None if self.is_whole else "utf-8"):
            with contextlib.suppress(LookupError, ValueError):
                text = self.data.decode(charset, "replace").removeprefix("\ufeff")
                return None if "\0" in text else text
        try:
            return decode_text(self.data)
        except ValueError:
            return None

    def failure(self) -> str:
        said = (
            f"a redirect to {without_credentials(self.location)}" if self.location else self.text()
        )
        detail = one_line(" ".join((said or "").split()), _MOST_ERROR_CHARS)
        return f"HTTP {self.status}: {detail}" if detail else f"HTTP {self.status}"


class Transport:
    """One manual's connections and OAuth2 tokens, for one run."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            # The step's own caps bound the time and the number of calls.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            # A cookie would carry state from one item to the next.
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "talkpipe-agents"},
            middlewares=[_send_writes_once],
        )
        self._tokens: dict[str, tuple[str, float]] = {}
        self._signing_in = asyncio.Lock()

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: Request, most_bytes: int = MOST_RESULT_BYTES) -> Response:
        for _ in range(_MOST_REDIRECTS + 1):
            response = await self._exchange(await self._signed(request), most_bytes)
            if response.status == 401:
                self._tokens.clear()
            if (redirected := _redirected(request, response)) is None:
                return response
            if request.method not in READ_METHODS and redirected.method in READ_METHODS:
                return await self._after_write(redirected, most_bytes)
            request = redirected
        raise NoReply(f"The server redirected more than {_MOST_REDIRECTS} times.")

    async def _after_write(self, request: Request, most_bytes: int) -> Response:
        """Fetches the page that a write has pointed to. If that fails, the write was still made."""
        try:
            response = await self.send(request, most_bytes)
        except ToolUnavailable as error:
            raise NoReply(f"The server's redirect could not be followed: {error}") from None
        if response.status >= 300:
            raise NoReply(f"The server's redirect led to {response.failure()}")
        return response

    async def _exchange(self, request: Request, most_bytes: int) -> Response:
        try:
            async with self._session.request(
                request.method,
                request.url,
                headers=request.headers,
                data=request.body,
                allow_redirects=False,
            ) as reply:
                data, is_whole = await read_capped(reply.content, most_bytes)
                location = reply.headers.get("Location") if reply.status < 400 else None
                return Response(
                    request.url,
                    reply.status,
                    reply.content_type,
                    reply.charset,
                    location,
                    data,
                    is_whole,
                )
        except aiohttp.ClientConnectorError as error:
            raise ToolUnavailable(f"{one_line(str(error))}. Nothing was sent.") from None
        except aiohttp.ClientError as error:
            raise _no_reply(request.url, error) from None

    async def _signed(self, request: Request) -> Request:
        url, headers = request.url, dict(request.headers)
        for auth in request.auth:
            if isinstance(auth, official.OAuth2Auth):
                headers["Authorization"] = f"Bearer {await self._token(auth)}"
            elif isinstance(auth, official.BasicAuth):
                headers["Authorization"] = _basic(auth.username, auth.password)
            elif auth.location == "query":
                if auth.var_name in url.query:
                    url = url.without_query_params(auth.var_name)
                url = with_query(url, [(auth.var_name, auth.api_key)])
            elif auth.location == "cookie":
                cookies = (headers.get("Cookie"), f"{auth.var_name}={auth.api_key}")
                headers["Cookie"] = "; ".join(filter(None, cookies))
            else:
                headers[auth.var_name] = auth.api_key.strip()
        return replace(request, url=url, headers=headers)

    async def _token(self, auth: Any) -> str:
        async with self._signing_in:
            token, good_until = self._tokens.get(auth.cache_key(), ("", -math.inf))
            if time.monotonic() >= good_until:
                token, seconds = await self._new_token(auth)
                remember_secret(token)
                good_until = time.monotonic() + seconds - _TOKEN_MARGIN_SECONDS
                self._tokens[auth.cache_key()] = token, good_until
            return token

    async def _new_token(self, auth: Any) -> tuple[str, float]:
        """The client-credentials grant. Servers take the client in the body or in a header."""
        check_destination(auth.token_url)
        grant = {"grant_type": "client_credentials"} | ({"scope": auth.scope} if auth.scope else {})
        for fields, headers in (
            ({"client_id": auth.client_id, "client_secret": auth.client_secret}, {}),
            ({}, {"Authorization": _basic(auth.client_id, auth.client_secret)}),
        ):
            body = urlencode(grant | fields).encode()
            request = Request("POST", URL(auth.token_url), {"Content-Type": FORM, **headers}, body)
            try:
                response = await self._exchange(request, MOST_RESULT_BYTES)
            except NoReply as error:  # the operation itself has not been sent
                raise ToolUnavailable(str(error)) from None
            with contextlib.suppress(ValueError, LookupError, TypeError):
                granted = json.loads(response.data)
                return str(granted["access_token"]), float(granted.get("expires_in") or math.inf)
        raise ToolUnavailable(
            f"{without_credentials(auth.token_url)} gave no OAuth2 token (HTTP {response.status}). "
            "Check the client's id and secret."
        )


def _redirected(request: Request, response: Response) -> Request | None:
    """The next request, where a redirect can be followed without changing what a write does."""
    if response.location is None or response.status not in (301, 302, 303, 307, 308):
        return None
    try:
        url = request.url.join(URL(response.location))
        check_destination(str(url), request.url)
    except (SetupError, ValueError):
        return None
    stays = same_origin(url, request.url)
    if request.method in READ_METHODS or response.status == 303:
        request = replace(request, method="HEAD" if request.method == "HEAD" else "GET", body=None)
    elif not (stays and response.status in (307, 308)):
        return None
    return replace(request, url=url) if stays else Request(request.method, url)


async def _send_writes_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT or a DELETE again when the connection drops."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method in READ_METHODS or isinstance(error, aiohttp.ClientConnectorError):
            raise
        raise _no_reply(request.url, error) from None


def _no_reply(url: URL, error: Exception) -> NoReply:
    # aiohttp's message may quote the URL, with a key in its query.
    return NoReply(f"No whole reply came from {url.host} ({type(error).__name__}).")


def _basic(user: str, password: str) -> str:
    header = aiohttp.encode_basic_auth(user, password)
    remember_secret(header)
    return header

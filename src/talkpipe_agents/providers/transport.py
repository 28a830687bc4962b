"""The one HTTP path to model servers: kept connections, and faults in our terms."""

import asyncio
import errno
import functools
import json
import os
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NamedTuple

import aiohttp
import certifi
from pydantic_core import from_json
from yarl import URL

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.loop import closers, postpone
from talkpipe_agents.core.secrets import is_secret_name, remember_secret
from talkpipe_agents.core.stops import StopReason
from talkpipe_agents.core.text import describe, in_strings, one_line, well_formed
from talkpipe_agents.providers.errors import ModelError, classify, incomplete, silent

Json = dict[str, Any]

_CONNECT_SECONDS = 10
_STREAMS = ("text/event-stream", "application/x-ndjson")
_CANNOT_CONNECT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)
_MOST_REPLY_BYTES = 64 * 2**20

_sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}


class HttpRequest(NamedTuple):
    path: str
    body: bytes
    headers: Mapping[str, str] = {}
    is_streamed: bool = False


def _session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        _sessions[loop] = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        )
        closers.add(_sessions[loop].close)
    return _sessions[loop]


class Server:
    """A model server's address and credentials, and what to tell the user when they are wrong."""

    def __init__(
        self,
        base_url: str,
        headers: Mapping[str, object],
        url_variable: str,
        key_variable: str,
        no_model_fix: str,
    ) -> None:
        try:
            self._base = URL(base_url.rstrip("/"))
        except ValueError:
            self._base = URL()
        if self._base.scheme not in ("http", "https") or not self._base.host:
            raise SetupError(f"{url_variable} must be a URL that starts with http:// or https://.")
        self.name = str(self._base.with_user(None).with_query(None))
        self._headers = {
            k: v.strip()
            for k, v in headers.items()
            if isinstance(v, str) and not k.startswith("X-Stainless")
        }
        self._headers["Content-Type"] = "application/json"
        for name, value in self._headers.items():
            if is_secret_name(name):
                remember_secret(value, name)
            if not value.isprintable():
                raise SetupError(f"The {name} header has a line break. Check {key_variable}.")
        if self._base.password:
            remember_secret(self._base.password)
            if "Authorization" in self._headers:
                raise SetupError(
                    f"{url_variable} holds a password, and {key_variable} is set too. Use one."
                )
        self._url_variable = url_variable
        self._key_variable = key_variable
        self._no_model_fix = no_model_fix
        self._urls: dict[str, URL] = {}
        # Looked up once: aiohttp's `trust_env` would do it on a thread for every request.
        self._proxy = _proxy_for(self._base)
        self._ssl = self._base.scheme != "https" or _trusted_roots(
            os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
        )

    async def post(
        self, request: HttpRequest, timeout: float | None, receive: Callable[[Json], None]
    ) -> None:
        """Hands over each JSON document of the reply: one, JSON lines or server-sent events.

        A ping is no sign of life, or pings could hold an item forever.
        """
        path = request.path
        headers = {**self._headers, **request.headers} if request.headers else self._headers
        if path not in self._urls:
            self._urls[path] = self._base.joinpath(path).with_query(self._base.query)
        try:
            async with (
                asyncio.timeout(timeout) as silence,
                _session().post(
                    self._urls[path],
                    data=request.body,
                    headers=headers,
                    proxy=self._proxy,
                    ssl=self._ssl,
                ) as response,
            ):
                if response.status >= 300:
                    detail = (await _whole(response)).decode(errors="replace")
                    raise self.fault(response.status, detail, response.headers)
                if not (
                    request.is_streamed
                    or response.headers.get("Content-Type", "").startswith(_STREAMS)
                ):
                    receive(self._parse(await _whole(response)))
                    return
                async for line in _streamed(response):
                    document = self._parse(line)
                    if document.get("type") != "ping":
                        postpone(silence, timeout)
                        receive(document)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._network_fault(error, timeout) from None

    def fault(
        self, status: int | None, detail: str, headers: Mapping[str, str] | None = None
    ) -> ModelError:
        detail = " ".join(detail.split())
        return classify(status, detail, self.name, headers, self._key_variable, self._no_model_fix)

    def _parse(self, document: bytes) -> Json:
        parsed = _json_in(document)
        if not isinstance(parsed, dict):
            shown = one_line(document.decode(errors="replace"), 80)
            raise incomplete(f"{self.name} sent '{shown}', which is no JSON object")
        if parsed.get("error") or parsed.get("type") == "error":
            raise self.fault(None, json.dumps(parsed.get("error") or parsed))
        return parsed

    def _network_fault(self, error: Exception, timeout: float | None) -> ModelError:
        if isinstance(error, _CANNOT_CONNECT):
            route = " through the proxy" if self._proxy else ""
            cause = getattr(error, "os_error", None) or type(error).__name__
            if getattr(cause, "errno", None) == errno.EMFILE:
                return ModelError(
                    StopReason.NO_SERVER,
                    "This process is out of sockets. Lower `concurrency`, or raise `ulimit -n`.",
                )
            return ModelError(
                StopReason.NO_SERVER,
                f"Cannot reach the model server at {self.name}{route} ({one_line(str(cause))}). "
                f"Start it, or set {self._url_variable} to its URL.",
            )
        if isinstance(error, TimeoutError):
            return silent(timeout)
        return incomplete(f"{self.name} broke off ({one_line(describe(error))})")


def _json_in(document: bytes) -> Any:
    try:
        return from_json(document)
    except ValueError:
        pass
    try:  # half an emoji is no reason to lose a reply
        return in_strings(json.loads(document), well_formed)
    except (ValueError, RecursionError):
        return None


async def _next_chunk(response: aiohttp.ClientResponse) -> bytes:
    chunk = await response.content.readany()
    if response.content.total_bytes > _MOST_REPLY_BYTES:
        raise ModelError(StopReason.TRUNCATED, "The model's reply passed 64 MB. Set `max_tokens`.")
    return chunk


async def _whole(response: aiohttp.ClientResponse) -> bytes:
    chunks = []
    while not response.content.at_eof():
        chunks.append(await _next_chunk(response))
    return b"".join(chunks)


async def _streamed(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    unfinished: list[bytes] = []
    while chunk := await _next_chunk(response):
        *lines, tail = chunk.split(b"\n")
        for line in lines:
            if document := _document(b"".join([*unfinished, line])):
                yield document
            unfinished.clear()
        unfinished.append(tail)
    if document := _document(b"".join(unfinished)):
        yield document


def _document(line: bytes) -> bytes:
    if line.startswith((b":", b"event:", b"id:", b"retry:")):
        return b""
    data = line.removeprefix(b"data:").strip()
    return b"" if data == b"[DONE]" else data


def _proxy_for(url: URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith("http"):
        raise SetupError(
            f"Only HTTP proxies work for model servers. Set {url.scheme.upper()}_PROXY to one, "
            f"or add {url.host} to NO_PROXY."
        )
    remember_secret(URL(proxy).password or "")
    return proxy


@functools.cache
def _trusted_roots(*variables: str | None) -> ssl.SSLContext:
    """SSL_CERT_FILE and SSL_CERT_DIR if set; otherwise the system's store and certifi's."""
    context = ssl.create_default_context()
    if not any(variables):
        context.load_verify_locations(certifi.where())
    return context

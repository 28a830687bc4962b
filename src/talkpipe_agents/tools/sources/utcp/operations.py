"""One HTTP operation, and how a model's arguments become its request while staying data."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import aiohttp
from pydantic_core import to_json
from yarl import URL

from talkpipe_agents.core.errors import SetupError, ToolError
from talkpipe_agents.core.text import as_text, one_line, without_credentials
from talkpipe_agents.tools.sources.utcp import official
from talkpipe_agents.tools.tool import Arguments

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
READ_METHODS = ("GET", "HEAD")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")
_URL_SYNTAX = "/%:@!$&'()*+,;=?#"

Pairs = list[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    place: str
    """path, query, header, cookie, form or body."""
    separator: str | None = None
    """Joins a list into one value. Without one, the name is repeated."""
    members: str | None = None
    """How an object is spelt: "flat" is a=1 and "deep" is name[a]=1. "json" holds for lists too."""

    def pairs(self, value: Any) -> Pairs:
        if self.members == "json":
            return [(self.name, as_text(value))]
        if isinstance(value, dict) and self.members:
            return [
                pair
                for key, inner in value.items()
                for pair in Parameter(
                    key if self.members == "flat" else f"{self.name}[{key}]", self.place
                ).pairs(inner)
            ]
        values = value if isinstance(value, list) else [value]
        texts = [as_text(entry) for entry in values if entry is not None]
        if self.separator or self.place in ("path", "header"):
            texts = [(self.separator or ",").join(texts)] if texts else []
        return [(self.name, text) for text in texts]


@dataclass(slots=True)
class Request:
    method: str
    url: URL
    headers: dict[str, str] = field(default_factory=dict)
    body: Any = None
    auth: tuple[Any, ...] = ()
    """UTCP auth models."""


@dataclass(slots=True)
class HttpOperation:
    method: str
    url: str
    """With a `{name}` for each path parameter."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    """By the argument's name. Any other argument goes into the query."""
    content_type: str = "application/json"
    file_fields: frozenset[str] = frozenset()
    headers: dict[str, str] = field(default_factory=dict)
    auth: tuple[Any, ...] = ()
    missing_credentials: str = ""
    """What to set, where the document asks for credentials and the config has none."""

    def request(self, arguments: Arguments) -> Request:
        placed: dict[str, Pairs] = {"path": [], "query": [], "header": [], "cookie": []}
        request = Request(self.method, URL(), auth=self.auth)
        for argument, value in arguments.items():
            parameter = self.parameters.get(argument) or Parameter(argument, "query")
            if parameter.place == "body":
                request.body = None if value is None else self._body(value)
                continue
            pairs = parameter.pairs(value)
            if parameter.members == "flat" or argument not in self.parameters:
                self._refuse_taken_names(pairs, parameter)
            placed[parameter.place] += pairs
        request.url = with_query(self._url(dict(placed["path"])), placed["query"])
        for name, text in placed["header"]:
            if not text.isprintable():
                raise ToolError(f"Call again with '{one_line(name, 80)}' as one line of text.")
            request.headers[name] = text
        if cookies := [f"{name}={quote(text, safe='')}" for name, text in placed["cookie"]]:
            request.headers["Cookie"] = "; ".join(cookies)
        if isinstance(request.body, bytes):
            request.headers["Content-Type"] = self.content_type
        request.headers |= self.headers
        return request

    def _refuse_taken_names(self, pairs: Pairs, free: Parameter) -> None:
        """A name that the model makes up must not stand in for a bound or fixed value."""
        taken = {name for name, _ in parse_qsl(self.url.partition("?")[2])}
        taken |= {other.name for other in self.parameters.values() if other is not free}
        for name in taken.intersection(dict(pairs)):
            raise ToolError(f"'{one_line(name, 80)}' cannot be set there. Call again without it.")

    def _url(self, values: dict[str, str]) -> URL:
        origin = origin_of(self.url)
        pieces = PLACEHOLDER.split(self.url.removeprefix(origin))
        pieces[::2] = [quote(literal, safe=_URL_SYNTAX) for literal in pieces[::2]]
        pieces[1::2] = [_path_text(name, values.get(name, "")) for name in pieces[1::2]]
        # Marked as encoded, or yarl would turn some escapes back into syntax.
        return URL(str(URL(origin)) + "".join(pieces), encoded=True)

    def _body(self, value: Any) -> Any:
        if is_json(self.content_type):
            return to_json(value)
        if not isinstance(value, dict) or not self.content_type.startswith((FORM, MULTIPART)):
            return as_text(value).encode()
        if self.content_type.startswith(FORM):
            fields = [Parameter(name, "form", members="deep").pairs(v) for name, v in value.items()]
            return urlencode([pair for pairs in fields for pair in pairs]).encode()
        form = aiohttp.FormData(default_to_multipart=True)
        for name, entry in value.items():
            for _, text in Parameter(name, "form").pairs(entry):
                form.add_field(name, text, filename=name if name in self.file_fields else None)
        return form()


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def origin_of(url: str) -> str:
    match = _ORIGIN.match(url)
    return match[0] if match else ""


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def with_query(url: URL, pairs: Pairs) -> URL:
    if not pairs:
        return url
    joiner = "&" if url.raw_query_string else "?"
    added = urlencode(pairs, quote_via=quote)
    return URL(f"{str(url.with_fragment(None)).removesuffix('?')}{joiner}{added}", encoded=True)


def check_destination(url: str, named_by: URL | None = None) -> None:
    """UTCP's rules for where a request may go. `named_by` is the server that gave us the URL."""
    shown, origin = without_credentials(url), origin_of(url)
    if "{" in origin:
        raise SetupError(f"An argument would choose the host of {shown}. Write the host out.")
    if not official.is_secure_url(origin):
        raise SetupError(f"'{shown}' is not an https URL. Plain http is for this machine only.")
    is_remote = named_by is not None and not official.is_loopback_url(str(named_by))
    if is_remote and official.is_loopback_url(origin):
        raise SetupError(
            f"A remote server points at {shown}, on this machine. If that is meant, write that "
            "address in the config, as 'url' or 'base_url'."
        )


def _path_text(name: str, text: str) -> str:
    # Some servers decode %2F before they resolve dots, so escaping is not enough.
    if not text or not {".", ".."}.isdisjoint(re.split(r"[/\\]", text)):
        raise ToolError(
            f"'{one_line(name, 80)}' is one part of a URL, so it cannot be empty or hold '.' or "
            "'..' as a step. Call again with a plain value."
        )
    return quote(text, safe="")

"""Finds the credentials in a server's settings.

Hiding every value would garble results, where a folder or a region is ordinary text.
"""

import base64
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from talkpipe_agents.core.secrets import is_secret_name, names_a_credential, scrub, shown_setting
from talkpipe_agents.tools.sources.mcp.settings import ServerSettings

_PLAIN_HEADER = re.compile(r"accept.*|content-.*|user-agent|origin|referer|host|.*version", re.I)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,15}")
_LOGIN = re.compile(r"://([^/\s@:]*)(?::([^/\s]*))?@")
_NAMED_VALUE = re.compile(r"""([\w-]+)["']?(?:=|: *)["']?(?=((?:Bearer |Basic )?[^\s&;,"']+))""")
_LONG_QUERY_VALUE = re.compile(r"[?&][^=&]*=([^&#]{12,})")
_QUERY_VALUE = re.compile(r"(?<==)[^&]+|(?<![^&])[^=&]+(?![^&])")
_WORD = re.compile(r"[\w.+~-]+=*")
_RANDOM = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[\da-f]{8}(-[\da-f]{4}){3}", re.I)
_URL = re.compile(r"(https?://)(?:[^/\s]*@)?([^/?#\s'\"]*)[^\s'\"]*")
_ONLY_A_VARIABLE = re.compile(r"(\w+ )?\$(\w+|\{(env:)?\w+\})")


def credentials_in(settings: ServerSettings) -> set[str]:
    return {value for value, _ in named_credentials_in(settings)}


def named_credentials_in(settings: ServerSettings) -> set[tuple[str, str]]:
    """Each with the name that it is given under. That is "" for one that only looks like one."""
    found = {
        (value, name)
        for name, value in settings.headers.items()
        if _names_a_credential(name)
        or not (_PLAIN_HEADER.fullmatch(name) or _PLAIN_WORD.fullmatch(value))
    }
    found.update((value, "") for value in _LONG_QUERY_VALUE.findall(settings.url))
    options = [(name, value) for name, value in pairwise(settings.args) if name.startswith("-")]
    for name, value in (*settings.env.items(), *options):
        if _names_a_credential(name) and not value.startswith("--"):
            found.add((value, name))
    named = [value for value, _ in found]
    for text in (settings.url, settings.command, *settings.args, *settings.env.values(), *named):
        found.update(_credentials_inside(text))
    return {
        (form, name)
        for value, name in found
        if value.strip() and not _ONLY_A_VARIABLE.fullmatch(value)
        for form in (value, unquote(value))
    }


def _names_a_credential(name: str) -> bool:
    return is_secret_name(name) or names_a_credential(name)


def _credentials_inside(text: str) -> Iterator[tuple[str, str]]:
    for user, password in _LOGIN.findall(text):
        yield password or user, "password"
        basic = base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace"))
        yield basic.decode(), "password"
    yield from ((v, name) for name, v in _NAMED_VALUE.findall(text) if _names_a_credential(name))
    if not text.startswith(("/", "~", ".")):
        yield from ((word, "") for word in _WORD.findall(text) if _RANDOM.search(word))


def origins_only(text: str) -> str:
    """Cut each URL down to its server, since any other part may be a credential."""
    return _URL.sub(r"\1\2", text)


def shown(settings: ServerSettings) -> dict[str, Any]:
    """What a reviewer needs to see of the settings."""
    credentials = sorted(credentials_in(settings), key=len, reverse=True)

    def hidden(text: str) -> str:
        for credential in credentials:
            text = re.sub(rf"(?<![^\W_]){re.escape(credential)}(?![^\W_])", "[secret]", text)
        return scrub(text)

    def if_plain(name: str, value: str) -> str:
        # Without its braces, a variable cannot be told from a password that starts with `$`.
        is_variable = value.startswith("${") and _ONLY_A_VARIABLE.fullmatch(value)
        return value if is_variable else hidden(str(shown_setting(name, value)))

    if settings.transport == "stdio":
        return {
            "transport": "stdio",
            "command": [hidden(word) for word in (settings.command, *settings.args)],
            "cwd": settings.cwd or ".",
            "env": {name: if_plain(name, settings.env[name]) for name in sorted(settings.env)},
        }
    address, mark, query = _LOGIN.sub("://", settings.url).partition("?")
    url = hidden(address) + mark + _QUERY_VALUE.sub(lambda found: if_plain("", found[0]), query)
    return {"transport": settings.transport, "url": url, "headers": sorted(settings.headers)}

"""One server's entry in a config, in the spellings of the common MCP clients."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from yarl import URL

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.secrets import is_secret_name, remember_secret
from talkpipe_agents.core.text import as_text, one_line
from talkpipe_agents.core.values import Amount
from talkpipe_agents.tools.sources.base import refuse_misspelt

_OTHER_SPELLINGS = {
    "type": "transport",
    "transportType": "transport",
    "serverUrl": "url",
    "httpUrl": "url",
    "startupTimeout": "startup_timeout",
}
_SWITCHES = {"disabled": True, "enabled": False}
# These mean something to other clients only. Approvals are among them: only the script grants.
_IGNORED = {
    *("alwaysAllow", "autoApprove", "trust", "description", "name", "version", "gallery", "dev"),
    *("timeout", "sse_read_timeout", "terminate_on_close"),
}
# Ignoring one of these would grant more than its author meant, or leave out a credential.
_REFUSED = {
    **dict.fromkeys(
        ("tools", "disabledTools", "includeTools", "excludeTools", "allowedTools", "tool_filters"),
        "Remove it, and name the tools that you want in the step's `tools`",
    ),
    **dict.fromkeys(("auth", "oauth"), "Send a token in 'headers' instead"),
    "envFile": "Put the variables in 'env' instead",
}
_EXPECTED = {
    "transport": "stdio, http, streamable-http or sse",
    "args": "a list of strings",
    "env": "an object of names and strings",
    "headers": "an object of names and strings",
    "startup_timeout": "a number of seconds above 0",
}
_VARIABLE = re.compile(r"\$\{(?:input:([^}]*)|(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?)\}")


def server_label(name: Any) -> str:
    return f"MCP server '{one_line(name, 80)}'"


def server_error(name: Any, problem: str) -> SetupError:
    return SetupError(f"{server_label(name)} {problem}")


def _scalar_as_text(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return as_text(value) if isinstance(value, int | float) else value


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {name: inner for name, inner in value.items() if inner is not None}


def _transport_name(value: Any) -> Any:
    name = re.sub(r"[-_ ]", "", str(value).lower())
    return "http" if name == "streamablehttp" else name


Word = Annotated[str, BeforeValidator(_scalar_as_text)]
NamedWords = Annotated[dict[str, Word], BeforeValidator(_without_nulls)]


class ServerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    transport: Annotated[Literal["stdio", "http", "sse"], BeforeValidator(_transport_name)]
    command: Word = ""
    args: list[Word] = Field(default_factory=list)
    env: NamedWords = Field(default_factory=dict)
    cwd: Word = ""
    url: str = ""
    headers: NamedWords = Field(default_factory=dict)
    startup_timeout: Annotated[Amount, Field(gt=0)] = 30

    @staticmethod
    def resembles(entry: Any) -> bool:
        return isinstance(entry, Mapping) and any(
            _OTHER_SPELLINGS.get(key, key) in ("command", "url") for key in entry
        )

    @classmethod
    def read(cls, name: str, entry: Any, filled: bool = False) -> Self:
        """Errors name keys, never values, which may be credentials."""
        if not isinstance(entry, Mapping):
            raise server_error(name, "must be an object with a 'command' or a 'url'.")
        known = cls._known_keys(name, entry)
        if isinstance(command := known.get("command"), list) and command:
            known["command"], args = command[0], known.get("args", [])
            known["args"] = command[1:] + args if isinstance(args, list) else args
        if "transport" not in known:
            if ("command" in known) == ("url" in known):
                raise server_error(name, "needs either a 'command' or a 'url'. Give one of them.")
            is_sse = re.search(r"/sse/?(\?|$)", str(known.get("url")))
            known["transport"] = "stdio" if "command" in known else "sse" if is_sse else "http"
        try:
            settings = cls.model_validate(known)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            expected = _EXPECTED.get(key, "a string")
            raise server_error(name, f"has a bad '{key}'. It must be {expected}.") from None
        if settings.transport == "stdio":
            if not settings.command.strip():
                raise server_error(name, "is of type stdio but has no 'command'. Add one.")
        elif (filled or "$" not in settings.url) and not _is_web_address(settings.url):
            raise server_error(name, "needs a 'url' such as https://HOST/mcp. Check it.")
        for header, value in settings.headers.items():
            if not re.fullmatch(r"[!-9;-~]+:[ -~]*", f"{header}:{value.strip()}"):
                raise server_error(
                    name,
                    f"has a character that HTTP forbids in header '{one_line(header, 80)}'. "
                    "Use plain ASCII on one line.",
                )
        return settings

    @classmethod
    def _known_keys(cls, name: str, entry: Mapping[Any, Any]) -> dict[str, Any]:
        known: dict[str, Any] = {}
        spellings = [*cls.model_fields, *_OTHER_SPELLINGS, *_SWITCHES]
        for written, value in entry.items():
            key = _OTHER_SPELLINGS.get(written, written)
            # Of the lists in `tools`, only this one leaves nothing out.
            says_nothing = value == ["*"] if key == "tools" else value in (None, "", [], {})
            if says_nothing or key in _IGNORED or key in _SWITCHES:
                continue
            if key in cls.model_fields:
                known[key] = value
            elif key in _REFUSED:
                raise server_error(name, f"sets '{key}', which is not supported. {_REFUSED[key]}.")
            else:
                refuse_misspelt(key, spellings, server_label(name))
        return known


def _is_web_address(text: str) -> bool:
    try:
        url = URL(text.strip())
        return url.scheme in ("http", "https") and bool(url.host)
    except ValueError:
        return False


def is_switched_off(name: str, entry: Any) -> bool:
    for key, off in _SWITCHES.items():
        if isinstance(entry, Mapping) and entry.get(key) is not None:
            try:
                if TypeAdapter(bool).validate_python(entry[key]) is off:
                    return True
            except ValidationError:
                raise server_error(name, f"has a bad '{key}'. It must be true or false.") from None
    return False


def fill_variables(name: str, value: Any, folder: Path) -> Any:
    """Fill `${NAME}`, `${env:NAME}`, `${NAME:-default}` and the editors' two folder variables."""
    if isinstance(value, dict):
        return {key: fill_variables(name, inner, folder) for key, inner in value.items()}
    if isinstance(value, list):
        return [fill_variables(name, inner, folder) for inner in value]

    def fill(match: re.Match[str]) -> str:
        prompt, variable, default = match.groups()
        if prompt is not None:
            raise server_error(
                name,
                f"uses {one_line(match[0], 80)}, which only an editor can ask for. "
                "Use an environment variable: ${NAME}.",
            )
        if variable == "workspaceFolder":
            return str(folder.parent if folder.name in (".vscode", ".cursor") else folder)
        if variable == "userHome":
            return str(Path.home())
        found = os.environ.get(variable)
        if default is not None:
            found = found or default
        if found is None:
            raise server_error(name, f"uses the variable {variable}, which is not set. Set it.")
        if is_secret_name(variable):
            remember_secret(found, variable)
        return found

    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value

"""A UTCP client config as tool sources. This runs at compile time, so it does not import utcp."""

import asyncio
import importlib
import importlib.util
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from pydantic import BaseModel

from talkpipe_agents.core.config_files import load_mapping
from talkpipe_agents.core.errors import SetupError, missing_extra
from talkpipe_agents.core.text import one_line, unknown_name, without_credentials
from talkpipe_agents.tools.sources.base import ToolSource, refuse_misspelt
from talkpipe_agents.tools.tool import Tool

_PACKAGES = ("utcp", "utcp_http", "utcp_file", "utcp_text", "utcp_cli")
# Each type of template, and the key that says where its tools are listed.
_LOCATION_KEYS = {
    "http": "url",
    "file": "file_path",
    "text": "content",
    "cli": "commands",
    "mcp": "config",
}
_CONFIG_KEYS = (
    *("manual_call_templates", "variables", "load_variables_from", "post_processing"),
    *("tool_repository", "tool_search_strategy", "$schema"),
)
_FORM = (
    'Its form is {"manual_call_templates": [{"name": "shop", "call_template_type": "http", '
    '"url": "…"}]}.'
)
_TEXT = {"type": "string"}
_OPTIONAL_TEXT = {"type": ["string", "null"]}
_TEMPLATE_SHAPE = {
    "type": "object",
    "required": ["name", "call_template_type"],
    "properties": {
        "name": {"type": "string", "pattern": r"\w"},
        **dict.fromkeys(("call_template_type", "url", "file_path", "content"), _TEXT),
        "base_url": _OPTIONAL_TEXT,
        "commands": {
            "type": "array",
            "items": {"type": "object", "required": ["command"], "properties": {"command": _TEXT}},
        },
        "config": {
            "type": "object",
            "required": ["mcpServers"],
            "properties": {"mcpServers": {"type": "object", "minProperties": 1}},
        },
    },
}
_CONFIG_SHAPE = {
    "required": ["manual_call_templates"],
    "properties": {
        "manual_call_templates": {"type": "array", "minItems": 1, "items": _TEMPLATE_SHAPE},
        "variables": {"type": ["object", "null"], "additionalProperties": _TEXT},
        "load_variables_from": {
            "type": ["array", "null"],
            "items": {
                "type": "object",
                "required": ["variable_loader_type"],
                "properties": {"env_file_path": _TEXT},
            },
        },
    },
}


def utcp_sources(given: Any) -> list[ToolSource]:
    """One source for each manual, and for each server of an `mcp` template."""
    if isinstance(given, str) and re.fullmatch(r"https?://\S+|.*\.ya?ml", given):
        raise SetupError(f"utcp takes a config that names the document, not the document. {_FORM}")
    config, folder = load_mapping(_as_data(given), "the utcp config")
    _check_shape(config)
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        raise missing_extra("utcp", "`utcp=`")
    for key in [key for key in config if key not in _CONFIG_KEYS]:
        refuse_misspelt(key, _CONFIG_KEYS, "The utcp config")
    manuals: dict[str, Manual] = {}
    for template in config.pop("manual_call_templates"):
        manual = Manual(template["name"], folder, template, config)
        _check_template(manual)
        if manuals.setdefault(manual.namespace, manual) is not manual:
            raise SetupError(
                f"Two manuals in the utcp config are called '{one_line(manual.name, 80)}'. "
                "Give each a name of its own."
            )
    return [
        source
        for manual in manuals.values()
        for source in (_mcp_servers(manual) if manual.kind == "mcp" else [manual])
    ]


@dataclass(frozen=True)
class Manual:
    name: str
    folder: Path
    template: dict[str, Any] = field(repr=False)
    client_config: dict[str, Any] = field(repr=False)
    """The config without its manuals."""

    @property
    def kind(self) -> str:
        return str(self.template["call_template_type"])

    @property
    def namespace(self) -> str:
        """Its name as UTCP spells it."""
        return re.sub(r"\W", "_", self.name)

    def describe(self) -> dict[str, Any]:
        reach: dict[str, Any] = {"name": self.name, "kind": "utcp", "type": self.kind}
        for key in ("url", "base_url", "file_path"):
            if self.template.get(key):
                reach[key] = without_credentials(self.template[key])
        if self.kind == "cli":
            reach["commands"] = [one_line(step["command"]) for step in self.template["commands"]]
        if allowed := self.template.get("allowed_communication_protocols"):
            reach["allowed_communication_protocols"] = allowed
        return reach

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[list[Tool]]:
        # Importing utcp takes too long to do on the shared loop.
        loading = await asyncio.to_thread(importlib.import_module, f"{__package__}.loading")
        async with loading.opened(self) as tools:
            yield tools

    def with_variables(self, settings: dict[str, Any]) -> dict[str, Any]:
        from talkpipe_agents.tools.sources.utcp.variables import Variables

        filled: dict[str, Any] = Variables(self.namespace, self.client_config, self.folder).fill(
            settings
        )
        return filled


def _as_data(given: Any) -> Any:
    """A copy in which UTCP's own config and template objects are plain data."""
    if isinstance(given, BaseModel):
        return given.model_dump()
    if isinstance(given, Mapping):
        return {key: _as_data(value) for key, value in given.items()}
    return [_as_data(value) for value in given] if isinstance(given, list) else given


def _check_shape(config: dict[str, Any]) -> None:
    error = best_match(Draft202012Validator(_CONFIG_SHAPE).iter_errors(config))
    if error is None:
        return
    where = error.json_path.removeprefix("$").removeprefix(".") or "the top level"
    # jsonschema's other messages quote the value, which may be a credential.
    problem = {
        "required": error.message,
        "type": f"its JSON type must be {error.validator_value}",
    }.get(str(error.validator), "it is empty")
    raise SetupError(f"The utcp config is wrong at {one_line(where)}: {problem}. {_FORM}")


def _check_template(manual: Manual) -> None:
    where = f"UTCP manual '{one_line(manual.name, 80)}'"
    if manual.kind not in _LOCATION_KEYS:
        problem = unknown_name("call_template_type", manual.kind, _LOCATION_KEYS)
        raise SetupError(f"{where}: {problem}")
    if not manual.template.get(key := _LOCATION_KEYS[manual.kind]):
        raise SetupError(f"{where} has no '{key}', which type '{manual.kind}' needs. Add it.")
    if manual.kind in ("file", "text") and manual.template.get("auth"):
        raise SetupError(
            f"{where} has 'auth', but is not fetched. For its tools, use 'auth_tools'."
        )
    if manual.kind == "mcp" and manual.template.get("auth"):
        raise SetupError(
            f"{where} has 'auth', which is not supported for MCP. Put a token in the server's "
            "'headers'."
        )


def _mcp_servers(manual: Manual) -> list[ToolSource]:
    from talkpipe_agents.tools.sources.mcp import McpServer

    return [
        McpServer(f"{manual.name}.{server}", settings, manual.folder, manual.with_variables)
        for server, settings in manual.template["config"]["mcpServers"].items()
    ]

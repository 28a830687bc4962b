"""The tools that a UTCP manual lists, as operations."""

from typing import Any

from yarl import URL

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import one_line
from talkpipe_agents.tools.sources.utcp import official
from talkpipe_agents.tools.sources.utcp.catalogue import Catalogue
from talkpipe_agents.tools.sources.utcp.commands import placeholders
from talkpipe_agents.tools.sources.utcp.config import Manual
from talkpipe_agents.tools.sources.utcp.documents import Document
from talkpipe_agents.tools.sources.utcp.operations import (
    PLACEHOLDER,
    HttpOperation,
    Parameter,
    check_destination,
)
from talkpipe_agents.tools.sources.utcp.variables import Variables

_TOOL_TYPES = ("http", "cli", "file", "text")


def add_listed_tools(
    catalogue: Catalogue,
    document: Document,
    manual: Manual,
    address: URL | None,
    variables: Variables,
) -> None:
    for position, tool in enumerate(document["tools"] or (), 1):
        name = str((isinstance(tool, dict) and tool.get("name")) or f"tool {position}")
        with catalogue.converting(name):
            settings = tool["tool_call_template"]
            check_allowed(settings["call_template_type"], manual, default=manual.kind)
            target = official.call_template(variables.fill(settings))
            needed = placeholders(target) if target.call_template_type == "cli" else []
            if target.call_template_type == "http":
                target = http_operation(target, address)
                needed = PLACEHOLDER.findall(target.url)
            inputs = tool.get("inputs") or {}
            catalogue.add(
                tool["name"].removeprefix(f"{manual.namespace}."),
                tool.get("description") or name,
                _with_arguments(inputs, needed),
                document | inputs,
                target,
            )


def check_allowed(kind: str, manual: Manual, default: str) -> None:
    """UTCP's guard against a manual from a server that runs commands or reads files here."""
    if kind not in _TOOL_TYPES:
        raise SetupError(
            f"Tools of type '{one_line(kind, 80)}' are not supported. Use {', '.join(_TOOL_TYPES)}."
        )
    if kind not in (manual.template.get("allowed_communication_protocols") or [default]):
        raise SetupError(
            f"The manual may not supply '{kind}' tools. If you trust it to, add '{kind}' to its "
            "allowed_communication_protocols."
        )


def http_operation(template: Any, named_by: URL | None) -> HttpOperation:
    check_destination(template.url, named_by)
    if isinstance(template.auth, official.OAuth2Auth):
        check_destination(template.auth.token_url, named_by)
    places = {
        **dict.fromkeys(filter(None, [template.body_field]), "body"),
        **dict.fromkeys(template.header_fields or (), "header"),
        **dict.fromkeys(PLACEHOLDER.findall(template.url), "path"),
    }
    headers = {name.title(): value for name, value in (template.headers or {}).items()}
    return HttpOperation(
        template.http_method,
        template.url,
        {name: Parameter(name, place) for name, place in places.items()},
        headers.pop("Content-Type", template.content_type),
        headers=headers,
        auth=(template.auth,) if template.auth else (),
    )


def _with_arguments(inputs: Document, needed: list[str]) -> Document:
    """A manual may use an argument in its template that its `inputs` leave out."""
    undeclared = [name for name in needed if name not in (inputs.get("properties") or {})]
    added = {"properties": {name: {} for name in undeclared}, "required": undeclared}
    return {"allOf": [added, inputs], "type": "object"}

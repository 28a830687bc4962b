"""The tools that one agent is granted, as the model sees them."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python
from strands.types.tools import ToolSpec

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.outcome import Stop
from talkpipe_agents.core.text import unknown_name
from talkpipe_agents.tools.schemas import decode_quoted, json_types, signature_hint
from talkpipe_agents.tools.tool import Arguments, BadArguments, Tool


class Toolbox:
    def __init__(self, tools: Iterable[Tool], bind: Iterable[str] = ()) -> None:
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            if self.tools.setdefault(tool.name, tool) is not tool:
                raise SetupError(
                    f"Two of the granted tools are called '{tool.name}'. Leave one out, or rename "
                    "it with register_agent_tool(fn, name=...)."
                )
        self._bound: dict[str, dict[str, str]] = {}
        for key in bind:
            label, _, argument = key.rpartition(".")
            tool = self.named(label, f"bind key '{key}'")
            if argument not in (arguments := tool.schema.get("properties", {})):
                raise SetupError(
                    f"In bind key '{key}': {unknown_name('argument', argument, arguments)}"
                )
            self._bound.setdefault(tool.name, {})[argument] = key
        self.specs = {name: self._spec(tool) for name, tool in self.tools.items()}

    def named(self, label: str, where: str) -> Tool:
        for tool in self.tools.values():
            if label in (tool.label, tool.name):
                return tool
        granted = (tool.label for tool in self.tools.values())
        raise SetupError(f"In {where}: {unknown_name('granted tool', label, granted)}")

    def bound_arguments(self, values: Mapping[str, Any]) -> dict[str, Arguments]:
        """An item's values as each tool's arguments. They are checked before any model call."""
        by_tool = {}
        for name, keys in self._bound.items():
            tool = self.tools[name]
            given = {
                argument: _fitted(values[key], tool.schema["properties"][argument])
                for argument, key in keys.items()
            }
            by_tool[name] = decode_quoted(given, tool.schema)
            try:
                tool.check(by_tool[name])
            except BadArguments as error:
                if ours := [
                    (path, what) for path, what in error.problems if set(path[:1]) & set(keys)
                ]:
                    raise Stop(
                        "bad_item",
                        f"A value bound to '{tool.label}' does not fit: {BadArguments(ours)}.",
                    ) from None
        return by_tool

    def checked(
        self, tool: Tool, arguments: Arguments, bound: Arguments
    ) -> tuple[Arguments, Arguments]:
        """The whole call as JSON, and as the tool takes it. Raises `BadArguments`."""
        if not bound.keys().isdisjoint(arguments):
            raise BadArguments(
                [((name,), "no such argument") for name in bound if name in arguments]
            )
        whole = decode_quoted(arguments, tool.schema) | bound
        return whole, tool.check(whole)

    def usage_hint(self, name: str) -> str:
        return signature_hint(self.specs[name]["inputSchema"]["json"])

    def _spec(self, tool: Tool) -> ToolSpec:
        hidden = self._bound.get(tool.name, {})
        properties = tool.schema.get("properties", {})
        schema = {
            **tool.schema,
            "properties": {name: part for name, part in properties.items() if name not in hidden},
            "required": [name for name in tool.schema.get("required", ()) if name not in hidden],
        }
        return {"name": tool.name, "description": tool.description, "inputSchema": {"json": schema}}


def _fitted(value: Any, schema: Any) -> Any:
    """A record's id may be a number where the tool takes text."""
    value = to_jsonable_python(value, fallback=str)
    wants_text = json_types(schema) - {"null"} == {"string"}
    return str(value) if wants_text and type(value) is int else value

"""The tools that one agent is granted, as the model sees them."""

from collections.abc import Iterable, Mapping
from typing import Any

from strands.types.tools import ToolSpec

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import BoundValues
from talkpipe_agents.core.text import unknown_name
from talkpipe_agents.tools.binding import Binding, with_bound
from talkpipe_agents.tools.schemas import decode_quoted, signature_hint
from talkpipe_agents.tools.tool import Arguments, Tool


class Toolbox:
    def __init__(self, tools: Iterable[Tool], bind: Iterable[str] = ()) -> None:
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            if self.tools.setdefault(tool.name, tool) is not tool:
                raise SetupError(
                    f"Two of the granted tools are called '{tool.name}'. Leave one out, or rename "
                    "it with register_agent_tool(fn, name=...) or agent.as_tool(name)."
                )
        self._bindings: dict[str, Binding] = {}
        for key in bind:
            names = (name for tool in self.tools.values() for name in (tool.label, tool.name))
            starts = (name for name in names if key.startswith(f"{name}."))
            label = max(starts, key=len, default=key.rpartition(".")[0])
            tool = self.named(label, f"bind key '{key}'")
            self._bindings.setdefault(tool.name, Binding(tool)).add(key, key[len(label) + 1 :])
        self.specs = {name: self._spec(tool) for name, tool in self.tools.items()}

    def named(self, label: str, where: str) -> Tool:
        for tool in self.tools.values():
            if label in (tool.label, tool.name):
                return tool
        granted = (tool.label for tool in self.tools.values())
        raise SetupError(f"In {where}: {unknown_name('granted tool', label, granted)}")

    def bound_arguments(self, values: Mapping[str, Any]) -> dict[str, BoundValues]:
        return {name: binding.values_of(values) for name, binding in self._bindings.items()}

    def checked(
        self, tool: Tool, arguments: Arguments, bound: BoundValues
    ) -> tuple[Arguments, Arguments]:
        """The whole call as JSON, and as the tool takes it. Raises `BadArguments`."""
        whole = with_bound(decode_quoted(arguments, tool.schema), bound)
        return whole, tool.check(whole)

    def usage_hint(self, name: str) -> str:
        return signature_hint(self.specs[name]["inputSchema"]["json"])

    def _spec(self, tool: Tool) -> ToolSpec:
        schema = (self._bindings.get(tool.name) or Binding(tool)).schema
        return {"name": tool.name, "description": tool.description, "inputSchema": {"json": schema}}

"""Which of its granted tools an item's model is shown."""

import asyncio
from typing import TYPE_CHECKING

from strands.types.tools import ToolSpec

from talkpipe_agents.core import events
from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.runner.item import Item
from talkpipe_agents.tools.functions import function_tool
from talkpipe_agents.tools.tool import Tool, ToolScope
from talkpipe_agents.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from talkpipe_agents.tools.search import ToolIndex

_SEARCH_ABOVE = 32
_MATCHES = 10
_SEARCH = "search_tools"
# The skills listing in the system prompt tells the model to call these.
_SKILL_TOOLS = ("skills", "read_skill_file")


async def search_tools(query: str, scope: ToolScope) -> str:
    """Find more tools, if none of those here fits. You can then call the ones it finds.

    Args:
        query: A few words on what the tool should do.
    """
    assert scope.find_tools is not None
    found = await scope.find_tools(query)
    return (
        f"You can now call: {', '.join(found)}." if found else "No tool matches. Try other words."
    )


class Offers:
    """Making one may block, to build the index."""

    def __init__(self, spec: Spec, tools: list[Tool]) -> None:
        chosen = spec.max_tools_per_search
        self._count = _MATCHES * (len(tools) > _SEARCH_ABOVE) if chosen is None else chosen
        self._index: ToolIndex | None = None
        if self._count and tools:
            from talkpipe_agents.tools import search

            finder = function_tool(search_tools, read_only=True, in_memory=True)
            self.toolbox = Toolbox([*tools, finder], spec.bind)
            self._always = [*(_SKILL_TOOLS if spec.skills else ()), _SEARCH]
            specs = [s for name, s in self.toolbox.specs.items() if name not in self._always]
            self._index = search.ToolIndex(specs, spec.tool_search == "hybrid") if specs else None
        else:
            self.toolbox = Toolbox(tools, spec.bind)

    async def make_first(self, item: Item) -> None:
        if self._index is None:
            item.offered = self.toolbox.specs
            return
        item.scope.find_tools = lambda query: self._find(item, query)
        # A follow-up such as "and the second one?" says too little to find its tool again.
        last = item.history[-1] if item.history else ()
        if len(await self._find(item, item.job.prompt)) < self._count and last:
            await self._find(item, text_of(last[0]["content"]), self._count - len(item.offered))
        used = (
            b["toolUse"]["name"] for message in last for b in message["content"] if "toolUse" in b
        )
        item.offered |= self._specs([*used, *self._always])

    async def _find(self, item: Item, query: str, count: int = 0) -> list[str]:
        assert self._index is not None
        count = count or self._count
        if self._index.hybrid:
            names = await asyncio.to_thread(self._index.best, query, count)
        else:
            names = self._index.best(query, count)
        item.offered |= self._specs(names)
        item.emit(events.ToolsFound, tuple(names))
        return names

    def _specs(self, names: list[str]) -> dict[str, ToolSpec]:
        return {name: self.toolbox.specs[name] for name in names if name in self.toolbox.specs}

"""What goes before an item's messages: the system prompt, the tools and the output schema."""

from strands.types.tools import ToolSpec

from talkpipe_agents.providers.base import Prefix
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.typed_output import TypedOutput
from talkpipe_agents.runner.verdicts import rejections
from talkpipe_agents.tools.toolbox import Toolbox


class Prefixes:
    def __init__(
        self,
        toolbox: Toolbox,
        system_prompts: list[str | None],
        output: TypedOutput | None,
        constrains_output: bool,
    ) -> None:
        self._output = output
        self._constrains = constrains_output
        self.answer_tool = output.tool(toolbox.tools) if output and not constrains_output else None
        instructions = output.instructions(bool(toolbox.tools)) if output else None
        self.system_prompt = "\n\n".join(filter(None, [*system_prompts, instructions])) or None
        self._all_tools = toolbox.specs
        self._usual = [self._made(toolbox.specs, rejected) for rejected in (False, True)]

    def of(self, item: Item) -> Prefix:
        was_rejected = bool(self._output and rejections(item.verdicts))
        if item.offered is self._all_tools:
            return self._usual[was_rejected]
        return self._made(item.offered, was_rejected)

    def _made(self, offered: dict[str, ToolSpec], was_rejected: bool) -> Prefix:
        tools = [*offered.values(), *filter(None, [self.answer_tool])]
        # A constrained model can call no tool, so the constraint waits until it is done with them.
        if self._output and (was_rejected or not tools):
            return Prefix(
                self.system_prompt, [] if self._constrains else tools, self._output.schema
            )
        return Prefix(self.system_prompt, tools)

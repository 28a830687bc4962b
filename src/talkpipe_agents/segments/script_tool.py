"""`scriptTool`: a chatterlang script as a tool."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from talkpipe import register_segment
from talkpipe.pipe.core import RuntimeComponent, is_metadata

from talkpipe_agents.core.errors import SetupError, ToolError
from talkpipe_agents.core.job import current_caller
from talkpipe_agents.core.parameters import Group, Parameter, Parameters, parameter, takes
from talkpipe_agents.core.text import as_text
from talkpipe_agents.segments.inner_script import InnerScript
from talkpipe_agents.segments.scripts import ScriptSegment, tools_of
from talkpipe_agents.tools.functions import text_tool
from talkpipe_agents.tools.registry import check_own_name
from talkpipe_agents.tools.tool import Tool

_MOST_OUTPUTS = 10_000
_INPUT_DESCRIPTION = "The text to work on."


class _ScriptToolParameters(Parameters):
    name: Parameter[str, str] = parameter("The name to list in an agent's tools.", Group.TOOLS)
    description: Parameter[str, str] = parameter("Tells the model what the tool does.", Group.TOOLS)
    script: Parameter[str, Any] = parameter(
        "Gets the text as its one input; its outputs are the result.", Group.TOOLS
    )
    input_description: Parameter[str, str] = parameter(
        "Tells the model what text to pass.", Group.TOOLS, default=_INPUT_DESCRIPTION
    )
    read_only: Parameter[bool, bool] = parameter(
        "Whether the script changes nothing.", Group.TOOLS, default=False
    )


@register_segment("scriptTool")
class ScriptTool(ScriptSegment):
    """Defines a tool, for the llmAgent steps after it, that runs a script on one argument: text.

    Write it as a statement of its own. In a pipeline it passes items on unchanged.
    """

    @takes(_ScriptToolParameters)
    def __init__(self, spec: _ScriptToolParameters) -> None:
        super().__init__()
        check_own_name(spec.name)
        self._spec = spec
        self._script = InnerScript(spec.script, f"script tool '{spec.name}'")

    def join_script(self, runtime: RuntimeComponent) -> None:
        defined = tools_of(runtime)
        if self._spec.name in defined:
            raise SetupError(f"This script defines the tool '{self._spec.name}' twice. Rename one.")
        defined[self._spec.name] = self.as_tool()

    def transform(self, input_iter: Iterable[Any]) -> Iterator[Any]:
        return iter(input_iter)

    def as_tool(self) -> Tool:
        self._script.check(self.runtime)
        return self.unchecked_tool(self.runtime)

    def unchecked_tool(self, outer: RuntimeComponent | None) -> Tool:
        """Makes none of the script's segments."""
        spec, script = self._spec, self._script
        script.take_in(outer)
        run = functools.partial(_run_script, script)
        return text_tool(
            spec.name,
            spec.description,
            spec.input_description,
            run,
            read_only=spec.read_only,
            inside=script,
            settings={"script": script.agent_settings()},
        )


def _run_script(script: InnerScript, text: str) -> str:
    caller = current_caller.get()
    outputs: list[str] = []
    for output in script.compiled(caller)([text]):
        if caller and caller.deadline.abandoned:
            break
        if len(outputs) == _MOST_OUTPUTS:
            raise ToolError(f"The script gave more than {_MOST_OUTPUTS} outputs. Ask for less.")
        if not is_metadata(output):
            outputs.append(as_text(output))
    if caller and caller.failure:
        raise caller.failure
    return "\n".join(outputs)


def make_script_tool(
    name: str,
    description: str,
    script: str,
    input_description: str = _INPUT_DESCRIPTION,
    read_only: bool = False,
) -> Tool:
    """A chatterlang script as a tool with one argument, `text`, for `tools=[...]` in Python."""
    return ScriptTool(name, description, script, input_description, read_only).as_tool()

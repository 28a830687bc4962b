"""What a spec grants, worked out when the script compiles. Nothing here opens a connection."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from talkpipe_agents.core.config_files import absolute
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.text import one_line
from talkpipe_agents.runner.typed_output import TypedOutput
from talkpipe_agents.tools.registry import resolve
from talkpipe_agents.tools.shipped import GROUPS, shipped_tool
from talkpipe_agents.tools.sources.granting import configured_sources, is_pattern, matches
from talkpipe_agents.tools.tool import Tool
from talkpipe_agents.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from talkpipe_agents.tools.skills import Skills

_HOST = re.compile(r"(\*\.)?[^\s/*@?#]+")


class Grants:
    def __init__(self, spec: Spec, script_tools: Mapping[str, Tool]) -> None:
        self.root = absolute(spec.root or Path()).resolve()
        if not self.root.is_dir():
            raise SetupError(f"root is not a folder: {self.root}. Create it, or name another.")
        for host in spec.allow_hosts or ():
            if not _HOST.fullmatch(host):
                raise SetupError(
                    f"allow_hosts has '{one_line(host)}', which is no host. Write example.com, "
                    "example.com:8080 or *.example.com."
                )
        self.output = None if spec.output_format in (None, "") else TypedOutput(spec.output_format)
        # Naming one tool twice grants it once.
        references = {ref if isinstance(ref, str) else id(ref): ref for ref in spec.tools}.values()
        self.sources = configured_sources(spec.utcp, spec.mcp)
        self.patterns = [ref for ref in references if is_pattern(ref, self.sources)]
        own = (ref for ref in references if not is_pattern(ref, self.sources))
        hints = [f"{source.name}.*" for source in self.sources]
        tools = [tool for ref in own for tool in resolve(ref, spec.deps, script_tools, hints)]
        if spec.root is None and any(
            tool.name == "write_file" and tool is shipped_tool("write_file") for tool in tools
        ):
            raise SetupError(
                "write_file needs an explicit `root`: the folder that it may write in."
            )
        self.skills: Skills | None = None
        if spec.skills:
            from talkpipe_agents.tools import skills

            self.skills = skills.Skills(spec.skills)
            tools += self.skills.tools()
        # Keys for a source's tools can be checked only once it is open.
        outside = tuple(f"{source.name}{join}" for source in self.sources for join in "._")
        checked = Toolbox(tools, (key for key in spec.bind if not key.startswith(outside)))
        self.tools = list(checked.tools.values())
        self.uses_root = bool(spec.root or checked.tools.keys() & {*GROUPS["files"]})
        self.can_write = bool(self.patterns) or not all(tool.read_only for tool in self.tools)
        self.held = held_tools(checked, (n for n in spec.approve if not n.startswith(outside)))


def held_tools(toolbox: Toolbox, approve: Iterable[str]) -> set[str]:
    """The tools whose calls need a yes."""
    held: set[str] = set()
    for name in approve:
        tools = toolbox.tools.values()
        if name == "writes":
            held.update(tool.name for tool in tools if not tool.read_only)
        else:
            matching = [
                t for t in tools if matches(t.label, name) or t.name in GROUPS.get(name, ())
            ]
            held.update(tool.name for tool in matching or [toolbox.named(name, "approve")])
    return held

"""What a spec grants, worked out when the script compiles. Nothing here opens a connection."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.spec import AgentSpec
from talkpipe_agents.core.text import one_line
from talkpipe_agents.runner.typed_output import TypedOutput
from talkpipe_agents.tools.registry import resolve
from talkpipe_agents.tools.shipped import shipped_tool
from talkpipe_agents.tools.tool import Tool
from talkpipe_agents.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from talkpipe_agents.tools.skills import Skills

_HOST = re.compile(r"(\*\.)?[^\s/*@?#]+")


class Grants:
    def __init__(self, spec: AgentSpec, script_tools: Mapping[str, Tool]) -> None:
        self.root = (spec.root or Path()).expanduser().resolve()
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
        tools = [tool for ref in references for tool in resolve(ref, None, script_tools)]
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
        self.toolbox = Toolbox(tools, spec.bind)

"""Folders of agent skills, read once and offered through Strands' skills plugin."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from strands import Agent
from strands.hooks import BeforeInvocationEvent
from strands.types.tools import AgentTool
from strands.vended_plugins.skills import AgentSkills, Skill

from talkpipe_agents.core.config_files import absolute
from talkpipe_agents.core.decoding import decode_text
from talkpipe_agents.core.errors import SetupError, ToolError
from talkpipe_agents.core.text import one_line, unknown_name
from talkpipe_agents.tools.functions import function_tool
from talkpipe_agents.tools.shipped.files import read_under
from talkpipe_agents.tools.strands_tools import strands_tool
from talkpipe_agents.tools.tool import Tool

_MOST_SKILL_BYTES = 2**20
_MOST_FILES_LISTED = 100


class Skills:
    def __init__(self, locations: Iterable[Path]) -> None:
        self.folders: dict[str, Path] = {}
        self._skills: list[Skill] = []
        self._files: list[Path] = []
        for location in locations:
            for file in _skill_files(absolute(location)):
                self._add(file)
        self._plugin = AgentSkills(list(self._skills))

    def tools(self) -> list[Tool]:
        def read_skill_file(skill_name: str, path: str) -> str:
            """Read one of a skill's own files.

            Args:
                skill_name: The skill's name.
                path: The file, as the skill lists it.
            """
            if skill_name not in self.folders:
                raise ToolError(unknown_name("skill", skill_name, self.folders))
            return read_under(self.folders[skill_name], path)

        offered: list[AgentTool] = list(self._plugin.tools)
        return [
            *(strands_tool(tool, read_only=True) for tool in offered),
            function_tool(read_skill_file, read_only=True),
        ]

    async def listing(self, blank: Agent) -> str:
        """What the plugin adds to a system prompt. Once is enough, as no skill changes."""
        for hook in self._plugin.hooks:
            blank.add_hook(hook)
        await blank.hooks.invoke_callbacks_async(BeforeInvocationEvent(agent=blank))
        return blank.system_prompt or ""

    def digest(self) -> str:
        """Changes whenever anything that the agent could read does."""
        digest = hashlib.sha256(repr(self._skills).encode())
        for file in self._files:
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        return digest.hexdigest()

    def _add(self, file: Path) -> None:
        try:
            if file.stat().st_size > _MOST_SKILL_BYTES:
                raise ValueError("it is larger than 1 MB")
            skill = Skill.from_content("\n".join(decode_text(file.read_bytes()).splitlines()))
        except (OSError, ValueError, RecursionError) as error:
            raise SetupError(
                f"Cannot load the skill {file}: {one_line(str(error))}. It must start with "
                "'name:' and 'description:' lines between two '---' lines."
            ) from None
        folder = file.parent.resolve()
        if self.folders.get(skill.name) == folder:
            return
        if self.folders.setdefault(skill.name, folder) != folder:
            raise SetupError(
                f"The skills in {folder} and {self.folders[skill.name]} are both called "
                f"'{skill.name}'. Rename one."
            )
        # The skill gets no path, so that the model learns nothing of this machine's folders.
        if own := [path for path in _visible_files(folder) if path != folder / file.name]:
            self._files += own
            names = "\n".join(p.relative_to(folder).as_posix() for p in own[:_MOST_FILES_LISTED])
            more = f"\nand {len(own) - _MOST_FILES_LISTED} more" * (len(own) > _MOST_FILES_LISTED)
            files = f"\n\nFiles of this skill, for read_skill_file:\n{names}{more}"
            skill = replace(skill, instructions=skill.instructions + files)
        self._skills.append(skill)


def _skill_files(location: Path) -> list[Path]:
    """A location is one skill, or a folder of skills."""
    if location.is_file():
        return [location]
    pattern = "[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"
    files = sorted(location.glob(pattern)) or sorted(location.glob(f"[!.]*/{pattern}"))
    if not files:
        problem = "holds no SKILL.md" if location.is_dir() else "does not exist"
        raise SetupError(
            f"The skills folder {location} {problem}. Name a folder with a SKILL.md, or a folder "
            "of such folders."
        )
    return files


def _visible_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += (path for path in paths if path.is_file() and not path.is_symlink())
    return sorted(found)

"""Running a `cli` template.

utcp-cli writes the script, and passes arguments in environment variables, where they stay text.
We run it, because utcp-cli has a fixed timeout, loses the exit status, reads the user's terminal
and leaves a cancelled command running.
"""

import asyncio
import contextlib
import os
import re
import signal
import sys
from pathlib import Path
from typing import Any

from talkpipe_agents.core.errors import ToolError, ToolUnavailable
from talkpipe_agents.core.text import as_text, one_line
from talkpipe_agents.tools.sources.utcp import official
from talkpipe_agents.tools.sources.utcp.results import read_capped
from talkpipe_agents.tools.tool import Arguments, NoReply

_PLACEHOLDER = re.compile(r"UTCP_ARG_(\w+?)_UTCP_END", re.ASCII)
_STARTS_A_WORD = re.compile(r"\s[\"']?" + _PLACEHOLDER.pattern, re.ASCII)
_OPTION = re.compile(r"--?[^\W\d]")
_MOST_ERROR_CHARS = 500


def placeholders(template: Any) -> list[str]:
    names = (name for step in template.commands for name in _PLACEHOLDER.findall(step.command))
    return list(dict.fromkeys(names))


def refuse_options(template: Any, free_text: Arguments) -> None:
    """Quoting keeps text from the shell, but the program would still obey `--output=FILE`."""
    for step in template.commands:
        for name in _STARTS_A_WORD.findall(step.command.partition(" -- ")[0] + " "):
            if isinstance(value := free_text.get(name), str) and _OPTION.match(value):
                raise ToolError(
                    f"'{name}' starts with '-', so the command would take it for an option. "
                    "Call again with a plain value."
                )


async def run_commands(
    template: Any, arguments: Arguments, folder: Path, most_bytes: int
) -> tuple[str, bool]:
    """The output, and whether it is whole."""
    texts = {
        name: "" if arguments.get(name) is None else as_text(arguments[name])
        for name in placeholders(template)
    }
    protocol = official.CliCommunicationProtocol()
    script, variables = protocol._build_combined_shell_script(template.commands, texts)
    try:
        process = await asyncio.create_subprocess_exec(
            *_shell(script),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=protocol._prepare_environment(template) | variables,
            cwd=folder / (template.working_dir or ""),
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ToolUnavailable(f"The command did not start: {one_line(str(error))}.") from None
    assert process.stdout
    try:
        data, is_whole = await read_capped(process.stdout, most_bytes)
        status = await process.wait() if is_whole else 0
    finally:
        if process.returncode is None:
            _kill(process)
            await process.communicate()
    output = data.decode(errors="replace").strip()
    if status:
        detail = one_line(output, _MOST_ERROR_CHARS) or "no output"
        # The shell's own statuses: not found, not executable, or ended by a signal.
        kind = ToolError if 0 < status < 126 else NoReply
        raise kind(f"The command failed with status {status}: {detail}")
    return output, is_whole


def _shell(script: str) -> list[str]:
    if sys.platform == "win32":
        return ["powershell.exe", "-Command", script]
    return ["/bin/bash", "-c", f"trap 'FAILED=$?' ERR\n{script}\nexit ${{FAILED:-0}}"]


def _kill(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)

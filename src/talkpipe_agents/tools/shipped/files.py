"""Reading and writing one file under `root`."""

import os
import shutil
import stat
import uuid
from pathlib import Path

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.text import one_line, printable, well_formed
from talkpipe_agents.tools.shipped.documents import most_bytes, text_of
from talkpipe_agents.tools.shipped.paths import explaining_os_errors, refusal, resolve_under
from talkpipe_agents.tools.tool import ToolScope

MOST_WRITTEN_CHARS = 1_000_000
# A file may turn into a link or a pipe after it was checked.
_WARY_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def read_file(path: str, scope: ToolScope) -> str:
    """Read a text, PDF, Word or HTML file.

    Args:
        path: The file, such as notes/plan.txt.
    """
    return read_under(scope.root, path) or "The file is empty."


def read_under(root: Path, path: str) -> str:
    """The text of a file under `root`. Blocks, and raises `ToolError`."""
    with explaining_os_errors(path):
        real = resolve_under(root.resolve(), path)
        _require_plain_file(real, path)
        suffix = real.suffix.lower()
        with open(real, "rb", opener=lambda name, mode: os.open(name, mode | _WARY_FLAGS)) as file:
            data = file.read(most_bytes(suffix) + 1)
    try:
        return text_of(data, suffix)
    except ValueError as error:
        raise ToolError(
            f"Cannot read '{one_line(path, 120)}': {error}. Try another file."
        ) from None


def write_file(path: str, text: str, scope: ToolScope) -> str:
    """Write a text file, replacing it if it exists.

    Args:
        path: The file, such as notes/plan.txt.
        text: The whole new content.
    """
    if len(text) > MOST_WRITTEN_CHARS:
        raise ToolError(f"The text is over {MOST_WRITTEN_CHARS} characters. Split it among files.")
    if path.endswith(("/", os.sep)):
        raise refusal(path, "is a folder, not a file")
    with explaining_os_errors(path):
        real = resolve_under(scope.root, path)
        if real.exists():
            _require_plain_file(real, path)
            # Replacing a file asks only for the folder's permission.
            if not os.access(real, os.W_OK):
                raise refusal(path, "is read-only")
        real.parent.mkdir(parents=True, exist_ok=True)
        _replace_whole(real, well_formed(text).encode())
    return f"Wrote {len(text)} characters to {printable(path)}."


def _require_plain_file(real: Path, path: str) -> None:
    mode = real.stat().st_mode
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
        raise refusal(path, f"is {kind}, not a file")


def _replace_whole(real: Path, data: bytes) -> None:
    """The file has its old content or its new content, whatever fails."""
    draft = real.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if real.exists():
                shutil.copymode(real, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)

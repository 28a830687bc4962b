"""Decides which paths the file tools may touch."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from talkpipe_agents.core.errors import ToolError, ToolUnavailable
from talkpipe_agents.core.stores import is_store_file
from talkpipe_agents.core.text import one_line

_MOST_PATH_CHARS = 1000

# These say nothing about the path that the model gave.
_MACHINE_FAULTS = (
    errno.ENOSPC,
    errno.EFBIG,
    errno.EDQUOT,
    errno.EIO,
    errno.EMFILE,
    errno.ENFILE,
    errno.EROFS,
)


def resolve_under(root: Path, path: str) -> Path:
    """Where `path` really leads, which need not exist yet. `root` has its links resolved."""
    if len(path) > _MOST_PATH_CHARS or "\0" in path:
        raise refusal(path, "is not a valid path")
    named = Path(os.path.normpath(root / path))
    real = Path(os.path.realpath(root / path))
    # At a loop of links `realpath` gives up, and leaves the links after it unresolved.
    if not real.is_relative_to(root) or Path(os.path.realpath(real)) != real:
        raise refusal(path, "is outside the folder that you may use")
    if _is_hidden(root, named) or _is_hidden(root, real) or is_store_file(real):
        raise refusal(path, "is hidden or private, and is not available")
    return real


def _is_hidden(root: Path, path: Path) -> bool:
    inside = path.parts[len(root.parts) :] if path.is_relative_to(root) else ()
    return any(part.startswith(".") for part in inside)


def refusal(path: str, problem: str) -> ToolError:
    return ToolError(
        f"'{one_line(path, 120)}' {problem}. Call again with another path, relative to the top "
        "folder, such as notes/plan.txt."
    )


@contextlib.contextmanager
def explaining_os_errors(path: str) -> Iterator[None]:
    """Tells the model what went wrong, without the place of `root` on the machine."""
    try:
        yield
    except FileNotFoundError:
        raise refusal(path, "does not exist") from None
    except OSError as error:
        if error.errno in _MACHINE_FAULTS:
            raise ToolUnavailable(
                f"'{one_line(path, 120)}' cannot be used: {error.strerror}."
            ) from None
        raise refusal(path, f"cannot be used: {error.strerror}") from None

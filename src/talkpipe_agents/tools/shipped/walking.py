"""Finds what a glob matches under `root`, with bounded effort."""

import os
import re
import time
from collections import deque
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.tools.shipped.paths import explaining_os_errors, refusal, resolve_under

MOST_ENTRIES = 50_000
MOST_SECONDS = 20
_MOST_GLOB_CHARS = 200

Glob = tuple[str, ...]
"""The parts of a pattern that have yet to match."""


class Walk:
    """Yields paths relative to `root`, shallowest first. Those of folders end in a slash."""

    def __init__(self, root: Path, directory: str, pattern: str) -> None:
        self._root = root
        self._globs = _parse(pattern)
        self._deadline = time.monotonic() + MOST_SECONDS
        self._entries_left = MOST_ENTRIES
        self.stopped_early = False
        with explaining_os_errors(directory):
            # A model that writes "/" means the top of what it can see.
            self._start = resolve_under(root, "." if directory == "/" else directory)
            self._start.stat()
        if not self._start.is_dir() and not self._start.is_file():
            raise refusal(directory, "is not a folder")

    def out_of_time(self) -> bool:
        late = time.monotonic() > self._deadline
        self.stopped_early |= late
        return late

    def __iter__(self) -> Iterator[str]:
        if self._start.is_file():
            yield self._start.relative_to(self._root).as_posix()
            return
        folders = deque([(self._start, self._globs)])
        while folders and not self.stopped_early:
            folder, globs = folders.popleft()
            for name in self._names_in(folder):
                if self.out_of_time():
                    return
                rest = _after(name, globs)
                if not rest or not (shown := self._shown(folder / name)):
                    continue
                if () in rest:
                    yield shown
                # A link leads out, in a circle, or to a folder that has a path of its own.
                if shown.endswith("/") and any(rest) and not (folder / name).is_symlink():
                    folders.append((folder / name, rest))

    def _names_in(self, folder: Path) -> list[str]:
        try:
            with os.scandir(folder) as entries:
                names = [entry.name for entry in islice(entries, self._entries_left + 1)]
        except OSError:
            return []
        self._entries_left -= len(names)
        self.stopped_early |= self._entries_left < 0
        return sorted(names)

    def _shown(self, path: Path) -> str | None:
        relative = path.relative_to(self._root).as_posix()
        try:
            real = resolve_under(self._root, relative)
            return f"{relative}/" if real.is_dir() else relative if real.is_file() else None
        except (ToolError, OSError):
            return None


def _parse(pattern: str) -> set[Glob]:
    if len(pattern) > _MOST_GLOB_CHARS or pattern.startswith("/") or ".." in pattern.split("/"):
        raise ToolError(
            "A file pattern is short, and stays inside the directory. Call again with one such "
            "as *.txt or **/*.md."
        )
    choices = [pattern]
    if braces := re.fullmatch(r"(.*)\{(.*)\}(.*)", pattern):
        choices = [braces[1] + choice.strip() + braces[3] for choice in braces[2].split(",")]
    globs = (
        tuple(part for part in choice.lower().split("/") if part not in ("", "."))
        for choice in choices
    )
    return {glob or ("*",) for glob in globs}


def _after(name: str, globs: set[Glob]) -> set[Glob]:
    """What is left of each glob once it has matched `name`. An empty one is a whole match."""
    rest: set[Glob] = set()
    for glob in globs:
        while glob and glob[0] == "**":
            rest.add(glob)
            glob = glob[1:]
            if not glob:
                rest.add(())
        if glob and fnmatchcase(name.lower(), glob[0]):
            rest.add(glob[1:])
    return rest

"""Finding files under `root`, by name or by content."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.text import listing, printable
from talkpipe_agents.tools.shipped.documents import CUT_NOTE, DOCUMENT_SUFFIXES
from talkpipe_agents.tools.shipped.files import read_under
from talkpipe_agents.tools.shipped.patterns import run_pattern
from talkpipe_agents.tools.shipped.walking import Walk
from talkpipe_agents.tools.tool import ToolScope

MOST_LISTED = 500
MOST_LINES = 100
MOST_LINE_CHARS = 200
_BATCH_CHARS = 1_000_000
_STOPPED = "[Stopped early: there are too many files. Narrow the directory or the file pattern.]"


def list_files(directory: str = ".", pattern: str = "*", *, scope: ToolScope) -> str:
    """List the files and folders in a folder.

    Args:
        directory: The folder. The top folder is "."
        pattern: Such as *.txt, or **/*.txt to look in subfolders too.
    """
    walk = Walk(scope.root, directory, pattern)
    paths = list(islice(walk, MOST_LISTED + 1))
    lines = sorted(map(printable, paths[:MOST_LISTED]))
    if len(paths) > MOST_LISTED:
        lines.append(f"[Only the first {MOST_LISTED} are shown. Narrow the pattern.]")
    elif walk.stopped_early:
        lines.append(_STOPPED)
    return "\n".join(lines) or "No files match. The pattern **/* lists subfolders too."


def search_files(
    pattern: str, directory: str = ".", file_glob: str = "*", *, scope: ToolScope
) -> str:
    """Find the lines that match a pattern, in the files of a folder and its subfolders.

    Args:
        pattern: A word or a regular expression. Case is ignored.
        directory: The folder. The top folder is "."
        file_glob: Which files to search, such as *.md.
    """
    walk = Walk(scope.root, directory, file_glob if "/" in file_glob else f"**/{file_glob or '*'}")
    not_searched: list[str] = []
    lines: list[str] = []
    for texts in _batches(scope.root, walk, not_searched):
        lines += run_pattern(
            "find_lines", pattern, texts=texts, most=MOST_LINES + 1, width=MOST_LINE_CHARS
        )
        if len(lines) > MOST_LINES:
            lines[MOST_LINES:] = [f"[Only the first {MOST_LINES} are shown. Narrow the search.]"]
            break
    lines = lines or ["No matches."]
    if walk.stopped_early:
        lines.append(_STOPPED)
    if not_searched:
        lines.append(f"[Not searched, being too long or not text: {listing(not_searched)}.]")
    return "\n".join(lines)


def _batches(root: Path, walk: Walk, not_searched: list[str]) -> Iterator[list[tuple[str, str]]]:
    """Names and texts, grouped so that few child processes are started."""
    paths = [path for path in walk if not path.endswith("/")]
    # Documents are slow to read, so they must not use up the time that plain files need.
    paths.sort(key=lambda path: path.lower().endswith(DOCUMENT_SUFFIXES))
    batch: list[tuple[str, str]] = []
    size = 0
    for path in paths:
        if walk.out_of_time():
            break
        try:
            text = read_under(root, path)
        except ToolError:
            not_searched.append(path)
            continue
        if text.endswith(CUT_NOTE):
            not_searched.append(f"the end of {path}")
        if size > _BATCH_CHARS:
            yield batch
            batch, size = [], 0
        batch.append((printable(path), text.removesuffix(CUT_NOTE)))
        size += len(text)
    yield batch

"""The child process. It runs as a script and imports only what its job needs, to start quickly."""

import contextlib
import json
import sys
import time
from collections.abc import Callable
from itertools import islice
from typing import Any
from unicodedata import normalize

_LEAD_IN_CHARS = 60


def find_all(confine: Callable[[], None], pattern: str, text: str, most: int) -> list[Any]:
    """What `re.findall` gives, less the matches that are empty."""
    import regex

    confine()
    compiled = regex.compile(pattern, regex.MULTILINE)
    matches = (match for match in compiled.finditer(text) if match[0] or any(match.groups()))
    found = (match.groups("") or (match[0],) for match in islice(matches, most))
    return [each if len(each) > 1 else each[0] for each in found]


def find_lines(
    confine: Callable[[], None], pattern: str, texts: list[tuple[str, str]], most: int, width: int
) -> list[str]:
    import regex

    confine()
    compiled = regex.compile(normalize("NFC", pattern), regex.IGNORECASE)
    found = (
        f"{name}:{number}: {_excerpt(line, match.start(), width)}"
        for name, text in texts
        for number, line in enumerate(normalize("NFC", text).removesuffix("\n").split("\n"), 1)
        if (match := compiled.search(line))
    )
    return list(islice(found, most))


def _excerpt(line: str, position: int, width: int) -> str:
    start = max(0, min(position - _LEAD_IN_CHARS, len(line) - width))
    return "…" * (start > 0) + line[start : start + width] + "…" * (start + width < len(line))


def read_document(confine: Callable[[], None], path: str, most: int) -> str:
    from talkpipe.data.extraction import extract_docx, extract_pdf

    confine()
    if path.endswith(".pdf"):
        return next(extract_pdf(path)).content[:most]
    from docx import Document

    # talkpipe's extractor leaves tables out.
    tables = (
        "\n".join(" | ".join(cell.text for cell in row.cells) for row in table.rows)
        for table in Document(path).tables
    )
    return "\n\n".join([next(extract_docx(path)).content, *tables])[:most]


def _confine(seconds: int, megabytes: int) -> None:
    """Limits count from now, so that imports are free. The parent's timeout backs them up."""
    if sys.platform == "win32":
        return
    import resource

    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        processor_seconds = round(time.process_time()) + seconds
        resource.setrlimit(resource.RLIMIT_CPU, (processor_seconds, processor_seconds))
        with open("/proc/self/statm") as sizes:
            size = int(sizes.read().split()[0]) * resource.getpagesize() + megabytes * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (size, size))


def _serve() -> None:
    request = json.load(sys.stdin)
    jobs: list[Callable[..., Any]] = [find_all, find_lines, read_document]
    job = next(job for job in jobs if job.__name__ == request["job"])
    try:
        with contextlib.redirect_stdout(sys.stderr):
            result = job(
                lambda: _confine(request["seconds"], request["megabytes"]), **request["arguments"]
            )
    except MemoryError:
        sys.exit(1)
    except Exception as error:
        print(json.dumps({"error": str(error) or type(error).__name__}))
    else:
        print(json.dumps({"result": result}))


if __name__ == "__main__":
    _serve()

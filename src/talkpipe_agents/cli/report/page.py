"""Writes the report as one HTML file that needs nothing else and can reach nothing else."""

import base64
import hashlib
import itertools
import os
import sqlite3
import string
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from talkpipe_agents.cli.report import histogram, wording
from talkpipe_agents.cli.report.summary import StepSummary
from talkpipe_agents.cli.report.transcripts import transcripts
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.stores import is_store_file
from talkpipe_agents.core.text import as_text, one_line, well_formed

_SCRIPTS = ("elements.js", "overview.js", "transcript.js", "list.js", "page.js")
# Blocks keep our memory flat, and each string far below a browser's longest.
_ITEMS_PER_BLOCK = 500


def checked_path(given: Path) -> Path:
    path = Path(os.path.realpath(os.path.expanduser(given)))
    if is_store_file(path):
        problem = "belongs to a journal or chat memory"
    elif os.path.exists(path) and not os.path.isfile(path):
        problem = "is not a regular file"
    else:
        return path
    raise SetupError(f"{one_line(str(given))} {problem}. Name another file for the page.")


def write(
    path: Path, journal_name: str, steps: list[StepSummary], journal: sqlite3.Connection
) -> None:
    try:
        # The draft is private from the start, and an earlier page is replaced only by a whole one.
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".report-")
        try:
            with open(handle, "w", encoding="utf-8", newline="\n") as file:
                file.writelines(_parts(journal_name, steps, journal))
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(
            f"Cannot write the page {one_line(str(path))}: {error.strerror}. "
            "Check the folder and the disk's free space."
        ) from None


def _parts(
    journal_name: str, steps: list[StepSummary], journal: sqlite3.Connection
) -> Iterator[str]:
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    before, after = (
        string.Template(half).substitute(
            style=style, style_hash=_hash(style), script=script, script_hash=_hash(script)
        )
        for half in _asset("page.html").split("$data")
    )
    yield before
    report = {
        "journal": well_formed(journal_name),
        "noSteps": wording.NO_STEPS,
        "toolColumns": wording.TOOL_COLUMNS,
        "steps": [_overview(step) for step in steps],
    }
    yield _data_block('id="report"', report)
    for index, step in enumerate(steps):
        items = transcripts(journal, step.id)
        while block := list(itertools.islice(items, _ITEMS_PER_BLOCK)):
            yield _data_block(f'data-step="{index}"', block)
    yield after


def _overview(step: StepSummary) -> dict[str, Any]:
    return {
        "title": wording.title(step),
        "model": wording.model(step),
        "totals": wording.totals(step),
        "notes": wording.notes(step),
        "outcomes": wording.outcomes(step),
        "cost": _chart(step.item_costs, wording.dollars),
        "time": _chart(step.item_seconds, wording.duration),
        "tools": [
            {"cells": cells, "calls": use.calls}
            for cells, use in zip(wording.tool_rows(step), step.tools, strict=True)
        ],
    }


def _chart(ordered: list[float], unit: Callable[[float], str]) -> dict[str, Any]:
    return {"range": wording.range_of(ordered, unit), "bars": histogram.bars(ordered, unit)}


def _data_block(attribute: str, value: Any) -> str:
    # With no "<" left, neither "</script>" nor "<!--" can reach the HTML parser.
    text = as_text(value).replace("<", "\\u003c")
    return f'<script type="application/json" {attribute}>{text}</script>\n'


def _asset(name: str) -> str:
    return (Path(__file__).with_name("assets") / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

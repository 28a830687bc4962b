"""The rows that talkpipe's file readers yield."""

import os
import re
import sys
from typing import Any

_LINE_LABEL = re.compile(r"(.+\.\w+):\d+")
_TABLES = (".csv", ".tsv", ".jsonl")
_READERS_FIELDS = ("content", "source", "id", "title")
_BYTE_ORDER_MARK = "\ufeff"


def is_row(item: Any) -> bool:
    """A reader's own object, or the dict that an earlier step has made of one."""
    if isinstance(item, dict):
        has_fields = all(isinstance(item.get(name), str) for name in _READERS_FIELDS)
        return has_fields and _path_of(item) is not None
    # The module is slow to import, and no row can exist before something else has imported it.
    extraction = sys.modules.get("talkpipe.data.extraction")
    return isinstance(item, getattr(extraction, "ExtractionResult", ()))


def all_columns(row: Any) -> dict[str, Any]:
    """Excel starts a CSV file with a mark, which the reader takes for part of the first name."""
    columns = dict(row)
    for name in [name for name in columns if str(name).startswith(_BYTE_ORDER_MARK)]:
        meant = name[1:].strip('"')
        columns["content"] = columns["content"].replace(name, meant, 1)
        columns = {key: cell for key, cell in columns.items() if key != meant}
        columns = {meant if key == name else key: cell for key, cell in columns.items()}
    return columns


def without_line_labels(row: Any) -> dict[str, Any]:
    """Less the `id` and `title` that the reader makes up for a table with no such column."""
    columns = all_columns(row)
    _drop_line_labels(columns, _path_of(columns))
    return columns


def _drop_line_labels(columns: dict[str, Any], path: str | None) -> None:
    if (label := _LINE_LABEL.fullmatch(columns["id"])) and label[1] == path:
        del columns["id"]
    title = _LINE_LABEL.fullmatch(columns["title"])
    if title and (title[1] == os.path.basename(path) if path else title[1].endswith(_TABLES)):
        del columns["title"]


def own_columns(row: Any) -> dict[str, Any]:
    """A table row less what the reader made up: its path, its line number and a copy of itself.

    Those would cost tokens, and make a moved file or an inserted line look like new items.
    """
    columns = all_columns(row)
    path = _path_of(columns)
    _drop_line_labels(columns, path)
    for name in ("source", "id"):  # a whole document's id is its path too
        if path and columns.get(name) == path:
            del columns[name]
    # A later step finds more columns than the reader's copy has.
    uncovered = f"{columns['content']}, "
    for name, cell in columns.items():
        if name != "content":
            uncovered = uncovered.replace(f"{name}: {cell}, ", "", 1)
    if not uncovered:
        del columns["content"]
    return columns


def _path_of(columns: dict[str, Any]) -> str | None:
    label = _LINE_LABEL.fullmatch(columns["id"])
    paths = (label[1] if label else "", columns["source"])
    return next((path for path in paths if os.path.isabs(path) and os.path.isfile(path)), None)

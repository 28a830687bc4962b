"""The row objects that talkpipe's file readers yield."""

import os
import re
import sys
from typing import Any

_LINE_LABEL = re.compile(r"(.+\.\w+):\d+")
_TABLES = (".csv", ".tsv", ".jsonl")


def is_row(item: Any) -> bool:
    # The module is slow to import, and no row can exist before something else has imported it.
    extraction = sys.modules.get("talkpipe.data.extraction")
    return isinstance(item, getattr(extraction, "ExtractionResult", ()))


def own_columns(row: Any) -> dict[str, Any]:
    """A table row less what the reader made up: its path, its line number and a copy of itself.

    Those would cost tokens, and make a moved file or an inserted line look like new items.
    """
    columns = dict(row)
    label = _LINE_LABEL.fullmatch(row.id)
    if label and os.path.isabs(label[1]) and os.path.isfile(label[1]):
        path = label[1]
        del columns["id"]
    else:
        path = row.source if os.path.isabs(row.source) and os.path.isfile(row.source) else None
    if row.source == path:
        del columns["source"]
    if row.id == path:  # a whole document, whose title is its file's name
        del columns["id"]
    title = _LINE_LABEL.fullmatch(row.title)
    if title and (title[1] == os.path.basename(path) if path else title[1].endswith(_TABLES)):
        del columns["title"]
    cells = [f"{name}: {value}" for name, value in columns.items() if name != "content"]
    if len(", ".join(cells)) == len(row.content) and all(cell in row.content for cell in cells):
        del columns["content"]
    return columns

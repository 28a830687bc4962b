"""Recognises our own SQLite files, so that file tools can leave them alone."""

import os
import re
from pathlib import Path

# SQLite's `application_id`, which sits at bytes 68 to 72 of the file.
JOURNAL_ID = int.from_bytes(b"TPAj")
MEMORY_ID = int.from_bytes(b"TPAm")
_SIDECAR = re.compile(r"-(wal|shm|journal|lock(-\w+)?)$")

_named: set[str] = set()


def note_store(path: Path) -> None:
    _named.add(os.path.realpath(path))


def is_store_file(path: Path) -> bool:
    """Whether this is a journal or chat memory, or one of the files that SQLite keeps beside it."""
    main = _SIDECAR.sub("", os.path.realpath(path))
    # Known files are matched by name: closing a second handle would drop SQLite's locks.
    if main in _named:
        return True
    if not os.path.isfile(main):
        return False
    try:
        with open(main, "rb") as file:
            header = file.read(72)
    except OSError:
        return False
    return header.startswith(b"SQLite") and int.from_bytes(header[68:]) in (JOURNAL_ID, MEMORY_ID)

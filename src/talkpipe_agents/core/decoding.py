"""Bytes to text."""

import math

# Strictest first. Judging by how the text looks garbles short files, such as one that holds "25°C".
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode_text(data: bytes) -> str:
    """Reads UTF-8, UTF-16 with a BOM, or Windows-1252, and drops a BOM. Else a `ValueError`."""
    from charset_normalizer import from_bytes

    matches = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    best = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    text = str(best)
    # A log may hold a stray NUL; binary data is full of them.
    if best is None or text.count("\0") > 1 + len(text) // 100:
        raise ValueError("it is not text in UTF-8, UTF-16 with a byte order mark, or Windows-1252")
    return text.removeprefix("\ufeff")

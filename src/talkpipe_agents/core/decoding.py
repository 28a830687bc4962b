"""Bytes to text."""

# Open detection garbles short files, so the choice is among the encodings that people's files have.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def decode_text(data: bytes) -> str:
    """Reads UTF-8, UTF-16 or Windows-1252 and drops a BOM. Anything else is a `ValueError`."""
    from charset_normalizer import from_bytes

    match = from_bytes(data, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise ValueError("it is not UTF-8, UTF-16 or Windows-1252 text")
    return str(match).removeprefix("\ufeff")

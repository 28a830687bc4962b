"""Binary content, which a journal stores once, under its digest."""

import dataclasses
import hashlib
from typing import Any

_INSERT = "INSERT OR IGNORE INTO attachments VALUES (?, ?)"
# The keys under which Strands' blocks hold bytes.
BINARY_KEYS = ("redactedContent", "bytes")


class Attachments:
    """Collects the bytes that have been taken out of values, until they are written."""

    def __init__(self) -> None:
        self.pending: dict[str, bytes] = {}

    def taken_out(self, value: Any) -> Any:
        if isinstance(value, bytes):
            digest = f"sha256:{hashlib.sha256(value).hexdigest()}"
            self.pending[digest] = value
            return {"attachment": digest}
        if dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, dict):
            return {key: self.taken_out(part) for key, part in value.items()}
        return list(map(self.taken_out, value)) if isinstance(value, list | tuple) else value

    def to_insert(self) -> tuple[str, list[tuple[str, bytes]]]:
        rows, self.pending = list(self.pending.items()), {}
        return _INSERT, rows

"""Values as the JSON text that we store. No known credential gets through."""

import base64
import json
from typing import Any

from pydantic_core import to_json

from talkpipe_agents.core.secrets import scrub


def stored(value: Any) -> str:
    return scrub(to_json(value, bytes_mode="base64", fallback=str, inf_nan_mode="null").decode())


def restored(text: str) -> Any:
    return json.loads(text, object_hook=_with_bytes if '"redactedContent"' in text else None)


def _with_bytes(block: dict[str, Any]) -> dict[str, Any]:
    """A provider's redacted reasoning is the only binary part of a message."""
    if block.keys() <= {"redactedContent", "providerData"} and "redactedContent" in block:
        block["redactedContent"] = base64.urlsafe_b64decode(block["redactedContent"])
    return block

"""Values as the JSON text that we store. No known credential gets through.

A credential is stored as a tag that cannot be turned back. A later run that knows the same
credential puts it in again, so that a resumed call has exactly the arguments that were approved.
"""

import base64
import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from talkpipe_agents.core.data import plain_data
from talkpipe_agents.core.secrets import known_secrets

TAG_START = "[secret:"


def stored(value: Any) -> str:
    text = to_json(value, bytes_mode="base64", fallback=plain_data, inf_nan_mode="null").decode()
    if any(secret in text for secret in known_secrets()):
        swaps = [(secret, _tag(secret)) for secret in known_secrets()]
        return to_json(_in_strings(json.loads(text), functools.partial(_swapped, swaps))).decode()
    return text


def restored(text: str) -> Any:
    value = json.loads(text, object_hook=_with_bytes if '"redactedContent"' in text else None)
    if TAG_START not in text:
        return value
    swaps = [(_tag(secret), secret) for secret in known_secrets()]
    return _in_strings(value, functools.partial(_swapped, swaps))


@functools.cache
def _tag(secret: str) -> str:
    # Slow to compute, and so short that many passwords share each tag.
    digest = hashlib.pbkdf2_hmac("sha256", ascii(secret).encode(), b"talkpipe-agents", 10_000)
    return f"{TAG_START}{digest.hex()[:6]}]"


def _swapped(swaps: list[tuple[str, str]], text: str) -> str:
    for old, new in swaps:
        text = text.replace(old, new)
    return text


def _in_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _in_strings(part, change) for key, part in value.items()}
    if isinstance(value, list):
        return [_in_strings(part, change) for part in value]
    return change(value) if isinstance(value, str) else value


def _with_bytes(block: dict[str, Any]) -> dict[str, Any]:
    """A provider's redacted reasoning is the only binary part of a message."""
    if block.keys() <= {"redactedContent", "providerData"} and "redactedContent" in block:
        block["redactedContent"] = base64.urlsafe_b64decode(block["redactedContent"])
    return block

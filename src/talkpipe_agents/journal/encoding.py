"""Values as the JSON text that we store. No known credential gets through.

A credential is stored as a tag that cannot be turned back. A later run that knows the same
credential puts it in again, so that a resumed call has exactly the arguments that were approved.
"""

import base64
import functools
import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from talkpipe_agents.core.data import plain_data
from talkpipe_agents.core.secrets import known_secrets, secrets_hidden_in_data
from talkpipe_agents.core.text import in_strings
from talkpipe_agents.journal.attachments import BINARY_KEYS, Attachments

TAG_START = "[secret:"
_BINARY = re.compile("|".join(f'"{key}":' for key in BINARY_KEYS))


def stored(value: Any, attachments: Attachments | None = None) -> str:
    """Bytes go to `attachments` or, with none, into the text."""
    text = _as_json(value)
    if attachments and _BINARY.search(text):
        text = _as_json(attachments.taken_out(value))
    if any(secret in text for secret in secrets_hidden_in_data()):
        swaps = [(secret, _tag(secret)) for secret in secrets_hidden_in_data()]
        return _as_json(in_strings(json.loads(text), functools.partial(_swapped, swaps)))
    return text


def restored(text: str, fetch: Callable[[str], bytes | None] | None = None) -> Any:
    """`fetch` gives an attachment by its digest."""
    has_bytes = _BINARY.search(text)
    value = json.loads(
        text, object_hook=functools.partial(_with_bytes, fetch) if has_bytes else None
    )
    if TAG_START not in text:
        return value
    # Format 1 had tags for all of them.
    swaps = [(_tag(secret), secret) for secret in known_secrets()]
    return in_strings(value, functools.partial(_swapped, swaps))


def _as_json(value: Any) -> str:
    return to_json(value, bytes_mode="base64", fallback=plain_data, inf_nan_mode="null").decode()


@functools.cache
def _tag(secret: str) -> str:
    # Slow to compute, and so short that many passwords share each tag.
    digest = hashlib.pbkdf2_hmac("sha256", ascii(secret).encode(), b"talkpipe-agents", 10_000)
    return f"{TAG_START}{digest.hex()[:6]}]"


def _swapped(swaps: list[tuple[str, str]], text: str) -> str:
    for old, new in swaps:
        text = text.replace(old, new)
    return text


def _with_bytes(fetch: Callable[[str], bytes | None] | None, block: dict[str, Any]) -> Any:
    for key in BINARY_KEYS:
        part = block.get(key)
        if fetch and isinstance(part, dict) and isinstance(part.get("attachment"), str):
            block[key] = fetch(part["attachment"]) or part
    inline = block.get("redactedContent")
    if isinstance(inline, str) and block.keys() <= {"redactedContent", "providerData"}:
        block["redactedContent"] = base64.urlsafe_b64decode(inline)
    return block

"""What a server or a command sends back, bounded in size."""

import contextlib
from typing import Any, Protocol

import rapidjson

from talkpipe_agents.core.text import as_text

MOST_RESULT_BYTES = 4 * 2**20
MOST_MANUAL_BYTES = 32 * 2**20
# As a float, a long amount would reach the model rounded.
_ALL_DIGITS = rapidjson.NM_DECIMAL


class Stream(Protocol):
    async def read(self, n: int, /) -> bytes: ...


async def read_capped(stream: Stream, most: int) -> tuple[bytes, bool]:
    """The first bytes, and whether they are all that there is."""
    data = bytearray()
    while len(data) <= most and (chunk := await stream.read(2**16)):
        data += chunk
    return bytes(data[:most]), len(data) <= most


def result_of(text: str, is_whole: bool) -> Any:
    """JSON as data, which post-processors can filter and which is sent on without its spaces."""
    if not is_whole:
        # First, because the gate clips the end.
        return f"[cut: only the first {MOST_RESULT_BYTES // 2**20} MB were read]\n{text}"
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return rapidjson.loads(text, number_mode=_ALL_DIGITS)
    return text


def text_of(result: Any) -> str:
    if isinstance(result, str):
        return as_text(result)
    return rapidjson.dumps(result, ensure_ascii=False, number_mode=_ALL_DIGITS, default=str)

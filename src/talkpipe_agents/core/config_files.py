"""A setting that is given as a mapping, as JSON text or as the path of a file."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from talkpipe_agents.core.decoding import decode_text
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import one_line

Pairs = list[tuple[Any, Any]]

_MOST_BYTES = 32 * 2**20


def absolute(path: str | Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()


def read_text(path: Path, what: str) -> str:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a file")
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError("it is larger than 32 MB")
        return decode_text(path.read_bytes())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SetupError(
            f"Cannot read {what} from {one_line(str(path))}: {reason}. Check the path."
        ) from None


def load_mapping(given: Any, what: str) -> tuple[dict[str, Any], Path]:
    """The mapping, and the folder that paths in it are relative to."""
    folder, origin = Path.cwd(), what
    if isinstance(given, Path) or (isinstance(given, str) and given.lstrip()[:1] not in "{["):
        path = absolute(given)
        given, folder, origin = read_text(path, what), path.parent, f"{what} ({path})"
    if isinstance(given, str):
        try:
            given = parse_typed_json(given, _without_repeats)
        except (ValueError, RecursionError) as error:
            raise SetupError(
                f"{origin} is not valid JSON: {error}. JSON has straight double quotes, and "
                "a backslash is written twice."
            ) from None
    if not isinstance(given, Mapping):
        raise SetupError(f"{origin} must be a JSON object, not a {type(given).__name__}.")
    return dict(given), folder


def parse_typed_json(text: str, make_object: Callable[[Pairs], dict[str, Any]]) -> Any:
    """JSON as people type it and editors allow it: with comments and trailing commas."""
    import rapidjson

    class Decoder(rapidjson.Decoder):
        def start_object(self) -> Pairs:
            return []

        def end_object(self, pairs: Pairs) -> dict[str, Any]:
            return make_object(pairs)

    def as_line(offset: re.Match[str]) -> str:
        return f"at line {len(text.encode()[: int(offset[1]) + 1].splitlines())}"

    try:
        return Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text)
    except rapidjson.JSONDecodeError as error:
        raise ValueError(re.sub(r"at offset (\d+)", as_line, str(error)).rstrip(".")) from None


def _without_repeats(pairs: Pairs) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key '{one_line(key, 80)}' appears twice")
        mapping[key] = value
    return mapping

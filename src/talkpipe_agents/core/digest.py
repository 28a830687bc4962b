"""Short, stable digests of values."""

import hashlib
import json
from typing import Any

from pydantic_core import to_jsonable_python


def digest(value: Any) -> str:
    """The first 128 bits of the SHA-256 of its JSON, with sorted keys."""
    plain = to_jsonable_python(value, fallback=lambda odd: type(odd).__name__)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]

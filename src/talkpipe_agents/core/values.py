"""The kinds of value that settings take. Chatterlang's loose ones are coerced here, once."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import one_line


def _no_true(value: Any) -> Any:
    if value is True:
        raise ValueError("expected a number")
    return value


def _off_is_zero(value: Any) -> Any:
    return 0 if value is None else _no_true(value)


def _from_json(value: Any) -> Any:
    if not isinstance(value, str):
        return {} if value is None else value
    try:
        return json.loads(value.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"expected a mapping or its JSON text ({error})") from None


def _many(value: Any) -> Any:
    """A list; or, as `$config` gives them, JSON text or names with commas between them."""
    if isinstance(value, str):
        if value.lstrip().startswith("["):
            return _from_json(value)
        return [part.strip() for part in value.split(",") if part.strip()]
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return () if value is None else value if isinstance(value, list | tuple) else [value]


def _not_async(value: Any) -> Any:
    if inspect.iscoroutinefunction(value):
        raise ValueError("expected a plain function, as nothing would await an async one")
    return value


def _blank_is_none(value: Any) -> Any:
    return None if isinstance(value, str) and not value.strip() else value


JsonText = BeforeValidator(_from_json)
ListText = BeforeValidator(_many)
BlankIsNone = BeforeValidator(_blank_is_none)
NotAsync = BeforeValidator(_not_async)

Cap = Annotated[int, Field(ge=0), BeforeValidator(_off_is_zero)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_off_is_zero)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_no_true)]
Text = Annotated[str | None, BlankIsNone]
Name = Annotated[str, BeforeValidator(lambda value: str(value or ""))]
Location = Annotated[Path | None, BlankIsNone]
Names = Annotated[tuple[str, ...], ListText]
Many = Annotated[tuple[Any, ...], ListText]
Callback = Callable[..., object]


def bad_value(name: str, value: Any, error: ValidationError) -> SetupError:
    # Mappings are left out, as they may hold credentials.
    plain = isinstance(value, int | float | str) and "{" not in str(value)
    shown = f"={one_line(repr(value), 80)}" if plain else ""
    reason = error.errors()[0]["msg"].removeprefix("Value error, ")
    return SetupError(f"Bad value for {name}{shown}: {reason}.")

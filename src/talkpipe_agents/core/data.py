"""The values of data libraries as plain data. Their own text leaves rows and characters out."""

import math
from typing import Any

_LIST_METHODS = ("to_dicts", "to_pylist", "to_list", "tolist")  # polars, Arrow, pandas, NumPy


def is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def has_own_text(value: Any) -> bool:
    return str(value) != object.__repr__(value)


def as_record(value: Any) -> dict[Any, Any] | None:
    """A dict of a value that has keys without being a mapping: a pandas Series, a database row."""
    if not hasattr(type(value), "keys") or hasattr(type(value), "columns"):
        return None
    keys = list(value.keys())
    if len(set(keys)) < len(keys):
        return None
    return {key: None if is_missing(cell := value[key]) else cell for key in keys}


def as_collection(value: Any) -> Any:
    """A table as a list of rows, a row as a dict, an array as a list. None for other kinds."""
    if hasattr(type(value), "iterrows"):
        is_numbered = value.index.name is None and value.index.dtype.kind == "i"
        table = value if is_numbered else value.reset_index(allow_duplicates=True)
        return [as_record(row) or list(row) for _, row in table.astype(object).iterrows()]
    if (record := as_record(value)) is not None:
        return record
    method = next((name for name in _LIST_METHODS if hasattr(type(value), name)), None)
    return getattr(value, method)() if method else None


def plain_data(value: Any) -> Any:
    """What JSON can hold of a value that pydantic does not know."""
    if is_missing(value):
        return None
    if (collection := as_collection(value)) is not None:
        return collection
    if has_own_text(value):
        return str(value)
    attributes = getattr(value, "__dict__", {})
    public = {name: part for name, part in attributes.items() if not name.startswith("_")}
    return public or f"<{type(value).__name__}>"

"""The values of data libraries as plain data. Their own text leaves rows and characters out."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

_LIST_METHODS = ("to_dicts", "to_pylist", "to_list", "tolist")  # polars, Arrow, pandas, NumPy
# Having keys is not enough: those of an email are only its headers.
_ROW_CLASSES = ("Series", "Row", "Record")


def is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def plain_number(value: Any) -> Any:
    """A spreadsheet gives 130.0 for 130."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def has_own_text(value: Any) -> bool:
    return str(value) != object.__repr__(value)


def is_record(value: Any) -> bool:
    """Whether `dict` can take it: a mapping, a pandas Series or a database row."""
    kind = type(value)
    return isinstance(value, Mapping) or (kind.__name__ in _ROW_CLASSES and hasattr(kind, "keys"))


def as_collection(value: Any) -> Any:
    """A table as a list of rows, a row as a dict, an array as a list. None for other kinds."""
    if hasattr(type(value), "iterrows"):
        is_numbered = value.index.name is None and list(value.index) == list(range(len(value)))
        table = value if is_numbered else value.reset_index(allow_duplicates=True)
        return [_labelled(table.columns, row) for row in table.itertuples(index=False, name=None)]
    if is_record(value):
        return _labelled(value.keys(), value.values() if isinstance(value, Mapping) else value)
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        value = value.astype(str)  # or NumPy's times would come as counts of nanoseconds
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


def _labelled(labels: Iterable[Any], cells: Iterable[Any]) -> Any:
    """A dict; or pairs where a label comes twice, as after a join."""
    pairs = [(label, _cell(cell)) for label, cell in zip(labels, cells, strict=True)]
    return record if len(record := dict(pairs)) == len(pairs) else pairs


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if is_missing(value) else value

"""Where an item's prompt comes from, and where its answer goes."""

import copy
import dataclasses
import re
from collections.abc import Mapping, Sequence, Set
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from talkpipe_agents.batch.rows import all_columns, is_row, own_columns, without_line_labels
from talkpipe_agents.core.content import Content
from talkpipe_agents.core.data import (
    as_collection,
    has_own_text,
    is_missing,
    is_record,
    plain_data,
    plain_number,
)
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.text import as_text, listing, one_line

_MISSING = object()
_STRUCTURES = (Mapping, Set, list, tuple, BaseModel)


class Fields:
    def __init__(self, spec: Spec) -> None:
        self.field, self.set_as, self.record_as = spec.field, spec.set_as, spec.record_as
        if self.set_as is None and (self.record_as or spec.on_error == "keep"):
            needs = "record_as" if self.record_as else 'on_error="keep"'
            raise SetupError(f"{needs} needs `set_as`: without it only the bare answer flows on.")
        if self.set_as and self.set_as == self.record_as:
            raise SetupError(f"set_as and record_as are both '{self.set_as}'. Rename one.")

    def subject(self, item: Any) -> Any:
        """The part of the item that the step works on."""
        if self.field in (None, "_"):
            return own_columns(item) if is_row(item) else item
        return required(item, str(self.field))

    def blank_copy(self, item: Any) -> Any:
        """The item as it will flow on. Making it first means that no answer is paid for in vain."""
        if self.set_as is None:
            return None
        if is_row(item):
            return all_columns(item)
        if not isinstance(item, dict) and is_record(item):
            return dict(item)
        name = self.set_as
        try:
            duplicate = copy.copy(item)
            if duplicate is item:
                raise TypeError("it cannot be copied")
            for name in filter(None, (self.set_as, self.record_as)):
                _set(duplicate, name, None)
        except (AttributeError, TypeError, ValueError):
            raise _bad(item, f"'{name}' cannot be set on it", "Send the step dicts") from None
        return duplicate

    def output(self, item: Any, duplicate: Any, outcome: Outcome) -> Any:
        if self.set_as is None:
            return outcome.value
        value = outcome.value
        # A row leaves as plain data throughout, so that `dumpsJsonl` can write it.
        if is_row(item) and not isinstance(value, str):
            value = to_jsonable_python(value, fallback=str)
        _set(duplicate, self.set_as, value)
        if self.record_as:
            _set(duplicate, self.record_as, outcome.record())
        return duplicate


def content_of(subject: Any) -> Content:
    return [{"text": _prompt_of(subject)}]


def _prompt_of(subject: Any) -> str:
    if isinstance(subject, bytes | bytearray):
        raise Stop(StopReason.BAD_ITEM, "Its prompt is bytes. Decode them to text first.")
    if _is_blank(subject):
        raise Stop(StopReason.BAD_ITEM, "It is blank, so there is nothing to ask. Leave it out.")
    if isinstance(subject, str):
        return as_text(subject)
    if isinstance(subject, _STRUCTURES) or dataclasses.is_dataclass(subject):
        try:
            return as_text(_steady(subject))
        except RecursionError:
            raise Stop(
                StopReason.BAD_ITEM, "It nests too deeply. Pick a part with `field`."
            ) from None
    if (collection := as_collection(subject)) is not None:
        return as_text(collection)
    if not has_own_text(subject):
        raise _bad(subject, "It has no text to send", "Name one with `field`")
    return as_text(str(subject))


def key_of(item: Any, fields: Sequence[str]) -> dict[str, str] | None:
    """As text, so that a file which is saved in another format keeps its keys."""
    values = {name: plain_number(required(item, name)) for name in fields}
    texts = ((name, _prompt_of(value).strip()) for name, value in sorted(values.items()))
    # pandas saves a column of whole numbers as 130.0 once it has a gap.
    return {name: re.sub(r"^(-?\d+)\.0+$", r"\1", text) for name, text in texts} or None


def whole_record(item: Any) -> Any:
    """As JSON data that is the same in every process."""
    record = own_columns(item) if is_row(item) else item
    try:
        return to_jsonable_python(_steady(record), bytes_mode="base64", fallback=plain_data)
    except (PydanticSerializationError, RecursionError, ValueError):
        return str(record)


def _steady(value: Any) -> Any:
    """Sets in a fixed order, so that an item has the same prompt in every process."""
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, BaseModel):
        return _steady(value.model_dump())
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _steady(part) for key, part in value.items()}
    if isinstance(value, Set):
        return sorted(map(_steady, value), key=as_text)
    return [_steady(part) for part in value] if isinstance(value, list | tuple) else value


def required(item: Any, path: str) -> Any:
    """A field's value. Keys come before attributes, and a whole key before a dotted path."""
    value = _part(item, path)
    if value is _MISSING and "." in path:
        value = item
        for step in path.split("."):
            value = value if value is _MISSING else _part(value, step)
    if value is _MISSING:
        raise _bad(item, f"It has no field '{one_line(path, 80)}'", "Name one of those")
    if _is_blank(value):
        fix = 'Filter such items out, or use on_error="skip"'
        raise _bad(item, f"Its field '{one_line(path, 80)}' is blank", fix)
    return value


def _part(value: Any, name: str) -> Any:
    if is_row(value):
        value = without_line_labels(value) if name in ("id", "title") else all_columns(value)
    if isinstance(value, Mapping):
        if name in value:
            return value[name]
    elif is_record(value):
        return dict(value).get(name, _MISSING)
    elif isinstance(value, BaseModel) and name in (value.model_extra or ()):
        return (value.model_extra or {})[name]
    elif isinstance(value, Sequence) and not isinstance(value, str) and name.isdecimal():
        return value[int(name)] if int(name) < len(value) else _MISSING
    found = getattr(value, name, _MISSING)
    return _MISSING if callable(found) else found


def _set(item: Any, name: str, value: Any) -> None:
    if isinstance(item, dict):
        item[name] = value
    else:
        setattr(item, name, value)


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return is_missing(value)


def _bad(item: Any, problem: str, fix: str) -> Stop:
    if is_row(item):
        names = list(without_line_labels(item))
    elif isinstance(item, BaseModel) or is_record(item):
        names = list(dict(item))
    else:
        names = [*getattr(item, "_fields", ()), *getattr(item, "__dict__", ())]
        names += (
            (f.name for f in dataclasses.fields(item) if f.name not in names)
            if dataclasses.is_dataclass(item)
            else ()
        )
    has = f"its fields are: {listing(names)}" if names else "it has no fields"
    return Stop(StopReason.BAD_ITEM, f"{problem}. It is a {type(item).__name__}, and {has}. {fix}.")

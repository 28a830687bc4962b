"""`bind`: arguments, or fields inside them, that come from the item and not from the model."""

import contextlib
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from talkpipe_agents.core.data import plain_data
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import BoundValues
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.text import one_line, unknown_name
from talkpipe_agents.tools.schemas import Schema, decode_quoted, json_types, without_null
from talkpipe_agents.tools.tool import Arguments, BadArguments, Tool

Path = tuple[str, ...]

_FROM_TEXT: dict[str, TypeAdapter[Any]] = {
    "integer": TypeAdapter(int),
    "boolean": TypeAdapter(bool),
}


class Binding:
    """One tool's bound places. `schema` is what is left for the model to fill in."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._places: dict[Path, tuple[str, Schema]] = {}
        self.schema = {"type": "object", "properties": {}, "required": [], **tool.schema}

    def add(self, key: str, place: str) -> None:
        path: Path = ()
        part = self.schema
        while place:
            fields = without_null(part).get("properties", {})
            name = place if place in fields else place.partition(".")[0]
            if name not in fields:
                kind = f"field of {'.'.join(path)}" if path else "argument"
                raise SetupError(f"In bind key '{key}': {unknown_name(kind, name, fields)}")
            path, part, place = (*path, name), fields[name], place[len(name) + 1 :]
        if not path:
            raise SetupError(f"The bind key '{key}' names no argument. Write 'tool.argument'.")
        self._places[path] = key, part
        self.schema = _without(self.schema, path)

    def values_of(self, by_key: Mapping[str, Any]) -> BoundValues:
        """They are checked here, before any model call."""
        bound = {path: _fitted(by_key[key], part) for path, (key, part) in self._places.items()}
        try:
            self._tool.check(with_bound({}, bound))
        except BadArguments as error:
            for where, problem in error.problems:
                for path in (path for path in bound if where[: len(path)] == path):
                    what = f"{one_line(repr(bound[path]), 80)} for '{self._places[path][0]}'"
                    message = f"Its value {what} does not fit: {one_line(problem)}."
                    raise Stop(StopReason.BAD_ITEM, message) from None
        return bound


def with_bound(arguments: Arguments, bound: BoundValues) -> Arguments:
    """A copy with the item's values in it. A model that gives one itself is refused."""
    whole = dict(arguments)
    for path, value in bound.items():
        holder = whole
        for depth, name in enumerate(path[:-1], 1):
            if not isinstance(inner := holder.get(name, {}), dict):
                raise BadArguments([(path[:depth], "it must be an object")])
            holder[name] = dict(inner)
            holder = holder[name]
        # Some servers read a body's keys in any case.
        if path[-1] in holder or (path[1:] and path[-1].casefold() in map(str.casefold, holder)):
            raise BadArguments([(path, "no such argument")])
        holder[path[-1]] = value
    return whole


def _without(schema: Schema, path: Path) -> Schema:
    schema = without_null(schema)
    name, fields = path[0], dict(schema["properties"])
    if path[1:]:
        return {**schema, "properties": fields | {name: _without(fields[name], path[1:])}}
    del fields[name]
    required = [other for other in schema.get("required", ()) if other != name]
    return {**schema, "properties": fields, "required": required}


def _fitted(value: Any, schema: Schema) -> Any:
    """A record's id may be a number where the tool takes text, and every CSV cell is text."""
    value = to_jsonable_python(value, fallback=plain_data)
    wanted = json_types(schema) - {"null"}
    if wanted == {"string"} and type(value) is int:
        return str(value)
    if isinstance(value, str) and len(wanted) == 1 and (kind := _FROM_TEXT.get(wanted.pop())):
        with contextlib.suppress(ValidationError):
            return kind.validate_python(value)
    return decode_quoted({"": value}, {"properties": {"": schema}})[""]

"""Checks values against JSON Schemas, in a time that no value can blow up."""

import copy
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import as_text, one_line
from talkpipe_agents.tools.schemas import Schema, resolve_pointer
from talkpipe_agents.tools.tool import BadArguments

# Where a union's options all lead back to it, each level of a value multiplies the ways to try.
_MOST_WAYS_EXPLAINED = 1000
_MOST_WAYS_TRIED = 200_000


def validator_for(schema: Schema) -> Any:
    """It never fetches a `$ref`. Raises `jsonschema_rs.ValidationError` for an invalid schema."""
    known = str(schema.get("$schema", "")).startswith(("http://json-schema", "https://json-schema"))
    plain = schema if known else {key: part for key, part in schema.items() if key != "$schema"}
    return jsonschema_rs.validator_for(plain, validate_formats=True, offline=True)


def schema_checker(schema: Schema) -> Callable[[Any], Any]:
    """A check that returns its value, or raises `BadArguments`."""
    return _Checker(schema)


def deep_union_guard(schema: Schema) -> Callable[[Any], None]:
    """Goes before pydantic, which tries every option of a union with no discriminator in full."""
    return _Guard(schema, _most_branches(schema, ("anyOf",)))


@dataclass(frozen=True)
class _Checker:
    """Built on first use, as a catalogue may have a thousand; and it pickles as its schema."""

    schema: Schema

    @functools.cached_property
    def _validator(self) -> Any:
        """Leaves out what is invalid in a server's schema. The server checks that itself."""
        schema = self.schema
        while True:
            try:
                return validator_for(schema)
            except jsonschema_rs.ValidationError as error:
                schema = _without_keyword(schema, error.instance_path)

    def __call__(self, value: Any) -> Any:
        if self._validator.is_valid(value):
            return value
        branches = _most_branches(self.schema, ("anyOf", "oneOf"))
        if branches ** _depth(value) > _MOST_WAYS_EXPLAINED:
            raise BadArguments([((), "some nested part of it fits none of its options")])
        errors = self._validator.iter_errors(value)
        raise BadArguments([(tuple(e.instance_path), one_line(e.message)) for e in errors])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Checker, (self.schema,)


class _Guard:
    def __init__(self, schema: Schema, branches: int) -> None:
        self._check = _Checker(schema)
        self._branches = branches

    def __call__(self, value: Any) -> None:
        ways = self._branches ** _depth(value) if self._branches > 1 else 1
        if ways > _MOST_WAYS_TRIED:
            raise BadArguments([((), "it nests too deeply for a union with no discriminator")])
        if ways > _MOST_WAYS_EXPLAINED:
            self._check(value)


def _without_keyword(schema: Schema, path: list[Any]) -> Schema:
    while path and not isinstance(path[-1], str):
        path = path[:-1]
    if not path:  # no one place is at fault, so only the names are checked
        return {
            "properties": dict.fromkeys(schema.get("properties", ()), True),
            "required": schema.get("required", []),
            "additionalProperties": schema.get("additionalProperties") is not False,
        }
    holder = rest = copy.deepcopy(schema)
    for step in path[:-1]:
        holder = holder[step]
    if path[-2:-1] == ["properties"] and holder[path[-1]] is not True:
        holder[path[-1]] = True  # the argument is still allowed
    else:
        del holder[path[-1]]
    return rest


def _depth(value: Any) -> int:
    """How many objects nest."""
    if isinstance(value, dict):
        return 1 + max(map(_depth, value.values()), default=0)
    return max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _most_branches(schema: Schema, keywords: tuple[str, ...]) -> int:
    """The most options of one union that lead, by the same field, to a schema that recurs."""
    most = 1
    for node in _nodes(schema):
        for options in (node.get(keyword) for keyword in keywords):
            if isinstance(options, list):
                ways = Counter(name for option in options for name in _ways_back(schema, option))
                most = max([most, *ways.values()])
    return most


def _ways_back(schema: Schema, option: Any) -> list[str]:
    try:
        if "$ref" in option:
            option = resolve_pointer(schema, option["$ref"])
        fields = option.get("properties") or {"": option}
        return [name for name, part in fields.items() if '"$ref"' in as_text(part)]
    except (SetupError, TypeError, AttributeError):
        return []


def _nodes(value: Any) -> Iterator[Schema]:
    if isinstance(value, dict):
        yield value
    for part in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        yield from _nodes(part)

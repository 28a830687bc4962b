"""A document's schemas as small, self-contained JSON Schemas that a model can be sent."""

import json
import math
import re
import textwrap
from typing import Any

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import well_formed
from talkpipe_agents.tools.schemas import Schema
from talkpipe_agents.tools.sources.utcp.documents import Document, dereferenced

MOST_SCHEMA_CHARS = 6000
_MOST_DESCRIPTION_CHARS = 300
_MOST_VALUE_CHARS = 80
_MOST_ENUM_CHARS = 3000
_MOST_DEPTH = 8
_MOST_NODES = 1000
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_FORMATS = ("date", "date-time", "email", "uri", "uuid")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")


class _TooLarge(Exception):
    pass


def short_text(text: Any, most: int) -> str:
    return textwrap.shorten(well_formed(str(text or "")[: 4 * most]), most, placeholder="…")


def compact_schema(schema: Any, document: Document) -> tuple[Schema, list[str]]:
    """The deepest form that fits the size bound, and the references that lead nowhere.

    Below that depth, and where a schema contains itself, only the type is kept.
    """
    best = _Compactor(document, math.inf)
    compacted = best.compact(schema, 1)
    for depth in range(2, _MOST_DEPTH + 1):
        if not best.cut_short:
            break
        deeper = _Compactor(document, _MOST_NODES)
        try:
            candidate = deeper.compact(schema, depth)
        except _TooLarge:
            break
        if len(json.dumps(candidate, separators=(",", ":"))) > MOST_SCHEMA_CHARS:
            break
        best, compacted = deeper, candidate
    return compacted, list(best.problems)


class _Compactor:
    def __init__(self, document: Document, most_nodes: float) -> None:
        self._document = document
        self._nodes_left = most_nodes
        self.cut_short = False
        self.problems: dict[str, None] = {}

    def compact(self, given: Any, depth: int, within: frozenset[str] = frozenset()) -> Schema:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise _TooLarge
        references: set[str] = set()
        node = self._merged(given, references)
        schema = _own_keywords(node)
        options = node.get("anyOf") or node.get("oneOf")
        if not (options or node.keys() & {"properties", "items", "additionalProperties"}):
            return schema
        if not depth:
            self.cut_short = True
            return schema
        if isinstance(given, dict) and given.get("$ref") in within:
            return schema
        within |= references
        if isinstance(properties := node.get("properties"), dict):
            schema["properties"] = {
                str(name): self.compact(part, depth - 1, within)
                for name, part in properties.items()
                if not self._merged(part, set()).get("readOnly")
            }
            if isinstance(node.get("required"), list):
                names = dict.fromkeys(map(str, node["required"]))
                if required := [name for name in names if name in schema["properties"]]:
                    schema["required"] = required
        if "items" in node or schema.get("type") == "array":
            schema["items"] = self.compact(node.get("items"), depth - 1, within)
        if isinstance(others := node.get("additionalProperties"), dict):
            schema["additionalProperties"] = self.compact(others, depth - 1, within)
        elif others is False and not options and "patternProperties" not in node:
            schema["additionalProperties"] = False
        if isinstance(options, list):
            parts = [self.compact(option, depth - 1, within) for option in options]
            schema = _any_of(parts + [{"type": "null"}] * bool(node.get("nullable"))) | schema
        return schema

    def _merged(self, node: Any, references: set[str]) -> Schema:
        """The node with its `$ref` and `allOf` folded in."""
        if isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
            if reference in references:
                return {}
            references.add(reference)
        try:
            node = dereferenced(self._document, node)
        except SetupError as problem:
            self.problems[str(problem)] = None
            return {}
        if not isinstance(node, dict):
            return {}
        # A manual that utcp wrote spells out every unused keyword, `const` too, as null.
        own = {key: value for key, value in node.items() if value is not None}
        if not isinstance(own.get("allOf"), list):
            return own
        merged: Schema = {}
        for part in [*(self._merged(part, references) for part in own["allOf"]), own]:
            for key, value in part.items():
                if key == "properties" and isinstance(value, dict):
                    value = merged.get(key, {}) | value
                elif key == "required":
                    value = merged.get(key, []) + (value if isinstance(value, list) else [])
                merged[key] = value
        return merged


def _own_keywords(node: Schema) -> Schema:
    """The keywords that hold no other schema, where they are valid and worth their tokens."""
    schema: Schema = {}
    declared = node.get("type", "object" if "properties" in node else [])
    listed = declared if isinstance(declared, list) else [declared]
    nulls = [None] if node.get("nullable") else []
    if types := [
        name for name in _TYPES if name in listed or (listed and nulls and name == "null")
    ]:
        schema["type"] = types[0] if len(types) == 1 else types
    if "array" in types:
        schema["items"] = {}  # OpenAI refuses an array without it
    if description := short_text(node.get("description"), _MOST_DESCRIPTION_CHARS):
        schema["description"] = description
    values: Any = [node["const"]] if "const" in node else node.get("enum")
    if _is_short_list(values, _MOST_ENUM_CHARS):
        # YAML reads an unquoted 1 as a number even where the type is string.
        texts = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
        schema["enum"] = (texts if types == ["string"] else values) + nulls
    if node.get("format") in _FORMATS:
        schema["format"] = node["format"]
    if _is_pattern(node.get("pattern")):
        schema["pattern"] = node["pattern"]
    schema |= {key: node[key] for key in _BOUNDS if type(node.get(key)) in (int, float)}
    schema |= {key: node[key] for key in _COUNTS if type(node.get(key)) is int and node[key] >= 0}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if node.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if node.get("default") is not None and _is_short_list([node["default"]], _MOST_VALUE_CHARS):
        schema["default"] = node["default"]
    elif "enum" not in schema and (example := _example(node)):
        schema["examples"] = example
    return schema


def _example(node: Schema) -> list[Any]:
    examples = node.get("examples")
    if isinstance(examples, dict):
        examples = [entry.get("value") for entry in examples.values() if isinstance(entry, dict)]
    found = [node.get("example"), *(examples if isinstance(examples, list) else [])]
    return [e for e in found if e is not None and _is_short_list([e], _MOST_VALUE_CHARS)][:1]


def _any_of(options: list[Schema]) -> Schema:
    """Never `oneOf`: options that were cut short overlap, and a right value would be refused."""
    if all("enum" in option for option in options):
        values = [value for option in options for value in option["enum"]]
        return {"enum": values} if _is_short_list(values, _MOST_ENUM_CHARS) else {}
    distinct = list({json.dumps(option): option for option in options}.values())
    if not all(distinct):
        return {}
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _is_short_list(values: Any, most_chars: int) -> bool:
    return (
        isinstance(values, list)
        and all(value is None or isinstance(value, str | int | float) for value in values)
        and 2 < len(json.dumps(values)) <= most_chars
    )


def _is_pattern(pattern: Any) -> bool:
    """Documents use JavaScript's dialect, some of which Python cannot compile."""
    try:
        re.compile(pattern)
    except (re.error, TypeError, OverflowError):
        return False
    return True

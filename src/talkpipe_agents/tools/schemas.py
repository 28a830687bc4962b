"""JSON Schemas: making them plain enough for any model."""

import json
import re
from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError
from pydantic_core import from_json

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import listing, one_line
from talkpipe_agents.tools.tool import BadArguments

Schema = dict[str, Any]

MOST_NESTING = 64
_MOST_INLINED_NODES = 2000
_HUGE_EXPONENT = re.compile(r"\d[eE]\+?\d{3}")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_PLAIN_VALUES = ("default", "const", "enum", "examples", "example")


def parse_json(text: str) -> Any:
    """Strict JSON: no NaN, no lone surrogates, bounded nesting. Raises ValueError."""
    value = from_json(text, allow_inf_nan=False)
    if _HUGE_EXPONENT.search(text):
        json.dumps(value, allow_nan=False)  # 1e999 parses as infinity, which this refuses
    if isinstance(value, dict | list) and text.count("[") + text.count("{") > MOST_NESTING:
        level = [value]
        for _ in range(MOST_NESTING):
            containers = (v.values() if isinstance(v, dict) else v for v in level)
            level = [inner for c in containers for inner in c if isinstance(inner, dict | list)]
        if level:
            raise ValueError(f"it nests more than {MOST_NESTING} levels deep")
    return value


def inline_references(schema: Schema) -> Schema:
    """Replace each local `$ref` by its target and drop titles; several servers follow no `$ref`.

    A reference that is recursive, or comes after the size bound, stays, along with its target.
    """
    nodes = 0
    references_remain = False

    def walk(node: Any, open_references: tuple[str, ...], depth: int) -> Any:
        nonlocal nodes, references_remain
        if depth > MOST_NESTING:
            raise SetupError(f"A schema nests more than {MOST_NESTING} levels deep. Flatten it.")
        if isinstance(node, list):
            return [walk(entry, open_references, depth + 1) for entry in node]
        if not isinstance(node, dict):
            return node
        nodes += 1
        if isinstance(reference := node.get("$ref"), str):
            target = resolve_pointer(schema, reference)
            if reference not in open_references and nodes < _MOST_INLINED_NODES:
                beside = {key: value for key, value in node.items() if key != "$ref"}
                return walk({**target, **beside}, (*open_references, reference), depth)
            references_remain = True
        plain: Schema = {}
        for key, value in node.items():
            if key in ("title", "$defs", "definitions", "discriminator"):
                continue
            if key in _NAMED_SCHEMAS and isinstance(value, dict):
                plain[key] = {k: walk(v, open_references, depth + 1) for k, v in value.items()}
            else:
                is_value = key in _PLAIN_VALUES
                plain[key] = value if is_value else walk(value, open_references, depth + 1)
        return plain

    inlined: Schema = walk(schema, ("#",), 0)
    if references_remain:
        inlined.update({key: schema[key] for key in ("$defs", "definitions") if key in schema})
    return inlined


def resolve_pointer(document: Schema, reference: str) -> Schema:
    target: Any = document if reference == "#" or reference.startswith("#/") else None
    for step in reference.split("/")[1:]:
        step = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = dict(enumerate(target)).get(int(step) if step.isdecimal() else -1)
        else:
            target = target.get(step) if isinstance(target, dict) else None
    if not isinstance(target, dict):
        raise SetupError(
            f"The schema refers to '{one_line(reference, 120)}', which is not in it. "
            "Put that definition under $defs and refer to it as '#/$defs/NAME'."
        )
    return target


def json_types(schema: Any) -> set[str]:
    """The types that a schema names; empty where it allows any."""
    if not isinstance(schema, dict):
        return set()
    declared = schema.get("type", [])
    types = {declared} if isinstance(declared, str) else set(declared)
    options = [json_types(option) for option in schema.get("anyOf") or schema.get("oneOf") or ()]
    return types.union(*options) if all(options) else types


def without_null(schema: Schema) -> Schema:
    """The schema of X, from that of `X | None`."""
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    return options[0] if len(options) == 1 and isinstance(options[0], dict) else schema


def decode_quoted(arguments: Schema, schema: Schema) -> Schema:
    """Models quote lists and numbers. Decode such text once, and never for a string parameter."""
    properties = schema.get("properties", {})
    decoded = dict(arguments)
    for name, value in arguments.items():
        if not isinstance(value, str | float):
            continue
        wanted = json_types(properties.get(name))
        if isinstance(value, str) and wanted and "string" not in wanted:
            try:
                value = parse_json(value)
            except ValueError:
                continue
        if isinstance(value, float) and value.is_integer() and "integer" in wanted:
            value = int(value)
        decoded[name] = value
    return decoded


def closed(schema: Schema) -> Schema:
    """An argument schema under which a misspelt name is an error, not a silent default."""
    is_open = schema.get("additionalProperties", False) is not False or any(
        keyword in schema for keyword in ("allOf", "anyOf", "oneOf", "$ref")
    )
    plain = {"type": "object", "properties": {}, **schema}
    return plain if is_open else {**plain, "additionalProperties": False}


def problems_of(error: ValidationError) -> BadArguments:
    return BadArguments([(problem["loc"], problem["msg"]) for problem in error.errors()])


def signature_hint(schema: Schema) -> str:
    """How to call again. In words: shown {"topic": "string"}, a small model sends just that."""
    required, hints = schema.get("required", ()), []
    for name, part in schema.get("properties", {}).items():
        kind = " or ".join(sorted(json_types(part))) or "any type"
        if isinstance(part, dict) and "enum" in part:
            kind = f"one of {listing(map(json.dumps, part['enum']))}"
        hints.append(f"{name} ({kind}{'' if name in required else '; optional'})")
    return f"a JSON object of these arguments: {', '.join(hints)}" if hints else "no arguments: {}"

"""The text of a manual or an OpenAPI document as data."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import yaml

from talkpipe_agents.core.config_files import Pairs, parse_typed_json
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import one_line
from talkpipe_agents.tools.schemas import resolve_pointer

Document = dict[str, Any]

_MOST_REFERENCE_HOPS = 32
_YAML_TAG = "tag:yaml.org,2002:"


class _Object(dict[Any, Any]):
    """Remembers the values that a repeated key has replaced."""

    replaced: Pairs

    def fill(self, pairs: Pairs, inherited: int = 0) -> "_Object":
        self.update(pairs)
        self.replaced = [(key, value) for key, value in pairs[inherited:] if self[key] is not value]
        return self


def every_entry(mapping: Document) -> Pairs:
    """A path that is written twice has the operations of both. Parsers keep only the last."""
    return [*getattr(mapping, "replaced", ()), *mapping.items()]


def _construct_object(loader: Any, node: Any) -> Iterator[Document]:
    yield (mapping := _Object())  # before it is filled, as an alias may point back at it
    own = sum(key.tag != f"{_YAML_TAG}merge" for key, _ in node.value)
    loader.flatten_mapping(node)
    mapping.fill(loader.construct_pairs(node), len(node.value) - own)


# OpenAPI asks for YAML 1.2, in which `no`, `on`, `12:30` and dates are plain text.
_JsonLikeLoader: Any = type("JsonLikeLoader", (yaml.SafeLoader,), {"yaml_implicit_resolvers": {}})
_JsonLikeLoader.add_constructor(f"{_YAML_TAG}map", _construct_object)
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?([0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _JsonLikeLoader.add_implicit_resolver(_YAML_TAG + _tag, re.compile(f"({_pattern})$"), None)


def parse_document(text: str) -> Document:
    try:
        if text.lstrip().startswith(("{", "[", "//", "/*")):
            document = parse_typed_json(text, lambda pairs: _Object().fill(pairs))
        else:
            document = yaml.load(text, _JsonLikeLoader)
    except yaml.MarkedYAMLError as error:
        # Its full message quotes the line, which may hold a credential.
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise _unreadable(f"{error.problem}{line}") from None
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise _unreadable(str(error)) from None
    if not isinstance(document, dict) or not (is_openapi(document) or "tools" in document):
        raise SetupError(
            "It is neither a UTCP manual (with 'tools') nor an OpenAPI document (with 'paths'). "
            "Point the template at the document itself."
        )
    return document


def parse_printed(output: str) -> Document:
    """A command may print a manual, a list of tools or one tool a line, among other lines."""
    values = []
    for texts in ([output], output.splitlines()):
        for text in texts:
            with contextlib.suppress(ValueError, RecursionError):
                values.append(json.loads(text))
        if values:
            break
    tools = []
    for value in values:
        if isinstance(value, dict):
            value = value.get("tools", [value] if "name" in value else [])
        tools += value if isinstance(value, list) else []
    return {"tools": tools} if tools else parse_document(output)


def is_openapi(document: Document) -> bool:
    return not document.keys().isdisjoint(("openapi", "swagger", "paths"))


def dereferenced(document: Document, node: Any) -> Any:
    """What a `$ref` leads to, with the keys written beside it. Any other node as it is."""
    for _ in range(_MOST_REFERENCE_HOPS):
        if not isinstance(node, dict) or not isinstance(reference := node.get("$ref"), str):
            return node
        try:
            target = resolve_pointer(document, unquote(reference))
        except SetupError:
            break
        node = target | {key: value for key, value in node.items() if key != "$ref"}
    raise SetupError(
        f"'{one_line(reference, 120)}' leads to nothing in the document. Define it there, or "
        "bundle a split document into one file."
    )


def _unreadable(problem: str) -> SetupError:
    return SetupError(f"It is not valid JSON or YAML ({one_line(problem)}). Correct the document.")

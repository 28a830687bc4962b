"""`output_format`: telling the model the shape, and holding its answer to it."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jsonschema_rs
from pydantic import BaseModel, PydanticUserError, ValidationError
from strands.types.tools import ToolSpec

from talkpipe_agents.core.config_files import load_mapping
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import as_text, describe, listing, one_line
from talkpipe_agents.tools.checks import deep_union_guard, schema_checker, validator_for
from talkpipe_agents.tools.registry import import_named
from talkpipe_agents.tools.schemas import (
    decode_quoted,
    inline_references,
    parse_json,
    problems_of,
    without_null,
)
from talkpipe_agents.tools.tool import LEGAL_NAME, BadArguments

_FENCED = re.compile(r"```(?:json)?(.*?)```", re.S | re.I)
# Any other word around the JSON may take it back: "an answer would look like", "if", "but".
_INTRODUCING_WORDS = frozenset(
    """a an and answer anything are as below certainly classification course data else extracted
    final following follows for format go here hope helps in information is it json my object of ok
    okay output requested response result s schema sure that the this you your""".split()  # noqa: SIM905
)
# With any of these, the schema itself says what becomes of other keys.
_OPENING_KEYWORDS = {"additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "if"}
_SHAPING_KEYWORDS = {"type", "properties", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}


class TypedOutput:
    def __init__(self, given: Any) -> None:
        if isinstance(given, str) and re.fullmatch(r"[\w.]+:[\w.]+", given):
            given = import_named(given, "output_format")
        self._model: type[BaseModel] | None = None
        if isinstance(given, type) and issubclass(given, BaseModel):
            self._model = given
            try:
                schema = given.model_json_schema()
            except PydanticUserError as error:
                raise SetupError(
                    f"output_format has no JSON Schema: {one_line(error.message)}"
                ) from None
            self._guard = deep_union_guard(schema)
        elif isinstance(given, str | Path | Mapping):
            schema = _checked_schema(load_mapping(given, "output_format")[0])
            self._check = schema_checker(schema)
        else:
            raise SetupError(
                "output_format must be a pydantic class, 'module:Class' or a JSON Schema, not "
                f"{one_line(repr(given), 80)}."
            )
        self.schema = inline_references(schema)
        title = self._model.__name__ if self._model else str(schema.get("title", ""))
        self._name = title if LEGAL_NAME.fullmatch(title) else "final_answer"

    def tool(self, taken: Mapping[str, Any]) -> ToolSpec | None:
        """A tool that takes the answer. Providers accept only an object as a tool's input."""
        if self.schema.get("type") != "object":
            return None
        return {
            "name": self._name if self._name not in taken else f"give_{self._name}"[:64],
            "description": "Give your final answer, once you have the results that you need.",
            "inputSchema": {"json": self.schema},
        }

    def instructions(self, has_tools: bool) -> str:
        # Told up front to call the answer tool, a small model skips the real ones.
        first = "Use the tools that you need first. " if has_tools else ""
        return f"{first}Your final answer is JSON that fits this schema: {json.dumps(self.schema)}"

    def reminder(self) -> str:
        """Names the keys only: shown the schema again, a small model sends the schema back."""
        keys = listing(f'"{name}"' for name in self.schema.get("properties", ()))
        shape = f"a JSON object that has the keys {keys}" if "properties" in self.schema else "JSON"
        return f"Reply with nothing but your answer as {shape}."

    def read(self, text: str, was_accepted: bool = False) -> Any:
        """The validated value, or `BadArguments` with the reason.

        The words around an answer that `was_accepted` before are not judged again.
        """
        # Asked for one of some words, a model seldom puts it in quotes.
        value: Any = text.strip()
        if value not in self.schema.get("enum", ()):
            value, around = _json_in(text)
            if around and not (was_accepted or _only_introduces(around, self._name)):
                raise BadArguments([((), "it has other words besides the JSON")])
        if self._model:
            self._guard(value)
        if value == self.schema:
            raise BadArguments([((), "that is the schema, not an answer")])
        if isinstance(value, dict):
            # Where every field has a default, any object at all would otherwise pass.
            known = self.schema.get("properties")
            if (
                value
                and known
                and not self.schema.get("additionalProperties")
                and known.keys().isdisjoint(value)
            ):
                raise BadArguments([((), f"it has none of the keys {listing(known)}")])
            value = decode_quoted(value, self.schema)
        if problems := list(_misnamed(value, self.schema, ())):
            dropped = self._dropped_keys(value)
            if problems := [p for p in problems if dropped is None or p[0][-1] in dropped]:
                raise BadArguments(problems)
        if self._model is None:
            return self._check(value)
        try:
            return self._model.model_validate_json(as_text(value))
        except ValidationError as error:
            raise problems_of(error) from None
        except Exception as error:  # a validator of the user's that tripped on this value
            raise BadArguments([((), one_line(describe(error)))]) from None

    def _dropped_keys(self, value: Any) -> set[Any] | None:
        """A class may accept more spellings than its schema shows."""
        if self._model is None:
            return None
        with contextlib.suppress(Exception):  # the check that follows reports it
            try:
                self._model.model_validate_json(as_text(value), extra="forbid")
            except ValidationError as error:
                return {e["loc"][-1] for e in error.errors() if e["type"] == "extra_forbidden"}
        return set()


def _misnamed(value: Any, schema: Any, path: tuple[Any, ...]) -> Iterator[tuple[Any, str]]:
    """Keys that were meant for a field. Dropped as extras, they would leave it at its default."""
    if not (isinstance(value, dict | list) and isinstance(schema, dict)):
        return
    schema = without_null(schema)
    if isinstance(value, list):
        for index, entry in enumerate(value):
            yield from _misnamed(entry, schema.get("items"), (*path, index))
    elif _OPENING_KEYWORDS.isdisjoint(schema):
        known = schema.get("properties", {})
        unset = {name.casefold(): name for name in known if name not in value}
        for key, part in value.items():
            if key in known:
                yield from _misnamed(part, known[key], (*path, key))
            elif not key[-1:].isdigit() and (
                near := difflib.get_close_matches(key[:80].casefold(), unset, 1, 0.85)
            ):
                yield (*path, key), f'the key is spelt "{unset[near[0]]}"'


def _only_introduces(words: str, title: str) -> bool:
    return set(re.findall(r"\w+", words.casefold())) <= _INTRODUCING_WORDS | {title.casefold()}


def _json_in(text: str) -> tuple[Any, str]:
    """The whole text, its one fenced block or its one object; and the text around that."""
    fenced = _FENCED.findall(text)
    candidates = [text, *(fenced if len(fenced) == 1 else ())]
    before, brace, rest = text.partition("{")
    if brace and "[" not in before and '"' in rest:
        candidates.append(brace + rest[: rest.rfind("}") + 1])
    for candidate in candidates:
        try:
            return parse_json(candidate), text.replace(candidate, " ", 1).strip()
        except ValueError as error:
            reason = f"its JSON is broken ({error})" if brace else "it is not JSON"
    raise BadArguments([((), reason)])


def _checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    if _SHAPING_KEYWORDS.isdisjoint(schema):
        raise SetupError(
            "output_format would accept any value. Write it as a JSON Schema, such as "
            '{"type": "object", "properties": {"topic": {"type": "string"}}}.'
        )
    inline_references(schema)  # refuses deep nesting before the slower check meets it
    try:
        validator_for(schema)
    except jsonschema_rs.ValidationError as error:
        place = ".".join(map(str, ["$", *error.instance_path]))
        raise SetupError(
            f"output_format is no valid JSON Schema at {one_line(place)}: "
            f"{one_line(error.message)}."
        ) from None
    return {"type": "object", **schema} if "properties" in schema else schema

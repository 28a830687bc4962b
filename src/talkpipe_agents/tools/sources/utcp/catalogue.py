"""The operations that a manual yields, and the report of what it could not yield."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.tools.schemas import Schema
from talkpipe_agents.tools.sources.utcp.compact import compact_schema, short_text
from talkpipe_agents.tools.sources.utcp.documents import Document

logger = logging.getLogger("talkpipe_agents")

_MOST_DESCRIPTION_CHARS = 600


@dataclass(frozen=True, slots=True)
class Entry:
    description: str
    schema: Schema
    target: Any
    """An `HttpOperation`, or a UTCP call template of another type."""


class Catalogue:
    def __init__(self, manual: str) -> None:
        self.entries: dict[str, Entry] = {}
        self.left_out: list[str] = []
        self._manual = one_line(manual, 80)

    def add(self, name: str, description: str, inputs: Any, root: Document, target: Any) -> None:
        """`root` is what the references in `inputs` point into."""
        if name in self.entries:
            raise SetupError("An earlier tool has the same name. Rename one.")
        schema, problems = compact_schema(inputs, root)
        for problem in problems:
            self.warn(name, f"takes a value unchecked: {problem}")
        schema.pop("description", None)
        self.entries[name] = Entry(short_text(description, _MOST_DESCRIPTION_CHARS), schema, target)

    @contextmanager
    def converting(self, name: str) -> Iterator[None]:
        """One malformed operation costs only itself."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            malformed = f"It is malformed ({one_line(describe(error))}). Correct the document."
            reason = str(error) if isinstance(error, SetupError) else malformed
            self.left_out.append(f"'{one_line(name, 80)}' is left out: {reason}")
            self.warn(name, f"is left out: {reason}")

    def warn(self, name: str, what: str) -> None:
        logger.warning("UTCP manual '%s': '%s' %s", self._manual, one_line(name, 80), what)

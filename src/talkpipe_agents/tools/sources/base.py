"""What every outside source of tools offers, and how its tools get their names."""

import difflib
import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from anyascii import anyascii

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import one_line
from talkpipe_agents.tools.tool import Tool

logger = logging.getLogger("talkpipe_agents")

_LONGEST_NAME = 64


class ToolSource(Protocol):
    """One MCP server or UTCP manual. Making one opens nothing, and it can be pickled."""

    @property
    def name(self) -> str: ...

    def describe(self) -> dict[str, Any]:
        """What it reaches, as JSON for a reviewer: no credentials, and no variable filled in."""

    def opened(self) -> AbstractAsyncContextManager[list[Tool]]:
        """All its tools, for one run. Each has `alias` "source.operation", and `read_only` set."""


def model_names(source: str, operations: Iterable[str]) -> dict[str, str]:
    """A legal, readable name for each operation, which does not depend on their order."""
    wanted = {
        operation: re.sub(r"[^A-Za-z0-9-]+", "_", anyascii(f"{source}_{operation}")).strip("_")
        for operation in operations
    }
    uses = Counter(wanted.values())
    return {
        operation: name
        if uses[name] == 1 and 0 < len(name) <= _LONGEST_NAME
        else _with_digest(name, operation)
        for operation, name in wanted.items()
    }


def refuse_misspelt(key: Any, known: Iterable[str], owner: str) -> None:
    """For a key that means nothing to us. A slip could send a call to the wrong server."""
    plain = {re.sub(r"[\W_]", "", name).lower(): name for name in known}
    written = re.sub(r"[\W_]", "", str(key)).lower()
    if near := difflib.get_close_matches(written, plain, 1, 0.75):
        raise SetupError(
            f"{owner} has an unknown key '{one_line(key, 80)}'. Did you mean '{plain[near[0]]}'?"
        )
    logger.warning("%s: the key '%s' is ignored.", owner, one_line(key, 80))


def _with_digest(name: str, operation: str) -> str:
    digest = hashlib.sha256(ascii(operation).encode()).hexdigest()[:6]
    return f"{name[: _LONGEST_NAME - 7]}_{digest}"

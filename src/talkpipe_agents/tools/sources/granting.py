"""Which of a source's tools an agent gets: the read-only ones, or exactly those that it names."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import listing, one_line, unknown_name
from talkpipe_agents.tools.sources.base import ToolSource
from talkpipe_agents.tools.tool import Tool


def configured_sources(utcp: Any, mcp: Any) -> list[ToolSource]:
    sources: list[ToolSource] = []
    if utcp not in (None, ""):
        from talkpipe_agents.tools.sources.utcp import utcp_sources

        sources += utcp_sources(utcp)
    if mcp not in (None, ""):
        from talkpipe_agents.tools.sources.mcp import mcp_sources

        sources += mcp_sources(mcp)
    names = [source.name for source in sources]
    for name in names:
        if names.count(name) > 1:
            raise SetupError(f"Two tool sources are called '{one_line(name)}'. Rename one.")
    return sources


def is_pattern(reference: Any, sources: Sequence[ToolSource]) -> bool:
    """Whether an entry of `tools` is meant for a source. No other kind has a dot but no colon."""
    if not (sources and isinstance(reference, str) and ("." in reference or "*" in reference)):
        return False
    if any(_addresses(reference, source) for source in sources):
        return True
    if ":" in reference:
        return False
    names = [source.name for source in sources]
    unknown = unknown_name("tool source", reference.partition(".")[0], names)
    raise SetupError(f"In tools, '{one_line(reference)}' matches nothing. {unknown}")


def patterns_for(source: ToolSource, patterns: Iterable[str]) -> list[str]:
    return [pattern for pattern in patterns if _addresses(pattern, source)]


def granted(offers: list[tuple[ToolSource, list[Tool]]], patterns: Sequence[str]) -> list[Tool]:
    labels = [tool.label for _, tools in offers for tool in tools]
    for pattern in patterns:
        if not any(matches(label, pattern) for label in labels):
            raise SetupError(f"In tools: {unknown_name('tool', pattern, labels)}")
    chosen = []
    for source, tools in offers:
        own = patterns_for(source, patterns)
        picked = [
            tool
            for tool in tools
            if (any(matches(tool.label, pattern) for pattern in own) if own else tool.read_only)
        ]
        if not picked:
            why = "no pattern matches" if own else "none is read-only"
            raise SetupError(
                f"Source '{source.name}' is left with no tool, as {why}. Name some in `tools`: "
                f"{listing(tool.label for tool in tools)}."
            )
        chosen += picked
    return chosen


def matches(label: str, pattern: str) -> bool:
    return label == pattern or fnmatchcase(label, pattern)


def _addresses(pattern: str, source: ToolSource) -> bool:
    # A UTCP manual's MCP server is called "manual.server", and "manual.*" covers it.
    parts = zip(source.name.split("."), pattern.split("."), strict=False)
    return all(matches(name, part) for name, part in parts)

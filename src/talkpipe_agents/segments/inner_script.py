"""A chatterlang script inside another: parsed once, and compiled afresh for every use."""

from collections.abc import Iterator
from typing import Any

import parsy
from talkpipe import compile as compile_script
from talkpipe.chatterlang.compiler import CompileError, parse_error_location, remove_comments
from talkpipe.chatterlang.parsers import (
    ForkNode,
    Identifier,
    ParsedLoop,
    ParsedPipeline,
    ParsedScript,
    SegmentNode,
    script_parser,
)
from talkpipe.chatterlang.registry import segment_registry
from talkpipe.pipe.core import AbstractSegment, RuntimeComponent
from talkpipe.util.doc_extraction import extract_parameters_dict

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Caller
from talkpipe_agents.core.text import listing, unknown_name
from talkpipe_agents.runner.fingerprint import SHAPING
from talkpipe_agents.segments.scripts import InnerRuntime, tools_of
from talkpipe_agents.segments.team_executor import TeamParameters

_ON_EVERY_SEGMENT = ("process_metadata", "multi_emit")
_SHAPING = {*SHAPING, *TeamParameters.those(lambda declared: declared.shapes_answer), "members"}


def parse(text: Any, owner: str) -> ParsedScript:
    if not isinstance(text, str) or not text.strip():
        raise SetupError(f"The script of {owner} must be chatterlang text, and not empty.")
    try:
        parsed: ParsedScript = script_parser.parse(remove_comments(text))
    except parsy.ParseError as error:
        line, column = parse_error_location(text, error)
        raise SetupError(
            f"The script of {owner} has a syntax error at line {line}, column {column}. "
            f"Expected one of: {listing(sorted(error.expected))}."
        ) from None
    except KeyError as error:
        raise SetupError(
            f"The script of {owner} uses ${error.args[0]}, which is not set."
        ) from None
    return parsed


def pipelines_in(node: ParsedScript | ParsedLoop) -> Iterator[ParsedPipeline]:
    for statement in node.pipelines:
        if isinstance(statement, ParsedLoop):
            yield from pipelines_in(statement)
        else:
            yield statement


def segments_in(pipeline: ParsedPipeline) -> Iterator[SegmentNode]:
    for stage in pipeline.transforms:
        if isinstance(stage, SegmentNode):
            yield stage
        elif isinstance(stage, ForkNode):
            for branch in stage.branches:
                yield from segments_in(branch)


class InnerScript:
    def __init__(self, text: str, owner: str) -> None:
        self._owner = owner
        self.parsed = parse(text, owner)
        self._constants = self.parsed.constants
        self._tools: dict[str, Any] = {}
        self._kept: dict[int, Any] = {}
        self.check_segments()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_kept": {}}  # each Ray worker has its own runs

    def check_segments(self) -> None:
        for pipeline in pipelines_in(self.parsed):
            for segment in segments_in(pipeline):
                if problem := _mistake_in(segment):
                    raise SetupError(f"In {self._owner}: {problem}")

    def take_in(self, outer: RuntimeComponent | None) -> None:
        """The outer script's constants, and the tools that it has defined so far."""
        if outer is not None:
            self._constants = {**outer.const_store, **self.parsed.constants}
            self._tools = dict(tools_of(outer))

    def agent_settings(self) -> list[dict[str, Any]]:
        """What shapes the answers of its agents. The rest of it is a tool's body."""
        nodes = (node for line in pipelines_in(self.parsed) for node in segments_in(line))
        return [
            {
                str(name): self._constants.get(value.name)
                if isinstance(value, Identifier)
                else value
                for name, value in node.params.items()
                if str(name) in _SHAPING
            }
            for node in nodes
            if node.operation.name in ("llmAgent", "llmPrompt", "agentTeam")
        ]

    def runtime(self, caller: Caller | None) -> InnerRuntime:
        return InnerRuntime(self._constants, self._tools, caller)

    def check(self, outer: RuntimeComponent | None) -> list[Any]:
        """Finds every mistake that shows before the script runs."""
        self.take_in(outer)
        runtime = self.runtime(None)
        try:
            # One pipeline at a time, since compiling a whole script starts its named forks.
            return [compile_script(pipeline, runtime) for pipeline in pipelines_in(self.parsed)]
        except (CompileError, ValueError) as error:
            raise SetupError(f"In {self._owner}: {error}") from None

    def as_member(self, outer: RuntimeComponent | None) -> Any:
        """The script as one pipeline, which a team can take apart."""
        pipelines = self.check(outer)
        plain = all(
            isinstance(p, ParsedPipeline) and not (p.fork_source or p.fork_target)
            for p in self.parsed.pipelines
        )
        # Only script tools may come first, and they pass items on unchanged.
        definitions = (s for p in list(pipelines_in(self.parsed))[:-1] for s in segments_in(p))
        if not plain or any(s.operation.name != "scriptTool" for s in definitions):
            raise SetupError(
                f"The script of {self._owner} must be one pipeline, with no named fork."
            )
        return pipelines[-1]

    def compiled(self, caller: Caller | None) -> AbstractSegment[Any, Any]:
        runtime = InnerRuntime(self._constants, self._tools, caller, self._kept)
        return compile_script(self.parsed, runtime)


def _mistake_in(segment: SegmentNode) -> str | None:
    """Segments that are made from a function would report a bad parameter only when they run."""
    name = segment.operation.name
    try:
        known = extract_parameters_dict(segment_registry.get(name))
    except KeyError:
        return unknown_name("segment", name, segment_registry.available_names)
    unknown = [key for key in map(str, segment.params) if key not in (*known, *_ON_EVERY_SEGMENT)]
    if unknown and not any("kw" in parameter for parameter in known):
        return unknown_name(f"parameter of {name}", unknown[0], known)
    return None

"""Finds the steps in a parsed script or in Python objects. Of a script, only ours are made."""

import inspect
import os
import re
from pathlib import Path
from typing import Any

from talkpipe.chatterlang.compiler import Snippet
from talkpipe.chatterlang.parsers import (
    ForkNode,
    Identifier,
    ParsedLoop,
    ParsedPipeline,
    ParsedScript,
    SegmentNode,
)
from talkpipe.chatterlang.registry import input_registry, segment_registry
from talkpipe.pipe.core import Loop, RuntimeComponent, Script
from talkpipe.pipe.fork import ForkSegment

from talkpipe_agents.core.config_files import read_text
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.secrets import scrub
from talkpipe_agents.core.text import in_strings, one_line, unknown_name
from talkpipe_agents.explain.entries import agent_stage, team_stage
from talkpipe_agents.explain.flow import Entry, Flow, Stage, foreign, forked, in_order
from talkpipe_agents.segments.agent import LLMAgent
from talkpipe_agents.segments.base import parts_of
from talkpipe_agents.segments.bounded import BoundedStep
from talkpipe_agents.segments.inner_script import InnerScript, parse, pipelines_in
from talkpipe_agents.segments.operators import Chain, Composable, FunctionStep, Team
from talkpipe_agents.segments.script_operators import AgentTeam, ForwardTo
from talkpipe_agents.segments.script_tool import ScriptTool
from talkpipe_agents.segments.scripts import InnerRuntime, tools_of
from talkpipe_agents.tools.tool import Tool

_MOST_NESTING = 16
_PATH = re.compile(r"[^\s|\[]*[/.][^\s|\[]*")


def explain_script(text: str) -> list[Entry]:
    """An entry for each agent and team, in the script's order."""
    if _PATH.fullmatch(text):
        raise SetupError(f"There is no script file at {one_line(text)}. Check the path.")
    script = parse(text, "this command")
    flow = _in_statements(script, InnerRuntime(script.constants, {}, None), 0)
    return [in_strings(entry, scrub) for entry in flow.entries]


def explain_step(step: BoundedStep) -> Entry:
    """The same entry, for an agent or a team that already exists."""
    entry: Entry = in_strings(_in_object_alone(step, 0).entries[0], scrub)
    return entry


class _UncheckedScriptTool(ScriptTool):
    def as_tool(self) -> Tool:
        return self.unchecked_tool(self.runtime)


# Making one of these opens nothing, and compiles nothing until it is told its script.
_MADE: dict[str, Any] = {
    "llmAgent": LLMAgent,
    "scriptTool": _UncheckedScriptTool,
    "agentTeam": AgentTeam,
    "forwardTo": ForwardTo,
}


def _in_statements(
    script: ParsedScript | ParsedLoop, runtime: RuntimeComponent, depth: int
) -> Flow:
    return in_order(
        in_order([Flow((), "a loop"), _in_statements(statement, runtime, depth)])
        if isinstance(statement, ParsedLoop)
        else _in_pipeline(statement, runtime, depth)
        for statement in script.pipelines
    )


def _in_pipeline(pipeline: ParsedPipeline, runtime: RuntimeComponent, depth: int) -> Flow:
    flows = [Flow((), "a named fork")] if pipeline.fork_source else []
    if pipeline.input_node:
        source = pipeline.input_node.source
        if isinstance(source, Identifier):
            _check_known("source", source.name, input_registry.available_names)
            flows.append(foreign(source.name))
        else:
            flows.append(Flow((), "INPUT FROM"))
    for node in pipeline.transforms:
        if isinstance(node, SegmentNode):
            flows.append(_in_node(node, runtime, depth))
        elif isinstance(node, ForkNode):
            flows.append(forked(_in_pipeline(branch, runtime, depth) for branch in node.branches))
    return in_order(flows)


def _in_node(node: SegmentNode, runtime: RuntimeComponent, depth: int) -> Flow:
    name = node.operation.name
    given = {str(key): _resolved(value, runtime) for key, value in node.params.items()}
    if name == "snippet":
        return _in_snippet(given.get("script_source"), runtime, depth)
    if name not in _MADE:
        _check_known("segment", name, segment_registry.available_names)
        return foreign(name, bool(given.get("multi_emit")), given)
    try:
        segment = _MADE[name](**given)
    except SetupError as error:
        if not given.get("name"):
            raise
        raise SetupError(f"In {name} '{one_line(given['name'], 80)}': {error}") from None
    except (TypeError, ValueError) as error:
        known = inspect.signature(_MADE[name]).parameters
        for key in given.keys() - known:
            raise SetupError(unknown_name(f"parameter of {name}", key, known)) from None
        reason = one_line(str(error).rpartition("__init__() ")[2])
        raise SetupError(f"{name} has a wrong or missing parameter: {reason}.") from None
    if name == "agentTeam":
        return _in_script_team(given, runtime, depth)
    if name == "forwardTo":
        return _in_forward(given["script"], runtime, depth)
    segment.runtime = runtime
    if name == "scriptTool":
        _in_tool(tools_of(runtime)[given["name"]], depth)  # its mistakes show even if it is unused
    return _in_object(segment, depth)


def _check_known(kind: str, name: str, known: list[str]) -> None:
    """A misspelt llmAgent must not pass for a script with no agent."""
    if name not in known:
        raise SetupError(f"{unknown_name(kind, name, known)} Give your own with --load-module.")


def _resolved(value: Any, runtime: RuntimeComponent) -> Any:
    if isinstance(value, list):
        return [_resolved(each, runtime) for each in value]
    if not isinstance(value, Identifier):
        return value
    if value.name not in runtime.const_store:
        raise SetupError(f"Unknown constant '{value.name}'. Quote it, or declare it with CONST.")
    return runtime.const_store[value.name]


def _in_snippet(source: Any, outer: RuntimeComponent, depth: int) -> Flow:
    if isinstance(source, str) and (os.path.exists(source) or _PATH.fullmatch(source)):
        source = read_text(Path(source), "a snippet")
    script = parse(source, "snippet")
    # Unlike our inner scripts, a snippet cannot override the outer constants.
    runtime = InnerRuntime({**script.constants, **outer.const_store}, tools_of(outer), None)
    return _in_statements(script, runtime, _deeper(depth))


def _in_inner(script: InnerScript, outer: RuntimeComponent | None, depth: int) -> Flow:
    script.take_in(outer)
    return _in_statements(script.parsed, script.runtime(None), _deeper(depth))


def _in_forward(text: str, outer: RuntimeComponent | None, depth: int) -> Flow:
    return _in_inner(InnerScript(text, "forwardTo"), outer, depth).aside()


def _in_script_team(given: dict[str, Any], runtime: RuntimeComponent, depth: int) -> Flow:
    """A team of empty stand-ins checks the settings and names the members."""
    flows, stand_ins = [], []
    for number, text in enumerate(given.pop("members"), 1):
        script, stand_in = InnerScript(text, f"member {number}"), Chain()
        flow = _in_inner(script, runtime, depth)
        if _is_lone_agent(script.parsed):
            stand_in.name = flow.entries[-1]["name"]
        flows.append(flow)
        stand_ins.append(stand_in)
    team = Team(stand_ins, **given)
    return Flow((team_stage(team, dict(zip(team.members, flows, strict=True))),))


def _is_lone_agent(script: ParsedScript) -> bool:
    match list(pipelines_in(script)):
        case [*_, ParsedPipeline(input_node=None, transforms=[SegmentNode() as node])]:
            return bool(node.operation.name == "llmAgent")
    return False


def _in_tool(tool: Tool, depth: int) -> Flow:
    if isinstance(tool.inside, InnerScript):
        return _in_inner(tool.inside, None, depth)
    return _in_object(tool.inside, _deeper(depth))


def _in_object(segment: Any, depth: int) -> Flow:
    """With what it forwards to."""
    links = segment.links if isinstance(segment, Composable) else {}
    targets = (
        # forwardTo keeps its link under its script's text.
        _in_forward(key, segment.runtime, depth)
        if isinstance(key, str)
        else _in_object(link.target, depth).aside()
        for key, link in links.items()
    )
    return in_order([_in_object_alone(segment, depth), *targets])


def _in_object_alone(segment: Any, depth: int) -> Flow:
    if isinstance(segment, LLMAgent):
        tools = segment.runner.grants.tools
        inside = {tool.name: _in_tool(tool, depth) for tool in tools if tool.inside}
        return Flow((agent_stage(segment, inside),))
    if isinstance(segment, Team):
        members = {name: _in_object(member, depth) for name, member in segment.members.items()}
        return Flow((team_stage(segment, members),))
    if isinstance(segment, AgentTeam) and segment.team:
        return _in_object(segment.team, depth)
    if isinstance(segment, ScriptTool | ForwardTo):
        return Flow()
    if isinstance(segment, FunctionStep):
        name = getattr(segment.function, "__name__", "function")
        return Flow((Stage(name, trusted=(name,)),))
    if isinstance(segment, ForkSegment):
        return forked(_in_object(branch, depth) for branch in segment.branches)
    if isinstance(segment, Snippet):
        return _in_snippet(segment.script_source, segment.runtime or RuntimeComponent(), depth)
    if parts := parts_of(segment):
        return in_order(_in_object(part, depth) for part in parts)
    name = type(segment).__name__.removesuffix("Operation")
    if isinstance(segment, AgentTeam | Script | Loop):  # these may hold agents that we cannot see
        return Flow((Stage(name, uncounted=(name,)),), name)
    return foreign(name, bool(getattr(segment, "multi_emit", False)))


def _deeper(depth: int) -> int:
    if depth >= _MOST_NESTING:
        raise SetupError(f"Steps nest more than {_MOST_NESTING} deep. Does a snippet name itself?")
    return depth + 1

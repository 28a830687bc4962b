"""Describes steps, be they Python objects or parts of a parsed script."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from talkpipe.chatterlang.parsers import Identifier, ParsedScript, SegmentNode
from talkpipe.pipe.core import RuntimeComponent
from talkpipe.util.config import load_script

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.spec import AgentSpec
from talkpipe_agents.core.text import one_line
from talkpipe_agents.runner.grants import held_tools
from talkpipe_agents.segments.agent import LLMAgent
from talkpipe_agents.segments.explaining import worst_case
from talkpipe_agents.segments.inner_script import InnerScript, parse, pipelines_in, segments_in
from talkpipe_agents.segments.operators import Composable, FunctionStep, parts_of
from talkpipe_agents.segments.script_tool import ScriptTool
from talkpipe_agents.segments.scripts import InnerRuntime, tools_of
from talkpipe_agents.segments.team import Team, TeamSpec
from talkpipe_agents.tools.shipped import GROUPS
from talkpipe_agents.tools.sources.granting import patterns_for
from talkpipe_agents.tools.tool import Tool
from talkpipe_agents.tools.toolbox import Toolbox

Entry = dict[str, Any]

_MOST_NESTING = 16
# talkpipe's own segments that call a model, which none of our caps count.
_MODEL_SEGMENTS = ("llm", "rag", "evaluate")


@dataclass
class Found:
    """One stage of a pipeline. `entry` is None for one that is not an agent or a team."""

    name: str
    entry: Entry | None = None
    specs: tuple[AgentSpec, ...] = ()
    """Of every agent in it, at any depth."""
    is_uncounted: bool = False


def in_script(script: ParsedScript, outer: RuntimeComponent, depth: int = 0) -> list[Found]:
    """Only our own segments are made, and those open nothing."""
    if depth > _MOST_NESTING:
        raise SetupError(
            f"Scripts nest more than {_MOST_NESTING} deep. Does a snippet name itself?"
        )
    runtime = InnerRuntime({**outer.const_store, **script.constants}, tools_of(outer), None)
    nodes = (node for pipeline in pipelines_in(script) for node in segments_in(pipeline))
    return [found for node in nodes for found in _in_node(node, runtime, depth + 1)]


def _in_node(node: SegmentNode, runtime: RuntimeComponent, depth: int) -> Iterator[Found]:
    name = node.operation.name
    if name not in ("llmAgent", "scriptTool", "agentTeam", "forwardTo", "snippet"):
        yield Found(name, is_uncounted=name.startswith(_MODEL_SEGMENTS))
        return
    given = {str(key): _resolved(value, runtime) for key, value in node.params.items()}
    try:
        if name == "llmAgent":
            agent = LLMAgent(**given)
            agent.runtime = runtime
            yield _agent(agent)
        elif name == "scriptTool":
            tool = ScriptTool(**given).unchecked_tool(runtime)
            tools_of(runtime)[tool.name] = tool
        elif name == "agentTeam":
            members = [in_script(parse(text, name), runtime, depth) for text in given["members"]]
            spec = TeamSpec.pick(given)
            own_names = [
                found[0].entry["name"] if len(found) == 1 and found[0].entry else None
                for found in members
            ]
            names = spec.names or [own or f"member_{n}" for n, own in enumerate(own_names, 1)]
            yield _team(spec, dict(zip(names, members, strict=True)))
        else:
            text = given["script"] if name == "forwardTo" else load_script(given["script_source"])
            yield from in_script(parse(text, name), runtime, depth)
    except SetupError:
        raise
    except (TypeError, KeyError, ValueError) as error:
        raise SetupError(
            f"{name} has a wrong or missing parameter: {one_line(str(error))}."
        ) from None


def _resolved(value: Any, runtime: RuntimeComponent) -> Any:
    if isinstance(value, Identifier):
        if value.name not in runtime.const_store:
            raise SetupError(
                f"Unknown constant '{value.name}'. Quote it, or declare it with CONST."
            )
        return runtime.const_store[value.name]
    return [_resolved(each, runtime) for each in value] if isinstance(value, list) else value


def in_segment(segment: Any) -> list[Found]:
    if isinstance(segment, LLMAgent):
        return [_agent(segment)]
    if isinstance(segment, Team):
        return [
            _team(segment.spec, {name: _with_targets(m) for name, m in segment.members.items()})
        ]
    if parts := parts_of(segment):
        return [found for part in parts for found in _with_targets(part)]
    if isinstance(segment, FunctionStep):
        return [Found("function")]
    name = type(segment).__name__
    return [Found(name, is_uncounted=name.lower().startswith(_MODEL_SEGMENTS))]


def _with_targets(segment: Any) -> list[Found]:
    links = segment.links.values() if isinstance(segment, Composable) else ()
    return [
        *in_segment(segment),
        *(found for link in links for found in _with_targets(link.target)),
    ]


def _agent(agent: LLMAgent[Any]) -> Found:
    spec, run, grants = agent.spec, agent.step.spec, agent.runner.grants
    own = (name for name in spec.approve if "." not in name)
    held = held_tools(Toolbox(grants.tools), own)
    inside = {tool.name: _inside(tool) for tool in grants.tools}
    everything = [found for stages in inside.values() for found in stages]
    nested = [each for found in everything for each in found.specs]
    is_uncounted = any(found.is_uncounted for found in everything)
    entry = {
        "kind": "agent",
        "name": spec.name,
        "source": spec.source,
        "model": spec.model,
        "tools": {
            tool.name: {"writes": not tool.read_only, "needs_approval": tool.name in held}
            | (_stages(inside[tool.name]) if tool.inside else {})
            for tool in sorted(grants.tools, key=lambda tool: tool.name)
        },
        "servers": {
            source.name: {
                "config": source.describe(),
                "grants": patterns_for(source, grants.patterns) or "read-only tools",
            }
            for source in grants.sources
        },
        "bind": dict(sorted(spec.bind.items())),
        "folder": str(spec.root or ".")
        if inside.keys() & {*GROUPS["files"], "write_file"}
        else None,
        "hosts": _hosts(spec) if "fetch_url" in inside else None,
        "skills": sorted(grants.skills.folders) if grants.skills else [],
        "approve": sorted(spec.approve),
        "multi_turn": run.multi_turn,
        "journal": str(run.journal) if run.journal else None,
        "cluster": run.cluster,
        "run_budget": {
            name: getattr(run, name) or None for name in ("budget_tokens", "budget_usd")
        },
        "worst_case_per_item": worst_case.unbounded(
            "A tool's script calls a model outside the caps."
        )
        if is_uncounted
        else worst_case.of_agent(spec, bool(grants.tools or grants.sources), nested),
    }
    return Found("llmAgent", entry, (spec, *nested), is_uncounted)


def _hosts(spec: AgentSpec) -> list[str] | str:
    return "any public host" if spec.allow_hosts is None else sorted(spec.allow_hosts)


def _inside(tool: Tool) -> list[Found]:
    if isinstance(tool.inside, InnerScript):
        return in_script(tool.inside.parsed, tool.inside.runtime(None))
    return _with_targets(tool.inside) if tool.inside else []


def _stages(stages: list[Found]) -> Entry:
    return {
        "segments": [found.name for found in stages],
        "steps": [found.entry for found in stages if found.entry],
    }


def _team(spec: TeamSpec, members: dict[str, list[Found]]) -> Found:
    everything = [found for stages in members.values() for found in stages]
    worst = worst_case.added(
        found.entry["worst_case_per_item"] for found in everything if found.entry
    )
    is_uncounted = any(found.is_uncounted for found in everything)
    if is_uncounted:
        worst = worst_case.unbounded("A member calls a model outside the caps.")
    for stages in members.values():
        for index, found in enumerate(stages):
            if (
                not found.entry
                and found.name != "function"
                and any(later.entry for later in stages[index:])
            ):
                worst = worst_case.unbounded(f"{found.name} may turn one item into many.")
    entry = {
        "kind": "team",
        "name": spec.name,
        "mode": spec.mode,
        "members": {name: _stages(stages) for name, stages in members.items()},
        "worst_case_per_item": worst,
    }
    return Found(
        "agentTeam", entry, tuple(s for found in everything for s in found.specs), is_uncounted
    )

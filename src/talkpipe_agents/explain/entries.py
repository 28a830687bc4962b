"""What one agent or team can reach, given what is inside its tools or members."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from talkpipe_agents.core.spec import Spec, StepParameters
from talkpipe_agents.core.text import without_credentials
from talkpipe_agents.explain.flow import Entry, ExplainedStep, Flow, Stage
from talkpipe_agents.explain.worst_case import WorstCase, added, of_agent
from talkpipe_agents.runner.grants import Grants
from talkpipe_agents.segments.agent import LLMAgent
from talkpipe_agents.segments.operators import Team
from talkpipe_agents.tools.shipped import SHIPPED_NAMES
from talkpipe_agents.tools.sources.granting import patterns_for

_EXPLAINED = StepParameters.those(lambda parameter: parameter.explained)


def agent_stage(agent: LLMAgent[Any], inside: Mapping[str, Flow]) -> Stage:
    """`inside` has what each script tool, and each agent or team used as a tool, runs."""
    spec, grants = agent.spec, agent.runner.grants
    agent.runner.remember_secrets()
    tools = _tools(grants, inside)
    reach = {
        "kind": "agent",
        "name": spec.name,
        "source": spec.source,
        "model": spec.model,
        "tools": tools,
        "servers": _servers(grants),
        "folder": (spec.root or Path()).as_posix() if grants.uses_root else None,
        "hosts": _hosts(spec, "fetch_url" in tools),
        "skills": sorted(grants.skills.folders) if grants.skills else [],
        "skill_folders": sorted(folder.as_posix() for folder in spec.skills),
        **{name: _as_json(getattr(spec, name)) for name in _EXPLAINED},
        "run_budget": _run_budget(spec),
    }
    stages = _stages_of(inside[name] for name in sorted(inside))
    worst = of_agent(spec, bool(tools or grants.sources), _specs_in(stages))
    for name, flow in sorted(inside.items()):
        if not tools[name]["writes"] and any(map(_may_write, flow.entries)):
            worst = worst.noting(
                f"WARNING: {name} is declared read-only, but an agent in it can write. Its calls "
                'are not held by approve="writes", and may be repeated.'
            )
    skill_tools = grants.skills.tools() if grants.skills else []
    ours = {*SHIPPED_NAMES, *inside, *(tool.name for tool in skill_tools)}
    trusted = [*(tools.keys() - ours), *(source.name for source in grants.sources)]
    return _stage("llmAgent", reach, worst, stages, [spec], trusted)


def team_stage(team: Team[Any], members: Mapping[str, Flow]) -> Stage:
    reach = {
        "kind": "team",
        "name": team.name,
        "mode": team.mode,
        "members": {name: flow.as_json() for name, flow in members.items()},
        "run_budget": _run_budget(team.step.spec),
    }
    stages = _stages_of(members.values())
    cases = [
        WorstCase().noting(
            f"In a member, {stage.repeated_by} may send an agent many items for one."
        )
        if stage.repeated_by
        else stage.step.worst
        for stage in stages
        if stage.step
    ]
    return _stage("agentTeam", reach, added(cases).noting("A team adds up its members."), stages)


def _stage(
    name: str,
    reach: Entry,
    worst: WorstCase,
    inner: Sequence[Stage],
    own_specs: Sequence[Spec] = (),
    own_trusted: Sequence[str] = (),
) -> Stage:
    uncounted = tuple(sorted({each for stage in inner for each in stage.uncounted}))
    trusted = tuple(sorted({*own_trusted, *(each for stage in inner for each in stage.trusted)}))
    if uncounted:
        worst = WorstCase().noting(
            f"The model calls of these cannot be counted: {', '.join(uncounted)}."
        )
    elif trusted:
        worst = worst.noting(f"Assumes that these call no model: {', '.join(trusted)}.")
    return Stage(
        name, ExplainedStep(reach, worst), (*own_specs, *_specs_in(inner)), uncounted, trusted
    )


def _may_write(step: Entry) -> bool:
    inner = (each for member in step.get("members", {}).values() for each in member["steps"])
    return (
        any(tool["writes"] for tool in step.get("tools", {}).values())
        or any(server["may_write"] for server in step.get("servers", {}).values())
        or any(map(_may_write, inner))
    )


def _stages_of(flows: Iterable[Flow]) -> list[Stage]:
    return [stage for flow in flows for stage in flow.stages]


def _specs_in(stages: Iterable[Stage]) -> list[Spec]:
    return [spec for stage in stages for spec in stage.specs]


def _tools(grants: Grants, inside: Mapping[str, Flow]) -> Entry:
    return {
        tool.name: {"writes": not tool.read_only, "needs_approval": tool.name in grants.held}
        | (inside[tool.name].as_json() if tool.name in inside else {})
        for tool in sorted(grants.tools, key=lambda tool: tool.name)
    }


def _servers(grants: Grants) -> Entry:
    servers = {}
    for source in sorted(grants.sources, key=lambda source: source.name):
        patterns = sorted(patterns_for(source, grants.patterns))
        servers[source.name] = {
            "config": source.describe(),
            "grants": patterns or "read-only tools",
            "may_write": bool(patterns),
        }
    return servers


def _hosts(spec: Spec, fetches: bool) -> list[str] | str | None:
    if spec.allow_hosts is not None:
        return sorted(spec.allow_hosts)
    return "any public host" if fetches else None


def _as_json(value: Any) -> Any:
    if isinstance(value, Path):
        return value.as_posix()
    if isinstance(value, tuple | dict):
        return sorted(value) if isinstance(value, tuple) else dict(sorted(value.items()))
    if isinstance(value, str):
        return without_credentials(value)
    return value if isinstance(value, bool) else value or None


def _run_budget(run: Spec) -> Entry:
    return {"budget_tokens": run.budget_tokens or None, "budget_usd": run.budget_usd or None}

"""A team's own parameters, and its work on one item."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from talkpipe_agents.core.deadline import Deadline
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Caller, Job, Supervisor
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.parameters import Group, Parameter, Parameters, parameter
from talkpipe_agents.core.spec import Spec, StepParameters
from talkpipe_agents.core.stops import CAPS, ENDS_THE_RUN, Stop
from talkpipe_agents.core.text import one_line
from talkpipe_agents.core.usage import ItemUsage
from talkpipe_agents.core.values import Names, Text
from talkpipe_agents.runner.outcomes import decide
from talkpipe_agents.segments.base import FunctionSegment, file_writers, segments_within
from talkpipe_agents.segments.bounded import BoundedStep
from talkpipe_agents.segments.members import Assignment, Members
from talkpipe_agents.segments.scripts import JournalClaims, claim_journal

STEP_PARAMETERS = StepParameters.those(lambda declared: declared.team)


class TeamParameters(Parameters):
    names: Parameter[Sequence[str], Names] = parameter(
        "A key for each member. Default: its agent's name.", Group.TEAM, default=()
    )
    shared_prompt: Parameter[str | None, Text] = parameter(
        "An instruction for every member's agents.", Group.TEAM, default=None, shapes_answer=True
    )
    mode: Parameter[str, Literal["parallel", "sequential"]] = parameter(
        "'parallel', or 'sequential' to show each the answers so far.",
        Group.TEAM,
        default="parallel",
    )


def check_members(members: Sequence[Any]) -> None:
    if any(map(file_writers, members)):
        raise SetupError(
            "A team member cannot end in writeString or writePickle, which would start its file "
            "again for each item. Forward to it, with `>>` or forwardTo, or put it after the team."
        )
    inside = {id(part): part for member in members for part in segments_within(member)}
    claims: JournalClaims = {}
    for part in inside.values():
        if isinstance(part, BoundedStep) and part.step.spec.journal:
            claim_journal(claims, part.step.spec.journal, part.name)


def member_names(members: Sequence[Any], given: Sequence[str]) -> list[str]:
    if not members:
        raise SetupError("A team needs at least one member.")
    if given and len(given) != len(members):
        raise SetupError(f"There are {len(members)} members but {len(given)} names. Give one each.")
    names = [
        name or getattr(member, "name", None) or ""
        for member, name in zip(members, given or [""] * len(members), strict=True)
    ]
    for index, name in enumerate(names):
        if name and names.count(name) > 1:
            raise SetupError(f"Two members are called '{one_line(name)}'. Give each its own name.")
        if not name:
            member = members[index]
            own = (
                getattr(member.function, "__name__", "")
                if isinstance(member, FunctionSegment)
                else ""
            )
            name = own if own.isidentifier() else f"member_{index + 1}"
            while name in names:
                name += f"_{index + 1}"
            names[index] = name
    return names


class TeamExecutor:
    def __init__(self, spec: Spec, team: TeamParameters, members: Mapping[str, Any]) -> None:
        self._spec = spec
        self._team = team
        self._members = members
        self._running = Members()

    @property
    def has_servers(self) -> bool:
        return self._running.has_servers

    async def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        started, outer = time.perf_counter(), job.caller
        usage = ItemUsage(None, outer.usage if outer else None)
        outcomes: list[Outcome] = []
        answers: dict[str, Any] = dict.fromkeys(self._members)
        failures: dict[str, Stop] = {}
        instructions = "\n".join(filter(None, [job.instructions, self._team.shared_prompt]))
        record, subject = job.record, job.subject
        on_limit = self._spec.on_limit or job.team_on_limit or (self._spec.set_as and "fail")

        so_far = dict(job.answers or {})

        async def ask(name: str) -> None:
            work = Assignment(
                name,
                job.position,
                caller,
                subject,
                record,
                instructions,
                dict(so_far),
                outcomes,
                job.claims,
                on_limit,
            )
            try:
                answers[name] = await self._running.answer(self._members[name], work)
            except Stop as failure:
                failures[name] = failure

        async with Deadline(0, outer.deadline if outer else None) as deadline:
            caller = Caller(
                usage, supervisor, deadline, job.listeners, bool(outer and outer.is_tool)
            )
            if self._team.mode == "parallel":
                # No failure cancels the other members, which may be in the middle of a write.
                for error in await asyncio.gather(*map(ask, self._members), return_exceptions=True):
                    if error:
                        raise error
            else:
                for name in self._members:
                    await ask(name)
                    if failures:
                        break
                    so_far[name] = answers[name]
        stop = None
        if failures:
            failed = [name for name in self._members if name in failures]
            name = max(failed, key=lambda name: failures[name].reason in ENDS_THE_RUN)
            stop = Stop(failures[name].reason, f"Member '{name}': {failures[name].message}")
        elif capped := next((outcome for outcome in outcomes if outcome.capped), None):
            reached = f"reached {CAPS[capped.stop_reason]} with no answer. Raise that limit."
            stop = Stop(capped.stop_reason, f"Member '{capped.agent}' {reached}")
        return decide(
            self._spec,
            job,
            stop,
            None if failures else answers,
            tool_results=tuple(result for outcome in outcomes for result in outcome.tool_results),
            seconds=time.perf_counter() - started,
            **usage.totals(),
        )

    async def outside_tools(self) -> dict[str, str]:
        return {}  # each member has its own

    async def close(self) -> None:
        await self._running.close()

"""`Team`: several members on each item."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, overload

from talkpipe_agents.batch.fields import Fields
from talkpipe_agents.batch.step import Step
from talkpipe_agents.core.deadline import Deadline
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Caller, Job, Supervisor
from talkpipe_agents.core.outcome import ANSWERED, ENDS_THE_RUN, Outcome, Stop
from talkpipe_agents.core.spec import NO_LIMITS, Names, RunSpec, Settings, Text
from talkpipe_agents.core.text import one_line, unknown_name
from talkpipe_agents.core.usage import ItemUsage
from talkpipe_agents.segments.bounded import BoundedStep
from talkpipe_agents.segments.members import Assignment, Members
from talkpipe_agents.segments.operators import (
    Composable,
    D,
    Deps,
    FunctionStep,
    as_segment,
    file_writers,
    segments_within,
)
from talkpipe_agents.segments.scripts import JournalClaims, claim_journal

_SETTINGS = {
    *("name", "field", "set_as", "record_as", "concurrency", "on_error", "on_limit", "on_event"),
    *("requests_per_minute", "tokens_per_minute", "budget_tokens", "budget_usd", "progress"),
}


class TeamSpec(Settings):
    name: Text = None
    shared_prompt: Text = None
    mode: Literal["parallel", "sequential"] = "parallel"
    names: Names = ()


class Team(BoundedStep[Deps]):
    """Gives each item to every member, and yields a dict of their answers by name.

    `settings` are those of a step: `field`, `set_as`, `concurrency`, `on_error`, budgets and so on.
    """

    @overload
    def __init__(
        self: "Team[None]",
        agents: Sequence[Composable[None]],
        shared_prompt: str | None = None,
        mode: str = "parallel",
        **settings: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: "Team[list[D]]",
        agents: Sequence[Composable[D]],
        shared_prompt: str | None = None,
        mode: str = "parallel",
        **settings: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: "Team[list[Any]]",
        agents: Sequence[Any],
        shared_prompt: str | None = None,
        mode: str = "parallel",
        **settings: Any,
    ) -> None: ...
    def __init__(
        self,
        agents: Sequence[Any],
        shared_prompt: str | None = None,
        mode: str = "parallel",
        names: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        super().__init__()
        for unknown in settings.keys() - _SETTINGS:
            raise SetupError(unknown_name("Team parameter", unknown, _SETTINGS))
        self.settings = settings
        self.spec = TeamSpec.pick(locals() | settings)
        self.name, self.shared_prompt, self.mode = self.spec.name, self.spec.shared_prompt, mode
        if not isinstance(agents, Iterable):
            raise SetupError("A team's members come in a list, as in Team([a, b]).")
        self.parts = [as_segment(agent) for agent in agents]
        _check_members(self.parts)
        self.members = dict(zip(_names(self.parts, self.spec.names), self.parts, strict=True))
        deps = [getattr(member, "deps", None) for member in self.parts]
        self.deps = deps if any(each is not None for each in deps) else None  # type: ignore[assignment]
        self.step = Step(
            self.name,
            RunSpec.pick(settings),
            Fields.pick(settings),
            lambda item, subject: Job("", payload=(item, subject)),
            lambda: (TeamExecutor(self.spec, self.members), None),
            kind="agentTeam",
        )

    def purpose(self) -> str:
        return self.shared_prompt or ""

    def only_reads(self) -> bool:
        return not self.links and all(
            isinstance(m, BoundedStep) and m.only_reads() for m in self.parts
        )

    def shape(self) -> Any:
        inside = (part for member in self.parts for part in segments_within(member))
        shapes = [part.shape() for part in inside if isinstance(part, BoundedStep)]
        return [self.mode, self.shared_prompt, list(self.members), shapes]


def joined(left: Any, right: Any) -> Team[Any]:
    """`left & right`. A team that is sequential, or forwards, stays whole as one member."""
    members, names, prompts = [], [], []
    settings: dict[str, Any] = {}
    for side in (left, right):
        if not (isinstance(side, Team) and side.mode == "parallel" and not side.links):
            members.append(side)
            names.append("")
            continue
        members += side.parts
        names += side.spec.names or [""] * len(side.parts)
        prompts.append(side.shared_prompt)
        for key, value in side.settings.items():
            if settings.setdefault(key, value) != value and key != "name":
                raise SetupError(f"These teams differ in `{key}`. Join them with Team([...]).")
    return Team(members, "\n".join(filter(None, prompts)), names=names, **settings)


def _check_members(members: Sequence[Any]) -> None:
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


def _names(members: Sequence[Any], given: Sequence[str]) -> list[str]:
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
                getattr(member.function, "__name__", "") if isinstance(member, FunctionStep) else ""
            )
            name = own if own.isidentifier() else f"member_{index + 1}"
            while name in names:
                name += f"_{index + 1}"
            names[index] = name
    return names


class TeamExecutor:
    def __init__(self, spec: TeamSpec, members: Mapping[str, Any]) -> None:
        self._spec = spec
        self._members = members
        self._running = Members()

    async def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        started, outer = time.perf_counter(), job.caller
        usage = ItemUsage(NO_LIMITS, outer.usage if outer else None)
        outcomes: list[Outcome] = []
        answers: dict[str, Any] = dict.fromkeys(self._members)
        failures: dict[str, Stop] = {}
        instructions = "\n".join(filter(None, [job.instructions, self._spec.shared_prompt]))
        record, subject = job.payload

        so_far = dict(job.answers or {})

        async def ask(name: str) -> None:
            work = Assignment(
                name, job.position, caller, subject, record, instructions, dict(so_far), outcomes
            )
            try:
                answers[name] = await self._running.answer(self._members[name], work)
            except Stop as stop:
                failures[name] = stop

        async with Deadline(0, outer.deadline if outer else None) as deadline:
            caller = Caller(
                usage, supervisor, deadline, job.listeners, bool(outer and outer.is_tool)
            )
            if self._spec.mode == "parallel":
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
        reason = next((outcome.stop_reason for outcome in outcomes if outcome.capped), ANSWERED)
        error_text = None
        if failures:
            failed = [name for name in self._members if name in failures]
            name = max(failed, key=lambda name: failures[name].reason in ENDS_THE_RUN)
            reason, error_text = failures[name].reason, f"Member '{name}': {failures[name].message}"
        return Outcome(
            reason,
            None if failures else answers,
            error=error_text,
            tool_results=tuple(result for outcome in outcomes for result in outcome.tool_results),
            seconds=time.perf_counter() - started,
            item=job.position,
            agent=job.member or self._spec.name,
            **usage.totals(),
        )

    async def outside_tools(self) -> dict[str, str]:
        return {}  # each member has its own

    async def close(self) -> None:
        await self._running.close()

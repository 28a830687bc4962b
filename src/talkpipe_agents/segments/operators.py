"""`|`, `&` and `>>`, and the segments that they make: chains, teams and connections."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

from talkpipe.pipe.core import AbstractSegment, AbstractSource, Pipeline

from talkpipe_agents.batch.step import Step
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Job
from talkpipe_agents.core.spec import Deps, Spec, StepParameters
from talkpipe_agents.core.text import one_line
from talkpipe_agents.segments.base import (
    BaseSegment,
    FunctionSegment,
    file_writers,
    parts_of,
    segments_within,
)
from talkpipe_agents.segments.bounded import BoundedStep
from talkpipe_agents.segments.forwarding import Link
from talkpipe_agents.segments.team_executor import (
    STEP_PARAMETERS,
    TeamExecutor,
    TeamParameters,
    check_members,
    member_names,
)

D = TypeVar("D")
Segment = AbstractSegment[Any, Any]

_link_to: weakref.WeakKeyDictionary[Segment, weakref.ref[Link]] = weakref.WeakKeyDictionary()


class Composable(BaseSegment, Generic[Deps]):
    deps: Deps = None  # type: ignore[assignment]

    def __or__(self, other: Any) -> "Chain":
        return Chain(self, as_segment(other))

    def __ror__(self, other: Any) -> "Chain":
        return Chain(as_segment(other), self)

    @overload
    def __and__(self: "Composable[None]", other: "Composable[None]") -> "Team[None]": ...
    @overload
    def __and__(self: "Composable[list[D]]", other: "Team[list[D]]") -> "Team[list[D]]": ...
    @overload
    def __and__(self: "Composable[D]", other: "Team[list[D]]") -> "Team[list[D]]": ...
    @overload
    def __and__(self: "Composable[list[D]]", other: "Composable[D]") -> "Team[list[D]]": ...
    @overload
    def __and__(self: "Composable[D]", other: "Composable[D]") -> "Team[list[D]]": ...
    @overload
    def __and__(self, other: Callable[..., Any]) -> "Team[list[Any]]": ...
    def __and__(self, other: Any) -> "Team[Any]":
        return _joined(self, as_segment(other))

    def __rand__(self, other: Callable[..., Any]) -> "Team[list[Any]]":
        return _joined(as_segment(other), self)

    def __rshift__(self, other: Any) -> "Connection[Deps]":
        return Connection(self, [_connect(self, as_segment(other))])

    def __rrshift__(self, other: Any) -> "Connection[None]":
        return as_composable(other) >> self


class FunctionStep(FunctionSegment, Composable[None]):
    """A function, with the operators."""


def step(fn: Callable[[Any], Any]) -> FunctionStep:
    """A function as a segment, for use after one of talkpipe's own: `source | agent | step(fn)`."""
    if isinstance(fn, type) and issubclass(fn, AbstractSegment):
        raise SetupError(f"{fn.__name__} is a segment's class. Call it first, as in Print().")
    if not callable(fn):
        raise SetupError(f"{one_line(repr(fn), 80)} is not a segment or a function.")
    return FunctionStep(fn)


class Chain(Composable[None], Pipeline):
    """A talkpipe pipeline that keeps our operators."""

    def __init__(self, *operations: Any) -> None:
        super().__init__()
        self.parts = self.operations = list(operations)
        # talkpipe lets metadata through a segment only if it knows of one that comes after.
        for earlier, later in itertools.pairwise(operations):
            while isinstance(earlier, Pipeline):
                earlier = earlier.operations[-1]
            if not earlier.downstream:
                earlier.registerDownstream(later)

    def outputs_for(self, items: Iterable[Any]) -> Iterator[Any]:
        return Pipeline.transform(self, items)

    def transform(self, input_iter: Iterable[Any] | None = None) -> Iterator[Any]:
        return super().transform(() if input_iter is None else input_iter)


class Connection(Composable[Deps]):
    """The result of `a >> b`. In a pipeline or a team it stands for `a`."""

    def __init__(self, source: Composable[Deps], path: list[tuple[Composable[Any], Link]]) -> None:
        super().__init__()
        self.parts, self.name, self.deps = [source], source.name, source.deps
        self.source = source
        self._path = path

    @property
    def outputs(self) -> list[Any]:
        """The last target's latest outputs, up to 10,000. Complete once the run is over."""
        return list(self._path[-1][1].outputs)

    def disconnect(self) -> None:
        for sender, link in self._path:
            link.connected = False
            sender.links = {key: kept for key, kept in sender.links.items() if kept is not link}

    def outputs_for(self, items: Iterable[Any]) -> Iterator[Any]:
        return self.source(items)

    def __rshift__(self, other: Any) -> "Connection[Deps]":
        last = as_composable(self._path[-1][1].target)
        return Connection(self.source, [*self._path, _connect(last, as_segment(other))])

    def __getattr__(self, name: str) -> Any:
        """`run`, `last_result` and the like are the source's."""
        if name == "source":
            raise AttributeError(name)
        return getattr(self.source, name)


class Team(BoundedStep, Composable[Deps]):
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
        spec: Spec = StepParameters.among(STEP_PARAMETERS, "Team", settings)
        self.team = team = TeamParameters(names, shared_prompt, mode)
        self.name, self.shared_prompt, self.mode = spec.name, team.shared_prompt, mode
        if not isinstance(agents, Iterable):
            raise SetupError("A team's members come in a list, as in Team([a, b]).")
        self.parts = [as_segment(agent) for agent in agents]
        check_members(self.parts)
        self.members = dict(zip(member_names(self.parts, team.names), self.parts, strict=True))
        deps = [getattr(member, "deps", None) for member in self.parts]
        self.deps = deps if any(each is not None for each in deps) else None  # type: ignore[assignment]
        self.step = Step(
            spec,
            lambda item, subject: Job([], record=item, subject=subject),
            lambda: (TeamExecutor(spec, team, self.members), None),
            kind="agentTeam",
        )

    def purpose(self) -> str:
        return self.shared_prompt or ""

    def only_reads(self) -> bool:
        return not self.links and all(
            isinstance(m, BoundedStep) and m.only_reads() for m in self.parts
        )

    def answer_settings(self) -> Any:
        inside = (part for member in self.parts for part in segments_within(member))
        settings = [part.answer_settings() for part in inside if isinstance(part, BoundedStep)]
        return {"team": [self.mode, self.shared_prompt, list(self.members), settings]}


def _joined(left: Any, right: Any) -> Team[Any]:
    """`left & right`. A team that is sequential, or forwards, stays whole as one member."""
    members, names, prompts = [], [], []
    settings: dict[str, Any] = {}
    for side in (left, right):
        if not (isinstance(side, Team) and side.mode == "parallel" and not side.links):
            members.append(side)
            names.append("")
            continue
        members += side.parts
        names += side.team.names or [""] * len(side.parts)
        prompts.append(side.shared_prompt)
        for key, value in side.step.spec.given.items():
            if settings.setdefault(key, value) != value and key != "name":
                raise SetupError(f"These teams differ in `{key}`. Join them with Team([...]).")
    return Team(members, "\n".join(filter(None, prompts)), names=names, **settings)


def as_segment(operand: Any) -> Any:
    return operand if isinstance(operand, AbstractSegment | AbstractSource) else step(operand)


def as_composable(operand: Any) -> Composable[Any]:
    segment = as_segment(operand)
    return segment if isinstance(segment, Composable) else Chain(segment)


def _connect(sender: Composable[Any], target: Segment) -> tuple[Composable[Any], Link]:
    if _reaches(target, sender):
        raise SetupError(
            "That `>>` would make a cycle, in which items go round forever. Remove it."
        )
    link = sender.links.get(_identity(target)) or Link(as_composable(target))
    for writer in file_writers(target):
        earlier = _link_to.get(writer, lambda: None)()
        if earlier and earlier.connected and earlier is not link:
            raise SetupError(
                "Two steps would forward to one writeString or writePickle, and each would start "
                "its file again. Forward from one step, as in `(a & b) >> writer`."
            )
        _link_to[writer] = weakref.ref(link)
    return sender, sender.links.setdefault(_identity(target), link)


def _reaches(segment: Any, goal: Segment) -> bool:
    links = segment.links.values() if isinstance(segment, Composable) else ()
    onward = [*parts_of(segment), *(link.target for link in links)]
    return segment is goal or any(_reaches(part, goal) for part in onward)


def _identity(segment: Any) -> Any:
    """`b & c` written twice is one target, and so is a function named twice."""
    if isinstance(segment, FunctionStep):
        return segment.function if isinstance(segment.function, Hashable) else id(segment.function)
    if isinstance(segment, Connection):
        return _identity(segment.source)
    if parts := parts_of(segment):
        return type(segment), getattr(segment, "shared_prompt", None), *map(_identity, parts)
    return id(segment)

"""`|`, `&` and `>>`, and the plain steps that they make: functions, chains and connections."""

import functools
import inspect
import itertools
import weakref
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, overload

from talkpipe.pipe.core import AbstractSegment, AbstractSource, Pipeline, is_metadata
from typing_extensions import TypeVar

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.loop import wait_for
from talkpipe_agents.core.text import one_line
from talkpipe_agents.segments.forwarding import Link, forwarded
from talkpipe_agents.segments.scripts import ScriptSegment
from talkpipe_agents.tools.functions import awaited

if TYPE_CHECKING:
    from talkpipe_agents.segments.team import Team

Deps = TypeVar("Deps", default=None)
D = TypeVar("D")
Segment = AbstractSegment[Any, Any]

_link_to: weakref.WeakKeyDictionary[Segment, weakref.ref[Link]] = weakref.WeakKeyDictionary()


class Composable(ScriptSegment, Generic[Deps]):
    name: str | None = None
    deps: Deps = None  # type: ignore[assignment]
    parts: Sequence[Any] = ()
    """The steps that this one is made of."""

    def __init__(self) -> None:
        super().__init__()
        self.links: dict[Hashable, Link] = {}

    @abstractmethod
    def outputs_for(self, items: Iterable[Any]) -> Iterator[Any]: ...

    def transform(self, input_iter: Iterable[Any]) -> Iterator[Any]:
        outputs = self.outputs_for(input_iter)
        return forwarded(outputs, self.links.values()) if self.links else outputs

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
        from talkpipe_agents.segments.team import joined

        return joined(self, as_segment(other))

    def __rand__(self, other: Callable[..., Any]) -> "Team[list[Any]]":
        from talkpipe_agents.segments.team import joined

        return joined(as_segment(other), self)

    def __rshift__(self, other: Any) -> "Connection[Deps]":
        return Connection(self, [_connect(self, as_segment(other))])

    def __rrshift__(self, other: Any) -> "Connection[None]":
        return as_composable(other) >> self


class FunctionStep(Composable[None]):
    """Applies a plain or async function to each item. A generator's values come as a list."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    @functools.cached_property
    def takes_answers(self) -> bool:
        """Whether, as a team's member, it asks for the answers so far."""
        try:
            return "answers" in list(inspect.signature(self.function).parameters)[1:]
        except ValueError:  # some built-ins have no signature
            return False

    def outputs_for(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            output = item if is_metadata(item) else self.function(item)
            if inspect.iscoroutine(output) or inspect.isasyncgen(output):
                output = wait_for(awaited(output))
            yield list(output) if inspect.isgenerator(output) else output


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


def as_segment(operand: Any) -> Any:
    return operand if isinstance(operand, AbstractSegment | AbstractSource) else step(operand)


def as_composable(operand: Any) -> Composable[Any]:
    segment = as_segment(operand)
    return segment if isinstance(segment, Composable) else Chain(segment)


def parts_of(segment: Any) -> Sequence[Any]:
    if isinstance(segment, Composable):
        return segment.parts
    return segment.operations if isinstance(segment, Pipeline) else ()


def segments_within(segment: Any) -> Iterator[Any]:
    """The segment, and its parts at any depth."""
    yield segment
    for part in parts_of(segment):
        yield from segments_within(part)


def file_writers(segment: Any) -> list[Any]:
    """Each run of one of these starts its file again, and so loses what the last run wrote."""
    kinds = ("writeStringOperation", "writePickleOperation")
    return [part for part in segments_within(segment) if type(part).__name__ in kinds]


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

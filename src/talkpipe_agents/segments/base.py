"""What all our segments have: parts, and targets that they forward to."""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from talkpipe.pipe.core import Pipeline, is_metadata

from talkpipe_agents.core.loop import wait_for
from talkpipe_agents.segments.forwarding import Link, forwarded
from talkpipe_agents.segments.scripts import ScriptSegment
from talkpipe_agents.tools.functions import awaited


class BaseSegment(ScriptSegment):
    name: str | None = None
    parts: Sequence[Any] = ()
    """The segments that this one is made of."""

    def __init__(self) -> None:
        super().__init__()
        self.links: dict[Hashable, Link] = {}

    @abstractmethod
    def outputs_for(self, items: Iterable[Any]) -> Iterator[Any]: ...

    def transform(self, input_iter: Iterable[Any]) -> Iterator[Any]:
        outputs = self.outputs_for(input_iter)
        return forwarded(outputs, self.links.values()) if self.links else outputs


class FunctionSegment(BaseSegment):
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


def parts_of(segment: Any) -> Sequence[Any]:
    if isinstance(segment, BaseSegment):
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

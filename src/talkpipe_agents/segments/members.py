"""Runs a team's member on one item at a time, on the agent loop.

A member that is a pipeline is taken apart. Each agent in it then keeps one run, with its servers
and its budget, for the whole of the team's run.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from talkpipe.pipe.core import AbstractSource, is_metadata

from talkpipe_agents.batch.fields import content_of
from talkpipe_agents.batch.run import Run
from talkpipe_agents.batch.step import as_single_items
from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.errors import AgentError, ItemError
from talkpipe_agents.core.holds import Holds
from talkpipe_agents.core.job import Caller, Job, current_caller
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.segments.base import BaseSegment, FunctionSegment, parts_of, segments_within
from talkpipe_agents.segments.bounded import BoundedStep
from talkpipe_agents.segments.forwarding import Forwarding, detached
from talkpipe_agents.tools.functions import as_async


@dataclass(frozen=True, slots=True)
class Assignment:
    member: str
    position: int
    caller: Caller
    subject: Any
    """The team's `field` of the item, or all of it."""
    record: Any
    """The whole item, for an agent's own `field` and `bind`."""
    instructions: str = ""
    answers: Mapping[str, Any] = field(default_factory=dict)
    """Those of the members before it, in a sequential team."""
    outcomes: list[Outcome] = field(default_factory=list)
    claims: list[Callable[[], None]] | None = None
    """Those of the team's job."""
    on_limit: str | None = None


class Members:
    """The members' runs and forwarding, for one run of their team."""

    def __init__(self) -> None:
        self._runs: dict[int, Run] = {}
        self._forwarding: dict[int, Forwarding] = {}
        self._holds = Holds()
        self._closing = contextlib.AsyncExitStack()

    @property
    def has_servers(self) -> bool:
        return self._holds.has_servers

    async def answer(self, member: Any, work: Assignment) -> Any:
        outputs = await self._outputs(member, work)
        if not outputs:
            raise Stop(StopReason.MEMBER_ERROR, "It gave no output.")
        return outputs[0] if len(outputs) == 1 else outputs

    async def close(self) -> None:
        """The members' runs keep their counts, for the team's next single item."""
        holds, self._holds, self._forwarding = self._holds, Holds(), {}
        self._closing.push_async_callback(holds.release)
        await self._closing.pop_all().aclose()

    async def _outputs(self, segment: Any, work: Assignment) -> list[Any]:
        parts = parts_of(segment)
        if isinstance(segment, BoundedStep):
            outputs = [await self._bounded(segment, work)]
        elif parts:
            outputs = await self._outputs(parts[0], work)
            for earlier, part in itertools.pairwise(parts):
                # A function before the member's agent must not keep the answers from it.
                if any(isinstance(each, BoundedStep) for each in segments_within(earlier)):
                    work = replace(work, answers={})
                steps = [replace(work, subject=o, record=o) for o in outputs]
                outputs = [output for each in steps for output in await self._outputs(part, each)]
        else:
            return await self._forward(segment, await _plain(segment, work), work)
        return await self._forward(segment, outputs, work)

    async def _bounded(self, segment: BoundedStep, work: Assignment) -> Any:
        step = segment.step
        if id(segment) not in self._runs:
            self._runs[id(segment)] = step.new_run()
        self._holds.add(self._runs[id(segment)])
        duplicate = step.fields.blank_copy(work.record)
        job = step.job_for(
            work.record, step.fields.subject(work.record) if step.fields.field else work.subject
        )
        job.position, job.caller, job.member = work.position, work.caller, work.member
        job.instructions, job.answers, job.claims = work.instructions, work.answers, work.claims
        job.team_on_limit = work.on_limit
        outcome = step.last_result = await self._runs[id(segment)].process(job)
        work.outcomes.append(outcome)
        if outcome.failed:
            raise outcome.as_stop()
        return step.fields.output(work.record, duplicate, outcome)

    async def _forward(self, segment: Any, outputs: list[Any], work: Assignment) -> list[Any]:
        if isinstance(segment, BaseSegment) and segment.links:
            if id(segment) not in self._forwarding:
                with as_single_items(work.claims is not None):
                    self._forwarding[id(segment)] = Forwarding(segment.links.values())
                self._closing.push_async_callback(
                    asyncio.to_thread, self._forwarding[id(segment)].finish
                )
            forwarding = self._forwarding[id(segment)]
            if forwarding.failed:
                await asyncio.to_thread(forwarding.finish)
            for output in outputs:
                await asyncio.to_thread(forwarding.send, output)
        return outputs


async def _plain(segment: Any, work: Assignment) -> list[Any]:
    """A function, or a segment that is not ours."""
    item = detached(work.subject)  # members run side by side
    extra = {}
    if isinstance(segment, FunctionSegment) and segment.takes_answers:
        extra["answers"] = detached(dict(work.answers))
    elif work.answers and type(segment).__name__.startswith("LLM"):  # such as talkpipe's llmPrompt
        item = text_of(Job(content_of(item), answers=work.answers).question)

    def through_segment() -> list[Any]:
        if isinstance(segment, BaseSegment):  # its forwarding lasts for the team's whole run
            outputs = segment.outputs_for([item])
        else:
            outputs = segment() if isinstance(segment, AbstractSource) else segment([item])
        return [output for output in outputs if not is_metadata(output)]

    token = current_caller.set(work.caller)
    try:
        if isinstance(segment, FunctionSegment):
            return [await as_async(segment.function)(item, **extra)]
        return await asyncio.to_thread(through_segment)
    except Exception as error:
        if isinstance(error, ItemError) and error.outcome:
            raise error.outcome.as_stop() from None
        if isinstance(error, AgentError):
            raise
        raise Stop(StopReason.MEMBER_ERROR, one_line(describe(error))) from None
    finally:
        current_caller.reset(token)

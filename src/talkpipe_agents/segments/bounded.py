"""What an agent and a team have in common: each item ends in an `Outcome`."""

import asyncio
import pkgutil
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from talkpipe_agents.batch.run import error_for
from talkpipe_agents.batch.step import Step, as_single_items
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Job
from talkpipe_agents.core.loop import hand_over, refuse_to_block_the_loop, wait_for
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.segments.base import BaseSegment, file_writers, segments_within
from talkpipe_agents.segments.forwarding import forwarded
from talkpipe_agents.tools.functions import text_tool
from talkpipe_agents.tools.tool import Tool


class BoundedStep(BaseSegment):
    step: Step
    is_one_agent = False

    @property
    def last_result(self) -> Outcome | None:
        """The `Outcome` of the item yielded last, or of the one whose failure was raised."""
        return self.step.last_result

    def outputs_for(self, items: Iterable[Any]) -> Iterator[Any]:
        return self.step.stream(items, self.caller())

    def run(self, item: Any) -> Outcome:
        """One item to one `Outcome`. Only a bad item, or a fault that ends a run, is raised."""
        refuse_to_block_the_loop()
        job = self._job(item)
        with self.step.watching_single_item(job):
            outcome = wait_for(self.step.one(job))
        self._forward(item, job, outcome)
        return outcome

    async def arun(self, item: Any) -> Outcome:
        """`run`, for any event loop."""
        return await self._arun(item, self._job(item))

    def explain(self) -> dict[str, Any]:
        """What this step can reach, and its worst case per item, as `explain --json` gives them."""
        # Found by name: `explain` is the layer above, as it makes steps out of scripts.
        entry: dict[str, Any] = pkgutil.resolve_name("talkpipe_agents.explain:explain_step")(self)
        return entry

    def as_tool(self, name: str | None = None, description: str | None = None) -> Tool:
        """This step as another agent's tool, with one argument, `text`, on the caller's budget."""
        field = self.step.fields.field

        async def ask(text: str) -> Any:
            item = {field: text} if field not in (None, "_") else text
            job = self._job(item)
            job.recording = job.caller.recording if job.caller else None
            outcome = await self._arun(item, job)
            if outcome.failed:
                raise error_for(outcome)
            return outcome.value

        name = name or re.sub(r"[^A-Za-z0-9_-]+", "_", self.name or "agent")[:64]
        description = description or f"Ask another agent. {self.purpose()[:500]}".strip()
        return text_tool(
            name,
            description,
            "The question or task, in full.",
            ask,
            read_only=self.only_reads(),
            inside=self,
            is_agent=self.is_one_agent,
            settings=self.answer_settings(),
        )

    def everything_within(self) -> Iterator[Any]:
        """Itself, its members and their parts, and the agents that any of those has as tools."""
        for part in segments_within(self):
            yield part
            for tool in part.runner.grants.tools if getattr(part, "is_one_agent", False) else ():
                if isinstance(tool.inside, BoundedStep):
                    yield from tool.inside.everything_within()

    @abstractmethod
    def purpose(self) -> str: ...

    @abstractmethod
    def only_reads(self) -> bool: ...

    @abstractmethod
    def answer_settings(self) -> Any:
        """What shapes its answers."""

    def _job(self, item: Any) -> Job:
        if any(file_writers(link.target) for link in self.links.values()):
            raise SetupError(
                "This step forwards to writeString or writePickle, which would start its file "
                "again for each single item. Give the step all the items as one stream."
            )
        return self.step.job(item, self.caller())

    async def _arun(self, item: Any, job: Job) -> Outcome:
        with self.step.watching_single_item(job):
            outcome = await hand_over(self.step.one(job))
        if self.links:
            await asyncio.to_thread(self._forward, item, job, outcome)
        return outcome

    def _forward(self, item: Any, job: Job, outcome: Outcome) -> None:
        if self.links and not outcome.failed:
            fields = self.step.fields
            duplicate = fields.blank_copy(item)
            output = fields.output(item, duplicate, outcome)
            try:
                with as_single_items():
                    list(forwarded(iter([output]), self.links.values()))
            except BaseException:
                job.give_back()  # the caller will try this item again
                raise

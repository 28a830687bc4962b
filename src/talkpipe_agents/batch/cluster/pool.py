"""A run's Ray workers: shares jobs out among them, and carries on when one dies."""

import asyncio
import contextlib
from dataclasses import replace

from talkpipe_agents.batch.cluster.connection import cluster
from talkpipe_agents.batch.cluster.link import Link, WorkerDied
from talkpipe_agents.batch.cluster.parcel import packed
from talkpipe_agents.core.budget import Budget
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Job, Supervisor
from talkpipe_agents.core.loop import Once
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.past import Past
from talkpipe_agents.core.spec import NO_LIMITS, RunSpec
from talkpipe_agents.runner.logs import logger
from talkpipe_agents.runner.runner import Runner

# One death may be anybody's doing. An item that sees this many is then run on its own.
_DEATHS_BEFORE_ISOLATION = 2


class Pool:
    def __init__(self, spec: RunSpec, runner: Runner) -> None:
        self._spec = spec
        self._runner = runner
        self._parcel = packed(runner)
        self._opened = Once(self._open)
        self._has_joined = False
        self._links: list[Link] = []
        self._isolated: Link | None = None
        self._isolation = asyncio.Lock()

    async def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        if job.caller and job.caller.is_tool:
            raise SetupError(
                "An agent inside a tool cannot have a cluster. Give the outer step one."
            )
        await self._opened.get()
        # With its past kept here, an item goes on from where it was, and repeats no write.
        job.past = job.past or Past(reviewable=False)
        outcome = await self._despite_deaths(job, supervisor)
        if job.caller:
            job.caller.budget.add({**outcome.record(), "usage_estimated": outcome.usage_estimated})
        return (
            outcome
            if outcome.failed
            else replace(outcome, value=self._runner.value_of(outcome.text))
        )

    async def outside_tools(self) -> dict[str, str]:
        await self._opened.get()
        tools: dict[str, str] = await self._least_busy().outside_tools()
        return tools

    async def close(self) -> None:
        await self._opened.forget()
        links, self._links = [*self._links, *filter(None, [self._isolated])], []
        await asyncio.gather(*(link.close() for link in links))
        if self._has_joined:
            self._has_joined = False
            await asyncio.wrap_future(cluster.leave())

    async def _open(self) -> None:
        if self._has_joined:  # an earlier opening failed
            cluster.leave()
        self._has_joined = True
        await asyncio.wrap_future(cluster.join(str(self._spec.cluster)))
        cpus = cluster.cpus()
        count = min(self._spec.workers or cpus, self._spec.concurrency)
        self._links = [Link(self._parcel, place) for place in range(count)]
        await asyncio.gather(*(link.started.get() for link in self._links))

    async def _despite_deaths(self, job: Job, supervisor: Supervisor) -> Outcome:
        for _ in range(_DEATHS_BEFORE_ISOLATION):
            with contextlib.suppress(WorkerDied):
                return await self._least_busy().run(job, supervisor)
        async with self._isolation:
            if self._isolated is None or self._isolated.is_dead:
                self._isolated = Link(self._parcel)
            with contextlib.suppress(WorkerDied):
                return await self._isolated.run(job, supervisor)
        spent = Budget(NO_LIMITS)
        for reply in job.past.replies if job.past else ():
            spent.take_turn()
            spent.charge(reply.usage)
        return Outcome(
            "worker_died",
            error="Its Ray worker died each time, also when it ran alone. Check its tools for a "
            "crash, or for running out of memory.",
            item=job.position,
            agent=job.member or self._runner.spec.name,
            **spent.totals(),
        )

    def _least_busy(self) -> Link:
        for index, link in enumerate(self._links):
            if link.is_dead:
                logger.warning("A Ray worker died. It is replaced, and its items go on.")
                self._links[index] = Link(self._parcel, index)
        return min(self._links, key=lambda link: link.load)

"""A run's Ray workers: shares jobs out among them, and carries on when one dies."""

import asyncio
import contextlib
from dataclasses import replace

from talkpipe_agents.batch.cluster.bundle import packed
from talkpipe_agents.batch.cluster.membership import cluster
from talkpipe_agents.batch.cluster.proxy import WorkerDied, WorkerProxy
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Job, Supervisor
from talkpipe_agents.core.loop import Once
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.recording import Recording
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.usage import ItemUsage
from talkpipe_agents.runner.logs import logger
from talkpipe_agents.runner.outcomes import decide
from talkpipe_agents.runner.runner import Runner

# One death may be anybody's doing. An item that sees this many is then run on its own.
_DEATHS_BEFORE_ISOLATION = 2


class RayExecutor:
    has_servers = False  # they are the workers'

    def __init__(self, runner: Runner) -> None:
        self._spec = runner.spec
        self._runner = runner
        self._bundle = packed(runner)
        self._opened = Once(self._open)
        self._has_joined = False
        self._proxies: list[WorkerProxy] = []
        self._isolated: WorkerProxy | None = None
        self._isolation = asyncio.Lock()

    async def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        if job.caller and job.caller.is_tool:
            raise SetupError(
                "An agent inside a tool cannot have a cluster. Give the outer step one."
            )
        await self._opened.get()
        # With its recording kept here, an item goes on from where it was, and repeats no write.
        job.recording = job.recording or Recording(reviewable=False)
        outcome = await self._despite_deaths(job, supervisor)
        if job.caller:
            job.caller.usage.add({**outcome.record(), "usage_estimated": outcome.usage_estimated})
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
        proxies, self._proxies = [*self._proxies, *filter(None, [self._isolated])], []
        await asyncio.gather(*(proxy.close() for proxy in proxies))
        if self._has_joined:
            self._has_joined = False
            await asyncio.wrap_future(cluster.leave())

    async def _open(self) -> None:
        if self._has_joined:  # an earlier opening failed
            cluster.leave()
        self._has_joined = True
        self._runner.remember_secrets()
        await asyncio.wrap_future(cluster.join(str(self._spec.cluster)))
        cpus = cluster.cpus()
        count = min(self._spec.workers or cpus, self._spec.concurrency)
        self._proxies = [WorkerProxy(self._bundle, place) for place in range(count)]
        await asyncio.gather(*(proxy.started.get() for proxy in self._proxies))

    async def _despite_deaths(self, job: Job, supervisor: Supervisor) -> Outcome:
        for _ in range(_DEATHS_BEFORE_ISOLATION):
            with contextlib.suppress(WorkerDied):
                return await self._least_busy().run(job, supervisor)
        async with self._isolation:
            if self._isolated is None or self._isolated.is_dead:
                self._isolated = WorkerProxy(self._bundle)
            with contextlib.suppress(WorkerDied):
                return await self._isolated.run(job, supervisor)
        spent = ItemUsage(None)
        for reply in job.recording.replies if job.recording else ():
            spent.take_turn()
            spent.charge(reply.usage)
        died = Stop(
            StopReason.WORKER_DIED,
            "Its Ray worker died each time, also when it ran alone. Check its tools for a crash, "
            "or for running out of memory.",
        )
        return decide(self._spec, job, died, None, **spent.totals())

    def _least_busy(self) -> WorkerProxy:
        for index, proxy in enumerate(self._proxies):
            if proxy.is_dead:
                logger.warning("A Ray worker died. It is replaced, and its items go on.")
                self._proxies[index] = WorkerProxy(self._bundle, index)
        return min(self._proxies, key=lambda proxy: proxy.load)

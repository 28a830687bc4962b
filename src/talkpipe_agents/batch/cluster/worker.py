"""The worker's side: runs jobs, and passes all that they ask of their run on to the driver."""

import asyncio
import itertools
from collections.abc import Coroutine, Hashable
from dataclasses import replace
from typing import Any

from talkpipe_agents.batch.cluster.bundle import Bundle
from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.events import ToolCalled
from talkpipe_agents.core.job import BoundValues, Job, Spent
from talkpipe_agents.core.loop import agent_loop, hand_over
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.recording import CallRecord
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.secrets import remember_marks
from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.runner.runner import LocalExecutor

# A kind, the job's number, and what that kind carries. They travel in batches, as a call costs Ray
# more than a model call costs us.
Message = tuple[Any, ...]


class RayWorker:
    async def start(self, bundle: Bundle) -> None:
        self._executor = LocalExecutor(bundle.unpacked())
        self._jobs: dict[int, asyncio.Task[None]] = {}
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count(1)
        self._outbox: list[Message] = []
        self._early: dict[int, list[Message]] = {}
        self._next_batch = 0
        self._has_mail = asyncio.Event()

    async def deliver(self, batch: int, messages: list[Message]) -> None:
        """Ray may run these calls out of order, and a cancel must not overtake its job."""
        self._early[batch] = messages
        while self._next_batch in self._early:
            agent_loop().call_soon_threadsafe(self._handle, self._early.pop(self._next_batch))
            self._next_batch += 1

    async def collect(self) -> list[Message]:
        return await hand_over(self._take_mail())

    async def stop(self) -> None:
        await hand_over(self._executor.close())

    def post(self, *message: Any) -> None:
        self._outbox.append(message)
        self._has_mail.set()

    async def ask(self, job: int, method: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        self._answers[number] = asyncio.get_running_loop().create_future()
        self.post("ask", job, number, method, arguments)
        try:
            return await self._answers[number]
        except asyncio.CancelledError:
            self.post("withdraw", job, number)
            raise
        finally:
            del self._answers[number]

    async def _take_mail(self) -> list[Message]:
        await self._has_mail.wait()
        self._has_mail.clear()
        messages, self._outbox = self._outbox, []
        return messages

    def _handle(self, messages: list[Message]) -> None:
        for message in messages:
            match message:
                case "run", number, job, counts_dollars, is_watched:
                    self._begin(number, self._run(number, job, counts_dollars, is_watched))
                case "hide", marks:
                    remember_marks(marks)
                case "list tools", number:
                    self._begin(number, self._executor.outside_tools())
                case "cancel", number if number in self._jobs:
                    self._jobs[number].cancel()
                case "answer", number, value, error:
                    if (answer := self._answers.get(number)) and not answer.done():
                        answer.set_exception(error) if error else answer.set_result(value)

    def _begin(self, number: int, work: Coroutine[Any, Any, Any]) -> None:
        def report(task: asyncio.Task[Any]) -> None:
            del self._jobs[number]
            error = AgentError("The run was interrupted.") if task.cancelled() else task.exception()
            if error and not isinstance(error, AgentError):  # other kinds may not unpickle
                error = AgentError(f"A Ray worker failed: {one_line(describe(error))}")
            self.post("done", number, None if error else task.result(), error)

        self._jobs[number] = asyncio.create_task(work)
        self._jobs[number].add_done_callback(report)

    async def _run(self, number: int, job: Job, counts_dollars: bool, is_watched: bool) -> Outcome:
        if is_watched:
            job.listeners = (lambda event: self.post("event", number, event),)
        outcome = await self._executor.run(job, _Driver(self, number, counts_dollars))
        # The driver reads the value from the text, and so gets an instance of its own class.
        return replace(outcome, value=None)


class _Driver:
    """A job's supervisor, which is in another process. What needs no answer is not waited for."""

    def __init__(self, worker: RayWorker, job: int, counts_dollars: bool) -> None:
        self.counts_dollars = counts_dollars
        self._worker = worker
        self._job = job

    async def reserve(self, estimate: Usage) -> Any:
        return await self._worker.ask(self._job, "reserve", estimate)

    async def settle(self, ticket: Any, usage: Usage | None, pause: float = 0) -> None:
        self._worker.post("tell", self._job, "settle", (ticket, usage, pause))

    async def approve(self, call: ToolCalled) -> bool | None:
        decision: bool | None = await self._worker.ask(self._job, "approve", call)
        return decision

    def count_earlier(self, step: Hashable, spent: Spent) -> None:
        """Nothing that runs on a worker has a journal of its own."""

    async def earlier_write(self, call: CallRecord, bound: BoundValues) -> int | None:
        earlier: int | None = await self._worker.ask(self._job, "earlier_write", call, bound)
        return earlier

    async def note_write(self) -> None:
        self._worker.post("tell", self._job, "note_write", ())

    async def note_reply(self, reply: Reply) -> None:
        self._worker.post("tell", self._job, "note_reply", (reply,))

    async def note_call(self, call: CallRecord) -> None:
        if call.state == "started":
            await self._worker.ask(self._job, "note_call", call)
        else:
            self._worker.post("tell", self._job, "note_call", (call,))

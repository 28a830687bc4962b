"""The driver's side of one worker: sends it jobs, and answers for their supervisors."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.exceptions import RayError

from talkpipe_agents.batch.cluster.bundle import Bundle
from talkpipe_agents.batch.cluster.membership import cluster
from talkpipe_agents.batch.cluster.worker import Message, RayWorker
from talkpipe_agents.core.errors import AgentError, SetupError
from talkpipe_agents.core.events import Listener
from talkpipe_agents.core.job import Job, Supervisor
from talkpipe_agents.core.loop import Once
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.secrets import known_secrets, marks_of_secrets, secrets_hidden_in_data
from talkpipe_agents.core.text import one_line
from talkpipe_agents.runner.logs import notify, with_logging

_START_SECONDS = 120
_STOP_SECONDS = 6
# Ray's own restarts and retries stay off: they would repeat a tool's side effects.
# An actor that asks for no resource at all is put on a random machine.
_Actor = ray.remote(num_cpus=0, memory=2**20)(RayWorker)


class WorkerDied(Exception):
    pass


@dataclass(slots=True)
class _Remote:
    """A job that the worker has."""

    done: asyncio.Future[Any]
    supervisor: Any = None
    listeners: tuple[Listener, ...] = ()
    asked: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    tickets: dict[int, Any] = field(default_factory=dict)


class WorkerProxy:
    def __init__(self, bundle: Bundle, place: int = 0) -> None:
        self.load = 0
        self.is_dead = False
        self.started = Once(self._start)
        self._bundle = bundle
        self._place = place
        self._actor: Any = None
        self._jobs: dict[int, _Remote] = {}
        self._numbers = itertools.count(1)
        self._secrets_marked: object = None
        self._batches = itertools.count()
        self._outbox: list[Message] = []
        self._listening: asyncio.Task[None] | None = None

    async def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        listeners = with_logging(job.listeners)
        sent = replace(job, listeners=(), caller=None, claims=None, record=None)
        outcome: Outcome = await self._request(
            supervisor, listeners, "run", sent, supervisor.counts_dollars, bool(listeners)
        )
        return outcome

    async def outside_tools(self) -> Any:
        return await self._request(None, (), "list tools")

    async def close(self) -> None:
        await self.started.forget()
        if self._actor and not self.is_dead:
            with contextlib.suppress(RayError, TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    await self._actor.stop.remote()
        self._end()

    async def _start(self) -> None:
        node = await asyncio.to_thread(cluster.node_for, self._place)
        self._actor = _Actor.options(scheduling_strategy=node).remote()
        try:
            async with asyncio.timeout(_START_SECONDS):
                await self._actor.start.remote(self._bundle)
        except (RayError, TimeoutError) as error:
            self._end()
            cause = getattr(error, "cause", None)
            if isinstance(cause, AgentError):
                raise cause from None
            detail = one_line(str(error).strip().rpartition("\n")[2] or "it took too long")
            raise SetupError(
                f"A Ray worker did not start ({detail}). Install the same talkpipe-agents and "
                "Python on every machine."
            ) from None
        self._listening = asyncio.create_task(self._listen())

    async def _request(
        self,
        supervisor: Supervisor | None,
        listeners: tuple[Listener, ...],
        kind: str,
        *content: Any,
    ) -> Any:
        number = next(self._numbers)
        remote = _Remote(asyncio.get_running_loop().create_future(), supervisor, listeners)
        self.load += 1
        try:
            await self.started.get()
            if self.is_dead:
                raise WorkerDied
            self._jobs[number] = remote
            if self._secrets_marked != (known := (known_secrets(), secrets_hidden_in_data())):
                self._secrets_marked = known
                self._post("hide", marks_of_secrets())
            self._post(kind, number, *content)
            return await asyncio.shield(remote.done)
        except asyncio.CancelledError:
            if number in self._jobs:
                # A write in progress may yet report its result.
                self._post("cancel", number)
                await asyncio.wait([remote.done], timeout=_STOP_SECONDS)
                if remote.done.done():
                    remote.done.exception()
            raise
        finally:
            self.load -= 1
            self._jobs.pop(number, None)
            for question in list(remote.asked):
                await self._withdraw(remote, question)
            for ticket in remote.tickets.values():
                await remote.supervisor.settle(ticket, None)

    def _post(self, *message: Any) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._send)
        self._outbox.append(message)

    def _send(self) -> None:
        messages, self._outbox = self._outbox, []
        if not self.is_dead:
            self._actor.deliver.remote(next(self._batches), messages)

    async def _listen(self) -> None:
        try:
            while True:
                for kind, number, *content in await self._actor.collect.remote():
                    if remote := self._jobs.get(number):
                        try:
                            await self._handle(remote, kind, content)
                        except AgentError as error:  # the journal failed
                            _resolve(remote.done, None, error)
        except RayError:
            pass
        finally:
            self._end()

    async def _handle(self, remote: _Remote, kind: str, content: list[Any]) -> None:
        if kind == "event":
            notify(remote.listeners, *content)
        elif kind == "ask":
            remote.asked[content[0]] = asyncio.create_task(self._answer(remote, *content))
        elif kind == "withdraw":
            await self._withdraw(remote, *content)
        elif kind == "tell":
            method, arguments = content
            if method == "settle":
                arguments = (remote.tickets.pop(arguments[0]), *arguments[1:])
            await getattr(remote.supervisor, method)(*arguments)
        else:
            _resolve(remote.done, *content)

    async def _answer(self, remote: _Remote, question: int, method: str, arguments: Any) -> None:
        try:
            value = await getattr(remote.supervisor, method)(*arguments)
        except Exception as error:
            self._post("answer", question, None, error)
        else:
            if method == "reserve":  # the ticket stays here, so that a dead worker's can be settled
                remote.tickets[question], value = value, question
            self._post("answer", question, value, None)
        finally:
            remote.asked.pop(question, None)

    async def _withdraw(self, remote: _Remote, question: int) -> None:
        if asking := remote.asked.pop(question, None):
            asking.cancel()
            await asyncio.wait([asking])
        if question in remote.tickets:
            await remote.supervisor.settle(remote.tickets.pop(question), None)

    def _end(self) -> None:
        if not self.is_dead:
            self.is_dead = True
            if self._actor:
                ray.kill(self._actor)
            if self._listening and self._listening is not asyncio.current_task():
                self._listening.cancel()
            for remote in self._jobs.values():
                _resolve(remote.done, None, WorkerDied())


def _resolve(future: asyncio.Future[Any], value: Any, error: Exception | None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(value)

"""`AgentChat`: the same runner, for conversations."""

import asyncio
import copy
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from talkpipe_agents.batch.fields import content_of
from talkpipe_agents.batch.run import error_for
from talkpipe_agents.batch.settings import agent_spec
from talkpipe_agents.batch.step import Step
from talkpipe_agents.core.config_files import absolute
from talkpipe_agents.core.content import plain_message
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.events import Event, Listener
from talkpipe_agents.core.holds import Holds
from talkpipe_agents.core.job import Conversation, Job, current_caller
from talkpipe_agents.core.loop import PerProcess, hand_over, submit, wait_for
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.spec import Spec, StepParameters
from talkpipe_agents.core.stops import cap_notice
from talkpipe_agents.core.stores import note_store
from talkpipe_agents.core.text import as_text
from talkpipe_agents.journal.memory import Memory
from talkpipe_agents.runner.runner import LocalExecutor, Runner

_PARAMETERS = StepParameters.those(lambda parameter: parameter.chat)


@dataclass(slots=True)
class _Thread:
    conversation: Conversation = field(default_factory=Conversation)
    stored_ids: list[int] = field(default_factory=list)
    turn: PerProcess[asyncio.Lock] = field(default_factory=lambda: PerProcess(asyncio.Lock))
    questions: int = 0


class AgentChat:
    """Conversations with an agent, under `LLMAgent`'s model, reach and effort parameters.

    Each `thread_id` is a separate conversation. With `memory`, they are kept in that file.
    """

    def __init__(
        self,
        model: str | None = None,
        source: str | None = None,
        system_prompt: str | None = None,
        *,
        memory: str | Path | None = None,
        **parameters: Any,
    ) -> None:
        parameters.update(model=model, source=source, system_prompt=system_prompt)
        spec: Spec = agent_spec(StepParameters.among(_PARAMETERS, "AgentChat", parameters))
        spec = spec.changed(on_limit=spec.on_limit or "yield")
        runner = Runner(spec, {})
        self._step = Step(
            spec, lambda _, text: Job(content_of(text)), lambda: (LocalExecutor(runner), runner)
        )
        self._holds = PerProcess(Holds)
        self._threads: dict[str, _Thread] = {}
        self._memory = None
        if memory and memory != ":memory:":
            if not isinstance(memory, str | os.PathLike):
                raise SetupError(f"memory must be the path of a file, not {memory!r}.")
            path = absolute(memory)
            note_store(path)
            self._memory = PerProcess(lambda: Memory(path))

    def ask(self, text: str, thread_id: str | None = None) -> Any:
        """The answer. After a cap or a tool that broke, the text so far and a notice.

        Any other failure raises, and leaves the thread as it was before the question.
        """
        with self._step.watching_single_item(job := self._job(text)):
            return _answer(wait_for(self._turn(job, thread_id)))

    async def chat(self, text: str, thread_id: str | None = None) -> Any:
        """`ask`, for any event loop."""
        return _answer(await hand_over(self._turn(self._job(text), thread_id)))

    async def stream(self, text: str, thread_id: str | None = None) -> AsyncIterator[Event]:
        """The turn's events as they happen, and last its `Outcome`. Leaving early cancels it."""
        loop = asyncio.get_running_loop()
        queue: asyncio.Queue[Event | None] = asyncio.Queue()

        def forward(event: Event) -> None:
            # The outcome waits until the turn is safely in memory.
            if not (isinstance(event, Outcome) or loop.is_closed()):
                loop.call_soon_threadsafe(queue.put_nowait, event)

        turn = asyncio.wrap_future(submit(self._turn(self._job(text, forward), thread_id)))
        turn.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                yield event
            yield turn.result()
        finally:
            turn.cancel()

    @property
    def messages(self) -> list[Any]:
        """A copy of the default thread's history, as Strands messages."""
        return self.history()

    def history(self, thread_id: str | None = None) -> list[Any]:
        """A copy of what the model will be sent of a thread."""
        key = _key(thread_id)
        if self._memory is None:
            conversation = self._threads.get(key, _Thread()).conversation
        else:
            self._memory.get().catch_up(key, conversation := Conversation(), [])
        return copy.deepcopy(list(map(plain_message, conversation.messages)))

    @property
    def last_result(self) -> Outcome | None:
        return self._step.last_result

    def close(self) -> None:
        """Stops any tool servers and closes the memory file. A later question opens them again."""
        wait_for(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await hand_over(self._close())

    def _job(self, text: str, *listeners: Listener) -> Job:
        job = self._step.job(text, current_caller.get())
        job.listeners = listeners
        return job

    async def _turn(self, job: Job, thread_id: str | None) -> Outcome:
        key = _key(thread_id)
        thread = self._threads.setdefault(key, _Thread())
        async with thread.turn.get():
            thread.questions += 1
            # The turn works on a copy, which becomes the thread only once it has been saved.
            draft, ids = copy.copy(thread.conversation), list(thread.stored_ids)
            # A typed answer has no room for a notice.
            draft.keeps_tool_failures = self._step.spec.output_format in (None, "")
            job.conversation, job.position = draft, thread.questions
            if self._memory:
                await asyncio.to_thread(self._memory.get().catch_up, key, draft, ids)
            outcome = await self._step.one(job, self._holds.get())
            if not draft.keeps(outcome):
                raise error_for(outcome)
            if self._memory:
                await asyncio.to_thread(self._memory.get().add_last, key, draft, ids)
            thread.conversation, thread.stored_ids = draft, ids
        return outcome

    async def _close(self) -> None:
        holds, self._holds = self._holds.get(), PerProcess(Holds)
        await holds.release()
        if self._memory:
            await asyncio.to_thread(self._memory.get().close)


def _key(thread_id: str | None) -> str:
    return "" if thread_id is None else as_text(str(thread_id))


def _answer(outcome: Outcome) -> Any:
    if outcome.failed:
        return f"{outcome.text}\n\n[Not done ({outcome.stop_reason}): {outcome.error}]".lstrip()
    if outcome.capped:
        return f"{outcome.text}\n\n{cap_notice(outcome.stop_reason)}".lstrip()
    return outcome.value

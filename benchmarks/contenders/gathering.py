"""How the async contenders take many items: one event loop, and gather under a semaphore."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack

from benchmarks.contenders import AnswerAll, OnAnswer, Setup

Ask = Callable[[str], Awaitable[str]]
Build = Callable[[Setup, AsyncExitStack], Awaitable[Ask]]


def gathered(build: Build) -> Callable[[Setup], AbstractContextManager[AnswerAll]]:
    """Makes a `start` from a coroutine that builds the agent. Its clients go on the exit stack."""

    @contextlib.contextmanager
    def start(setup: Setup) -> Iterator[AnswerAll]:
        clients = AsyncExitStack()
        with asyncio.Runner() as loop:
            ask = loop.run(build(setup, clients))
            yield lambda prompts, on_answer: loop.run(
                _gather(ask, setup.workload.in_flight, prompts, on_answer)
            )
            loop.run(clients.aclose())

    return start


async def _gather(ask: Ask, in_flight: int, prompts: Iterable[str], on_answer: OnAnswer) -> None:
    slots = asyncio.Semaphore(in_flight)

    async def answer(position: int, prompt: str) -> None:
        try:
            on_answer(position, await ask(prompt))
        finally:
            slots.release()

    # A prompt is drawn only once a slot is free, because they keep coming until time is up.
    tasks = []
    await slots.acquire()
    for position, prompt in enumerate(prompts):
        tasks.append(asyncio.create_task(answer(position, prompt)))
        await slots.acquire()
    await asyncio.gather(*tasks)

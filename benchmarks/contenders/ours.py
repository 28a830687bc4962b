"""talkpipe-agents, with every default check on."""

import contextlib
from collections.abc import Iterable, Iterator

from benchmarks.contenders import AnswerAll, OnAnswer, Setup
from benchmarks.task import SYSTEM_PROMPT
from talkpipe_agents import LLMAgent


@contextlib.contextmanager
def start(setup: Setup) -> Iterator[AnswerAll]:
    parameters = {
        "source": setup.protocol,
        "model": setup.model,
        "system_prompt": SYSTEM_PROMPT,
        "tools": setup.tools,
        "concurrency": setup.workload.in_flight,
        "progress": False,  # or the figures would depend on whether stderr is a terminal
    }
    agent = LLMAgent(**parameters | setup.our_parameters)

    def answer_all(prompts: Iterable[str], on_answer: OnAnswer) -> None:
        for position, answer in enumerate(agent(prompts)):
            on_answer(position, answer)

    yield answer_all

"""Who takes part.

Each module has `start(setup)`: a context manager that builds the agent once, and gives a function
that takes prompts and an `on_answer(position, answer)` callback.
"""

import importlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from benchmarks.task import TOOLS
from benchmarks.workloads import PROTOCOLS, Workload

OnAnswer = Callable[[int, Any], None]
AnswerAll = Callable[[Iterable[str], OnAnswer], None]


@dataclass(frozen=True)
class Setup:
    workload: Workload
    protocol: str
    our_parameters: dict[str, Any] = field(default_factory=dict)

    @property
    def model(self) -> str:
        return PROTOCOLS[self.protocol].model

    @property
    def tools(self) -> list[Callable[[int], str]]:
        return TOOLS[: self.workload.tools]


@dataclass(frozen=True)
class Contender:
    title: str
    module: str
    is_peer: bool = True
    # Those that it speaks itself, not through LiteLLM or a server's OpenAI-style route.
    protocols: tuple[str, ...] = tuple(PROTOCOLS)

    def start(self, setup: Setup) -> AbstractContextManager[AnswerAll]:
        return importlib.import_module(f"{__name__}.{self.module}").start(setup)


OURS, FLOOR = "ours", "floor"
CONTENDERS = {
    OURS: Contender("talkpipe-agents", "ours", is_peer=False),
    "agno": Contender("Agno", "agno"),
    "langgraph": Contender("LangGraph", "langgraph"),
    "openai-agents": Contender(
        "OpenAI Agents", "openai_agents", protocols=("openai_chat", "openai")
    ),
    "pydantic-ai": Contender(
        "Pydantic AI", "pydantic_ai", protocols=("openai_chat", "openai", "anthropic")
    ),
    "strands": Contender("Strands", "strands"),
    FLOOR: Contender("Bare HTTP", "floor", is_peer=False),
}

"""Questions for the person, on the terminal or through an application's own prompt."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from typing import Any

from talkpipe_agents.core.errors import SetupError, ToolError
from talkpipe_agents.core.terminal import ask_on_terminal, somebody_is_there
from talkpipe_agents.core.text import as_text, printable
from talkpipe_agents.tools.functions import as_async, function_tool
from talkpipe_agents.tools.tool import Tool

MOST_QUESTION_CHARS = 2000
_NOBODY = "Nobody is there to answer. Do not ask again: go on, and say what you had to assume."


def ask_user(question: str) -> str:
    """Ask the user one short question, and wait for the answer.

    Args:
        question: What you need to know.
    """
    _check(question)
    if not somebody_is_there():
        return _NOBODY
    return _reply(ask_on_terminal(f"The agent asks: {printable(' '.join(question.split()))}\n> "))


def make_ask_user(ask: Callable[[str], Any]) -> Tool:
    """`ask_user` bound to a plain or async callable that takes the question.

    It gets one question at a time. It returns the answer, or None when nobody is there.
    """
    if not callable(ask):
        raise SetupError("make_ask_user needs a function that takes the question and answers it.")
    turn = asyncio.Lock()
    # A cancelled item gives up its turn, but its thread is still waiting for the answer.
    prompt_in_use = threading.Lock()

    def ask_alone(question: str) -> Any:
        with prompt_in_use:
            return ask(question)

    call = as_async(ask if inspect.iscoroutinefunction(ask) else ask_alone)

    async def ask_in_turn(question: str) -> str:
        _check(question)
        async with turn:
            return _reply(await call(question))

    ask_in_turn.__doc__ = ask_user.__doc__
    return function_tool(ask_in_turn, "ask_user", read_only=True, waits_for_person=True)


def _check(question: str) -> None:
    if not question.strip() or len(question) > MOST_QUESTION_CHARS:
        raise ToolError(f"Call again with a question of 1 to {MOST_QUESTION_CHARS} characters.")


def _reply(answer: Any) -> str:
    return _NOBODY if answer is None else as_text(answer) or "The user gave an empty answer."

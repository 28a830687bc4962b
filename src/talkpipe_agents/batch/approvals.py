"""Gets a yes or no for a held call: from the user's code, or from the person at the terminal."""

import asyncio
import copy

from talkpipe_agents.core.errors import AgentError, SetupError
from talkpipe_agents.core.events import ToolCalled
from talkpipe_agents.core.secrets import scrub_data
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.terminal import ask_on_terminal, somebody_is_there
from talkpipe_agents.core.text import as_text, describe, one_line, printable
from talkpipe_agents.runner.logs import Warnings, item_label
from talkpipe_agents.tools.functions import as_async


class Approvals:
    def __init__(self, spec: Spec, warnings: Warnings) -> None:
        self._warnings = warnings
        self._approver = as_async(spec.approver) if spec.approver else None
        self._can_wait = spec.journal is not None
        # Questions queue here and not on threads, so that those of a stopped run are never shown.
        self._terminal = asyncio.Lock()

    def check_somebody_can_decide(self) -> None:
        if not (self._approver or self._can_wait or somebody_is_there()):
            raise SetupError(
                "`approve` is set, but there is nobody to ask. Run on a terminal, give an "
                "`approver`, or give a `journal` for the calls to wait in."
            )

    async def decide(self, call: ToolCalled) -> bool | None:
        """None leaves the call waiting in the journal."""
        decision = await (self._ask_code(call) if self._approver else self._ask_person(call))
        if decision is None and not self._can_wait:
            self._warnings.add(
                "calls were denied, as nobody decided on them",
                f"{item_label(call.item, call.agent)}: nobody decided on {call.name}, and there "
                "is no journal to wait in, so it is denied.",
            )
            return False
        return decision

    async def _ask_code(self, call: ToolCalled) -> bool | None:
        assert self._approver is not None
        try:
            decision = await self._approver(copy.deepcopy(call))
        except Exception as error:
            raise AgentError(
                f"The approver failed on {call.name}, which was not run: "
                f"{one_line(describe(error))}"
            ) from error
        # A text such as "no" is true in Python, so nothing but a plain yes may pass.
        if decision not in (True, False, None):
            raise SetupError(
                f"The approver must return True, False or None, not {one_line(repr(decision), 80)}."
            )
        return None if decision is None else bool(decision)

    async def _ask_person(self, call: ToolCalled) -> bool | None:
        if not somebody_is_there():
            return None
        arguments = printable(scrub_data(as_text(call.arguments)))
        asker = item_label(call.item, call.agent)
        question = f"\n{asker} wants to call {call.name} {arguments}\nAllow it? [y/N] "
        async with self._terminal:
            answer = await asyncio.to_thread(ask_on_terminal, question)
        return None if answer is None else answer.lower() in ("y", "yes")

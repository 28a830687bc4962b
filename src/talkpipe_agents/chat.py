"""`AgentChat`: the same runner, for a conversation."""

import copy
from typing import Any

from talkpipe_agents.batch.fields import Fields, prompt_of
from talkpipe_agents.batch.run import error_for
from talkpipe_agents.batch.settings import agent_spec, require_price
from talkpipe_agents.batch.step import Step
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Conversation, Job, current_caller
from talkpipe_agents.core.loop import wait_for
from talkpipe_agents.core.outcome import Outcome, cap_notice
from talkpipe_agents.core.spec import AgentSpec, Limits, RunSpec
from talkpipe_agents.core.text import unknown_name
from talkpipe_agents.runner.runner import Runner

_PARAMETERS = {
    *AgentSpec.model_fields.keys() - {"limits", "bind"},
    *Limits.model_fields,
    *("on_event", "on_limit", "requests_per_minute", "tokens_per_minute"),
    *("budget_tokens", "budget_usd"),
}


class AgentChat:
    """A conversation with an agent, under `LLMAgent`'s model, reach and effort parameters."""

    def __init__(
        self,
        model: str | None = None,
        source: str | None = None,
        system_prompt: str | None = None,
        **parameters: Any,
    ) -> None:
        for name in parameters.keys() - _PARAMETERS:
            raise SetupError(unknown_name("AgentChat parameter", name, _PARAMETERS))
        parameters.update(model=model, source=source, system_prompt=system_prompt)
        spec, run_spec = agent_spec(parameters), RunSpec.pick(parameters)
        if run_spec.budget_usd:
            require_price(spec)
        runner = Runner(spec, {})
        self._step = Step(
            spec.name, run_spec, Fields(), lambda text: Job(prompt_of(text)), lambda: runner
        )
        self._conversation = Conversation()

    @property
    def messages(self) -> list[Any]:
        """A copy of the history, as Strands messages."""
        return copy.deepcopy(self._conversation.messages)

    @property
    def last_result(self) -> Outcome | None:
        return self._step.last_result

    def ask(self, text: str) -> Any:
        """The answer, or a notice that names the cap which ended the turn without one."""
        job = self._step.job(text, current_caller.get())
        job.conversation = self._conversation
        return _answer(wait_for(self._step.one(job)))


def _answer(outcome: Outcome) -> Any:
    if outcome.failed:
        raise error_for(outcome)
    if outcome.capped:
        return f"{outcome.text}\n\n{cap_notice(outcome.stop_reason)}".lstrip()
    return outcome.value

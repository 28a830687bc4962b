"""`llmAgent` in chatterlang, `LLMAgent` in Python."""

# No `from __future__ import annotations` here: it would blank talkpipe's reference pages.
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from talkpipe import register_segment
from talkpipe.pipe.core import RuntimeComponent

from talkpipe_agents.batch.fields import Fields, prompt_of, required
from talkpipe_agents.batch.settings import agent_spec, require_price
from talkpipe_agents.batch.step import Step
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.events import Event
from talkpipe_agents.core.job import Conversation, Job, Worker
from talkpipe_agents.core.loop import hand_over, wait_for
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.spec import Limits, RunSpec
from talkpipe_agents.runner.runner import Runner
from talkpipe_agents.segments import scripts

_LIMITS = Limits.model_construct()
Config = Mapping[str, Any] | str | None


@register_segment("llmAgent")
class LLMAgent(scripts.ScriptSegment):
    """Runs a tool-using agent on each item, within fixed bounds, and yields its answer.

    Each item gets a fresh agent, which can call only the tools named. A mapping may be given as
    JSON text, and 0 turns a limit off.
    """

    def __init__(
        self,
        model: Annotated[
            str | None, "The model's name. Default: talkpipe's configured one."
        ] = None,
        source: Annotated[
            str | None,
            "ollama, openai, openai_chat, anthropic, litellm, local or a registered source.",
        ] = None,
        system_prompt: Annotated[str | None, "Instructions for every item."] = None,
        *,
        temperature: Annotated[
            float | None, "Sampling temperature. Default: the provider's."
        ] = None,
        model_params: Annotated[Config, "The provider's own request parameters."] = None,
        name: Annotated[str | None, "The step's name in logs, teams and the journal."] = None,
        field: Annotated[
            str | None, "The field that holds the prompt. Default: the whole item."
        ] = None,
        set_as: Annotated[str | None, "Put the answer in this field of a copy of the item."] = None,
        record_as: Annotated[
            str | None, "Put stop_reason, counts, cost and error in this field."
        ] = None,
        output_format: Annotated[
            Any, "A pydantic class, 'module:Class' or a JSON Schema. Default: text."
        ] = None,
        multi_turn: Annotated[bool, "Keep one conversation across all items."] = False,
        tools: Annotated[
            Sequence[Any] | str | None,
            "Tool names, 'module:function', functions, agents or Strands tools.",
        ] = None,
        skills: Annotated[
            Sequence[str | Path] | str | Path | None, "Folders of agent skills."
        ] = None,
        bind: Annotated[
            Config, "Maps 'tool.argument' to an item field that fills it, unseen by the model."
        ] = None,
        root: Annotated[
            str | Path | None, "The folder that file tools may reach. Default: the working folder."
        ] = None,
        allow_hosts: Annotated[
            Sequence[str] | str | None,
            "The only hosts that fetch_url may reach. Default: public ones.",
        ] = None,
        max_turns: Annotated[int, "Model calls per item, re-asks included."] = _LIMITS.max_turns,
        max_tool_calls: Annotated[int, "Tool calls per item."] = _LIMITS.max_tool_calls,
        max_tool_result_chars: Annotated[
            int, "A longer tool result is clipped."
        ] = _LIMITS.max_tool_result_chars,
        max_output_tokens: Annotated[int, "Soft cap on the tokens written per item."] = 0,
        max_total_tokens: Annotated[int, "Soft cap on the tokens read and written per item."] = 0,
        timeout: Annotated[
            float | None, "Seconds that the model may be silent. Default: talkpipe's llm_timeout."
        ] = None,
        tool_timeout: Annotated[float, "Seconds for one tool call."] = _LIMITS.tool_timeout,
        item_timeout: Annotated[float, "Seconds for a whole item."] = 0,
        retries: Annotated[
            int, "Further tries of a model call after a passing fault."
        ] = _LIMITS.retries,
        concurrency: Annotated[int, "Items in flight. Output keeps input order."] = 1,
        on_error: Annotated[str, "What a failed item does: 'raise', 'skip' or 'keep'."] = "raise",
        on_limit: Annotated[str, "What a capped item does: 'yield' its text, or 'fail'."] = "yield",
        requests_per_minute: Annotated[float, "Pace model calls evenly at this rate."] = 0,
        tokens_per_minute: Annotated[float, "Pace model calls to this many tokens."] = 0,
        budget_tokens: Annotated[int, "Tokens for the whole run."] = 0,
        budget_usd: Annotated[float, "Dollars for the whole run."] = 0,
        prices: Annotated[
            Config, "Your own 'input' and 'output' prices, in dollars per million tokens."
        ] = None,
        progress: Annotated[
            bool | Callable[[str], object] | None,
            "true, false or a callable. Default: a bar when stderr is a terminal.",
        ] = None,
        on_event: Annotated[
            Callable[[Event], object] | None, "Gets each event (Python only)."
        ] = None,
    ) -> None:
        parameters = dict(locals())
        super().__init__()
        self.spec = agent_spec(parameters)
        run_spec = RunSpec.pick(parameters)
        if run_spec.multi_turn and run_spec.concurrency > 1:
            raise SetupError("multi_turn takes items one after another. Leave out `concurrency`.")
        if run_spec.budget_usd:
            require_price(self.spec)
        self._conversation = Conversation() if run_spec.multi_turn else None
        self._step = Step(
            self.spec.name, run_spec, Fields.pick(parameters), self._job_for, self._new_worker
        )
        # A script tool is known only once the compiler says which script this step is in.
        waits = scripts.may_name_script_tool(self.spec.tools)
        self._runner = None if waits else Runner(self.spec, {})

    def join_script(self, runtime: RuntimeComponent) -> None:
        self._runner = self._runner or Runner(self.spec, scripts.tools_of(runtime))

    @property
    def last_result(self) -> Outcome | None:
        """The `Outcome` of the item yielded last, or of the one whose failure was raised."""
        return self._step.last_result

    def transform(self, input_iter: Iterable[Any]) -> Iterator[Any]:
        return self._step.stream(input_iter, self.caller())

    def run(self, item: Any) -> Outcome:
        """One item to one `Outcome`. Only a fault that would hit every item is raised."""
        return wait_for(self._step.one(self._step.job(item, self.caller())))

    async def arun(self, item: Any) -> Outcome:
        """`run`, for any event loop."""
        job = self._step.job(item, self.caller())
        return await hand_over(self._step.one(job))

    def _job_for(self, item: Any) -> Job:
        return Job(
            prompt_of(self._step.fields.subject(item)),
            bound={key: required(item, field) for key, field in self.spec.bind.items()},
            conversation=self._conversation,
        )

    def _new_worker(self) -> Worker:
        self._runner = self._runner or Runner(self.spec, {})
        return self._runner

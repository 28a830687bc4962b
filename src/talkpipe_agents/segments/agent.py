"""`llmAgent` in chatterlang, `LLMAgent` in Python."""

# No `from __future__ import annotations` here: it would blank talkpipe's reference pages.
import functools
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from talkpipe import register_segment
from talkpipe.pipe.core import RuntimeComponent

from talkpipe_agents.batch.fields import Fields, prompt_of, required
from talkpipe_agents.batch.settings import agent_spec, check_together
from talkpipe_agents.batch.step import Step
from talkpipe_agents.core.errors import missing_extra
from talkpipe_agents.core.job import Conversation, Executor, Job
from talkpipe_agents.core.spec import Limits, RunSpec
from talkpipe_agents.runner.fingerprint import fingerprint_of
from talkpipe_agents.runner.runner import Runner
from talkpipe_agents.segments import scripts
from talkpipe_agents.segments.bounded import BoundedStep
from talkpipe_agents.segments.operators import Deps

_LIMITS = Limits.model_construct()
Config = Mapping[str, Any] | str | None


@register_segment("llmAgent")
class LLMAgent(BoundedStep[Deps]):
    """Runs a tool-using agent on each item, within fixed bounds, and yields its answer.

    Each item gets a fresh agent, which can call only the tools named. A mapping may be given as
    JSON text, and 0 turns a limit off.
    """

    is_one_agent = True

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
        utcp: Annotated[
            Config | Path, "A UTCP client config: a mapping, JSON text or a file."
        ] = None,
        mcp: Annotated[
            Config | Path, "An mcpServers config: a mapping, JSON text or a file."
        ] = None,
        max_tools_per_search: Annotated[
            int | None,
            "Offer only this many best matches. Default: 10, once over 32 tools are granted.",
        ] = None,
        tool_search: Annotated[str, "'keyword', or 'hybrid' to add embeddings."] = "keyword",
        deps: Annotated[
            Deps | None, "An object that tools can ask for by its type (Python only)."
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
            int, "Further tries of a model call after a transient error."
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
        journal: Annotated[
            str | Path | None, "A SQLite file that lets a run resume and be reviewed."
        ] = None,
        replay: Annotated[
            bool, "Answer only from the journal, with no model, tool or server."
        ] = False,
        approve: Annotated[
            Sequence[str] | str | None, "Tools whose calls need a yes: their names, or 'writes'."
        ] = None,
        approver: Annotated[
            Callable[..., object] | None, "Decides on those calls in code (Python only)."
        ] = None,
        cluster: Annotated[str | None, "Run on Ray: 'local', 'auto' or a Ray address."] = None,
        workers: Annotated[int, "Executor processes on Ray. Default: one for each CPU."] = 0,
        on_event: Annotated[
            Callable[[Any], object] | None, "Gets each event (Python only)."
        ] = None,
    ) -> None:
        parameters = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        super().__init__()
        self._parameters = parameters
        self.spec = agent_spec(parameters)
        self.name, self.deps = self.spec.name, self.spec.deps
        run_spec = RunSpec.pick(parameters)
        check_together(self.spec, run_spec)
        self._conversation = Conversation() if run_spec.multi_turn else None
        self.step = Step(
            self.spec.name,
            run_spec,
            Fields.pick(parameters),
            self._job_for,
            self._new_work,
        )
        # A script tool is known only once the compiler says which script this step is in.
        waits = scripts.may_name_script_tool(self.spec.tools)
        self._runner = None if waits else Runner(self.spec, {})

    def join_script(self, runtime: RuntimeComponent) -> None:
        self._runner = self._runner or Runner(self.spec, scripts.tools_of(runtime))
        if journal := self.step.spec.journal:
            scripts.claim_journal(scripts.journals_of(runtime), journal, self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """An agent that is another's tool reaches a Ray worker as its parameters."""
        return functools.partial(LLMAgent, **self._parameters), ()

    def purpose(self) -> str:
        return self.spec.system_prompt or ""

    def only_reads(self) -> bool:
        grants = self.runner.grants
        return not (self.links or grants.patterns) and all(tool.read_only for tool in grants.tools)

    def shape(self) -> Any:
        return fingerprint_of(self.spec, self.runner.grants)

    def _job_for(self, item: Any, subject: Any) -> Job:
        return Job(
            prompt_of(subject),
            bound={key: required(item, field) for key, field in self.spec.bind.items()},
            conversation=self._conversation,
        )

    def _new_work(self) -> tuple[Executor, Runner]:
        runner = self.runner
        if not self.step.spec.cluster or self.step.spec.replay:
            return runner.executor(), runner
        if importlib.util.find_spec("ray") is None:
            raise missing_extra("ray", "`cluster`")
        from talkpipe_agents.batch.cluster.executor import RayExecutor

        return RayExecutor(self.step.spec, runner), runner

    @property
    def runner(self) -> Runner:
        self._runner = self._runner or Runner(self.spec, {})
        return self._runner

"""`llmAgent` in chatterlang, `LLMAgent` in Python."""

import functools
import importlib.util
from typing import Any

from talkpipe import register_segment
from talkpipe.pipe.core import RuntimeComponent

from talkpipe_agents.batch.fields import content_of, key_of, required
from talkpipe_agents.batch.settings import agent_spec
from talkpipe_agents.batch.step import Step
from talkpipe_agents.core.errors import missing_extra
from talkpipe_agents.core.job import Conversation, Executor, Job
from talkpipe_agents.core.parameters import takes
from talkpipe_agents.core.spec import Deps, StepParameters
from talkpipe_agents.runner.fingerprint import answer_settings
from talkpipe_agents.runner.runner import LocalExecutor, Runner
from talkpipe_agents.segments import scripts
from talkpipe_agents.segments.bounded import BoundedStep
from talkpipe_agents.segments.operators import Composable


@register_segment("llmAgent")
class LLMAgent(BoundedStep, Composable[Deps]):
    """Runs a tool-using agent on each item, within fixed bounds, and yields its answer.

    Each item gets a fresh agent, which can call only the tools named. A mapping may be given as
    JSON text, and 0 turns a limit off.
    """

    is_one_agent = True

    @takes(StepParameters[Deps])
    def __init__(self, given: StepParameters[Deps]) -> None:
        super().__init__()
        self.spec = spec = agent_spec(given)
        self.name, self.deps = spec.name, spec.deps
        self._conversation = Conversation() if spec.multi_turn else None
        self.step = Step(spec, self._job_for, self._new_executor)
        # A script tool is known only once the compiler says which script this step is in.
        waits = scripts.may_name_script_tool(self.spec.tools)
        self._runner = None if waits else Runner(self.spec, {})

    def join_script(self, runtime: RuntimeComponent) -> None:
        self._runner = self._runner or Runner(self.spec, scripts.tools_of(runtime))
        self.step.lasting = scripts.lasting(runtime, self.step.lasting)
        if journal := self.spec.journal:
            scripts.refuse_journal_when_served(bool(self.spec.key))
            scripts.claim_journal(scripts.journals_of(runtime), journal, self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """An agent that is another's tool reaches a Ray worker as its parameters."""
        return functools.partial(LLMAgent, **self.spec.given), ()

    def purpose(self) -> str:
        return self.spec.system_prompt or ""

    def only_reads(self) -> bool:
        return not (self.links or self.runner.grants.can_write)

    def answer_settings(self) -> Any:
        return answer_settings(self.spec, self.runner.grants)

    def _job_for(self, item: Any, subject: Any) -> Job:
        return Job(
            content_of(subject),
            bound={key: required(item, field) for key, field in self.spec.bind.items()},
            conversation=self._conversation,
            record=item,
            key=key_of(item, self.spec.key),
        )

    def _new_executor(self) -> tuple[Executor, Runner]:
        runner = self.runner
        if not self.spec.cluster or self.spec.replay:
            return LocalExecutor(runner), runner
        if importlib.util.find_spec("ray") is None:
            raise missing_extra("ray", "`cluster`")
        from talkpipe_agents.batch.cluster.executor import RayExecutor

        return RayExecutor(runner), runner

    @property
    def runner(self) -> Runner:
        self._runner = self._runner or Runner(self.spec, {})
        return self._runner

"""`agentTeam` and `forwardTo`: what `&` and `>>` do, for chatterlang."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

from talkpipe import register_segment
from talkpipe.pipe.core import RuntimeComponent

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.parameters import set_signature
from talkpipe_agents.core.spec import StepParameters
from talkpipe_agents.segments.base import segments_within
from talkpipe_agents.segments.bounded import BoundedStep
from talkpipe_agents.segments.forwarding import Link
from talkpipe_agents.segments.inner_script import InnerScript
from talkpipe_agents.segments.operators import Composable, Team
from talkpipe_agents.segments.scripts import ScriptSegment, lasting
from talkpipe_agents.segments.team_executor import STEP_PARAMETERS, TeamParameters

_TEAM_PARAMETERS = [
    inspect.Parameter(
        "members",
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        annotation=Annotated[Sequence[str], "The members, each a chatterlang script."],
    ),
    *TeamParameters.signature.parameters.values(),
    *(StepParameters.signature.parameters[name] for name in STEP_PARAMETERS),
]


@register_segment("agentTeam")
class AgentTeam(ScriptSegment):
    """Gives each item to several scripts, and yields a dict of their answers by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._settings = inspect.Signature(_TEAM_PARAMETERS).bind(*args, **kwargs).arguments
        members = self._settings.pop("members")
        super().__init__()
        if not isinstance(members, list | tuple):
            raise SetupError(
                "members must be a list of scripts, as in ['| llmAgent', '| llmAgent']."
            )
        self._scripts = [InnerScript(text, f"member {n}") for n, text in enumerate(members, 1)]
        self.team: Team[Any] | None = None

    set_signature(__init__, *_TEAM_PARAMETERS)

    def join_script(self, runtime: RuntimeComponent | None) -> None:
        self.team = Team([script.as_member(runtime) for script in self._scripts], **self._settings)
        if runtime:
            self.team.runtime = runtime
            steps = (p.step for p in segments_within(self.team) if isinstance(p, BoundedStep))
            # A team's run keeps its members, and a conversation must not outlive the script's use.
            if not any(step.spec.multi_turn for step in steps):
                self.team.step.lasting = lasting(runtime, self.team.step.lasting)

    def transform(self, input_iter: Iterable[Any]) -> Iterator[Any]:
        if self.team is None:
            self.join_script(None)
        assert self.team is not None
        return self.team(input_iter)


@register_segment("forwardTo")
class ForwardTo(Composable[None]):
    """Passes each item on at once, and also sends it to another script, which runs alongside.

    The run ends when that script has caught up. If it fails, so does the run.
    """

    def __init__(
        self, script: Annotated[str, "The chatterlang script that gets each item."]
    ) -> None:
        super().__init__()
        self._script = InnerScript(script, "forwardTo")
        self.links[script] = Link(lambda items: self._script.compiled(self.caller())(items))

    def join_script(self, runtime: RuntimeComponent) -> None:
        self._script.check(runtime)
        self._script = lasting(runtime, self._script)

    def outputs_for(self, items: Iterable[Any]) -> Iterator[Any]:
        return iter(items)

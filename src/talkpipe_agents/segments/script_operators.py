"""`agentTeam` and `forwardTo`: what `&` and `>>` do, for chatterlang."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any

from talkpipe import register_segment
from talkpipe.pipe.core import RuntimeComponent

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.segments.forwarding import Link
from talkpipe_agents.segments.inner_script import InnerScript
from talkpipe_agents.segments.operators import Composable
from talkpipe_agents.segments.scripts import ScriptSegment
from talkpipe_agents.segments.team import Team


@register_segment("agentTeam")
class AgentTeam(ScriptSegment):
    """Gives each item to several scripts, and yields a dict of their answers by name."""

    def __init__(
        self,
        members: Annotated[Sequence[str], "The members, each a chatterlang script."],
        names: Annotated[Sequence[str], "A key for each member. Default: its agent's name."] = (),
        shared_prompt: Annotated[str | None, "An instruction for every member's agents."] = None,
        mode: Annotated[
            str, "'parallel', or 'sequential' to show each the answers so far."
        ] = "parallel",
        name: Annotated[str | None, "The team's name in logs."] = None,
        field: Annotated[
            str | None, "The field that members work on. Default: the whole item."
        ] = None,
        set_as: Annotated[
            str | None, "Put the answers in this field of a copy of the item."
        ] = None,
        record_as: Annotated[
            str | None, "Put stop_reason, counts, cost and error in this field."
        ] = None,
        concurrency: Annotated[int, "Items in flight. Output keeps input order."] = 1,
        on_error: Annotated[str, "What a failed item does: 'raise', 'skip' or 'keep'."] = "raise",
        on_limit: Annotated[str, "With a capped member: 'yield' its text, or 'fail'."] = "yield",
        requests_per_minute: Annotated[float, "Pace all members' model calls at this rate."] = 0,
        tokens_per_minute: Annotated[
            float, "Pace all members' model calls to this many tokens."
        ] = 0,
        budget_tokens: Annotated[int, "Tokens for the whole run."] = 0,
        budget_usd: Annotated[float, "Dollars for the whole run."] = 0,
        progress: Annotated[
            bool | Callable[[str], object] | None,
            "true or false. Default: a bar when stderr is a terminal.",
        ] = None,
    ) -> None:
        self._settings = {
            k: v for k, v in locals().items() if k not in ("self", "members", "__class__")
        }
        super().__init__()
        if not isinstance(members, list | tuple):
            raise SetupError(
                "members must be a list of scripts, as in ['| llmAgent', '| llmAgent']."
            )
        self._scripts = [InnerScript(text, f"member {n}") for n, text in enumerate(members, 1)]
        self.team: Team[Any] | None = None

    def join_script(self, runtime: RuntimeComponent | None) -> None:
        self.team = Team([script.as_member(runtime) for script in self._scripts], **self._settings)
        if runtime:
            self.team.runtime = runtime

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

    def outputs_for(self, items: Iterable[Any]) -> Iterator[Any]:
        return iter(items)

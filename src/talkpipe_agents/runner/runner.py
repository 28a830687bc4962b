"""The one runner: a job goes in, an `Outcome` comes out."""

import asyncio
import time
from collections.abc import Mapping

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Job, Supervisor
from talkpipe_agents.core.loop import Once
from talkpipe_agents.core.outcome import ANSWERED, Outcome, Stop
from talkpipe_agents.core.reply import Usage
from talkpipe_agents.core.secrets import remember_environment_secrets, remember_secrets_in
from talkpipe_agents.core.spec import AgentSpec
from talkpipe_agents.providers.prices import Prices
from talkpipe_agents.providers.registry import source_for
from talkpipe_agents.runner.grants import Grants
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.model_gate import ModelGate
from talkpipe_agents.runner.strands_loop import ItemLoop, blank_agent
from talkpipe_agents.runner.turns import Turns, invalid_output
from talkpipe_agents.tools.tool import Tool, ToolScope


class Runner:
    """Checks a spec when it is made, and opens its model on first use."""

    def __init__(self, spec: AgentSpec, script_tools: Mapping[str, Tool]) -> None:
        self.spec = spec
        self.source = source_for(spec)
        self.grants = Grants(spec, script_tools)
        self._started = Once(self._start)

    async def _start(self) -> tuple[ModelGate, Prices, Turns]:
        spec, grants = self.spec, self.grants
        remember_environment_secrets()
        remember_secrets_in(spec.model_params)
        provider = await asyncio.to_thread(self.source.open, spec)
        prices = Prices(spec, self.source.free)
        skills = await grants.skills.listing(blank_agent(spec.model)) if grants.skills else None
        prompts = [spec.system_prompt, skills]
        turns = Turns(grants.toolbox, prompts, grants.output, provider.constrains_output)
        return ModelGate(spec, provider, prices), prices, turns

    async def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        model_gate, prices, turns = await self._started.get()
        if supervisor.counts_dollars and await prices.cost(Usage(0, 0)) is None:
            raise no_price(self.spec)
        spec, toolbox = self.spec, self.grants.toolbox
        started = time.perf_counter()
        item = Item(spec, job, supervisor, ToolScope(self.grants.root, spec.allow_hosts))
        exchange = []
        try:
            item.bound = toolbox.bound_arguments(job.bound)
            item.offered = toolbox.specs
            async with item.deadline:
                exchange = await ItemLoop(item, spec.model, model_gate, turns).run()
        except Stop as stop:
            item.end(stop)
        except TimeoutError:
            seconds = spec.limits.item_timeout
            item.end(Stop("item_timeout", f"It took longer than item_timeout={seconds:g} s."))
        outcome = self._outcome(item, time.perf_counter() - started)
        if job.conversation is not None and not outcome.failed:
            job.conversation.exchanges = [*item.history, exchange]
            job.conversation.notes = item.scope.notes
        return outcome

    async def close(self) -> None:
        pass

    def _outcome(self, item: Item, seconds: float) -> Outcome:
        stop, value, error = item.ending, item.value, None
        if stop is not None:
            if not isinstance(stop, Stop):
                raise stop
            stop = _as_failure(item, stop) if stop.is_cap else stop
            yields_text = stop.is_cap and self.grants.output is None
            value, error = (item.text, None) if yields_text else (None, stop.message)
        return Outcome(
            stop.reason if stop else ANSWERED,
            value,
            item.text,
            error,
            tool_results=tuple(item.results),
            seconds=seconds,
            item=item.job.position,
            agent=item.name,
            **item.budget.totals(),
        )


def _as_failure(item: Item, cap: Stop) -> Stop:
    """A cap that only cut short the mending of a non-answer must not hide that non-answer."""
    if item.rejection and not item.unanswered:
        return invalid_output(item.rejection, cap.message)
    return item.unanswered or cap


def no_price(spec: AgentSpec) -> SetupError:
    return SetupError(
        f"budget_usd needs a price, and none is known for model '{spec.model}'. Give dollars per "
        """million tokens as prices='{"input": 0.5, "output": 2}', or use budget_tokens."""
    )

"""The one runner: a job goes in, an `Outcome` comes out."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Job, Supervisor
from talkpipe_agents.core.loop import Once
from talkpipe_agents.core.outcome import ANSWERED, Outcome, Stop
from talkpipe_agents.core.reply import Usage
from talkpipe_agents.core.secrets import remember_environment_secrets, remember_secrets_in
from talkpipe_agents.core.spec import AgentSpec
from talkpipe_agents.providers.prices import Prices
from talkpipe_agents.providers.registry import source_for
from talkpipe_agents.runner.fingerprint import tool_digests
from talkpipe_agents.runner.grants import Grants, held_tools
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.model_gate import ModelGate
from talkpipe_agents.runner.offers import Offers
from talkpipe_agents.runner.strands_loop import AgentLoop, blank_agent
from talkpipe_agents.runner.turns import Turns, invalid_output
from talkpipe_agents.tools.sources.granting import granted
from talkpipe_agents.tools.tool import Tool, ToolScope


@dataclass(frozen=True, slots=True)
class _Ready:
    model_gate: ModelGate
    offers: Offers
    turns: Turns
    idle_loops: list[AgentLoop] = field(default_factory=list)

    async def run(self, item: Item, model_id: str) -> None:
        # A discarded agent is cyclic garbage, and collecting that costs as much as running it.
        idle = self.idle_loops
        loop = idle.pop() if idle else AgentLoop(model_id, self.model_gate, self.turns)
        await loop.run(item)
        if not item.scope.agent_was_lent:
            idle.append(loop)


class Runner:
    """Checks a spec when it is made. Its model opens on first use, and stays open."""

    def __init__(self, spec: AgentSpec, script_tools: Mapping[str, Tool]) -> None:
        self.spec = spec
        self.script_tools = dict(script_tools)
        self.source = source_for(spec)
        self.grants = Grants(spec, script_tools)
        self._model_gate = Once(self._open_model)
        self._shared = None if self.grants.sources else LocalExecutor(self)

    def executor(self) -> "LocalExecutor":
        """Tool sources belong to one run. Without any, every run can share one session."""
        return self._shared or LocalExecutor(self)

    async def prepare(self, outside_tools: list[Tool]) -> _Ready:
        spec, grants = self.spec, self.grants
        model_gate = await self._model_gate.get()
        offers = await asyncio.to_thread(Offers, spec, [*grants.tools, *outside_tools])
        skills = await grants.skills.listing(blank_agent(spec.model)) if grants.skills else None
        held = held_tools(offers.toolbox, spec.approve)
        prompts = [spec.system_prompt, skills]
        turns = Turns(offers.toolbox, prompts, grants.output, model_gate.constrains_output, held)
        return _Ready(model_gate, offers, turns)

    def value_of(self, text: str) -> Any:
        """An answer's value, from its text."""
        return self.grants.output.read(text) if self.grants.output else text

    async def _open_model(self) -> ModelGate:
        provider = await asyncio.to_thread(self.source.open, self.spec)
        return ModelGate(self.spec, provider, Prices(self.spec, self.source.free))


class LocalExecutor:
    """A runner with its tool sources open, from the first item of a run until `close`."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._ready = Once(self._open)
        self._sources = contextlib.AsyncExitStack()

    async def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        ready, spec, grants = await self._ready.get(), self._runner.spec, self._runner.grants
        if supervisor.counts_dollars and await ready.model_gate.prices.cost(Usage(0, 0)) is None:
            raise no_price(spec)
        started = time.perf_counter()
        item = Item(spec, job, supervisor, ToolScope(grants.root, spec.allow_hosts, deps=spec.deps))
        try:
            item.bound = ready.offers.toolbox.bound_arguments(job.bound)
            async with item.deadline:
                await ready.offers.make_first(item)
                await ready.run(item, spec.model)
        except Stop as stop:
            item.end(stop)
        except TimeoutError:
            seconds = spec.limits.item_timeout
            item.end(Stop("item_timeout", f"It took longer than item_timeout={seconds:g} s."))
        outcome = _outcome(item, grants.output is not None, time.perf_counter() - started)
        if job.conversation is not None and not outcome.failed:
            job.conversation.exchanges = [*item.history, item.exchange]
            job.conversation.notes = item.scope.notes
        return outcome

    async def outside_tools(self) -> dict[str, str]:
        tools = (await self._ready.get()).offers.toolbox.tools.values()
        return tool_digests(tool for tool in tools if tool.alias)

    async def close(self) -> None:
        if self._runner.grants.sources:
            sources, self._sources = self._sources, contextlib.AsyncExitStack()
            await self._ready.forget()
            await sources.aclose()

    async def _open(self) -> _Ready:
        grants = self._runner.grants
        remember_environment_secrets()
        remember_secrets_in(self._runner.spec.model_params)
        async with contextlib.AsyncExitStack() as opening:
            offers = [(s, await opening.enter_async_context(s.opened())) for s in grants.sources]
            ready = await self._runner.prepare(granted(offers, grants.patterns))
            self._sources.push_async_exit(opening.pop_all())
        return ready


def _outcome(item: Item, typed: bool, seconds: float) -> Outcome:
    stop, value, error = item.ending, item.value, None
    if stop is not None:
        if not isinstance(stop, Stop):
            raise stop
        stop = _as_failure(item, stop) if stop.is_cap else stop
        value, error = (item.text, None) if stop.is_cap and not typed else (None, stop.message)
    return Outcome(
        stop.reason if stop else ANSWERED,
        value,
        item.text,
        error,
        tool_results=tuple(item.results),
        seconds=seconds,
        item=item.job.position,
        agent=item.name,
        **item.usage.totals(),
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

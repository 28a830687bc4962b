"""The one runner: a job goes in, an `Outcome` comes out."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import Any

from talkpipe_agents.core.collector import collector
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.holds import Holds
from talkpipe_agents.core.job import Job, Supervisor
from talkpipe_agents.core.loop import Once, PerProcess
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.reply import Usage
from talkpipe_agents.core.secrets import remember_environment_secrets, remember_secrets_in
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.providers.model import Model, NamedModel
from talkpipe_agents.runner.fingerprint import outside_digests
from talkpipe_agents.runner.grants import Grants, held_tools
from talkpipe_agents.runner.hooks import HookedLoop, registry_of
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.judge import Judge
from talkpipe_agents.runner.model_gate import ModelGate
from talkpipe_agents.runner.offers import Offers
from talkpipe_agents.runner.outcomes import outcome_of
from talkpipe_agents.runner.prefixes import Prefixes
from talkpipe_agents.runner.strands_loop import AgentLoop, GatedTool, LoopParts, blank_agent
from talkpipe_agents.runner.tool_gate import ToolGate
from talkpipe_agents.tools.sources.granting import granted
from talkpipe_agents.tools.tool import Tool, ToolScope


class _Ready:
    """A runner whose model is open and whose tools are all known."""

    def __init__(self, offers: Offers, parts: LoopParts) -> None:
        self.offers = offers
        self.parts = parts
        self._idle: list[AgentLoop] = []

    async def run(self, item: Item) -> None:
        if item.spec.hooks:
            await HookedLoop(self.parts, registry_of(item.spec.hooks)).run(item)
            return
        # A discarded agent is cyclic garbage, and collecting that costs as much as running it.
        loop = self._idle.pop() if self._idle else AgentLoop(self.parts)
        await loop.run(item)
        if not item.scope.agent_was_lent:
            loop.clear()
            self._idle.append(loop)


class Runner:
    """Checks a spec when it is made. Its model opens on first use, and stays open."""

    def __init__(self, spec: Spec, script_tools: Mapping[str, Tool]) -> None:
        self.spec = spec
        self.script_tools = dict(script_tools)
        self._model_gate = PerProcess(lambda: ModelGate(Model(spec)))
        self.grants = Grants(spec, script_tools)
        registry_of(spec.hooks)
        self._own_tools_only = PerProcess(lambda: Once(lambda: self._prepare([])))

    @property
    def model(self) -> Model:
        return self._model_gate.get().model

    async def ready(self, outside_tools: list[Tool]) -> _Ready:
        """Tool sources belong to one run. Without any, every run can share one set-up."""
        if outside_tools:
            return await self._prepare(outside_tools)
        return await self._own_tools_only.get().get()

    def remember_secrets(self) -> None:
        remember_environment_secrets()
        remember_secrets_in(self.spec.model_params)

    def value_of(self, text: str) -> Any:
        """An answer's value, from its text."""
        return self.grants.output.read(text, was_accepted=True) if self.grants.output else text

    async def _prepare(self, outside_tools: list[Tool]) -> _Ready:
        spec, grants, model = self.spec, self.grants, self.model
        await model.provider.get()
        offers = await asyncio.to_thread(Offers, spec, [*grants.tools, *outside_tools])
        toolbox, named = offers.toolbox, NamedModel(model.name)
        skills = await grants.skills.listing(blank_agent(named)) if grants.skills else None
        constrains = model.capabilities.constrains_output
        prefixes = Prefixes(toolbox, [spec.system_prompt, skills], grants.output, constrains)
        parts = LoopParts(
            named,
            self._model_gate.get(),
            prefixes,
            Judge(toolbox.tools, grants.output, prefixes.answer_tool),
            ToolGate(toolbox, held_tools(toolbox, spec.approve)),
            {name: GatedTool(each) for name, each in toolbox.specs.items()},
        )
        return _Ready(offers, parts)


class LocalExecutor:
    """Runs jobs in this process. Its tool sources are open from the first job until `close`."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._ready = Once(self._open)
        self._sources = contextlib.AsyncExitStack()
        self._holds = Holds()

    @property
    def has_servers(self) -> bool:
        return bool(self._runner.grants.sources) or self._holds.has_servers

    async def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        ready, spec, grants = await self._ready.get(), self._runner.spec, self._runner.grants
        if supervisor.counts_dollars and await self._runner.model.prices.cost(Usage(0, 0)) is None:
            raise no_price(spec)
        started = time.perf_counter()
        scope = ToolScope(grants.root, spec.allow_hosts, deps=spec.deps, holds=self._holds)
        item = Item(spec, job, supervisor, scope)
        try:
            item.bound = ready.offers.toolbox.bound_arguments(job.bound)
            async with item.deadline:
                await ready.offers.make_first(item)
                with collector:
                    await ready.run(item)
        except Stop as stop:
            item.end(stop)
        except TimeoutError:
            item.end(
                Stop(
                    StopReason.ITEM_TIMEOUT,
                    f"It took longer than item_timeout={spec.item_timeout:g} s.",
                )
            )
        outcome = outcome_of(item, time.perf_counter() - started)
        if job.conversation is not None and job.conversation.keeps(outcome):
            job.conversation.exchanges = [*item.history, item.exchange]
            job.conversation.notes = item.scope.notes
        return outcome

    async def outside_tools(self) -> dict[str, str]:
        return outside_digests((await self._ready.get()).offers.toolbox.tools.values())

    async def close(self) -> None:
        holds, self._holds = self._holds, Holds()
        try:
            await holds.release()
        finally:
            if self._runner.grants.sources:
                await self._ready.forget()
                await self._sources.pop_all().aclose()

    async def _open(self) -> _Ready:
        grants = self._runner.grants
        self._runner.remember_secrets()
        async with contextlib.AsyncExitStack() as opening:
            offers = [(s, await opening.enter_async_context(s.opened())) for s in grants.sources]
            ready = await self._runner.ready(granted(offers, grants.patterns))
            self._sources.push_async_exit(opening.pop_all())
        return ready


def no_price(spec: Spec) -> SetupError:
    return SetupError(
        f"budget_usd needs a price, and none is known for model '{spec.model}'. Give dollars per "
        """million tokens as prices='{"input": 0.5, "output": 2}', or use budget_tokens."""
    )

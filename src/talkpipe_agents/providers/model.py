"""A model: where it is served, what it can do and what it costs."""

import asyncio
import functools
from typing import Any

import strands.models

from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.loop import Once
from talkpipe_agents.core.reply import Reply
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.providers.base import Provider, Request
from talkpipe_agents.providers.prices import Prices
from talkpipe_agents.providers.registry import source_for
from talkpipe_agents.providers.source import Capabilities, ModelSettings


class Model:
    """Making one checks its settings. Its provider opens on first use, and stays open."""

    def __init__(self, spec: Spec) -> None:
        self.source, self.name = spec.source, spec.model
        self._spec = spec
        self._source = source_for(spec)
        self.prices = Prices(spec, self._source.free)
        self.provider: Once[Provider] = Once(self._open)

    @functools.cached_property
    def capabilities(self) -> Capabilities:
        maker_less = self.name.removeprefix("openai/").removeprefix("anthropic/")
        published = NamedModel(maker_less).model_info
        return Capabilities(
            self._source.constrains_output,
            published.limits.context_window,
            published.limits.max_output_tokens,
            published.capabilities.prompt_caching == "cache_points",
        )

    async def complete(self, request: Request) -> Reply:
        reply = await (await self.provider.get()).complete(request)
        reply.model = self.name
        return reply

    async def _open(self) -> Provider:
        spec = self._spec
        settings = ModelSettings(
            self.source, self.name, spec.temperature, spec.model_params, self.capabilities
        )
        return await asyncio.to_thread(self._source.open, settings)


class NamedModel(strands.models.Model):
    """A model as Strands knows it by name. Calls go through the model gate, never through this."""

    def __init__(self, name: str) -> None:
        self.config = {"model_id": name}

    @functools.cached_property
    def model_info(self) -> strands.models.ModelInfo:
        return super().model_info

    def get_config(self) -> Any:
        return self.config

    def stream(self, *args: Any, **kwargs: Any) -> Any:
        raise AgentError(
            "A tool or a hook tried to use the agent's model directly. Give it an LLMAgent."
        )

    structured_output = update_config = stream

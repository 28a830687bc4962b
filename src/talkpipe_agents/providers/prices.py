"""What a model call costs: the user's own prices, or those of genai-prices."""

import asyncio
import functools
from collections.abc import Callable

from talkpipe_agents.core.reply import Usage
from talkpipe_agents.core.spec import Spec

Pricer = Callable[[Usage], float]

_PROVIDER_IDS = {
    "openai": "openai",
    "openai_responses": "openai",
    "openai_chat": "openai",
    "anthropic": "anthropic",
}
# No price has a tier below this many prompt tokens.
_FLAT_RATE_TOKENS = 30_000
_HEAD_START = 0.05


class Prices:
    """Reads the price list while the first model call is under way, rather than before it."""

    def __init__(self, spec: Spec, free: bool) -> None:
        self.look_up = functools.partial(_pricer_for, spec, free)
        self._loading: asyncio.Future[Pricer | None] | None = None
        self._is_wanted = False

    def load_soon(self) -> None:
        if not self._is_wanted:
            self._is_wanted = True
            asyncio.get_running_loop().call_later(_HEAD_START, self._load)

    def _load(self) -> asyncio.Future[Pricer | None]:
        if self._loading is None:
            self._loading = asyncio.get_running_loop().run_in_executor(None, self.look_up)
        return self._loading

    async def cost(self, usage: Usage, wait: bool = True) -> float | None:
        if self._loading and self._loading.done():
            pricer = self._loading.result()
        else:
            pricer = await asyncio.shield(self._load()) if wait else None
        return pricer(usage) if pricer else None


def _pricer_for(spec: Spec, free: bool) -> Pricer | None:
    """None where the price is unknown. The first look-up blocks for about half a second."""
    if spec.prices:
        rates = {name: dollars / 1e6 for name, dollars in spec.prices.items()}
        cache_rates = (rates.get(kind, rates["input"]) for kind in ("cache_read", "cache_write"))
        return _flat(0, rates["input"], rates["output"], *cache_rates)
    if free:
        return None
    provider, model = _PROVIDER_IDS.get(spec.source), spec.model
    if spec.source == "litellm" and "/" in model:
        provider, model = model.split("/", 1)
    return _published(provider, model)


def _flat(fee: float, prompt: float, output: float, read: float, write: float) -> Pricer:
    return lambda usage: (
        fee
        + usage.input_tokens * prompt
        + usage.output_tokens * output
        + usage.cache_read_tokens * (read - prompt)
        + usage.cache_write_tokens * (write - prompt)
    )


@functools.cache
def _published(provider: str | None, model: str) -> Pricer | None:
    import genai_prices

    def exact(usage: Usage) -> float:
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        tokens = genai_prices.Usage(
            input_tokens=max(usage.input_tokens, cached),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return float(genai_prices.calc_price(tokens, model, provider_id=provider).total_price)

    try:
        fee = exact(Usage(0, 0))
    except LookupError:
        # An OpenAI-compatible server may serve another maker's model.
        return _published(None, model) if provider == "openai" else None
    # The library takes as long as a tenth of an item, so ordinary calls use rates read off it.
    samples = (Usage(1000, 0), Usage(0, 1000), Usage(1000, 0, 1000), Usage(1000, 0, 0, 1000))
    flat = _flat(fee, *((exact(sample) - fee) / 1000 for sample in samples))
    return lambda usage: flat(usage) if usage.input_tokens <= _FLAT_RATE_TOKENS else exact(usage)

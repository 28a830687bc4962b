"""The largest call that a step's model can make, and its dearest prices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from talkpipe_agents.core.reply import Usage
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.providers.model import Model
from talkpipe_agents.providers.prices import Pricer

# What limits a reply, by source. A server may silently ignore another source's name for it.
_REPLY_LIMITS = {
    "ollama": ("max_tokens", "num_predict"),
    "openai": ("max_tokens", "max_output_tokens"),
    "openai_responses": ("max_tokens", "max_output_tokens"),
    "openai_chat": ("max_tokens", "max_completion_tokens"),
    "litellm": ("max_tokens", "max_completion_tokens"),
    "anthropic": ("max_tokens",),
}


@dataclass(frozen=True)
class CallSize:
    window: int
    reply: int

    @property
    def tokens(self) -> int:
        return self.window + self.reply


@dataclass(frozen=True)
class Rates:
    """Dollars for a call, for a token read and for a token written."""

    fee: float
    input: float
    output: float

    def cost(self, size: CallSize) -> float:
        return self.fee + size.window * self.input + size.reply * self.output


def largest_call(spec: Spec) -> CallSize | None:
    """A full window in, and the longest reply out. None where the window is not known."""
    if spec.source not in _REPLY_LIMITS:
        return None
    params = spec.model_params
    if spec.source == "ollama":  # its window grows to whatever the server has, unless it is fixed
        params = {**_section(params, "options"), **params}
        window, longest = params.get("num_ctx"), None
    else:
        params = {**params, **_section(params, "extra_body")}
        published = Model(spec).capabilities
        window, longest = published.context_window, published.max_output_tokens
    if not (isinstance(window, int) and window > 0):
        return None
    limits = [params[name] for name in _REPLY_LIMITS[spec.source] if name in params]
    if limits and all(isinstance(limit, int) and limit > 0 for limit in limits):
        longest = max(limits)
    return CallSize(window, longest or window)


def dearest_rates(pricer: Pricer, size: CallSize) -> Rates:
    """Read off a full window: long prompts can cost more a token, and so can writing a cache."""
    window = size.window
    fee, plain = pricer(Usage(0, 0)), pricer(Usage(window, 0))
    reading = max(plain, pricer(Usage(window, 0, window)), pricer(Usage(window, 0, 0, window)))
    writing = pricer(Usage(window, size.reply)) - plain
    return Rates(fee, (reading - fee) / window, writing / size.reply)


def _section(params: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = params.get(name)
    return section if isinstance(section, Mapping) else {}

"""The most that one item can use."""

from collections.abc import Iterable
from typing import Any

from strands.models import Model

from talkpipe_agents.core.reply import Usage
from talkpipe_agents.core.spec import AgentSpec
from talkpipe_agents.providers.prices import pricer_for
from talkpipe_agents.providers.registry import source_for
from talkpipe_agents.runner.strands_loop import blank_agent

UNBOUNDED = "unbounded"
MEASURES = ("model_calls", "tool_calls", "tokens", "cost_usd")
_REPLY_LIMITS = ("max_tokens", "max_output_tokens", "max_completion_tokens", "num_predict")

WorstCase = dict[str, Any]


def of_agent(spec: AgentSpec, has_tools: bool, nested: list[AgentSpec]) -> WorstCase:
    """Nested agents spend this one's turns, so any turn may be the dearest model's."""
    limits = spec.limits
    calls = [_largest_call(each) for each in (spec, *nested)]
    worst: WorstCase = dict.fromkeys(MEASURES, UNBOUNDED)
    worst["model_calls"] = limits.max_turns or UNBOUNDED
    worst["tool_calls"] = (limits.max_tool_calls or UNBOUNDED) if has_tools else 0
    known = [call for call in calls if call]
    if len(known) < len(calls):
        return worst | {"note": "The size of the model's context window is not known."}
    per_call = max(call.total_tokens for call in known)
    bounds = [limits.max_turns * per_call] if limits.max_turns else []
    if limits.max_total_tokens and not nested:  # the cap is soft, so one more call can pass it
        bounds.append(limits.max_total_tokens + per_call)
    worst["tokens"] = min(bounds, default=UNBOUNDED)
    prices = [call.cost_usd for call in known if call.cost_usd is not None]
    if len(prices) < len(known):
        return worst | {"note": "The model has no known price."}
    if limits.max_turns:
        worst["cost_usd"] = round(limits.max_turns * max(prices), 4)
    return worst


def added(parts: Iterable[WorstCase]) -> WorstCase:
    cases = list(parts)
    totals = {measure: [case[measure] for case in cases] for measure in MEASURES}
    return {
        name: UNBOUNDED if UNBOUNDED in values else round(sum(values), 4)
        for name, values in totals.items()
    }


def unbounded(note: str) -> WorstCase:
    return {**dict.fromkeys(MEASURES, UNBOUNDED), "note": note}


def _largest_call(spec: AgentSpec) -> Usage | None:
    """A full window in, and the longest reply out."""
    model = blank_agent(spec.model.removeprefix("openai/").removeprefix("anthropic/")).model
    published = Model.model_info.fget(model).limits  # type: ignore[attr-defined]
    params = spec.model_params
    # On Ollama the window is whatever the server has, unless the step fixes it.
    window = params.get("num_ctx") if spec.source == "ollama" else published.context_window
    if not isinstance(window, int):
        return None
    set_limits = (params[name] for name in _REPLY_LIMITS if isinstance(params.get(name), int))
    reply = next(
        (limit for limit in set_limits if limit > 0), published.max_output_tokens or window
    )
    usage = Usage(window, reply)
    pricer = pricer_for(spec, source_for(spec).free)
    usage.cost_usd = pricer(usage) if pricer else None
    return usage

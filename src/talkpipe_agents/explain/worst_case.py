"""The most that one item can use, with the reason or assumption behind each figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from talkpipe_agents.core.spec import Spec
from talkpipe_agents.explain.call_size import CallSize, Rates, dearest_rates, largest_call
from talkpipe_agents.providers.model import Model

_UNBOUNDED = "unbounded"


@dataclass(frozen=True)
class WorstCase:
    """Infinity stands for no bound, and None for no price."""

    model_calls: float = math.inf
    tool_calls: float = math.inf
    tokens: float = math.inf
    cost_usd: float | None = math.inf
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "WorstCase":
        return replace(self, notes=(*self.notes, *notes))

    def as_json(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("model_calls", "tool_calls", "tokens")}
        return {
            **{name: _UNBOUNDED if n == math.inf else int(n) for name, n in counts.items()},
            "cost_usd": _rounded_up(self.cost_usd),
            "notes": list(dict.fromkeys(self.notes)),
        }


def added(cases: Sequence[WorstCase]) -> WorstCase:
    costs = [case.cost_usd for case in cases if case.cost_usd is not None]
    return WorstCase(
        sum(case.model_calls for case in cases),
        sum(case.tool_calls for case in cases),
        sum(case.tokens for case in cases),
        sum(costs) if len(costs) == len(cases) else None,
        tuple(note for case in cases for note in case.notes),
    )


def of_agent(spec: Spec, has_tools: bool, nested: Sequence[Spec]) -> WorstCase:
    """Nested agents spend this one's caps, so any turn may be the dearest model's."""
    notes = []
    turns = spec.max_turns or math.inf
    tool_calls = (spec.max_tool_calls or math.inf) if has_tools else 0
    notes += ["max_turns is off."] * (turns == math.inf)
    notes += ["max_tool_calls is off."] * (tool_calls == math.inf)
    notes += ["Retries are not turns, and are not counted."] * bool(spec.retries)
    if nested:
        notes.append(
            "Nested agents spend this one's caps; each turn counts as the dearest model's."
        )

    sizes, rates, is_priced = [], [], True
    for each in (spec, *nested):
        size, pricer = largest_call(each), Model(each).prices.look_up()
        notes.append(_size_note(each, size))
        if pricer is None:
            is_priced = False
            notes.append(f"No price is known for {each.model}. Set `prices`.")
        if size:
            sizes.append(size)
            rates += [dearest_rates(pricer, size)] if pricer else []
    if len(sizes) <= len(nested):
        return WorstCase(turns, tool_calls, math.inf, math.inf if is_priced else None, tuple(notes))

    tokens, cost = turns * max(size.tokens for size in sizes), None
    if is_priced:
        dearest = max(map(Rates.cost, rates, sizes))
        cost = turns * dearest if dearest else 0
    worst = WorstCase(turns, tool_calls, tokens, cost, tuple(notes))
    if not (spec.max_total_tokens or spec.max_output_tokens):
        return worst
    if nested:
        return worst.noting("The token caps are left out: nested calls can all pass them at once.")
    return _within_token_caps(worst, spec, sizes[0], rates[0] if rates else None)


def _within_token_caps(
    worst: WorstCase, spec: Spec, size: CallSize, rates: Rates | None
) -> WorstCase:
    """The caps are checked before each call, so the last call comes on top of them."""
    total_cap = spec.max_total_tokens or math.inf
    calls = min(worst.model_calls, total_cap)  # each call reads at least one token
    read = min(calls * size.window, total_cap + size.window)
    output_cap = min(spec.max_output_tokens or math.inf, total_cap)
    written = min(calls * size.reply, output_cap + size.reply)
    tokens, cost = min(read + written, total_cap + size.tokens), worst.cost_usd
    if rates and cost and tokens < math.inf:
        cost = min(
            calls * rates.fee + read * rates.input + written * rates.output,
            calls * rates.fee + total_cap * max(rates.input, rates.output) + rates.cost(size),
        )
    return replace(worst, tokens=tokens, cost_usd=cost).noting(
        "The token caps are soft: one call can pass them."
    )


def _size_note(spec: Spec, size: CallSize | None) -> str:
    if size:
        return (
            f"Assumes that a call to {spec.model} reads at most {size.window:,} tokens "
            f"and writes at most {size.reply:,}."
        )
    fix = " Set num_ctx in `model_params`." if spec.source == "ollama" else ""
    return f"The context window of {spec.model} is not known, so nothing bounds one call.{fix}"


def _rounded_up(dollars: float | None) -> float | str | None:
    if dollars is None:
        return None
    # The inner rounding drops float noise, which would add a whole step.
    return _UNBOUNDED if dollars == math.inf else math.ceil(round(dollars * 1e4, 6)) / 1e4

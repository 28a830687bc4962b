"""The figures and sentences that the terminal and the page share."""

import math
from collections.abc import Callable

from talkpipe_agents.cli.report.summary import STATES, Spend, StepSummary, spread

NO_STEPS = "No step has run with this journal yet."
TOOL_COLUMNS = ["Tool", "Calls", "Errors", "Writes", "Time"]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float | None) -> str:
    """Cents, or three significant digits, so that a small cost never reads as nothing."""
    if amount is None:
        return "unknown"
    if not 0 < amount < 1:
        return f"${amount:,.2f}"
    whole, _, fraction = f"{amount:.{2 - math.floor(math.log10(amount))}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{round(seconds * 1000, 3):.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def cost(spend: Spend) -> str:
    if not spend.unpriced:
        return dollars(spend.known_cost_usd)
    at_least = f" (at least {dollars(spend.known_cost_usd)})" if spend.known_cost_usd else ""
    return dollars(None) + at_least


def title(step: StepSummary) -> str:
    return step.name or "Unnamed step"


def model(step: StepSummary) -> str:
    return f"model {step.model}, source {step.source}"


def totals(step: StepSummary) -> dict[str, str]:
    return {
        "Items": f"{step.endings.total():,}",
        "Cost": cost(step.spend),
        "Tokens": f"{'about ' if step.usage_estimated else ''}{step.spend.tokens:,}",
        "Model calls": f"{step.model_calls:,}",
        "Tool calls": f"{step.tool_calls:,}",
    }


def ending(state: str, stop_reason: str | None) -> str:
    return f"{state}: {stop_reason}" if state in ("capped", "failed") else state


def outcomes(step: StepSummary) -> list[tuple[str, str, int]]:
    """The state, label and count of each way that items ended."""
    ordered = sorted(step.endings.most_common(), key=lambda entry: STATES.index(entry[0][0]))
    return [(state, ending(state, reason), count) for (state, reason), count in ordered]


def range_of(ordered: list[float], unit: Callable[[float], str]) -> str:
    figures = spread(ordered) or {}
    return ", ".join(f"{name} {unit(value)}" for name, value in figures.items()) or "unknown"


def tool_rows(step: StepSummary) -> list[list[str]]:
    return [
        [use.name, f"{use.calls:,}", f"{use.errors:,}", f"{use.writes:,}", duration(use.seconds)]
        for use in step.tools
    ]


def notes(step: StepSummary) -> list[str]:
    found = []
    waiting = sum(tool.waiting for tool in step.tools)
    in_doubt = sum(tool.in_doubt for tool in step.tools)
    for count, why in ((waiting, "waiting for approval"), (in_doubt, "in doubt")):
        if count:
            found.append(f"{counted(count, 'call')} {why}. Decide with talkpipe-agents review.")
    if started := step.count("started"):
        found.append(f"{counted(started, 'item')} still running, or left by a run that stopped.")
    if step.spend.unpriced:
        found.append("Some model calls have no price. Give the step `prices` to cost later runs.")
    if step.older_versions:
        found.append(
            f"Not counted here: {counted(step.older_versions, 'older version')} of this step, "
            f"{counted(step.older_spend.tokens, 'token')}, cost {cost(step.older_spend)}."
        )
    return found

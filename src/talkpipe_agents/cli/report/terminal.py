"""The report as lines of text."""

from collections import Counter
from collections.abc import Iterator

from talkpipe_agents.cli.report import wording
from talkpipe_agents.cli.report.summary import Failure, StepSummary
from talkpipe_agents.core.text import one_line

_FAILURES_PER_REASON = 3
_MOST_TOOLS = 20


def lines(steps: list[StepSummary]) -> Iterator[str]:
    if not steps:
        yield wording.NO_STEPS
    for step in steps:
        if step is not steps[0]:
            yield ""
        yield one_line(f"{wording.title(step)}: {wording.model(step)}")
        yield from _totals(step)
        for section in (_outcomes(step), _tools(step), _failures(step), wording.notes(step)):
            if section:
                yield ""
                yield from (f"  {line}" for line in section)


def _totals(step: StepSummary) -> Iterator[str]:
    figures = wording.totals(step) | {
        "Cost per item": wording.range_of(step.item_costs, wording.dollars),
        "Time per item": wording.range_of(step.item_seconds, wording.duration),
    }
    return (f"  {name:<15}{value}" for name, value in figures.items())


def _outcomes(step: StepSummary) -> list[str]:
    rows = [[label, f"{count:,}"] for _, label, count in wording.outcomes(step)]
    return _table(["Outcome", "Items"], rows)


def _tools(step: StepSummary) -> list[str]:
    rows = wording.tool_rows(step)
    return _table(wording.TOOL_COLUMNS, rows[:_MOST_TOOLS]) + _left_out(len(rows) - _MOST_TOOLS)


def _failures(step: StepSummary) -> list[str]:
    seen: Counter[str] = Counter()
    shown: list[Failure] = []
    for failure in step.failures:
        seen[failure.stop_reason] += 1
        if seen[failure.stop_reason] <= _FAILURES_PER_REASON:
            shown.append(failure)
    described = [one_line(f"Item {it.item} failed ({it.stop_reason}): {it.error}") for it in shown]
    return described + _left_out(len(step.failures) - len(shown))


def _left_out(count: int) -> list[str]:
    return [f"... and {count:,} more; --json and -o list them all."] if count > 0 else []


def _table(columns: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    cells = [[one_line(cell, 60) for cell in row] for row in (columns, *rows)]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, rest, others)]) for name, *rest in cells]

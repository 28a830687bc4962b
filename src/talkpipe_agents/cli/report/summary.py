"""Adds up each step of a journal."""

import json
import math
import sqlite3
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

STATES = ("answered", "capped", "failed", "waiting", "started")

# `steps.cost_usd` adds up only the calls that had a price.
_VERSIONS = """
SELECT id, name, fingerprint, tokens, cost_usd,
  EXISTS (SELECT 1 FROM replies WHERE step = steps.id
          AND json_extract(reply, '$.usage.cost_usd') IS NULL)
  OR EXISTS (SELECT 1 FROM items WHERE step = steps.id AND outcome IS NOT NULL
             AND json_extract(outcome, '$.cost_usd') IS NULL)
  -- It has only finished items that an earlier version began.
  OR (tokens > 0 AND cost_usd = 0 AND NOT EXISTS (SELECT 1 FROM replies WHERE step = steps.id))
FROM steps ORDER BY opened_at DESC, id DESC
"""
# Items that wrote under an earlier version are kept, and count for the version whose run met them.
OF_VERSION = "(items.step = ?1 OR items.run IN (SELECT id FROM runs WHERE runs.step = ?1))"
_ITEMS = f"""
SELECT position, state, json_extract(outcome, '$.stop_reason'), json_extract(outcome, '$.error'),
  json_extract(outcome, '$.turns'), json_extract(outcome, '$.cost_usd'),
  json_extract(outcome, '$.seconds'), json_extract(outcome, '$.usage_estimated')
FROM items WHERE {OF_VERSION} ORDER BY position, id
"""
_TOOLS = f"""
SELECT tool, count(*), count(*) FILTER (WHERE json_extract(result, '$.status') = 'error'),
  sum(wrote), sum(calls.state = 'waiting'), sum(calls.state = 'in_doubt'),
  total(json_extract(result, '$.seconds'))
FROM calls JOIN items ON items.step = calls.step AND items.id = calls.item
WHERE {OF_VERSION} GROUP BY tool ORDER BY count(*) DESC, tool
"""


@dataclass
class Spend:
    tokens: int = 0
    known_cost_usd: float = 0.0
    unpriced: bool = False

    def add(self, tokens: int, cost_usd: float, unpriced: bool) -> None:
        self.tokens += tokens
        self.known_cost_usd += cost_usd
        self.unpriced |= unpriced

    def as_json(self) -> dict[str, Any]:
        return {
            "tokens": self.tokens,
            "cost_usd": None if self.unpriced else self.known_cost_usd,
            "known_cost_usd": self.known_cost_usd,
        }


@dataclass(frozen=True, slots=True)
class Failure:
    item: int
    stop_reason: str
    error: str


@dataclass(frozen=True)
class ToolUse:
    name: str
    calls: int
    errors: int
    writes: int
    waiting: int
    in_doubt: int
    seconds: float


@dataclass
class StepSummary:
    """The current version of a step."""

    id: int
    name: str
    source: str
    model: str
    spend: Spend = field(default_factory=Spend)
    older_versions: int = 0
    older_spend: Spend = field(default_factory=Spend)
    endings: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """How many items have each state and stop reason."""
    failures: list[Failure] = field(default_factory=list)
    tools: list[ToolUse] = field(default_factory=list)
    model_calls: int = 0
    usage_estimated: bool = False
    item_costs: list[float] = field(default_factory=list)
    item_seconds: list[float] = field(default_factory=list)

    @property
    def tool_calls(self) -> int:
        return sum(tool.calls for tool in self.tools)

    def count(self, state: str) -> int:
        return sum(count for (its, _), count in self.endings.items() if its == state)

    def as_json(self) -> dict[str, Any]:
        reasons: Counter[str] = Counter()
        for (_, reason), count in self.endings.items():
            if reason:
                reasons[reason] += count
        return {
            "name": self.name,
            "source": self.source,
            "model": self.model,
            "items": self.endings.total(),
            "states": {state: self.count(state) for state in STATES},
            "stop_reasons": dict(sorted(reasons.items())),
            "model_calls": self.model_calls,
            "tool_calls": self.tool_calls,
            **self.spend.as_json(),
            "usage_estimated": self.usage_estimated,
            "item_cost_usd": spread(self.item_costs),
            "item_seconds": spread(self.item_seconds),
            "tools": [asdict(tool) for tool in self.tools],
            "failures": [asdict(failure) for failure in self.failures],
            "older_versions": {"count": self.older_versions, **self.older_spend.as_json()},
        }


def summarize(journal: sqlite3.Connection) -> list[StepSummary]:
    steps: dict[str, StepSummary] = {}
    for version, name, fingerprint, tokens, cost_usd, unpriced in journal.execute(
        _VERSIONS
    ).fetchall():
        if step := steps.get(name):
            step.older_versions += 1
            step.older_spend.add(tokens, cost_usd, bool(unpriced))
        else:
            settings = json.loads(fingerprint)
            step = steps[name] = StepSummary(version, name, settings["source"], settings["model"])
            step.spend.add(tokens, cost_usd, bool(unpriced))
            step.tools = [ToolUse(*row) for row in journal.execute(_TOOLS, (version,))]
            _add_items(step, journal)
    return sorted(steps.values(), key=lambda step: step.name)


def _add_items(step: StepSummary, journal: sqlite3.Connection) -> None:
    rows = journal.execute(_ITEMS, (step.id,))
    for position, state, reason, error, turns, cost_usd, seconds, estimated in rows:
        step.endings[state, reason] += 1
        step.model_calls += turns or 0
        step.usage_estimated |= bool(estimated)
        if state == "failed":
            step.failures.append(Failure(position, reason, error))
        if cost_usd is not None and (cost_usd or not step.spend.unpriced):
            step.item_costs.append(cost_usd)
        if seconds is not None:
            step.item_seconds.append(seconds)
    step.item_costs.sort()
    step.item_seconds.sort()


def percentile(ordered: list[float], percent: int) -> float:
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def spread(ordered: list[float]) -> dict[str, float] | None:
    if not ordered:
        return None
    return {"median": percentile(ordered, 50), "p95": percentile(ordered, 95), "max": ordered[-1]}

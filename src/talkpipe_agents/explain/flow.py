"""The stages of a pipeline, and whether one item can reach a stage more than once."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from talkpipe_agents.core.secrets import shown_setting
from talkpipe_agents.core.spec import Spec
from talkpipe_agents.explain.worst_case import WorstCase

Entry = dict[str, Any]

# Both are in lower case, to match a segment's name in a script and its class in Python.
_CALLS_A_MODEL = ("llm", "rag", "makevectordatabase", "searchvectordatabase")
_AT_MOST_ONE_OUTPUT = {
    *("cast", "concat", "copy", "deepcopy", "dumpsjsonl", "extractproperty", "filltemplate"),
    *("firstn", "formatitem", "htmltotext", "lambda", "lambdafilter", "log", "print"),
    *("regexreplace", "set", "setas", "todict", "tolist"),
}


@dataclass(frozen=True)
class ExplainedStep:
    """An agent or a team."""

    reach: Entry
    worst: WorstCase

    @property
    def entry(self) -> Entry:
        return {**self.reach, "worst_case_per_item": self.worst.as_json()}


@dataclass(frozen=True)
class Stage:
    name: str
    step: ExplainedStep | None = None
    specs: tuple[Spec, ...] = ()
    """Of every agent in it, at any depth."""
    uncounted: tuple[str, ...] = ()
    """The segments in it whose model calls no cap counts."""
    trusted: tuple[str, ...] = ()
    """The code in it that we cannot look into, and take to call no model."""
    repeated_by: str | None = None
    """What may send it several items for one."""


@dataclass(frozen=True)
class Flow:
    stages: tuple[Stage, ...] = ()
    multiplied_by: str | None = None
    """What may make several outputs of one item."""

    @property
    def entries(self) -> list[Entry]:
        return [stage.step.entry for stage in self.stages if stage.step]

    def as_json(self) -> Entry:
        return {"segments": [stage.name for stage in self.stages], "steps": self.entries}

    def aside(self) -> "Flow":
        """As a forwarding target, whose outputs go no further."""
        return Flow(self.stages)


def in_order(flows: Iterable[Flow]) -> Flow:
    stages: list[Stage] = []
    cause = None
    for flow in flows:
        stages += (replace(stage, repeated_by=stage.repeated_by or cause) for stage in flow.stages)
        cause = cause or flow.multiplied_by
    return Flow(tuple(stages), cause)


def forked(branches: Iterable[Flow]) -> Flow:
    return Flow(tuple(stage for branch in branches for stage in branch.stages), "a fork")


def foreign(name: str, multi_emit: bool = False, given: Entry | None = None) -> Flow:
    """A segment or source that is not ours. What it is `given` decides what it reaches."""
    settings = ", ".join(
        f"{key}={json.dumps(shown_setting(key, value))}" for key, value in (given or {}).items()
    )
    shown = f"{name}[{settings}]" if settings else name
    if name.lower() in _AT_MOST_ONE_OUTPUT:
        return Flow((Stage(shown),), name if multi_emit else None)
    if name.lower().startswith(_CALLS_A_MODEL):
        return Flow((Stage(shown, uncounted=(name,)),), name)
    return Flow((Stage(shown, trusted=(name,)),), name)

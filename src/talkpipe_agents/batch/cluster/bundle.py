"""A step, packed so that a worker can build the same runner."""

import contextlib
import io
import os
import pickle
import sys
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.parameters import OnRay
from talkpipe_agents.core.spec import StepParameters
from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.providers import registry as models
from talkpipe_agents.runner.runner import Runner
from talkpipe_agents.tools import registry as tools
from talkpipe_agents.tools.tool import Tool

_TRAVELLING = StepParameters.those(lambda parameter: parameter.on_ray is OnRay.TRAVELS)
_ONE_COPY = StepParameters.those(lambda parameter: parameter.on_ray is OnRay.ONE_COPY)


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, obj: Any) -> Any:
        # A pydantic class that was defined in a function keeps all of that function's locals.
        if type(obj).__name__ == "_PydanticWeakRef":
            return type(None), ()
        return super().reducer_override(obj)  # type: ignore[no-untyped-call]


def _dumps(*values: Any) -> bytes:
    """To be loaded one after another. What they share stays shared."""
    pickler = _Pickler(buffer := io.BytesIO())  # type: ignore[no-untyped-call]
    for value in values:
        pickler.dump(value)  # type: ignore[no-untyped-call]
    return buffer.getvalue()


@dataclass(frozen=True)
class Bundle:
    step: bytes
    other_tools: dict[str, bytes]
    folder: str
    import_path: list[str]

    def unpacked(self) -> Runner:
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        with contextlib.suppress(OSError):  # another machine may not have it
            os.chdir(self.folder)
        for name, tool in self.other_tools.items():
            with contextlib.suppress(Exception):  # a step that names it reports it as unknown
                tools.registered[name] = cloudpickle.loads(tool)
        try:
            # The registries come first: an agent that is a tool looks in them as it is loaded.
            load = pickle.Unpickler(io.BytesIO(self.step)).load
            models.sources.update(load())
            tools.registered.update(load())
            spec, script_tools = load()
        except Exception as error:
            raise SetupError(
                f"A worker cannot load this step's tools ({one_line(describe(error))}). Install "
                "what they import on every machine."
            ) from None
        runner = Runner(spec, script_tools)
        for granted in runner.grants.tools:
            if hasattr(granted.inside, "check_segments"):  # a script's segments do not travel
                granted.inside.check_segments()
        return runner


def packed(runner: Runner) -> Bundle:
    spec = runner.spec.only(_TRAVELLING)
    references = list(spec.tools)
    for tool in runner.grants.tools:
        inside = list(getattr(tool.inside, "everything_within", list)())
        _refuse_what_must_stay(tool, inside)
        agents = (part for part in inside if getattr(part, "is_one_agent", False))
        references += (reference for agent in agents for reference in agent.spec.tools)
    used = {
        name: entry
        for name, entry in tools.registered.items()
        if any(
            ref == name if isinstance(ref, str) else ref is entry.implementation
            for ref in references
        )
    }
    needed: dict[str, Any] = {name: getattr(spec, name) for name in _TRAVELLING if name != "tools"}
    needed[f"Source '{spec.source}'"] = models.added_sources().get(spec.source)
    for reference in references:
        name = reference if isinstance(reference, str) else tools.name_of(reference)
        needed[f"Tool '{name}'"] = [reference, used.get(name), runner.script_tools.get(name)]
    for label, value in needed.items():
        if problem := _why_unsendable(value):
            raise SetupError(
                f"{label} cannot be sent to a Ray worker ({problem}). Open locks, files and "
                "connections inside the tool, or name it as 'module:function'."
            )
    # Script tools may name any of these, so all that can travel do.
    extras = (runner.script_tools, tools.registered, models.added_sources())
    script_tools, registered, sources = (
        {k: v for k, v in found.items() if not _why_unsendable(v)} for found in extras
    )
    # Packed apart, so that a worker which lacks their modules can still run this step.
    others = {name: _dumps(entry) for name, entry in registered.items() if name not in used}
    return Bundle(_dumps(sources, used, (spec, script_tools)), others, os.getcwd(), sys.path)


def _refuse_what_must_stay(tool: Tool, inside: list[Any]) -> None:
    if tool.waits_for_person:
        raise SetupError(
            f"Tool '{tool.name}' asks a person, which a Ray worker cannot. Leave it out."
        )
    runs = [part.step.spec for part in inside if hasattr(part, "everything_within")]
    settings = [name for run in runs for name in _ONE_COPY if getattr(run, name)]
    settings += (">>" for part in inside if getattr(part, "links", None))
    if settings:
        raise SetupError(
            f"Tool '{tool.name}' has an agent with `{settings[0]}`, of which each Ray worker would "
            "have its own copy. Move that to the step that has `cluster`."
        )


def _why_unsendable(value: Any) -> str | None:
    try:
        _dumps(value)
    except Exception as error:
        return one_line(describe(error), 120)
    return None

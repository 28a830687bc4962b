"""A step, packed so that a worker can build the same runner."""

import contextlib
import io
import os
import sys
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.providers import registry as models
from talkpipe_agents.runner.runner import Runner
from talkpipe_agents.tools import registry as tools


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, obj: Any) -> Any:
        # A pydantic class that was defined in a function keeps all of that function's locals.
        if type(obj).__name__ == "_PydanticWeakRef":
            return type(None), ()
        return super().reducer_override(obj)  # type: ignore[no-untyped-call]


def _dumps(value: Any) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(value)  # type: ignore[no-untyped-call]
    return buffer.getvalue()


@dataclass(frozen=True)
class Parcel:
    step: bytes
    other_tools: dict[str, bytes]
    folder: str
    import_path: list[str]

    def unpacked(self) -> Runner:
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        with contextlib.suppress(OSError):  # another machine may not have it
            os.chdir(self.folder)
        try:
            spec, script_tools, registered, sources = cloudpickle.loads(self.step)
        except Exception as error:
            raise SetupError(
                f"A worker cannot load this step's tools ({one_line(describe(error))}). Install "
                "what they import on every machine."
            ) from None
        for name, tool in self.other_tools.items():
            with contextlib.suppress(Exception):  # a step that names it reports it as unknown
                tools.registered[name] = cloudpickle.loads(tool)
        tools.registered.update(registered)
        models.sources.update(sources)
        return Runner(spec, script_tools)


def packed(runner: Runner) -> Parcel:
    spec = runner.spec
    for tool in runner.grants.tools:
        if tool.waits_for_person:
            raise SetupError(
                f"Tool '{tool.name}' asks a person, which a Ray worker cannot. Leave it out."
            )
    needed: dict[str, Any] = {"deps": spec.deps, "output_format": spec.output_format}
    needed[f"Source '{spec.source}'"] = models.added_sources().get(spec.source)
    names = [ref if isinstance(ref, str) else tools.name_of(ref) for ref in spec.tools]
    for name, reference in zip(names, spec.tools, strict=True):
        needed[f"Tool '{name}'"] = [
            reference,
            tools.registered.get(name),
            runner.script_tools.get(name),
        ]
    for label, value in needed.items():
        if problem := _why_unsendable(value):
            raise SetupError(
                f"{label} cannot be sent to a Ray worker ({problem}). Open locks, files and "
                "connections inside the tool, or put it in a module that workers can import."
            )
    # Script tools may name any of these, so all that can travel do.
    extras = (runner.script_tools, tools.registered, models.added_sources())
    script_tools, registered, sources = (
        {k: v for k, v in found.items() if not _why_unsendable(v)} for found in extras
    )
    # Packed apart, so that a worker which lacks their modules can still run this step.
    others = {name: _dumps(registered.pop(name)) for name in set(registered) - set(names)}
    return Parcel(_dumps((spec, script_tools, registered, sources)), others, os.getcwd(), sys.path)


def _why_unsendable(value: Any) -> str | None:
    try:
        _dumps(value)
    except Exception as error:
        return one_line(describe(error), 120)
    return None

"""What belongs to one compiled script: its script tools, and the item that it runs for."""

import inspect
import itertools
import traceback
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from talkpipe.chatterlang.compiler import CompileError
from talkpipe.pipe.core import AbstractSegment, RuntimeComponent

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.job import Caller, current_caller
from talkpipe_agents.tools.tool import Tool

T = TypeVar("T")

_SERVER = "talkpipe.app.chatterlang_serve"


class ScriptCompileError(SetupError, CompileError):
    """talkpipe's commands print a `CompileError` as one line, without a traceback."""


class InnerRuntime(RuntimeComponent):
    """Of a script inside a tool. It carries the caller across the threads of a fork."""

    def __init__(
        self,
        constants: Mapping[str, Any],
        tools: Mapping[str, Tool],
        caller: Caller | None,
        kept: dict[int, Any] | None = None,
    ) -> None:
        super().__init__()
        self.add_constants(dict(constants))
        self.caller = caller
        self.kept = {} if kept is None else kept
        self.places = itertools.count()
        _tools[self] = dict(tools)


_tools: weakref.WeakKeyDictionary[RuntimeComponent, dict[str, Tool]] = weakref.WeakKeyDictionary()
# The names of the steps that use each file.
JournalClaims = dict[Path, list[str | None]]
_journals: weakref.WeakKeyDictionary[RuntimeComponent, JournalClaims] = weakref.WeakKeyDictionary()


def tools_of(runtime: RuntimeComponent) -> dict[str, Tool]:
    """The script tools that this script has defined so far."""
    return _tools.setdefault(runtime, {})


def lasting(runtime: RuntimeComponent, made: T) -> T:
    """An inner script is compiled for every use. This gives what its first compile made here."""
    if not isinstance(runtime, InnerRuntime):
        return made
    kept: T = runtime.kept.setdefault(next(runtime.places), made)
    return kept


def journals_of(runtime: RuntimeComponent) -> JournalClaims:
    return _journals.setdefault(runtime, {})


def claim_journal(claims: JournalClaims, journal: Path, name: str | None) -> None:
    names = claims.setdefault(journal.resolve(), [])
    names.append(name)
    if len(names) > 1 and (None in names or names.count(name) > 1):
        raise SetupError(f"Two steps share the journal {journal}. Give each its own `name`.")


def refuse_journal_when_served(has_key: bool) -> None:
    """Each request is a run of its own, so only a key can tell a new one from one sent again."""
    callers = (frame.f_globals for frame, _ in traceback.walk_stack(None))
    # Started with `python -m`, a module has its own name only in its spec.
    names = (getattr(module.get("__spec__"), "name", None) for module in callers)
    if not has_key and _SERVER in names:
        raise SetupError(
            "Under chatterlang_serve, a journal needs `key`: the field that identifies a request. "
            "Set it, or leave `journal` out."
        )


def may_name_script_tool(references: Iterable[Any]) -> bool:
    names = {reference for reference in references if isinstance(reference, str)}
    runtimes = (reference() for reference in _tools.keyrefs())
    return any(not names.isdisjoint(_tools[runtime]) for runtime in runtimes if runtime)


class ScriptSegment(AbstractSegment[Any, Any]):
    """A segment that finishes its set-up when the compiler tells it which script it is in."""

    def __init__(self) -> None:
        # talkpipe would otherwise drop `Flush` in mid-pipeline, or let it overtake items.
        super().__init__(process_metadata=True)

    def __init_subclass__(cls, **options: Any) -> None:
        # talkpipe's reference generator prints a docstring, but no parameter's description.
        super().__init_subclass__(**options)
        lines = [
            f"{name}: {notes[0]}"
            for name, parameter in inspect.signature(cls.__init__).parameters.items()
            if (notes := getattr(parameter.annotation, "__metadata__", None))
        ]
        cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", *lines]).strip()

    @property
    def runtime(self) -> RuntimeComponent | None:
        return self._runtime

    @runtime.setter
    def runtime(self, value: RuntimeComponent) -> None:
        if value is not self._runtime:
            self._runtime = value
            try:
                self.join_script(value)
            except SetupError as error:
                raise ScriptCompileError(str(error)) from None

    def join_script(self, runtime: RuntimeComponent) -> None:
        """Most steps need nothing from their script."""

    def caller(self) -> Caller | None:
        """The item that this segment works for, where it runs inside a tool."""
        carried = self._runtime.caller if isinstance(self._runtime, InnerRuntime) else None
        return carried or current_caller.get()

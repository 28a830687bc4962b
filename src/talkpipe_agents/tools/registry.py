"""The tools that a script can name."""

import atexit
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

from strands.types.tools import AgentTool

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import describe, one_line, unknown_name
from talkpipe_agents.tools.functions import function_tool
from talkpipe_agents.tools.shipped import GROUPS, SHIPPED_NAMES, shipped_tool
from talkpipe_agents.tools.strands_tools import strands_tool
from talkpipe_agents.tools.tool import Tool, check_name

F = TypeVar("F")


@dataclass(frozen=True)
class Registered:
    implementation: Any
    name: str | None = None
    read_only: bool = False

    def build(self, deps: Any) -> Tool:
        given = self.implementation
        if isinstance(given, AgentTool):
            given = strands_tool(given)
        if isinstance(given, Tool):
            read_only = self.read_only or given.read_only
            return replace(given, name=self.name or given.name, read_only=read_only)
        if hasattr(given, "as_tool"):  # an agent, a team or a script tool
            return replace(self, implementation=given.as_tool()).build(deps)
        if not callable(given):
            raise SetupError(
                f"{one_line(repr(given), 80)} is not a tool. Give a registered name, "
                "'module:function', a function or a Strands tool."
            )
        return function_tool(given, self.name, deps, read_only=self.read_only)


registered: dict[str, Registered] = {}
# Python never frees this module, so a file left open beside a tool would never be written.
atexit.register(registered.clear)


@overload
def register_agent_tool(
    fn: str | None = None, name: str | None = None, read_only: bool = False
) -> Callable[[F], F]: ...
@overload
def register_agent_tool(fn: F, name: str | None = None, read_only: bool = False) -> F: ...
def register_agent_tool(fn: Any = None, name: str | None = None, read_only: bool = False) -> Any:
    """Let scripts name a function as a tool. It counts as a write unless it is `read_only`.

    Also a decorator, bare or with arguments. Registering a name again replaces the earlier tool.
    """
    if fn is None or isinstance(fn, str):
        return lambda function: register_agent_tool(function, name or fn, read_only)
    if not (callable(fn) or isinstance(fn, Tool | AgentTool)):
        raise SetupError(f"register_agent_tool needs a function, not {one_line(repr(fn), 80)}.")
    name = name or name_of(fn)
    check_own_name(name)
    registered[name] = Registered(fn, name, read_only)
    return fn


def name_of(tool: Any) -> str:
    names = (getattr(tool, attribute, None) for attribute in ("tool_name", "name", "__name__"))
    return str(next(filter(None, names), ""))


def check_own_name(name: str) -> None:
    check_name(name)
    if name in SHIPPED_NAMES or name in GROUPS:
        raise SetupError(f"'{name}' is the name of a shipped tool. Give yours another name.")


def agent_tool_names() -> list[str]:
    """The shipped tools and those registered so far."""
    return sorted([*SHIPPED_NAMES, *registered])


def resolve(
    reference: Any, deps: Any, script_tools: Mapping[str, Tool], patterns: list[str]
) -> list[Tool]:
    """The tools that one entry of `tools` grants. An error offers the `patterns` too."""
    if isinstance(reference, str):
        if reference in GROUPS or reference in SHIPPED_NAMES:
            return [shipped_tool(name) for name in GROUPS.get(reference, [reference])]
        if reference in script_tools:
            return [script_tools[reference]]
        if reference in registered:
            return [registered[reference].build(deps)]
        if ":" not in reference:
            choices = [*agent_tool_names(), *GROUPS, *script_tools, *patterns]
            raise SetupError(
                f"{unknown_name('tool', reference, choices)} "
                "Register your own with register_agent_tool, in a file given to --load-module."
            )
        reference = import_named(reference, "tool")
    # A registered function keeps its name and `read_only` when it is passed as an object.
    known = (entry for entry in registered.values() if entry.implementation is reference)
    return [next(known, Registered(reference)).build(deps)]


def import_named(path: str, kind: str) -> Any:
    """Also looks in the working folder, as `python` does and an installed command does not."""
    folder = os.getcwd()
    sys.path.append(folder)
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        raise SetupError(
            f"Cannot import {kind} '{one_line(path)}' ({one_line(describe(error))}). Write it as "
            "'module:name', and put the module in the working folder or on PYTHONPATH."
        ) from error
    finally:
        del sys.path[-1 - sys.path[::-1].index(folder)]

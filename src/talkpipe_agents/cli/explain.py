"""`talkpipe-agents explain`: what each agent step of a script can reach and spend."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Any

from talkpipe.util.config import load_module_file, load_script

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import as_text, one_line, printable
from talkpipe_agents.explain import explain_script

_FORMAT = 1
# The parts of an entry that have lines of their own. Any other is a setting.
_LAID_OUT = {
    *("kind", "name", "source", "model", "mode", "tools", "members", "servers"),
    *("run_budget", "worst_case_per_item"),
}


def run(options: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # a module's prints must not spoil the JSON
        steps = explain_script(_load(options))
    if options.json:
        print(json.dumps({"format": _FORMAT, "steps": steps}, indent=2))
    else:
        print("\n".join(map(printable, _step_lines(steps))) or "This script has no agent step.")


def _load(options: argparse.Namespace) -> str:
    try:
        for file in options.load_module:
            load_module_file(file, fail_on_missing=True)
        return load_script(options.script).removeprefix("\ufeff")
    except (ImportError, OSError, ValueError) as error:
        raise SetupError(one_line(str(error))) from None


def _step_lines(steps: list[dict[str, Any]]) -> Iterator[str]:
    for number, step in enumerate(steps, 1):
        title = f"{step['source']} {step['model']}" if step["kind"] == "agent" else step["mode"]
        yield f"{step['kind'].capitalize()} {step['name'] or number}: {title}"
        yield from _indented(_reach_lines(step))
        yield from _indented(_worst_case_lines(step["worst_case_per_item"]))


def _reach_lines(step: dict[str, Any]) -> Iterator[str]:
    for name, tool in step.get("tools", {}).items():
        approval = ", needs approval" * tool["needs_approval"]
        yield f"tool {name}: {'WRITES' if tool['writes'] else 'read-only'}{approval}"
        yield from _indented(_inner_lines(tool))
    for name, member in step.get("members", {}).items():
        yield f"member {name}"
        yield from _indented(_inner_lines(member))
    for name, server in step.get("servers", {}).items():
        warning = ", MAY WRITE" * server["may_write"]
        yield f"server {name}: grants {_shown(server['grants'])}{warning}"
        yield f"  {as_text(server['config'])}"
    settings = step | step["run_budget"]
    yield from (f"{k}: {_shown(v)}" for k, v in settings.items() if v and k not in _LAID_OUT)


def _inner_lines(holder: dict[str, Any]) -> Iterator[str]:
    if holder.get("segments"):
        yield f"runs {', '.join(holder['segments'])}"
        yield from _step_lines(holder["steps"])


def _worst_case_lines(worst: dict[str, Any]) -> Iterator[str]:
    def figure(name: str, form: str = ",") -> str:
        value = "unknown" if worst[name] is None else worst[name]
        return value if isinstance(value, str) else format(value, form)

    yield (
        f"worst case per item: {figure('model_calls')} model calls, "
        f"{figure('tool_calls')} tool calls, {figure('tokens')} tokens, "
        f"{figure('cost_usd', ',.4f')} dollars"
    )
    yield from _indented(iter(worst["notes"]))


def _shown(value: Any) -> str:
    return ", ".join(value) if isinstance(value, list) else as_text(value)


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)

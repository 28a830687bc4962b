"""`talkpipe-agents explain`: what each agent step of a script can reach and spend."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Any

from talkpipe.pipe.core import RuntimeComponent
from talkpipe.util.config import load_module_file, load_script

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import as_text, one_line, printable
from talkpipe_agents.segments.explaining.steps import in_script
from talkpipe_agents.segments.inner_script import parse

_FORMAT = 1


def run(options: argparse.Namespace) -> None:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # a module's prints must not spoil the JSON
            for file in options.load_module:
                load_module_file(file, fail_on_missing=True)
        text = load_script(options.script).removeprefix("\ufeff")
    except (ImportError, OSError, ValueError) as error:
        raise SetupError(one_line(str(error))) from None
    found = in_script(parse(text, "this command"), RuntimeComponent())
    steps = [each.entry for each in found if each.entry]
    if options.json:
        print(json.dumps({"format": _FORMAT, "steps": steps}, indent=2))
    else:
        lines = map(printable, _step_lines(steps, ""))
        print("\n".join(lines) or "This script has no agent step.")


def _step_lines(steps: list[dict[str, Any]], indent: str) -> Iterator[str]:
    for number, step in enumerate(steps, 1):
        title = f"{step['source']} {step['model']}" if step["kind"] == "agent" else step["mode"]
        yield f"{indent}{step['kind'].capitalize()} {step['name'] or number}: {title}"
        inner = indent + "  "
        for name, tool in step.get("tools", {}).items():
            approval = ", needs approval" * tool["needs_approval"]
            yield f"{inner}tool {name}: {'WRITES' if tool['writes'] else 'read-only'}{approval}"
            yield from _stage_lines(tool, inner + "  ")
        for name, member in step.get("members", {}).items():
            yield f"{inner}member {name}"
            yield from _stage_lines(member, inner + "  ")
        for name, server in step.get("servers", {}).items():
            grants, config = as_text(server["grants"]), as_text(server["config"])
            yield f"{inner}server {name}: grants {grants} of {config}"
        for setting in (
            "bind",
            "folder",
            "hosts",
            "skills",
            "approve",
            "multi_turn",
            "journal",
            "cluster",
        ):
            if step.get(setting):
                yield f"{inner}{setting}: {as_text(step[setting])}"
        yield from (f"{inner}{k}: {v}" for k, v in step.get("run_budget", {}).items() if v)
        worst = step["worst_case_per_item"]
        yield (
            f"{inner}worst case per item: {worst['model_calls']} model calls, "
            f"{worst['tool_calls']} tool calls, {worst['tokens']} tokens, "
            f"{worst['cost_usd']} dollars. {worst.get('note', '')}"
        ).rstrip()


def _stage_lines(holder: dict[str, Any], indent: str) -> Iterator[str]:
    if "segments" in holder:
        yield f"{indent}runs {' | '.join(holder['segments'])}"
        yield from _step_lines(holder["steps"], indent)

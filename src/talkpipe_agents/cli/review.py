"""`talkpipe-agents review`: lists the calls that wait for a person, and takes decisions."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from talkpipe_agents.core.text import as_text, one_line, printable
from talkpipe_agents.journal.database import Database
from talkpipe_agents.journal.decisions import decide, undecided
from talkpipe_agents.journal.schema import JOURNAL
from talkpipe_agents.journal.versions import step_label


def run(options: argparse.Namespace) -> None:
    decides = options.approve or options.deny or options.approve_all
    database = Database(Path(options.journal), JOURNAL, "update" if decides else "read")
    with contextlib.closing(database):
        if decides:
            approved, denied = decide(database, options.approve, options.deny, options.approve_all)
            then = " Run the script again to go on." * bool(approved or denied)
            print(
                f"Approved {approved} and denied {denied}.{then}",
                file=sys.stderr if options.json else sys.stdout,
            )
        calls = undecided(database)
    print(json.dumps(calls, indent=2) if options.json else _described(calls))


def _described(calls: list[dict[str, Any]]) -> str:
    lines = []
    for call in calls:
        state = "waits for approval" if call["state"] == "waiting" else "is in doubt"
        arguments, prompt = printable(as_text(call["arguments"])), one_line(call["prompt"], 160)
        lines += [
            f"{call['id']}: {one_line(call['tool'])} {arguments} {state}",
            f"    item {call['item']} of {step_label(call['step'])}: {prompt}",
        ]
    if any(call["state"] == "in_doubt" for call in calls):
        lines.append(
            "A call in doubt may have taken effect. Check, then --approve its ID to run it again, "
            "or --deny it."
        )
    elif calls:
        lines.append("Decide with --approve ID, --deny ID or --approve-all.")
    return "\n".join(lines) or "Nothing waits for a decision."

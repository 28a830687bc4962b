"""`talkpipe-agents review`: lists the calls that wait for a person, and takes decisions."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from talkpipe_agents.core.text import as_text, listing, one_line, printable
from talkpipe_agents.journal.database import Database
from talkpipe_agents.journal.decisions import UNDECIDED, Call, decide, open_calls
from talkpipe_agents.journal.schema import JOURNAL
from talkpipe_agents.journal.versions import step_label

_STATES = {
    "waiting": "waits for approval",
    "repeat": "waits as a repeat",
    "in_doubt": "is in doubt",
    "approved": "is approved, but has not run",
    "denied": "is denied",
}
_ADVICE = {
    "waiting": "Decide with --approve ID, --deny ID or --approve-all.",
    "repeat": "A repeat may do again what was done before. Compare the two, then --approve its ID "
    "to run it all the same, or --deny it.",
    "in_doubt": "A call in doubt may have taken effect. Check, then --approve its ID to run it "
    "again, or --deny it.",
    "approved": "An approved call runs when the script is run with its record. --undo ID takes a "
    "decision back.",
}


def run(options: argparse.Namespace) -> None:
    decisions = options.approve, options.deny, options.undo, options.approve_all
    database = Database(Path(options.journal), JOURNAL, "update" if any(decisions) else "read")
    with contextlib.closing(database):
        if any(decisions):
            approved, denied, undone = decide(database, *decisions, options.tool)
            said = f"Approved {approved} and denied {denied}."
            said += f" Took back {undone}." * bool(undone)
            said += " Run the script again to go on." * bool(approved or denied)
            print(said, file=sys.stderr if options.json else sys.stdout)
        every_call = open_calls(database)
    calls = [call for call in every_call if options.tool in (None, call["tool"])]
    other_tools = sorted({call["tool"] for call in every_call if call["state"] in UNDECIDED})
    undecided = [call for call in calls if call["state"] in UNDECIDED]
    # A decision needs attention once a run has ended without acting on it.
    passed_over = [call for call in calls if call.get("passed_over")]
    if options.json:
        print(json.dumps(undecided + passed_over, indent=2))
        return
    decided = passed_over if any(decisions) else [c for c in calls if c["state"] not in UNDECIDED]
    states = {call["state"] for call in undecided + decided}
    lines = [line for call in undecided for line in _lines(call)]
    lines = lines or [_nothing_waits(options.tool, other_tools)]
    lines += (line for call in decided for line in _lines(call))
    print("\n".join([*lines, *(advice for state, advice in _ADVICE.items() if state in states)]))


def _nothing_waits(tool: str | None, others: list[str]) -> str:
    if tool and others:
        return f"No call of {one_line(tool)} waits. Calls of these tools do: {listing(others)}."
    return "Nothing waits for a decision."


def _lines(call: Call) -> Iterator[str]:
    yield f"{call['id']}: {_what(call)} {_STATES[call['state']]}"
    yield f"    {_whose(call)}"
    if earlier := call.get("repeats"):
        result = (
            "no known result" if earlier["result"] is None else one_line(earlier["result"], 160)
        )
        yield f"    earlier call {earlier['id']}: {_what(earlier)} gave {result}"
        yield f"        {_whose(earlier)}"


def _what(call: Call) -> str:
    return f"{one_line(call['tool'])} {printable(as_text(call['arguments']))}"


def _whose(call: Call) -> str:
    key = f", key {one_line(call['key'])}" if call["key"] else ""
    return (
        f"item {call['item']} of {step_label(call['step'])}{key}: {one_line(call['prompt'], 160)}"
    )

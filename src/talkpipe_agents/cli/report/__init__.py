"""`talkpipe-agents report`: a journal's totals, failures and cost, as text, JSON or a web page."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from talkpipe_agents.cli.report import page, terminal
from talkpipe_agents.cli.report.summary import summarize
from talkpipe_agents.core.text import one_line
from talkpipe_agents.journal.database import Database
from talkpipe_agents.journal.schema import JOURNAL


def run(options: argparse.Namespace) -> None:
    output = None if options.output is None else page.checked_path(Path(options.output))
    database = Database(Path(options.journal), JOURNAL, "read")
    with contextlib.closing(database), database.faults():
        journal = database.connection
        # One snapshot, so that totals and items agree while a run is writing.
        journal.execute("BEGIN")
        steps = summarize(journal)
        if output:
            page.write(output, database.path.name, steps, journal)
    if options.json:
        print(json.dumps({"steps": [step.as_json() for step in steps]}, indent=2))
    else:
        print("\n".join(terminal.lines(steps)))
    if output:
        print(f"Wrote {one_line(str(output))}", file=sys.stderr)

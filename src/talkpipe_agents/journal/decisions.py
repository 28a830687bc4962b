"""The calls that wait for a person, and that person's decisions."""

import contextlib
import json
import time
from collections.abc import Collection
from typing import Any

from filelock import Timeout

from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import listing
from talkpipe_agents.journal.database import Database
from talkpipe_agents.journal.encoding import restored
from talkpipe_agents.journal.versions import step_lock

_UNDECIDED = """
SELECT calls.id, calls.state, steps.name, items.position, items.question,
  calls.tool, calls.arguments
FROM calls
JOIN steps ON steps.id = calls.step
JOIN items ON items.step = calls.step AND items.id = calls.item
WHERE calls.state IN ('waiting', 'started', 'in_doubt')
  AND steps.opened_at = (SELECT max(opened_at) FROM steps AS same WHERE same.name = steps.name)
ORDER BY calls.id
"""


def undecided(database: Database) -> list[dict[str, Any]]:
    with database.faults(), contextlib.ExitStack() as held:
        # A started call is in doubt only if its step is not running.
        running = set()
        started = (
            "SELECT DISTINCT name FROM steps JOIN calls ON step = steps.id WHERE state = 'started'"
        )
        for (name,) in database.connection.execute(started).fetchall():
            try:
                held.enter_context(step_lock(database, name))
            except Timeout:
                running.add(name)
        rows = database.connection.execute(_UNDECIDED)
        return [
            {
                "id": call,
                "state": "waiting" if state == "waiting" else "in_doubt",
                "step": name,
                "item": position,
                "tool": tool,
                "arguments": restored(arguments),
                "prompt": text_of(json.loads(question)),
            }
            for call, state, name, position, question, tool, arguments in rows
            if not (state == "started" and name in running)
        ]


def decide(
    database: Database, approve: Collection[int], deny: Collection[int], approve_all: bool
) -> tuple[int, int]:
    """All of the decisions or none. Returns how many calls were approved, and how many denied."""
    with database.transaction() as connection:
        states = {call["id"]: call["state"] for call in undecided(database)}
        if both := set(approve) & set(deny):
            raise SetupError(
                f"Call {listing(sorted(both))} is both approved and denied. Choose one."
            )
        if unknown := {*approve, *deny} - states.keys():
            raise SetupError(
                f"No call with ID {listing(sorted(unknown))} waits for a decision, so nothing was "
                f"decided. Those that wait are: {listing(states)}."
            )
        # Running a write again that may have happened is a decision for each call on its own.
        in_bulk = (call for call, state in states.items() if approve_all and state == "waiting")
        decisions = dict.fromkeys([*in_bulk, *approve], "approved")
        decisions |= {
            call: "denied" if states[call] == "waiting" else "not_repeated" for call in deny
        }
        connection.executemany(
            "UPDATE calls SET state = ?, decision = ?, decided_at = ? WHERE id = ?",
            [
                (state, "denied" if call in deny else state, time.time(), call)
                for call, state in decisions.items()
            ],
        )
    return len(decisions) - len(set(deny)), len(set(deny))

"""The calls that wait for a person, and that person's decisions."""

import contextlib
import json
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from filelock import Timeout

from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import listing
from talkpipe_agents.journal.database import Database
from talkpipe_agents.journal.encoding import restored
from talkpipe_agents.journal.items import HAS_ACTED
from talkpipe_agents.journal.versions import step_label, step_lock

Call = dict[str, Any]

UNDECIDED = ("waiting", "repeat", "in_doubt")

_FIELDS = """
SELECT calls.id, calls.state, steps.name, items.position, items.question, items.key, calls.tool,
  calls.arguments, calls.repeats, calls.result,
  EXISTS (SELECT 1 FROM runs JOIN steps AS ran ON ran.id = runs.step WHERE ran.name = steps.name
          AND runs.started_at > calls.decided_at AND runs.ended_at IS NOT NULL)
FROM calls
JOIN steps ON steps.id = calls.step
JOIN items ON items.step = calls.step AND items.id = calls.item
"""
# After a change to the step, an item that has only waited is started again, and asks again.
_OPEN = f"""{_FIELDS}
WHERE (calls.state IN ('waiting', 'started', 'in_doubt', 'approved')
       OR (calls.state IN ('denied', 'not_repeated') AND calls.result IS NULL))
  AND (calls.state <> 'waiting' OR {HAS_ACTED} OR NOT EXISTS (
    SELECT 1 FROM items AS redone INDEXED BY items_by_digest
    JOIN steps AS newer ON newer.id = redone.step
    WHERE redone.digest = items.digest AND (redone.record IS items.record OR items.record IS NULL
                                            OR redone.key = items.key)
      AND newer.name = steps.name AND newer.opened_at > steps.opened_at))
ORDER BY calls.id
"""


def open_calls(database: Database) -> list[Call]:
    """Those that wait for a decision, and those whose decision no run has acted on."""
    with database.faults(), _idle_steps(database) as running:
        return _open_calls(database, running)


def decide(
    database: Database,
    approve: Sequence[range],
    deny: Sequence[range],
    undo: Sequence[range],
    approve_all: bool,
    tool: str | None,
) -> tuple[int, int, int]:
    """All of the decisions or none. Returns how many calls were approved, denied and reopened."""
    with _idle_steps(database) as running, database.transaction() as connection:
        calls = {c["id"]: c for c in _open_calls(database, running) if tool in (None, c["tool"])}
        undecided = [number for number, call in calls.items() if call["state"] in UNDECIDED]
        approved, denied = (
            _picked(ids, undecided, "waits for a decision") for ids in (approve, deny)
        )
        if both := approved & denied:
            raise SetupError(
                f"Call {listing(sorted(both))} is both approved and denied. Choose one."
            )
        undone = _picked(undo, calls.keys() - undecided, "has a decision that can be taken back")
        for number in undone:
            if calls[number]["step"] in running:
                raise SetupError(
                    f"Call {number} may be running, as {step_label(calls[number]['step'])} is. "
                    "Stop that run first."
                )
        if approve_all:
            # A write that may have happened, or may be a repeat, needs a decision of its own.
            approved |= {n for n in undecided if calls[n]["state"] == "waiting"} - denied
        for numbers, state, decision in (
            (approved, "'approved'", "approved"),
            (denied, "CASE state WHEN 'waiting' THEN 'denied' ELSE 'not_repeated' END", "denied"),
            (undone, "CASE WHEN wrote THEN 'in_doubt' ELSE 'waiting' END", None),
        ):
            connection.executemany(
                f"UPDATE calls SET state = {state}, decision = ?, decided_at = ? WHERE id = ?",
                [(decision, decision and time.time(), number) for number in numbers],
            )
    return len(approved), len(denied), len(undone)


def _picked(ranges: Iterable[range], choices: Collection[int], condition: str) -> set[int]:
    """A range takes the calls in it that fit. Each range or single ID must take at least one."""
    picked: set[int] = set()
    known = set(choices)
    for ids in ranges:
        found = {n for n in (ids if len(ids) < len(known) else known) if n in ids and n in known}
        if not found:
            named = f"{ids[0]} to {ids[-1]}" if len(ids) > 1 else ids[0]
            raise SetupError(
                f"No call with ID {named} {condition}, so nothing was decided. Those that do "
                f"are: {listing(sorted(known))}."
            )
        picked |= found
    return picked


@contextlib.contextmanager
def _idle_steps(database: Database) -> Iterator[set[str]]:
    """Keeps idle the steps that have a call under way or decided. Gives those that are running."""
    query = (
        "SELECT DISTINCT name FROM steps JOIN calls ON step = steps.id "
        "WHERE state IN ('started', 'approved', 'denied', 'not_repeated') AND result IS NULL"
    )
    running = set()
    with contextlib.ExitStack() as held:
        with database.faults():
            for (name,) in database.connection.execute(query).fetchall():
                try:
                    if database.is_writable:
                        held.enter_context(step_lock(database, name))
                except Timeout:
                    running.add(name)
        yield running


def _open_calls(database: Database, running: set[str]) -> list[Call]:
    calls = []
    for row in database.connection.execute(_OPEN).fetchall():
        # A started call is in doubt only if its step is not running.
        if row[1] != "started" or row[2] not in running:
            calls.append(_as_call(database, row))
    return calls


def _as_call(database: Database, row: Sequence[Any], is_earlier: bool = False) -> Call:
    number, state, name, position, question, key, tool, arguments, repeats, result, passed = row
    if state == "waiting" and repeats:
        state = "repeat"
    call = {
        "id": number,
        "state": {"started": "in_doubt", "not_repeated": "denied"}.get(state, state),
        "step": name,
        "item": position,
        "key": key and json.loads(key),
        "tool": tool,
        "arguments": restored(arguments),
        "prompt": text_of(json.loads(question)),
    }
    if is_earlier:
        said = text_of(json.loads(result).get("content", ()), "\n") if result else None
        return call | {"state": state, "result": said}
    if state == "approved":
        call["passed_over"] = bool(passed)
    if repeats:
        earlier = database.connection.execute(f"{_FIELDS} WHERE calls.id = ?", [repeats]).fetchone()
        call["repeats"] = earlier and _as_call(database, earlier, is_earlier=True)
    return call

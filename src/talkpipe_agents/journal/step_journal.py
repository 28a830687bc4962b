"""One step's part of a journal, open for one run."""

import contextlib
import threading
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from filelock import Timeout

from talkpipe_agents.core.errors import StoreError
from talkpipe_agents.core.job import Job
from talkpipe_agents.core.outcome import Outcome, ToolResult
from talkpipe_agents.core.recording import CallRecord, Recording
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.secrets import scrub
from talkpipe_agents.journal.database import Database
from talkpipe_agents.journal.encoding import TAG_START, restored, stored
from talkpipe_agents.journal.schema import JOURNAL
from talkpipe_agents.journal.versions import (
    Shape,
    step_label,
    step_lock,
    version_to_replay,
    version_to_run,
)
from talkpipe_agents.journal.writer import Writer

# `review` takes a step's lock for a moment, to see whether it is running.
_REVIEW_SECONDS = 0.5
_OUTCOME_FIELDS = [field.name for field in fields(Outcome) if field.name != "value"]


@dataclass(slots=True)
class Entry:
    """An item as the journal has it."""

    id: int
    state: str
    outcome: dict[str, Any] | None
    conversation: Any

    def as_outcome(self, **changes: Any) -> Outcome:
        assert self.outcome is not None
        results = tuple(ToolResult(**result) for result in self.outcome["tool_results"])
        return Outcome(**{**self.outcome, "tool_results": results, **changes})


class StepJournal:
    """Opening blocks. `find` works on any thread, and the rest on the agent loop."""

    def __init__(self, path: Path, name: str, shape: Shape, replay: bool) -> None:
        self._using_connection = threading.Lock()
        with contextlib.ExitStack() as opening:
            self._database = database = Database(path, JOURNAL, create=not replay)
            opening.callback(database.close)
            with database.faults():
                if not replay:
                    try:
                        opening.enter_context(step_lock(database, name, _REVIEW_SECONDS))
                    except Timeout:
                        raise StoreError(
                            f"Another run is using {step_label(name)} of {database.path}. A step "
                            "takes one run at a time, so wait for it to end. Two steps each need "
                            "a `name` of their own."
                        ) from None
                find_version = version_to_replay if replay else version_to_run
                self._step = find_version(database, name, shape)
                tokens, most_tokens, usd, most_usd, self._last_id = database.connection.execute(
                    "SELECT tokens, largest_call_tokens, cost_usd, largest_call_usd, "
                    "(SELECT coalesce(max(id), 0) FROM items WHERE step = steps.id) "
                    "FROM steps WHERE id = ?",
                    [self._step],
                ).fetchone()
                self.identity = (database.path, self._step)
                self.spent = {"budget_tokens": (tokens, most_tokens), "budget_usd": (usd, most_usd)}
                """For each budget, the total of earlier tries and their largest call."""
                self._was_empty = not self._last_id
                self._writer = Writer(database, self._using_connection)
            self._closing = opening.pop_all()

    async def close(self) -> None:
        try:
            await self._writer.close()
        finally:
            with self._using_connection:
                self._closing.close()

    def find(self, key: str) -> Entry | None:
        if self._was_empty:
            return None
        query = "SELECT id, state, outcome, conversation FROM items WHERE step = ? AND key = ?"
        for item, state, outcome, conversation in self._rows(query, key):
            return Entry(
                item, state, outcome and restored(outcome), conversation and restored(conversation)
            )
        return None

    def items_that_wrote(self) -> list[tuple[str, str, str]]:
        """The key, prompt and bound values of each."""
        return self._rows(
            "SELECT key, prompt, bound FROM items WHERE step = ?1 "
            "AND id IN (SELECT item FROM calls WHERE step = ?1 AND wrote)"
        )

    def begin(self, key: str, job: Job, entry: Entry | None) -> tuple[int, Recording]:
        """The item's id, and what it has done so far."""
        recording = Recording(reviewable=True)
        self._writer.items_in_flight += 1
        if entry is None:
            self._last_id += 1
            self._writer.queue(
                "INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, 'started', NULL, NULL)",
                [
                    self._step,
                    self._last_id,
                    key,
                    job.position,
                    scrub(job.question),
                    stored(job.bound),
                ],
            )
            return self._last_id, recording
        query = (
            "SELECT turn, number, tool, arguments, state, wrote, result FROM calls "
            "WHERE step = ? AND item = ?"
        )
        for turn, number, tool, arguments, state, wrote, result in self._rows(query, entry.id):
            recording.calls[turn, number] = CallRecord(
                turn,
                number,
                tool,
                restored(arguments),
                state,
                bool(wrote),
                result and restored(result),
            )
        query = "SELECT reply FROM replies WHERE step = ? AND item = ? ORDER BY turn"
        recording.replies = [
            Reply.from_fields(restored(text)) for (text,) in self._rows(query, entry.id)
        ]
        to_run = [call.arguments for reply in recording.replies for call in reply.calls]
        to_run += (call.result for call in recording.calls.values() if call.state == "paused")
        if TAG_START in str(to_run):
            raise StoreError(
                f"Item {job.position} cannot resume: its recorded calls hold a credential that is "
                "not set in this process. Set the variables that the earlier run had."
            )
        if entry.state == "failed":
            # What came after its last tool call led to the failure, so the model gets another go.
            kept = max((turn for turn, _ in recording.calls), default=0)
            del recording.replies[kept:]
            self._writer.queue(
                "DELETE FROM replies WHERE step = ? AND item = ? AND turn > ?",
                [self._step, entry.id, kept],
            )
        self._writer.queue(
            "UPDATE items SET state = 'started', outcome = NULL, position = ? "
            "WHERE step = ? AND id = ?",
            [job.position, self._step, entry.id],
        )
        return entry.id, recording

    def note_usage(self, usage: Usage) -> None:
        self._writer.queue(
            "UPDATE steps SET tokens = tokens + ?1, "
            "largest_call_tokens = max(largest_call_tokens, ?1), "
            "cost_usd = cost_usd + ?2, largest_call_usd = max(largest_call_usd, ?2) WHERE id = ?3",
            [usage.total_tokens, usage.cost_usd or 0, self._step],
        )

    def note_reply(self, item: int, turn: int, reply: Reply) -> None:
        self._writer.queue(
            "INSERT INTO replies VALUES (?, ?, ?, ?)", [self._step, item, turn, stored(reply)]
        )

    def note_call(self, item: int, call: CallRecord) -> None:
        where = [self._step, item, call.turn, call.number]
        if call.state is None:
            self._writer.queue(
                "DELETE FROM calls WHERE step = ? AND item = ? AND turn = ? AND number = ?", where
            )
            return
        self._writer.queue(
            "INSERT INTO calls (step, item, turn, number, tool, arguments, wrote, state, result) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (step, item, turn, number) DO UPDATE "
            "SET wrote = excluded.wrote, state = excluded.state, result = excluded.result",
            [
                *where,
                scrub(call.tool),
                stored(call.arguments),
                call.wrote,
                call.state,
                call.result and stored(call.result),
            ],
        )

    async def on_disk(self) -> None:
        await self._writer.on_disk()

    async def end(self, item: int, outcome: Outcome, conversation: Any) -> None:
        if outcome.stop_reason == "awaiting_approval":
            state = "waiting"
        else:
            state = "failed" if outcome.failed else "capped" if outcome.capped else "answered"
        record = {name: getattr(outcome, name) for name in _OUTCOME_FIELDS}
        self._writer.queue(
            "UPDATE items SET state = ?, outcome = ?, conversation = ? WHERE step = ? AND id = ?",
            [state, stored(record), conversation and stored(conversation), self._step, item],
        )
        self._writer.items_in_flight -= 1
        await self._writer.committed()

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._using_connection, self._database.faults():
            return self._database.connection.execute(query, [self._step, *values]).fetchall()

"""One step's part of a journal, while a run has it open."""

import contextlib
import threading
import time
from collections import deque
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from filelock import Timeout

from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.errors import StoreError
from talkpipe_agents.core.job import Job
from talkpipe_agents.core.outcome import Outcome, ToolResult
from talkpipe_agents.core.recording import CallRecord, Recording
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.secrets import scrub
from talkpipe_agents.core.stops import CAPS, StopReason
from talkpipe_agents.core.text import in_strings
from talkpipe_agents.journal.attachments import Attachments
from talkpipe_agents.journal.database import Database
from talkpipe_agents.journal.encoding import TAG_START, restored, stored
from talkpipe_agents.journal.schema import JOURNAL
from talkpipe_agents.journal.versions import (
    Settings,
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

    def details(self) -> dict[str, Any]:
        """The fields of its `Outcome` that say what it did and cost."""
        assert self.outcome is not None
        details = {
            k: v
            for k, v in self.outcome.items()
            if k not in ("stop_reason", "error", "item", "agent")
        }
        details["tool_results"] = tuple(ToolResult(**each) for each in details["tool_results"])
        return details


class StepJournal:
    """Opening blocks. `find` and `meet` work on any thread, and the rest on the agent loop."""

    def __init__(self, path: Path, name: str, settings: Settings, replay: bool) -> None:
        self._using_connection = threading.Lock()
        self._attachments = Attachments()
        self._met: deque[tuple[int, int, int, int]] = deque()
        self._runs: set[int] = set()
        with contextlib.ExitStack() as opening:
            self._database = database = Database(path, JOURNAL, "read" if replay else "create")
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
                self._step = find_version(database, name, settings)
                tokens, most_tokens, usd, most_usd, self._last_id = database.connection.execute(
                    "SELECT tokens, largest_call_tokens, cost_usd, largest_call_usd, "
                    "(SELECT coalesce(max(id), 0) FROM items WHERE step = steps.id) "
                    "FROM steps WHERE id = ?",
                    [self._step],
                ).fetchone()
                self.identity = (database.path, self._step)
                self.spent = {"budget_tokens": (tokens, most_tokens), "budget_usd": (usd, most_usd)}
                """For each budget, the total of earlier tries and their largest call."""
                self.was_empty = not self._last_id
                self._writer = Writer(database, self._using_connection)
            self._closing = opening.pop_all()

    def join(self, run: int | None) -> int:
        """The id of a run that starts now, or that opens the journal again."""
        if run is None:
            with self._using_connection, self._database.transaction() as connection:
                run = connection.execute(
                    "INSERT INTO runs (step, started_at) VALUES (?, ?)", [self._step, time.time()]
                ).lastrowid
        assert run is not None
        self._runs.add(run)
        return run

    async def close(self) -> None:
        try:
            with contextlib.suppress(StoreError):  # the item that met it has raised it
                self._note_met()
                ended = [(time.time(), run) for run in self._runs]
                self._writer.queue_many("UPDATE runs SET ended_at = ? WHERE id = ?", ended)
            await self._writer.close()
        finally:
            with self._using_connection:
                self._closing.close()

    def find(self, digest: str, occurrence: int) -> Entry | None:
        query = (
            "SELECT id, state, outcome, conversation FROM items INDEXED BY items_by_digest "
            "WHERE step = ? AND digest = ? AND record IS NULL AND occurrence = ?"
        )
        for item, state, outcome, conversation in self._rows(query, digest, occurrence):
            return Entry(item, state, self._restored(outcome), self._restored(conversation))
        return None

    def meet(self, run: int, position: int, entry: Entry) -> None:
        """A run has used a finished item."""
        self._met.append((run, position, self._step, entry.id))

    def items_that_wrote(self) -> list[tuple[str, str, str]]:
        """The digest, question and bound values of each."""
        rows = self._rows(
            "SELECT digest, question, bound FROM items WHERE step = ?1 "
            "AND id IN (SELECT item FROM calls WHERE step = ?1 AND wrote)"
        )
        return [(digest, text_of(restored(question)), bound) for digest, question, bound in rows]

    def begin(
        self, run: int, digest: str, occurrence: int, job: Job, entry: Entry | None
    ) -> tuple[int, Recording]:
        """The item's id, and what it has done so far."""
        self._note_met()
        if entry is None:
            self._last_id += 1
            question = self._stored(in_strings(job.question, scrub))
            self._writer.queue(
                "INSERT INTO items (step, id, run, position, digest, occurrence, question, bound, "
                "state) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'started')",
                [
                    self._step,
                    self._last_id,
                    run,
                    job.position,
                    digest,
                    occurrence,
                    question,
                    stored(job.bound),
                ],
            )
            self._writer.items_in_flight += 1
            return self._last_id, Recording(reviewable=True)
        recording = self._recording_of(entry.id)
        to_run = [call["input"] for reply in recording.replies for call in reply.calls]
        to_run += (call.result for call in recording.calls.values() if call.state == "paused")
        if TAG_START in str(to_run):
            raise StoreError(
                f"Item {job.position} cannot resume: its recorded calls hold a credential that is "
                "not set in this process. Set the variables that the earlier run had."
            )
        if entry.state == "failed" and entry.outcome and entry.outcome["stop_reason"] not in CAPS:
            # What came after its last tool call led to the failure, so the model gets another go.
            kept = max((turn for turn, _ in recording.calls), default=0)
            del recording.replies[kept:]
            self._writer.queue(
                "DELETE FROM replies WHERE step = ? AND item = ? AND turn > ?",
                [self._step, entry.id, kept],
            )
        self._writer.queue(
            "UPDATE items SET state = 'started', outcome = NULL, run = ?, position = ? "
            "WHERE step = ? AND id = ?",
            [run, job.position, self._step, entry.id],
        )
        self._writer.items_in_flight += 1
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
            "INSERT INTO replies VALUES (?, ?, ?, ?)", [self._step, item, turn, self._stored(reply)]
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
            "SET tool = excluded.tool, arguments = excluded.arguments, wrote = excluded.wrote, "
            "state = excluded.state, result = excluded.result",
            [
                *where,
                scrub(call.tool),
                stored(call.arguments),
                call.wrote,
                call.state,
                call.result and self._stored(call.result),
            ],
        )

    async def on_disk(self) -> None:
        await self._writer.on_disk()

    async def end(self, item: int, outcome: Outcome, conversation: Any) -> None:
        if outcome.stop_reason == StopReason.AWAITING_APPROVAL:
            state = "waiting"
        else:
            state = "failed" if outcome.failed else "capped" if outcome.capped else "answered"
        record = {name: getattr(outcome, name) for name in _OUTCOME_FIELDS}
        self._writer.queue(
            "UPDATE items SET state = ?, outcome = ?, conversation = ? WHERE step = ? AND id = ?",
            [
                state,
                self._stored(record),
                conversation and self._stored(conversation),
                self._step,
                item,
            ],
        )
        await self._writer.committed()
        self._writer.items_in_flight -= 1

    def abandon(self) -> None:
        """An item was cut off. What it has noted must be there for a try that follows at once."""
        self._writer.items_in_flight -= 1
        self._writer.commit()

    def _recording_of(self, item: int) -> Recording:
        recording = Recording(reviewable=True)
        query = (
            "SELECT turn, number, tool, arguments, state, wrote, result FROM calls "
            "WHERE step = ? AND item = ?"
        )
        for turn, number, tool, arguments, state, wrote, result in self._rows(query, item):
            recording.calls[turn, number] = CallRecord(
                turn, number, tool, restored(arguments), state, bool(wrote), self._restored(result)
            )
        query = "SELECT reply FROM replies WHERE step = ? AND item = ? ORDER BY turn"
        recording.replies = [
            Reply.from_fields(self._restored(text)) for (text,) in self._rows(query, item)
        ]
        return recording

    def _note_met(self) -> None:
        met = [self._met.popleft() for _ in range(len(self._met))]
        self._writer.queue_many(
            "UPDATE items SET run = ?, position = ? WHERE step = ? AND id = ?", met
        )

    def _stored(self, value: Any) -> str:
        text = stored(value, self._attachments)
        if self._attachments.pending:
            self._writer.queue_many(*self._attachments.to_insert())
        return text

    def _restored(self, text: str | None) -> Any:
        return text and restored(text, self._attachment)

    def _attachment(self, digest: str) -> bytes | None:
        with self._using_connection, self._database.faults():
            query = "SELECT data FROM attachments WHERE digest = ?"
            return next(
                (row[0] for row in self._database.connection.execute(query, [digest])), None
            )

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._using_connection, self._database.faults():
            return self._database.connection.execute(query, [self._step, *values]).fetchall()

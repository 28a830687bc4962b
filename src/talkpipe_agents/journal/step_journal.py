"""One step's part of a journal, while a run has it open."""

import contextlib
import time
from collections import deque
from dataclasses import fields
from pathlib import Path
from typing import Any

from filelock import Timeout

from talkpipe_agents.core.errors import StoreError
from talkpipe_agents.core.job import Job, Spent
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.recording import CallRecord, Recording
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.secrets import scrub_data
from talkpipe_agents.core.stops import CAPS, StopReason
from talkpipe_agents.core.text import in_strings
from talkpipe_agents.journal.database import Database
from talkpipe_agents.journal.encoding import TAG_START, restored, stored
from talkpipe_agents.journal.items import Entry, Identity, ItemId, Items
from talkpipe_agents.journal.schema import JOURNAL
from talkpipe_agents.journal.tables import Tables
from talkpipe_agents.journal.versions import (
    Settings,
    step_label,
    step_lock,
    version_to_replay,
    version_to_run,
)

# `review` takes a step's lock for a moment, to see whether it is running.
_REVIEW_SECONDS = 0.5
_OUTCOME_FIELDS = [field.name for field in fields(Outcome) if field.name != "value"]
_MET = (
    "UPDATE items SET run = ?, position = ?, digest = ?, record = coalesce(?, record), "
    "key = coalesce(?, key), occurrence = ? WHERE step = ? AND id = ?"
)


class StepJournal:
    """Opening blocks. `items` and `meet` work on any thread, and the rest on the agent loop."""

    def __init__(self, path: Path, name: str, settings: Settings, replay: bool) -> None:
        self.settings = settings
        self._met: deque[list[Any]] = deque()
        with contextlib.ExitStack() as opening:
            database = Database(path, JOURNAL, "read" if replay else "create")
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
                self.versions = find_version(database, name, settings)
                self.tables = Tables(database)
            self._step, self._writer = self.versions.current, self.tables.writer
            self.identity = (database.path, self._step)
            self.items = Items(self.tables, self.versions)
            query = "SELECT coalesce(max(id), 0) FROM items WHERE step = ?"
            ((self._last_id,),) = self.tables.rows(query, self._step)
            self._closing = opening.pop_all()

    def spent(self) -> Spent:
        """For each budget, the total of all tries so far and their largest call."""
        ((tokens, most_tokens, usd, most_usd),) = self.tables.rows(
            "SELECT tokens, largest_call_tokens, cost_usd, largest_call_usd FROM steps "
            "WHERE id = ?",
            self._step,
        )
        return {"budget_tokens": (tokens, most_tokens), "budget_usd": (usd, most_usd)}

    def start_run(self) -> int:
        insert = "INSERT INTO runs (step, started_at) VALUES (?, ?)"
        return self.tables.insert_now(insert, [self._step, time.time()])

    def end_run(self, run: int) -> None:
        with contextlib.suppress(StoreError):  # the item that met it has raised it
            self._note_met()
            self._writer.queue("UPDATE runs SET ended_at = ? WHERE id = ?", [time.time(), run])
            self._writer.commit()

    def approved_but_not_run(self, run: int) -> list[int]:
        """The calls that had been approved when this run started."""
        rows = self.tables.rows(
            "SELECT id FROM calls WHERE state = 'approved' "
            f"AND step IN ({', '.join(map(str, self.versions.all))}) "
            "AND decided_at < (SELECT started_at FROM runs WHERE id = ?) ORDER BY id",
            run,
        )
        return [call for (call,) in rows]

    async def close(self) -> None:
        try:
            await self._writer.close()
        finally:
            with self.tables.lock:
                self._closing.close()

    def meet(self, run: int, position: int, identity: Identity, item: ItemId) -> None:
        """A run has come to an item that the journal has."""
        self._met.append([run, position, *identity, *item])

    def begin(
        self, run: int, identity: Identity, job: Job, entry: Entry | None
    ) -> tuple[ItemId, Recording]:
        """The item's id, and what it has done so far."""
        if entry is None:
            self._last_id += 1
            item, recording = ItemId(self._step, self._last_id), Recording(reviewable=True)
            question = self.tables.stored(in_strings(job.question, scrub_data))
            self._writer.queue(
                "INSERT INTO items (step, id, run, position, digest, record, key, occurrence, "
                "question, bound, state) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'started')",
                [*item, run, job.position, *identity, question, stored(job.bound)],
            )
        else:
            item, recording = entry.id, self._resumed(job, entry)
            self.meet(run, job.position, identity, item)
        self._note_met()
        self._writer.items_in_flight += 1
        return item, recording

    def note_usage(self, usage: Usage) -> None:
        self._writer.queue(
            "UPDATE steps SET tokens = tokens + ?1, "
            "largest_call_tokens = max(largest_call_tokens, ?1), "
            "cost_usd = cost_usd + ?2, largest_call_usd = max(largest_call_usd, ?2) WHERE id = ?3",
            [usage.total_tokens, usage.cost_usd or 0, self._step],
        )

    def note_reply(self, item: ItemId, turn: int, reply: Reply) -> None:
        values = [*item, turn, self.tables.stored(reply)]
        self._writer.queue("INSERT INTO replies VALUES (?, ?, ?, ?)", values)

    def note_call(self, item: ItemId, call: CallRecord) -> None:
        where = [*item, call.turn, call.number]
        if call.state is None:
            self._writer.queue(
                "DELETE FROM calls WHERE step = ? AND item = ? AND turn = ? AND number = ?", where
            )
            return
        self._writer.queue(
            # Naming the ID that it has keeps an update from using up the next one.
            "INSERT INTO calls (id, step, item, turn, number, tool, arguments, wrote, state, "
            "repeats, result) VALUES ((SELECT id FROM calls WHERE step = ?1 AND item = ?2 "
            "AND turn = ?3 AND number = ?4), ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) "
            "ON CONFLICT (id) DO UPDATE SET tool = ?5, arguments = ?6, wrote = ?7, state = ?8, "
            "repeats = ?9, result = ?10",
            [
                *(*where, scrub_data(call.tool), stored(call.arguments), call.wrote, call.state),
                *(call.repeats, call.result and self.tables.stored(call.result)),
            ],
        )

    async def on_disk(self) -> None:
        await self._writer.on_disk()

    async def end(self, item: ItemId, outcome: Outcome, conversation: Any) -> None:
        if outcome.stop_reason == StopReason.AWAITING_APPROVAL:
            state = "waiting"
        else:
            state = "failed" if outcome.failed else "capped" if outcome.capped else "answered"
        record = self.tables.stored({name: getattr(outcome, name) for name in _OUTCOME_FIELDS})
        self._writer.queue(
            "UPDATE items SET state = ?, outcome = ?, conversation = ? WHERE step = ? AND id = ?",
            [state, record, conversation and self.tables.stored(conversation), *item],
        )
        await self._writer.committed()
        self._writer.items_in_flight -= 1

    def abandon(self) -> None:
        """An item was cut off. What it has noted must be there for a try that follows at once."""
        self._writer.items_in_flight -= 1
        self._writer.commit()

    def _resumed(self, job: Job, entry: Entry) -> Recording:
        recording = self._recording_of(entry.id)
        to_run = [call["input"] for reply in recording.replies for call in reply.calls]
        to_run += (call.result for call in recording.calls.values() if call.state == "paused")
        if TAG_START in str(to_run):
            raise StoreError(
                f"Item {job.position} cannot resume: its recorded calls hold a credential that is "
                "not set in this process. Set the variables that the earlier run had."
            )
        # An answer comes here if it no longer fits, and is then of no more use than a failure.
        has_failed = entry.state in ("failed", "answered")
        is_capped = entry.outcome is not None and entry.outcome["stop_reason"] in CAPS
        for call in recording.rewind(has_failed and not is_capped):
            self.note_call(entry.id, call)
        self._writer.queue(
            "DELETE FROM replies WHERE step = ? AND item = ? AND turn > ?",
            [*entry.id, len(recording.replies)],
        )
        self._writer.queue(
            "UPDATE items SET state = 'started', outcome = NULL WHERE step = ? AND id = ?", entry.id
        )
        return recording

    def _recording_of(self, item: ItemId) -> Recording:
        recording, tables = Recording(reviewable=True), self.tables
        rows = tables.rows(
            "SELECT turn, number, tool, arguments, state, wrote, result, decision = 'approved', "
            "repeats FROM calls WHERE step = ? AND item = ?",
            *item,
        )
        for turn, number, tool, arguments, state, wrote, result, was_approved, repeats in rows:
            recording.calls[turn, number] = CallRecord(
                *(turn, number, tool, restored(arguments), state, bool(wrote)),
                *(tables.restored(result), bool(was_approved), repeats),
            )
        query = "SELECT reply FROM replies WHERE step = ? AND item = ? ORDER BY turn"
        recording.replies = [
            Reply.from_fields(tables.restored(text)) for (text,) in tables.rows(query, *item)
        ]
        return recording

    def _note_met(self) -> None:
        self._writer.queue_many(_MET, [self._met.popleft() for _ in range(len(self._met))])

"""Chat threads on disk."""

import threading
from pathlib import Path

from talkpipe_agents.core.job import Conversation
from talkpipe_agents.core.stores import MEMORY_ID
from talkpipe_agents.journal.database import Database, Format
from talkpipe_agents.journal.encoding import restored, stored

_FORMAT_1 = """
CREATE TABLE threads (
  id TEXT PRIMARY KEY,
  notes TEXT NOT NULL,
  last_shed INTEGER NOT NULL
);
CREATE TABLE exchanges (
  id INTEGER PRIMARY KEY,
  thread TEXT NOT NULL,
  messages TEXT NOT NULL
);
CREATE INDEX exchanges_by_thread ON exchanges (thread, id)
"""
MEMORY = Format("chat memory", MEMORY_ID, _FORMAT_1)


class Memory:
    """Every method blocks. Shed exchanges stay in the file, but are not loaded again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: Database | None = None
        self._lock = threading.Lock()

    def catch_up(self, thread: str, conversation: Conversation, known: list[int]) -> None:
        """Load what this or another process has added since the exchanges `known`, by their ids."""
        with self._lock, (database := self._opened()).faults():
            query = database.connection.execute
            state = query("SELECT notes, last_shed FROM threads WHERE id = ?", [thread]).fetchone()
            if state is None:
                return
            rows = query(
                "SELECT id, messages FROM exchanges WHERE thread = ? AND id > ? ORDER BY id",
                [thread, max(known[-1] if known else 0, state[1])],
            ).fetchall()
        conversation.notes = restored(state[0])
        conversation.exchanges = [*conversation.exchanges, *(restored(row[1]) for row in rows)]
        known += (row[0] for row in rows)

    def add_last(self, thread: str, conversation: Conversation, known: list[int]) -> None:
        shed = len(known) + 1 - len(conversation.exchanges)
        with self._lock, self._opened().transaction() as connection:
            connection.execute(
                "INSERT INTO threads VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE "
                "SET notes = excluded.notes, last_shed = max(last_shed, excluded.last_shed)",
                [thread, stored(conversation.notes), known[shed - 1] if shed else 0],
            )
            added = connection.execute(
                "INSERT INTO exchanges (thread, messages) VALUES (?, ?)",
                [thread, stored(conversation.exchanges[-1])],
            ).lastrowid
        assert added is not None
        known[:] = [*known[shed:], added]

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
            self._database = None

    def _opened(self) -> Database:
        self._database = self._database or Database(self._path, MEMORY)
        return self._database

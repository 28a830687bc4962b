"""An open journal's one connection, which the agent loop and the calling threads share."""

import threading
from collections.abc import Sequence
from typing import Any

from talkpipe_agents.journal.attachments import Attachments
from talkpipe_agents.journal.database import Database
from talkpipe_agents.journal.encoding import restored, stored
from talkpipe_agents.journal.writer import Writer


class Tables:
    """`rows` and `restored` work on any thread, and the rest on the agent loop."""

    def __init__(self, database: Database) -> None:
        self.lock = threading.Lock()
        self.writer = Writer(database, self.lock)
        self._database = database
        self._attachments = Attachments()

    def rows(self, query: str, *values: Any) -> list[Any]:
        with self.lock, self._database.faults():
            return self._database.connection.execute(query, values).fetchall()

    def insert_now(self, statement: str, values: Sequence[Any]) -> int:
        with self.lock, self._database.transaction() as connection:
            return connection.execute(statement, values).lastrowid or 0

    def stored(self, value: Any) -> str:
        text = stored(value, self._attachments)
        if self._attachments.pending:
            self.writer.queue_many(*self._attachments.to_insert())
        return text

    def restored(self, text: str | None) -> Any:
        return text and restored(text, self._attachment)

    def _attachment(self, digest: str) -> bytes | None:
        found = self.rows("SELECT data FROM attachments WHERE digest = ?", digest)
        return found[0][0] if found else None

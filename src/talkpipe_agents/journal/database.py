"""Opens one of our SQLite files: private to its owner, of a known format, and never another's."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from talkpipe_agents.core.config_files import absolute
from talkpipe_agents.core.errors import SetupError, StoreError
from talkpipe_agents.core.stores import note_store

_BUSY_SECONDS = 30


@dataclass(frozen=True)
class Format:
    noun: str
    application_id: int
    migrations: Sequence[str]
    """Entry N takes a file from format N to N + 1. Released entries never change."""


class Database:
    def __init__(self, path: Path, kind: Format, create: bool = True) -> None:
        self.path = absolute(path)
        self._kind = kind
        if not (create or self.path.is_file()):
            raise SetupError(f"There is no {kind.noun} at {self.path}. Check the path.")
        with self.faults():
            # SQLite gives its side files the permissions of this one.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            self.connection = sqlite3.connect(
                self.path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            with self.faults():
                self._bring_up_to_date(create)
        except BaseException:
            self.connection.close()
            raise
        note_store(self.path)

    def _bring_up_to_date(self, create: bool) -> None:
        latest = len(self._kind.migrations)
        if self._version(create) < latest:
            with self.transaction() as connection:
                version = self._version(create)  # another process may have been quicker
                if version == 0:
                    os.chmod(self.path, 0o600)
                for migration in self._kind.migrations[version:]:
                    for statement in migration.split(";\n"):
                        connection.execute(statement)
                connection.execute(f"PRAGMA application_id = {self._kind.application_id}")
                connection.execute(f"PRAGMA user_version = {latest}")
        if create:
            self.connection.execute("PRAGMA journal_mode = WAL")

    def _version(self, create: bool) -> int:
        owner, version, tables = self.connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner != self._kind.application_id and (owner or version or tables or not create):
            raise self._not_ours()
        if version > len(self._kind.migrations):
            raise SetupError(
                f"The {self._kind.noun} {self.path} has format {version}, from a newer release. "
                "Upgrade talkpipe-agents to open it."
            )
        return int(version)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.faults():
            self.connection.execute("BEGIN IMMEDIATE")
            with self.connection:
                yield self.connection

    @contextlib.contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_NOTADB":
                raise self._not_ours() from None
            raise StoreError(
                f"Cannot use the {self._kind.noun} {self.path}: "
                f"{getattr(error, 'strerror', None) or error}. Check the folder and the disk's "
                "free space, then run again; what was saved before is kept."
            ) from None

    def close(self) -> None:
        self.connection.close()

    def _not_ours(self) -> SetupError:
        return SetupError(
            f"{self.path} is not a talkpipe-agents {self._kind.noun}, so it was left as it is. "
            "Name another file."
        )

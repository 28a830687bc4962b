"""Opens one of our SQLite files: private to its owner, of a known format, and never another's."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from talkpipe_agents.core.config_files import absolute
from talkpipe_agents.core.errors import SetupError, StoreError
from talkpipe_agents.core.stores import note_store

_BUSY_SECONDS = 30
_OLDEST_SQLITE = (3, 34)

Access = Literal["create", "update", "read"]


@dataclass(frozen=True)
class Format:
    noun: str
    application_id: int
    schema: str
    """Of the latest format."""
    migrations: Sequence[Callable[[sqlite3.Connection], None]] = ()
    """The first takes a file from format 1 to 2, and so on."""

    @property
    def latest(self) -> int:
        return len(self.migrations) + 1


class Database:
    """With "read" access the file never changes: an old or read-only one is read from a copy."""

    def __init__(self, path: Path, kind: Format, access: Access = "create") -> None:
        self.path = absolute(path)
        self._kind = kind
        self._access = access
        self.is_writable = True
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise SetupError(
                f"A {kind.noun} needs SQLite 3.34 or later, and this Python has "
                f"{sqlite3.sqlite_version}. Use a Python with a newer one."
            )
        if not (access == "create" or self.path.is_file()):
            raise SetupError(f"There is no {kind.noun} at {self.path}. Check the path.")
        with contextlib.ExitStack() as opening, self.faults():
            if access == "read":
                self._open_to_read(opening)
            else:
                self._open_to_write(opening)
            self._closing = opening.pop_all()
        note_store(self.path)

    def _open_to_write(self, opening: contextlib.ExitStack) -> None:
        # SQLite gives its side files the permissions of this one.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        self._connect(opening, self.path)
        self._bring_up_to_date()
        # This alone does not wait for a process that is opening the same new file.
        give_up_at = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self.connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > give_up_at:
                    raise
                time.sleep(0.01)

    def _open_to_read(self, opening: contextlib.ExitStack) -> None:
        real = Path(os.path.realpath(self.path))
        self.is_writable = os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)
        if self.is_writable:
            original = self._connect(opening, real)
            if self._version() < self._kind.latest:
                original.backup(self._connect(opening, ""))  # "" is a temporary file
        else:  # SQLite could not make its side files here
            copy = Path(opening.enter_context(tempfile.TemporaryDirectory()), "copy")
            shutil.copyfile(real, copy)
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(f"{real}-wal", f"{copy}-wal")
            self._connect(opening, copy)
        self._bring_up_to_date()
        self.connection.execute("PRAGMA query_only = ON")

    def _connect(self, opening: contextlib.ExitStack, path: Path | str) -> sqlite3.Connection:
        self.connection = sqlite3.connect(
            path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        opening.callback(self.connection.close)
        return self.connection

    def _bring_up_to_date(self) -> None:
        kind = self._kind
        if self._version() == kind.latest:
            return
        with self.transaction() as connection:
            if version := self._version():  # another process may have been quicker
                for migrate in kind.migrations[version - 1 :]:
                    migrate(connection)
            else:
                os.chmod(self.path, 0o600)
                for statement in kind.schema.split(";\n"):
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {kind.application_id}")
            connection.execute(f"PRAGMA user_version = {kind.latest}")

    def _version(self) -> int:
        owner, version, tables = self.connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        is_new = self._access == "create" and not (owner or version or tables)
        if owner != self._kind.application_id and not is_new:
            raise self._not_ours()
        if version > self._kind.latest:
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
        self._closing.close()

    def _not_ours(self) -> SetupError:
        return SetupError(
            f"{self.path} is not a talkpipe-agents {self._kind.noun}, so it was left as it is. "
            "Name another file."
        )

"""Finds the version of a step that a run belongs to, and refuses a change that is not safe."""

import hashlib
import json
import os
import time
from dataclasses import dataclass
from typing import Any

from filelock import BaseFileLock, FileLock

from talkpipe_agents.core.digest import digest
from talkpipe_agents.core.errors import ReplayError, SetupError
from talkpipe_agents.core.text import listing, one_line
from talkpipe_agents.journal import format_1
from talkpipe_agents.journal.database import Database

Settings = dict[str, Any]
Fingerprint = dict[str, Any]
OUTSIDE_TOOLS = "outside tools"
_SHOWN = ("source", "model", "temperature")


def step_lock(database: Database, name: str, wait: float = 0) -> BaseFileLock:
    """Held while the step runs. The system frees it when the process dies."""
    tag = hashlib.sha256(ascii(name).encode()).hexdigest()[:12]
    path = f"{os.path.realpath(database.path)}-lock-{tag}"
    return FileLock(path, timeout=wait, mode=0o600, thread_local=False)


def step_label(name: str) -> str:
    return f"step '{one_line(name, 80)}'" if name else "the unnamed step"


@dataclass(frozen=True)
class _Version:
    id: int
    stored: Fingerprint
    wanted: Fingerprint
    """That of the step now, in the format of the stored one."""


def fingerprint_of(settings: Settings) -> Fingerprint:
    """Short values as they are, so that a message can show them; the others as digests."""
    fingerprint = {n: v if n in _SHOWN else digest(v) for n, v in settings.items()}
    tools = {label: digest(tool) for label, tool in settings.get("tools", {}).items()}
    return fingerprint | {"tools": tools, OUTSIDE_TOOLS: settings.get(OUTSIDE_TOOLS, {})}


def version_to_run(database: Database, name: str, settings: Settings) -> int:
    with database.transaction() as connection:
        versions = _versions(database, name, settings)
        for version in () if versions else _versions(database, "", settings):
            if version.stored == version.wanted and (writes := _writes(database, version.id)):
                raise SetupError(
                    f"In {database.path}, a step with these settings but no name made {writes} "
                    f"writes, which {step_label(name)} would repeat. Take the name off again, and "
                    "give other steps a journal of their own; or start over in another file."
                )
        for version in versions:
            if version.stored != version.wanted and (writes := _writes(database, version.id)):
                raise SetupError(
                    f"In {database.path}, {step_label(name)} has changed: {_changes(version)}. "
                    f"Its earlier run made {writes} writes, which starting over would repeat. Undo "
                    "the change, or give the step a new `name` to start over all the same."
                )
        values = [json.dumps(fingerprint_of(settings), sort_keys=True), time.time()]
        if same := next((v.id for v in versions if v.stored == v.wanted), None):
            connection.execute(
                "UPDATE steps SET fingerprint = ?, format = 2, opened_at = ? WHERE id = ?",
                [*values, same],
            )
        else:
            same = connection.execute(
                "INSERT INTO steps (fingerprint, opened_at, name) VALUES (?, ?, ?)", [*values, name]
            ).lastrowid
        connection.execute(
            "UPDATE calls SET state = 'in_doubt' WHERE state = 'started' "
            "AND step IN (SELECT id FROM steps WHERE name = ?)",
            [name],
        )
    assert same is not None
    return same


def version_to_replay(database: Database, name: str, settings: Settings) -> int:
    versions = _versions(database, name, settings)
    for version in versions:
        # Replay opens no server, so it cannot know their tools.
        version.wanted[OUTSIDE_TOOLS] = version.stored[OUTSIDE_TOOLS]
        if version.stored == version.wanted:
            return version.id
    if not versions:
        names = [
            row[0] or "(unnamed)"
            for row in database.connection.execute("SELECT DISTINCT name FROM steps")
        ]
        raise ReplayError(
            f"{database.path} has no run of {step_label(name)}. Its steps are: {listing(names)}."
        )
    raise ReplayError(
        f"Cannot replay {step_label(name)} from {database.path}, as it has changed: "
        f"{_changes(versions[0])}. Undo the change, or record the run again."
    )


def _versions(database: Database, name: str, settings: Settings) -> list[_Version]:
    query = "SELECT id, fingerprint, format FROM steps WHERE name = ? ORDER BY opened_at DESC"
    current = fingerprint_of(settings)
    return [
        _Version(
            version,
            json.loads(text),
            format_1.fingerprint(settings) if form == 1 else dict(current),
        )
        for version, text, form in database.connection.execute(query, [name])
    ]


def _writes(database: Database, version: int) -> int:
    query = "SELECT count(*) FROM calls WHERE step = ? AND wrote"
    return int(database.connection.execute(query, [version]).fetchone()[0])


def _changes(version: _Version) -> str:
    old, new, changes = version.stored, version.wanted, []
    for part in new | old:
        before, after = old.get(part), new.get(part)
        if before == after:
            continue
        if isinstance(before, dict) and isinstance(after, dict):
            differing = sorted(
                key for key in {*before, *after} if before.get(key) != after.get(key)
            )
            changes.append(f"{part} ({listing(differing)})")
        elif part in _SHOWN:
            changes.append(f"{part} (from {before} to {after})")
        else:
            changes.append(part)
    return one_line("; ".join(changes), 600)

"""Finds the version of a step that a run belongs to, and refuses a change that is not safe."""

import hashlib
import json
import os
import time
from typing import Any

from filelock import BaseFileLock, FileLock

from talkpipe_agents.core.errors import ReplayError, SetupError
from talkpipe_agents.core.text import listing, one_line
from talkpipe_agents.journal.database import Database

Shape = dict[str, Any]
OUTSIDE_TOOLS = "outside tools"


def step_lock(database: Database, name: str, wait: float = 0) -> BaseFileLock:
    """Held while the step runs. The system frees it when the process dies."""
    tag = hashlib.sha256(ascii(name).encode()).hexdigest()[:12]
    path = f"{os.path.realpath(database.path)}-lock-{tag}"
    return FileLock(path, timeout=wait, mode=0o600, thread_local=False)


def step_label(name: str) -> str:
    return f"step '{one_line(name, 80)}'" if name else "the unnamed step"


def version_to_run(database: Database, name: str, shape: Shape) -> int:
    with database.transaction() as connection:
        versions = _versions(database, name)
        for version, earlier in () if versions else _versions(database, ""):
            if earlier == shape and (writes := _writes(database, version)):
                raise SetupError(
                    f"In {database.path}, a step with these settings but no name made {writes} "
                    f"writes, which {step_label(name)} would repeat. Take the name off again, and "
                    "give other steps a journal of their own; or start over in another file."
                )
        for version, earlier in versions:
            if earlier != shape and (writes := _writes(database, version)):
                raise SetupError(
                    f"In {database.path}, {step_label(name)} has changed: "
                    f"{_changes(earlier, shape)}. "
                    f"Its earlier run made {writes} writes, which starting over would repeat. Undo "
                    "the change, or give the step a new `name` to start over all the same."
                )
        (version,) = connection.execute(
            "INSERT INTO steps (name, shape, opened_at) VALUES (?, ?, ?) ON CONFLICT (name, shape) "
            "DO UPDATE SET opened_at = excluded.opened_at RETURNING id",
            [name, json.dumps(shape, sort_keys=True), time.time()],
        ).fetchone()
        connection.execute(
            "UPDATE calls SET state = 'in_doubt' WHERE step = ? AND state = 'started'", [version]
        )
    return int(version)


def version_to_replay(database: Database, name: str, shape: Shape) -> int:
    versions = _versions(database, name)
    for version, recorded in versions:
        # Replay opens no server, so it cannot know their tools.
        recorded[OUTSIDE_TOOLS] = shape[OUTSIDE_TOOLS]
        if recorded == shape:
            return version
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
        f"{_changes(versions[0][1], shape)}. Undo the change, or record the run again."
    )


def _versions(database: Database, name: str) -> list[tuple[int, Shape]]:
    query = "SELECT id, shape FROM steps WHERE name = ? ORDER BY opened_at DESC"
    return [
        (version, json.loads(shape))
        for version, shape in database.connection.execute(query, [name])
    ]


def _writes(database: Database, version: int) -> int:
    query = "SELECT count(*) FROM calls WHERE step = ? AND wrote"
    return int(database.connection.execute(query, [version]).fetchone()[0])


def _changes(old: Shape, new: Shape) -> str:
    changes = []
    for part in new | old:
        before, after = old.get(part), new.get(part)
        if before == after:
            continue
        if isinstance(before, dict) and isinstance(after, dict):
            differing = sorted(
                key for key in {*before, *after} if before.get(key) != after.get(key)
            )
            changes.append(f"{part} ({listing(differing)})")
        elif part in ("source", "model", "temperature"):
            changes.append(f"{part} (from {before} to {after})")
        else:
            changes.append(part)
    return one_line("; ".join(changes), 600)

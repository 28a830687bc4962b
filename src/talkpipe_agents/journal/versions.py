"""Finds the version of a step that a run belongs to."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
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
_REACH = "reach"
_ROOT_AS_WRITTEN = "root as written"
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
    is_format_1: bool

    def differences(self) -> list[str]:
        return [n for n in self.wanted | self.stored if self.wanted.get(n) != self.stored.get(n)]

    def matches(self, *ignored: str) -> bool:
        return set(self.differences()) <= set(ignored or [_ROOT_AS_WRITTEN])


@dataclass(frozen=True)
class Versions:
    """The versions of a step, as one run of it sees them."""

    current: int
    all: tuple[int, ...]
    same_reach: tuple[int, ...]
    """Those in which an item was the same question: with this folder, these hosts and deps."""
    changes: str = ""
    """What differs from the version that ran last."""


def fingerprint_of(settings: Settings) -> Fingerprint:
    """Short values as they are, so that a message can show them; the others as digests."""
    fingerprint = {n: v if n in _SHOWN else digest(v) for n, v in settings.items()}
    if "root" in settings:
        fingerprint["root"], fingerprint[_ROOT_AS_WRITTEN] = map(digest, settings["root"])
    if reach := list(_reach_in(settings)):
        fingerprint[_REACH] = digest(reach)
    tools = {label: digest(tool) for label, tool in settings.get("tools", {}).items()}
    return fingerprint | {"tools": tools, OUTSIDE_TOOLS: settings.get(OUTSIDE_TOOLS, {})}


def _reach_in(settings: Any) -> Iterator[Any]:
    """Also that of the agents inside its tools."""
    for name in ("root", "allow_hosts", "deps"):
        if value := settings.get(name):
            yield name, value[0] if isinstance(value, list) else value
    tools = settings.get("tools")
    inside = [tool[2] for tool in tools.values()] if isinstance(tools, dict) else []
    for inner in filter(
        None, [*inside, *settings.get("script", ()), *settings.get("team", [()])[-1]]
    ):
        yield from _reach_in(inner)


def version_to_run(database: Database, name: str, settings: Settings) -> Versions:
    with database.transaction() as connection:
        versions = _versions(database, name, settings)
        for version in () if versions else _versions(database, "", settings):
            if version.matches() and (writes := _writes(database, version.id)):
                raise SetupError(
                    f"In {database.path}, a step with these settings but no name made {writes} "
                    f"writes, which {step_label(name)} would repeat. Take the name off again, and "
                    "give other steps a journal of their own; or start over in another file."
                )
        values = [json.dumps(fingerprint_of(settings), sort_keys=True), time.time()]
        if same := next((version.id for version in versions if version.matches()), None):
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
    return _seen_from(same, versions, fingerprint_of(settings).get(_REACH))


def _seen_from(current: int, versions: list[_Version], reach: str | None) -> Versions:
    # Format 1 did not keep the reach, so it is taken to be the same.
    alike = (v.id for v in versions if v.is_format_1 or v.stored.get(_REACH) == reach)
    return Versions(
        current,
        tuple({current, *(version.id for version in versions)}),
        tuple({current, *alike}),
        _changes(versions[0]) if versions and versions[0].id != current else "",
    )


def version_to_replay(database: Database, name: str, settings: Settings) -> Versions:
    versions = _versions(database, name, settings)
    for version in versions:
        # Replay opens no server, so it cannot know their tools.
        version.wanted[OUTSIDE_TOOLS] = version.stored[OUTSIDE_TOOLS]
    # It reads no file either, so a recorded run may be moved along with a relative `root`.
    moved = (version for version in versions if version.matches("root", _REACH))
    for version in (*(version for version in versions if version.matches()), *moved):
        return _seen_from(version.id, versions, version.stored.get(_REACH))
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
    versions = []
    for version, text, form in database.connection.execute(query, [name]):
        wanted = format_1.fingerprint(settings) if form == 1 else fingerprint_of(settings)
        versions.append(_Version(version, json.loads(text), wanted, form == 1))
    return versions


def _writes(database: Database, version: int) -> int:
    query = "SELECT count(*) FROM calls WHERE step = ? AND wrote"
    return int(database.connection.execute(query, [version]).fetchone()[0])


def _changes(version: _Version) -> str:
    old, new, changes = version.stored, version.wanted, []
    for part in version.differences():
        before, after = old.get(part), new.get(part)
        if part in (_REACH, _ROOT_AS_WRITTEN):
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

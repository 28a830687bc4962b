"""Finds what the journal has of a record."""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

from talkpipe_agents.core.outcome import ToolResult
from talkpipe_agents.journal.tables import Tables
from talkpipe_agents.journal.versions import Versions

# An item that has written, or that a person has let write, outlives a change to its step.
HAS_ACTED = (
    "EXISTS (SELECT 1 FROM calls AS own WHERE own.step = items.step AND own.item = items.id "
    "AND (own.wrote OR own.state = 'approved'))"
)
_DECIDED_AGAIN = ("stop_reason", "error", "item", "agent")


class ItemId(NamedTuple):
    step: int
    id: int


class Identity(NamedTuple):
    """What an item is known by. The journal's columns of these names say more."""

    digest: str
    record: str | None
    key: str | None
    occurrence: int


@dataclass(slots=True)
class Entry:
    """An item as the journal has it."""

    id: ItemId
    state: str
    outcome: dict[str, Any] | None
    conversation: Any
    occurrence: int

    def details(self) -> dict[str, Any]:
        """The fields of its `Outcome` that say what it did and cost."""
        assert self.outcome is not None
        details = {k: v for k, v in self.outcome.items() if k not in _DECIDED_AGAIN}
        details["tool_results"] = tuple(ToolResult(**each) for each in details["tool_results"])
        return details


class Items:
    """Works on any thread."""

    def __init__(self, tables: Tables, versions: Versions) -> None:
        self._tables = tables
        others = ", ".join(map(str, versions.same_reach))
        self._usable = f"(step = {versions.current} OR (step IN ({others}) AND {HAS_ACTED}))"
        self._order = (
            "occurrence" if len(versions.same_reach) == 1 else f"occurrence, {HAS_ACTED} DESC"
        )
        self.was_empty = not tables.rows(f"SELECT 1 FROM items WHERE step IN ({others}) LIMIT 1")
        self._adopting = threading.Lock()
        self._adopted: dict[Identity, ItemId] = {}
        self._last_adopted: dict[tuple[str, str | None], int] = {}

    def by_id(self, item: ItemId) -> Entry | None:
        return self._first("step = ? AND id = ?", *item, index="")

    def find(self, identity: Identity) -> Entry | None:
        digest, record, key, occurrence = identity
        if adopted := self._adopted.get(identity):
            return self.by_id(adopted)
        if key:
            entry = self._first("key = ? AND digest = ?", key, digest, index="items_by_key")
        else:
            where = "digest = ? AND record IS ? AND occurrence = ?"
            entry = self._first(where, digest, record, occurrence)
        if entry or self.was_empty:
            return entry
        # With a new `key`, or from format 1, an item is there under less than is known of it now.
        for known in dict.fromkeys([record, None] if key else [None] * bool(record)):
            with self._adopting:
                if entry := self._adopt(identity, known):
                    return entry
        return None

    def _adopt(self, identity: Identity, record: str | None) -> Entry | None:
        """Takes the first item with this question that no other record has taken."""
        place = identity.digest, record
        # The very same record may have been under other key fields.
        is_free = "" if record else " AND key IS NULL"
        where = f"digest = ? AND record IS ? AND occurrence > ?{is_free}"
        entry = self._first(where, *place, self._last_adopted.get(place, 0))
        if entry:
            self._last_adopted[place] = entry.occurrence
            self._adopted[identity] = entry.id
        return entry

    def _first(self, where: str, *values: Any, index: str = "items_by_digest") -> Entry | None:
        query = (
            "SELECT step, id, state, outcome, conversation, occurrence FROM items "
            f"{index and f'INDEXED BY {index}'} WHERE {where} AND {self._usable} "
            f"ORDER BY {self._order} LIMIT 1"
        )
        restored = self._tables.restored
        for step, item, state, outcome, added, occurrence in self._tables.rows(query, *values):
            return Entry(ItemId(step, item), state, restored(outcome), restored(added), occurrence)
        return None

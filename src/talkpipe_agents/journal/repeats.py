"""Finds the earlier write that a new one may repeat."""

import json
import re
from collections.abc import Collection, Hashable, Iterator
from typing import Any, NamedTuple

from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.job import BoundValues, Job
from talkpipe_agents.core.recording import CallRecord
from talkpipe_agents.core.secrets import scrub_data
from talkpipe_agents.journal.encoding import restored, stored
from talkpipe_agents.journal.items import Identity, ItemId
from talkpipe_agents.journal.tables import Tables
from talkpipe_agents.journal.versions import Versions

_DECIMAL = re.compile(r"-?\d+\.\d+")


class _Write(NamedTuple):
    call: int
    item: ItemId
    tool: str
    arguments: Any
    bound: dict[str, Any]
    question: str
    record: str | None


class Repeats:
    """For one run. Use it on the agent loop."""

    def __init__(self, tables: Tables, versions: Versions, key_fields: Collection[str]) -> None:
        self.met: set[ItemId] = set()
        """The items that this run has had, which are not the record at hand."""
        self._writes = (
            "FROM items JOIN calls ON calls.step = items.step AND calls.item = items.id "
            f"WHERE wrote AND items.step IN ({', '.join(map(str, versions.all))})"
        )
        self.are_possible = bool(tables.rows(f"SELECT 1 {self._writes} LIMIT 1"))
        """Whether any run before this one has written."""
        self._key_fields = sorted(key_fields)
        self._earlier: list[_Write] | None = None
        self._indexes: dict[Hashable, dict[Hashable, list[_Write]]] = {}

    def find(
        self,
        tables: Tables,
        item: ItemId,
        identity: Identity,
        job: Job,
        call: CallRecord,
        bound_for_tool: BoundValues,
    ) -> int | None:
        if identity.key:
            writes = self._writes.replace("FROM items", "FROM items INDEXED BY items_by_key")
            for (earlier,) in tables.rows(
                f"SELECT calls.id {writes} AND key = ? AND (items.step, items.id) <> (?, ?) "
                "ORDER BY tool = ? DESC, calls.id DESC LIMIT 1",
                *(identity.key, *item, call.tool),
            ):
                return int(earlier)
        if not self.are_possible:
            return None
        paths = tuple(bound_for_tool)
        # Through the journal's encoding, so that both sides have the same form.
        arguments, bound = restored(stored([call.arguments, job.bound]))
        new = _Write(
            0, item, call.tool, arguments, bound, scrub_data(text_of(job.question)), identity.record
        )
        index = self._index(tables, call.tool, paths)
        for sign in _signs(new, paths, is_new=True):
            writes_like_it = index.get(sign, [])
            while writes_like_it and writes_like_it[-1].item in self.met:
                writes_like_it.pop()
            if writes_like_it:
                return writes_like_it[-1].call
        return None

    def _index(self, tables: Tables, tool: str, paths: Any) -> dict[Hashable, list[_Write]]:
        if self._earlier is None:
            self._earlier = list(self._load(tables))
        if (tool, paths) not in self._indexes:
            index = self._indexes[tool, paths] = {}
            for write in self._earlier:
                for sign in _signs(write, paths, is_new=False) if write.tool == tool else ():
                    index.setdefault(sign, []).append(write)
        return self._indexes[tool, paths]

    def _load(self, tables: Tables) -> Iterator[_Write]:
        """Those that a key cannot tell from this run's records."""
        rows = tables.rows(
            "SELECT calls.id, items.step, items.id, tool, arguments, bound, question, record "
            f"{self._writes} AND (SELECT group_concat(each.key) FROM json_each(items.key) AS each) "
            "IS NOT ? ORDER BY calls.id",
            ",".join(self._key_fields),
        )
        for call, step, item, tool, arguments, bound, question, record in rows:
            values = restored(arguments), restored(bound), text_of(json.loads(question)), record
            yield _Write(call, ItemId(step, item), tool, *values)


def _signs(write: _Write, paths: Any, is_new: bool) -> Iterator[Hashable]:
    """Two writes of one tool may be the same if they share one of these."""
    if write.record:
        yield "record", write.record
    if paths:
        yield "bound", _loose([_at(write.arguments, path) for path in paths])
        return
    if write.bound:
        yield "bound elsewhere", _loose(write.bound)
    # Where both have bound values, those alone decide.
    kinds = ([False] if write.bound else [False, True]) if is_new else [bool(write.bound)]
    for has_bound in kinds:
        yield "arguments", has_bound, _loose(write.arguments)
        yield "question", has_bound, _loose(write.question)


def _at(arguments: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        arguments = arguments.get(name) if isinstance(arguments, dict) else None
    return arguments


def _loose(value: Any) -> Hashable:
    """The same for values that differ only in case, spaces or the way that a number is written."""
    if isinstance(value, dict):
        return frozenset((key, _loose(part)) for key, part in value.items() if part is not None)
    if isinstance(value, list):
        return tuple(map(_loose, value))
    text = " ".join(str(value).split()).casefold()
    return text.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(text) else text

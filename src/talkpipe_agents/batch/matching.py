"""What a run needs of whatever remembers its records: a journal, or its own memory of keys."""

import contextlib
import copy
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, Protocol

from pydantic_core import to_jsonable_python

from talkpipe_agents.core.data import plain_data
from talkpipe_agents.core.digest import digest
from talkpipe_agents.core.job import BoundValues, Job
from talkpipe_agents.core.locks import KeyedLocks
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.recording import CallRecord, Recording
from talkpipe_agents.core.reply import Reply


class Match(Protocol):
    """One item's place there. Only `outcome` is for use outside `working`."""

    outcome: Outcome | None
    """Set where the item needs no more work, which may turn out only once it has its turn."""

    def working(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Waits for any earlier item with this key, and gives the job its recording."""

    def earlier_write(self, call: CallRecord, bound: BoundValues) -> int | None: ...

    def note_reply(self, turn: int, reply: Reply) -> None: ...

    async def note_call(self, call: CallRecord) -> None:
        """For a write that is about to start, returns once the record is safe."""

    async def end(self, outcome: Outcome) -> None: ...


def question_digest(job: Job) -> str:
    """Call once for each item, in input order: in a conversation, the earlier questions count."""
    known_by: list[Any] = [job.prompt + job.answers_so_far]
    if job.bound:
        known_by.append(to_jsonable_python(job.bound, fallback=plain_data))
    if job.conversation is None:
        return digest(known_by)
    job.conversation.asked_so_far = digest([*known_by, job.conversation.asked_so_far])
    return job.conversation.asked_so_far


class Keys:
    """With `key` but no journal, a run remembers its own records, in memory."""

    def __init__(self) -> None:
        self.locks = KeyedLocks()
        self.answered: dict[tuple[str, str], Outcome] = {}
        self.written: set[str] = set()

    def match(self, job: Job) -> Match:
        return _KeyMatch(self, job)


class _KeyMatch:
    def __init__(self, keys: Keys, job: Job) -> None:
        self.outcome: Outcome | None = None
        self._keys = keys
        self._job = job
        self._key = digest(job.key)
        self._item = self._key, question_digest(job)

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        async with self._keys.locks.of(self._key):
            job = self._job
            if earlier := self._keys.answered.get(self._item):
                self.outcome = replace(
                    earlier, value=copy.deepcopy(earlier.value), item=job.position
                )
            elif self._key in self._keys.written:
                job.recording = Recording(reviewable=False, may_repeat=True)
            try:
                yield
            except BaseException:
                if job.has_written:
                    self._keys.written.add(self._key)
                raise

    def earlier_write(self, call: CallRecord, bound: BoundValues) -> int | None:
        return 0  # there is one, though no journal to number it

    def note_reply(self, turn: int, reply: Reply) -> None:
        """Nothing is resumed."""

    async def note_call(self, call: CallRecord) -> None:
        """Nothing is resumed."""

    async def end(self, outcome: Outcome) -> None:
        if outcome.writes:
            self._keys.written.add(self._key)
        if not outcome.failed:
            self._keys.answered[self._item] = replace(outcome, value=copy.deepcopy(outcome.value))

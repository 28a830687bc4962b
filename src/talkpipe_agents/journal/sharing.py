"""Lets the runs of one process use a step's journal together, where its records have keys."""

import asyncio
import os
from dataclasses import dataclass, field
from pathlib import Path

from talkpipe_agents.core.config_files import absolute
from talkpipe_agents.core.locks import KeyedLocks
from talkpipe_agents.core.loop import PerProcess
from talkpipe_agents.journal.step_journal import StepJournal
from talkpipe_agents.journal.versions import Settings

Place = tuple[str, str]


@dataclass
class OpenJournal:
    """Use it on the agent loop."""

    journal: StepJournal
    place: Place | None
    """None where it is not shared."""
    keys: KeyedLocks = field(default_factory=KeyedLocks)
    users: int = 1
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    async def release(self) -> None:
        self.users -= 1
        if self.users:
            return
        try:
            await self.journal.close()
        finally:
            if self.place:
                del _shared.get()[self.place]
            self.closed.set()


_shared: PerProcess[dict[Place, OpenJournal]] = PerProcess(dict)


async def open_journal(
    path: Path, name: str, settings: Settings, replay: bool, has_keys: bool
) -> OpenJournal:
    place = (os.path.realpath(absolute(path)), name) if has_keys and not replay else None
    while place and (other := _shared.get().get(place)):
        if not other.users:
            await other.closed.wait()
        elif other.journal.settings == settings:
            other.users += 1
            return other
        else:
            break  # the step's lock refuses it
    # Not on a thread: a cancelled opening there would keep the step's lock for good.
    opened = OpenJournal(StepJournal(path, name, settings, replay), place)
    if place:
        _shared.get()[place] = opened
    return opened

"""Matches a run's items with those in its journal."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from talkpipe_agents.core.data import plain_data
from talkpipe_agents.core.errors import ReplayError, SetupError
from talkpipe_agents.core.job import Executor, Job
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.secrets import remember_environment_secrets, scrub
from talkpipe_agents.core.spec import RunSpec
from talkpipe_agents.core.text import one_line
from talkpipe_agents.journal.encoding import stored
from talkpipe_agents.journal.step_journal import Entry, StepJournal
from talkpipe_agents.journal.versions import OUTSIDE_TOOLS
from talkpipe_agents.runner.fingerprint import digest, fingerprint_of
from talkpipe_agents.runner.logs import item_label
from talkpipe_agents.runner.runner import Runner
from talkpipe_agents.tools.tool import BadArguments


@dataclass(slots=True)
class Match:
    key: str
    entry: Entry | None
    asked_before: str
    outcome: Outcome | None = None
    """Set where the item needs no more work."""


def _parts_of(key: str) -> tuple[bytes, int]:
    identity, _, occurrence = key.partition(":")
    return bytes.fromhex(identity), int(occurrence)


class Resuming:
    journal: StepJournal

    def __init__(self, spec: RunSpec, runner: Runner) -> None:
        self._spec = spec
        self._runner = runner
        self._occurrences: Counter[bytes] = Counter()
        self._given_back: dict[bytes, list[int]] = {}
        self._wrote_before: dict[tuple[str, str], list[bytes]] = {}

    async def open(self, executor: Executor, shared_prompt: str) -> StepJournal:
        spec, runner = self._spec, self._runner
        assert spec.journal is not None
        remember_environment_secrets()
        shape = fingerprint_of(runner.spec, runner.grants)
        shape["shared_prompt"] = digest(shared_prompt) if shared_prompt else None
        if spec.multi_turn:
            shape["multi_turn"] = True
        has_servers = runner.grants.sources and not spec.replay
        shape[OUTSIDE_TOOLS] = await executor.outside_tools() if has_servers else {}
        # Not on a thread: a cancelled opening there would keep the step's lock for good.
        self.journal = StepJournal(spec.journal, runner.spec.name or "", shape, spec.replay)
        self._wrote_before = {}
        for key, prompt, bound in self.journal.items_that_wrote() if spec.multi_turn else ():
            identity, _ = _parts_of(key)
            self._wrote_before.setdefault((prompt, bound), []).append(identity)
        return self.journal

    def match(self, job: Job) -> Match:
        """Call once for each item, in input order."""
        known_by: list[Any] = [job.prompt + job.answers_so_far]
        if job.bound:
            known_by.append(to_jsonable_python(job.bound, fallback=plain_data))
        if job.conversation:
            known_by.append(job.conversation.asked_so_far)
        identity = hashlib.sha256(json.dumps(known_by, sort_keys=True).encode()).digest()[:16]
        asked_before = job.conversation.asked_so_far if job.conversation else ""
        if job.conversation:
            job.conversation.asked_so_far = identity.hex()
        if unfinished := self._given_back.get(identity):
            occurrence = unfinished.pop()
        else:
            occurrence = self._occurrences[identity] = self._occurrences[identity] + 1
        key = f"{identity.hex()}:{occurrence}"
        entry = self.journal.find(key)
        reusable = ("answered", "capped", "failed") if self._spec.replay else ("answered",)
        outcome = self._reused(job, entry) if entry and entry.state in reusable else None
        if outcome is None and self._spec.replay:
            raise self._not_recorded(job, entry, occurrence)
        if entry is None and self._wrote_before:
            self._refuse_to_repeat(job)
        return Match(key, entry, asked_before, outcome)

    def give_back(self, job: Job, match: Match) -> None:
        """The next item like this one is this one again, and not a further occurrence."""
        identity, occurrence = _parts_of(match.key)
        self._given_back.setdefault(identity, []).append(occurrence)
        if job.conversation:
            job.conversation.asked_so_far = match.asked_before

    def _refuse_to_repeat(self, job: Job) -> None:
        """In a conversation, a change to one question makes every later one a new item."""
        recorded = self._wrote_before.get((scrub(job.question), stored(job.bound)), ())
        if not all(identity in self._occurrences for identity in recorded):
            raise SetupError(
                f"{item_label(job.position, self._runner.spec.name)} made writes in an earlier "
                "run, but the questions before it have changed, so it would start over. Undo the "
                "change, or start over in another journal."
            )

    def _reused(self, job: Job, entry: Entry) -> Outcome | None:
        assert entry.outcome is not None
        try:
            value = (
                None if entry.state == "failed" else self._runner.value_of(entry.outcome["text"])
            )
        except BadArguments:  # a validator has become stricter since
            return None
        if job.conversation and entry.conversation:
            earlier = job.conversation.exchanges[entry.conversation["shed"] :]
            job.conversation.exchanges = [*earlier, entry.conversation["exchange"]]
            job.conversation.notes = entry.conversation["notes"]
        return entry.as_outcome(
            value=value, item=job.position, agent=job.member or self._runner.spec.name
        )

    async def end(self, item: int, job: Job, outcome: Outcome, exchanges_before: int) -> None:
        added = None
        if job.conversation and not outcome.failed:
            *earlier, exchange = job.conversation.exchanges
            added = {
                "shed": exchanges_before - len(earlier),
                "exchange": exchange,
                "notes": job.conversation.notes,
            }
        await self.journal.end(item, outcome, added)

    def _not_recorded(self, job: Job, entry: Entry | None, occurrence: int) -> ReplayError:
        if entry and entry.state in ("started", "waiting"):
            what = "never finished in the recorded run"
        elif entry:
            what = "has a recorded answer that no longer passes output_format"
        elif occurrence > 1:
            what = "comes more often than in the recorded run"
        else:
            parts = "prompt or bound values" if job.bound else "prompt"
            what = f"is not in the journal: no recorded item has its {parts}"
        return ReplayError(
            f"{item_label(job.position, self._runner.spec.name)} ('{one_line(job.prompt, 120)}') "
            f"{what}. Run without `replay` to record it."
        )

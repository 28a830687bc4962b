"""Matches a run's items with those in its journal."""

import threading
from collections import Counter
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.data import plain_data
from talkpipe_agents.core.digest import digest
from talkpipe_agents.core.errors import ReplayError, SetupError
from talkpipe_agents.core.job import Executor, Job
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.recording import Recording
from talkpipe_agents.core.secrets import remember_environment_secrets, scrub
from talkpipe_agents.core.stops import CAPS, Stop, StopReason
from talkpipe_agents.core.text import one_line
from talkpipe_agents.journal.encoding import stored
from talkpipe_agents.journal.step_journal import Entry, StepJournal
from talkpipe_agents.journal.versions import OUTSIDE_TOOLS
from talkpipe_agents.runner.fingerprint import answer_settings
from talkpipe_agents.runner.logs import item_label
from talkpipe_agents.runner.outcomes import decide
from talkpipe_agents.runner.runner import Runner
from talkpipe_agents.tools.tool import BadArguments


@dataclass(slots=True)
class Match:
    digest: str
    occurrence: int
    entry: Entry | None
    asked_before: str
    outcome: Outcome | None = None
    """Set where the item needs no more work."""


class Resuming:
    journal: StepJournal

    def __init__(self, runner: Runner) -> None:
        self._spec = runner.spec
        self._runner = runner
        self._run: int | None = None
        self._matching = threading.Lock()
        self._occurrences: Counter[str] = Counter()
        self._given_back: dict[str, list[int]] = {}
        self._wrote_before: dict[tuple[str, str], list[str]] = {}

    async def open(self, executor: Executor, shared_prompt: str) -> StepJournal:
        spec, runner = self._spec, self._runner
        assert spec.journal is not None
        remember_environment_secrets()
        settings = answer_settings(spec, runner.grants)
        if shared_prompt:
            settings["shared_prompt"] = shared_prompt
        if runner.grants.sources and not spec.replay:
            settings[OUTSIDE_TOOLS] = await executor.outside_tools()
        # Not on a thread: a cancelled opening there would keep the step's lock for good.
        journal = self.journal = StepJournal(spec.journal, spec.name or "", settings, spec.replay)
        if not spec.replay:
            self._run = journal.join(self._run)
        self._wrote_before = {}
        for identity, question, bound in journal.items_that_wrote() if spec.multi_turn else ():
            self._wrote_before.setdefault((question, bound), []).append(identity)
        return journal

    def match(self, job: Job) -> Match:
        """Call once for each item, in input order."""
        known_by: list[Any] = [job.prompt + job.answers_so_far]
        if job.bound:
            known_by.append(to_jsonable_python(job.bound, fallback=plain_data))
        if job.conversation:
            known_by.append(job.conversation.asked_so_far)
        identity = digest(known_by)
        asked_before = job.conversation.asked_so_far if job.conversation else ""
        if job.conversation:
            job.conversation.asked_so_far = identity
        with self._matching:
            if is_again := bool(self._given_back.get(identity)):
                occurrence = self._given_back[identity].pop()
            else:
                occurrence = self._occurrences[identity] = self._occurrences[identity] + 1
        is_new = self.journal.was_empty and not is_again
        entry = None if is_new else self.journal.find(identity, occurrence)
        reusable = ("answered", "capped", "failed") if self._spec.replay else ("answered",)
        outcome = self._reused(job, entry) if entry and entry.state in reusable else None
        if outcome is None and self._spec.replay:
            raise self._not_recorded(job, entry, occurrence)
        if entry is None and self._wrote_before:
            self._refuse_to_repeat(job)
        if entry and outcome and self._run:
            self.journal.meet(self._run, job.position, entry)
        return Match(identity, occurrence, entry, asked_before, outcome)

    def begin(self, job: Job, match: Match) -> tuple[int, Recording]:
        assert self._run is not None
        return self.journal.begin(self._run, match.digest, match.occurrence, job, match.entry)

    def give_back(self, job: Job, match: Match) -> None:
        """The next item like this one is this one again, and not a further occurrence."""
        with self._matching:
            self._given_back.setdefault(match.digest, []).append(match.occurrence)
        if job.conversation:
            job.conversation.asked_so_far = match.asked_before

    def _refuse_to_repeat(self, job: Job) -> None:
        """In a conversation, a change to one question makes every later one a new item."""
        recorded = self._wrote_before.get((scrub(text_of(job.question)), stored(job.bound)), ())
        if not all(identity in self._occurrences for identity in recorded):
            raise SetupError(
                f"{item_label(job.position, self._spec.name)} made writes in an earlier "
                "run, but the questions before it have changed, so it would start over. Undo the "
                "change, or start over in another journal."
            )

    def _reused(self, job: Job, entry: Entry) -> Outcome | None:
        assert entry.outcome is not None
        reason, error = StopReason(entry.outcome["stop_reason"]), entry.outcome["error"]
        stop, value = None, entry.outcome["text"]
        if reason != StopReason.END_TURN:
            stop = Stop(reason, error or f"It reached {CAPS[reason]} with no answer.")
        try:
            value = value if stop else self._runner.value_of(value)
        except BadArguments:  # a validator has become stricter since
            return None
        if job.conversation and entry.conversation:
            earlier = job.conversation.exchanges[entry.conversation["shed"] :]
            job.conversation.exchanges = [*earlier, entry.conversation["exchange"]]
            job.conversation.notes = entry.conversation["notes"]
        return decide(self._spec, job, stop, value, **entry.details())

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
            f"{item_label(job.position, self._spec.name)} ('{one_line(job.prompt, 120)}') "
            f"{what}. Run without `replay` to record it."
        )

"""Matches a run's items with those in its journal."""

import contextlib
import shlex
import threading
from collections import Counter
from collections.abc import AsyncIterator

from talkpipe_agents.batch.fields import whole_record
from talkpipe_agents.batch.matching import Match, question_digest
from talkpipe_agents.core.digest import digest
from talkpipe_agents.core.errors import ReplayError
from talkpipe_agents.core.job import BoundValues, Executor, Job
from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.recording import CallRecord
from talkpipe_agents.core.reply import Reply
from talkpipe_agents.core.stops import CAPS, Stop, StopReason
from talkpipe_agents.core.text import listing, one_line
from talkpipe_agents.journal.encoding import stored
from talkpipe_agents.journal.items import Entry, Identity, ItemId
from talkpipe_agents.journal.repeats import Repeats
from talkpipe_agents.journal.sharing import OpenJournal, open_journal
from talkpipe_agents.journal.step_journal import StepJournal
from talkpipe_agents.journal.versions import OUTSIDE_TOOLS, step_label
from talkpipe_agents.runner.fingerprint import answer_settings
from talkpipe_agents.runner.logs import item_label, logger
from talkpipe_agents.runner.outcomes import decide
from talkpipe_agents.runner.runner import Runner
from talkpipe_agents.tools.tool import BadArguments


class Resuming:
    """One run's use of its journal, which it may open and close many times."""

    opened: OpenJournal
    journal: StepJournal
    repeats: Repeats

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.run = 0
        self.has_earlier_writes = False
        self._counting = threading.Lock()
        self._spec = runner.spec
        self._occurrences: Counter[int] = Counter()
        self._given_back: dict[int, list[int]] = {}

    async def open(self, executor: Executor, shared_prompt: str) -> StepJournal:
        spec, runner = self._spec, self.runner
        assert spec.journal is not None
        runner.remember_secrets()
        settings = answer_settings(spec, runner.grants)
        if shared_prompt:
            settings["shared_prompt"] = shared_prompt
        if runner.grants.sources and not spec.replay:
            settings[OUTSIDE_TOOLS] = await executor.outside_tools()
        name = spec.name or ""
        self.opened = await open_journal(spec.journal, name, settings, spec.replay, bool(spec.key))
        journal = self.journal = self.opened.journal
        try:
            if not self.run:
                self._start(journal)
        except BaseException:
            await self.opened.release()
            raise
        return journal

    async def close(self, is_whole_run: bool) -> None:
        try:
            if self.run:
                self.journal.end_run(self.run)
            if self.run and is_whole_run and (calls := self.journal.approved_but_not_run(self.run)):
                logger.warning(
                    "These approved calls have not run, as this run did not reach their records: "
                    "%s. Run the script with those records, or see `talkpipe-agents review %s`.",
                    listing(calls),
                    shlex.quote(str(self._spec.journal)),
                )
        finally:
            await self.opened.release()

    def match(self, job: Job) -> Match:
        """Call once for each item, in input order."""
        asked_before = job.conversation.asked_so_far if job.conversation else ""
        question = question_digest(job)
        # Two records with one text share an answer, but never a write.
        needs_record = self.runner.grants.can_write or self.has_earlier_writes
        record = digest(whole_record(job.record)) if needs_record else None
        alike = int(question, 16) ^ int(record or "0", 16)
        occurrence, is_new = 1, False
        with self._counting:
            if self._given_back.get(alike):
                occurrence = self._given_back[alike].pop()
            elif not job.key:
                occurrence = self._occurrences[alike] = self._occurrences[alike] + 1
                is_new = self.journal.items.was_empty

        def give_back() -> None:
            """The next item like this one is this one again, and not a further occurrence."""
            with self._counting:
                self._given_back.setdefault(alike, []).append(occurrence)
            if job.conversation:
                job.conversation.asked_so_far = asked_before

        if job.claims is not None:
            job.claims.append(give_back)
        match = _JournalMatch(
            self, job, Identity(question, record, stored(job.key) if job.key else None, occurrence)
        )
        if not is_new:
            match.look_up()
        return match

    def _start(self, journal: StepJournal) -> None:
        spec = self._spec
        self.repeats = Repeats(journal.tables, journal.versions, spec.key)
        self.has_earlier_writes = self.repeats.are_possible
        if spec.replay:
            return
        self.run = journal.start_run()
        if journal.versions.changes and self.has_earlier_writes:
            logger.warning(
                "In %s, %s has changed: %s. No record that wrote is written again without a "
                "review, and the others are redone.",
                spec.journal,
                step_label(spec.name or ""),
                journal.versions.changes,
            )


class _JournalMatch:
    _item: ItemId

    def __init__(self, resuming: Resuming, job: Job, identity: Identity) -> None:
        self.outcome: Outcome | None = None
        self._resuming = resuming
        self._journal = resuming.journal
        self._spec = resuming.runner.spec
        self._job = job
        self._identity = identity
        self._entry: Entry | None = None
        self._exchanges_before = 0

    def look_up(self) -> None:
        resuming, is_replay = self._resuming, self._spec.replay
        entry = self._entry = self._journal.items.find(self._identity)
        reusable = ("answered", "capped", "failed") if is_replay else ("answered",)
        self.outcome = self._reused(entry) if entry and entry.state in reusable else None
        if self.outcome is None and is_replay:
            raise self._not_recorded(entry)
        if entry and resuming.has_earlier_writes:
            resuming.repeats.met.add(entry.id)
        if entry and self.outcome and not is_replay:
            self._journal.meet(resuming.run, self._job.position, self._identity, entry.id)

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        resuming, job, key = self._resuming, self._job, self._identity.key
        async with resuming.opened.keys.of(key) if key else contextlib.nullcontext():
            if key:
                self.look_up()
            if self.outcome:
                yield
                return
            self._item, job.recording = self._journal.begin(
                resuming.run, self._identity, job, self._entry
            )
            job.recording.may_repeat = resuming.has_earlier_writes or bool(key)
            if resuming.has_earlier_writes:
                resuming.repeats.met.add(self._item)
            self._exchanges_before = len(job.conversation.exchanges) if job.conversation else 0
            try:
                yield
            except BaseException:
                self._journal.abandon()
                raise

    def earlier_write(self, call: CallRecord, bound: BoundValues) -> int | None:
        tables = self._journal.tables
        return self._resuming.repeats.find(
            tables, self._item, self._identity, self._job, call, bound
        )

    def note_reply(self, turn: int, reply: Reply) -> None:
        self._journal.note_reply(self._item, turn, reply)

    async def note_call(self, call: CallRecord) -> None:
        self._journal.note_call(self._item, call)
        if call.state == "started":
            await self._journal.on_disk()

    async def end(self, outcome: Outcome) -> None:
        conversation, added = self._job.conversation, None
        if conversation and not outcome.failed:
            *earlier, exchange = conversation.exchanges
            shed = self._exchanges_before - len(earlier)
            added = {"shed": shed, "exchange": exchange, "notes": conversation.notes}
        await self._journal.end(self._item, outcome, added)

    def _reused(self, entry: Entry) -> Outcome | None:
        assert entry.outcome is not None
        job, details = self._job, entry.details()
        if self._spec.on_tool_error == "fail" and not self._spec.replay:
            last_results = {result.name: result for result in details["tool_results"]}
            if any(result.broke for result in last_results.values()):
                return None  # it was answered under on_tool_error="continue"
        reason, error = StopReason(entry.outcome["stop_reason"]), entry.outcome["error"]
        stop, value = None, entry.outcome["text"]
        if reason != StopReason.END_TURN:
            stop = Stop(reason, error or f"It reached {CAPS[reason]} with no answer.")
        try:
            value = value if stop else self._resuming.runner.value_of(value)
        except BadArguments:  # output_format has changed since, or a validator has
            return None
        if job.conversation and entry.conversation:
            earlier = job.conversation.exchanges[entry.conversation["shed"] :]
            job.conversation.exchanges = [*earlier, entry.conversation["exchange"]]
            job.conversation.notes = entry.conversation["notes"]
        return decide(self._spec, job, stop, value, **details)

    def _not_recorded(self, entry: Entry | None) -> ReplayError:
        job = self._job
        if entry and entry.state in ("started", "waiting"):
            what = "never finished in the recorded run"
        elif entry:
            what = "has a recorded answer that no longer passes output_format"
        elif self._identity.occurrence > 1:
            what = "comes more often than in the recorded run"
        else:
            parts = (
                "record"
                if self._identity.record
                else "prompt or bound values"
                if job.bound
                else "prompt"
            )
            what = f"is not in the journal: no recorded item has its {parts}"
        return ReplayError(
            f"{item_label(job.position, self._spec.name)} ('{one_line(job.prompt, 120)}') "
            f"{what}. Run without `replay` to record it."
        )

"""Every model call passes here: budget, rate limit, retry, and the checks on what comes back."""

import asyncio
import random

from talkpipe_agents.core import events
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.text import well_formed
from talkpipe_agents.providers.base import Prefix, Request, estimate_tokens, reasoning_block
from talkpipe_agents.providers.errors import ModelError
from talkpipe_agents.providers.model import Model
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.replies import VisibleText, split_reasoning

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30.0


class ModelGate:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._has_answered = False
        self._is_slow = False

    async def ask(self, item: Item, prefix: Prefix) -> Reply:
        """One turn: a whole reply with its reasoning set apart, or `Stop`."""
        item.usage.take_turn()
        if reply := item.recorded_reply:
            for _ in range(reply.thrown_away):
                item.usage.take_turn()
            item.usage.charge(reply.usage)
            return reply
        try:
            reply = await self._ask_within_window(item, prefix)
        except Stop as stop:
            if stop.reason == StopReason.BUDGET:
                item.usage.return_turn()
            raise
        item.usage.charge(reply.usage)
        item.emit(events.ModelReplied, reply.usage, reply.model)
        _set_reasoning_apart(reply)
        if item.listeners and reply.reasoning:
            item.emit(events.Reasoning, reply.reasoning)
        return reply

    async def _ask_within_window(self, item: Item, prefix: Prefix) -> Reply:
        while True:
            request = Request(prefix, item.messages, item.spec.timeout or None)
            try:
                reply = await self._ask_until_whole(item, request)
                if reply.finish != "context_overflow" or not item.history:
                    return reply
                item.usage.charge(reply.usage)
            except ModelError as fault:
                if fault.reason != StopReason.CONTEXT_OVERFLOW or not item.history:
                    raise
            # A quarter at a time leaves room, so that the next question does not overflow again.
            shed = max(1, len(item.history) // 4)
            item.shed(shed)
            item.emit(events.HistoryShed, shed)

    async def _ask_until_whole(self, item: Item, request: Request) -> Reply:
        tries_left = item.spec.retries
        while True:
            # Unstreamed, a long reply looks like silence; so the last try is always streamed.
            request.stream = item.job.wants_text or self._is_slow or not tries_left
            backoff = _FIRST_BACKOFF * 2 ** min(item.spec.retries - tries_left, 10)
            try:
                return await self._try(item, request, min(backoff, _LONGEST_BACKOFF))
            except ModelError as fault:
                self._is_slow |= fault.reason == StopReason.TIMEOUT
                # A server that never answered is a set-up mistake; one that did may be restarting.
                restarting = fault.reason == StopReason.NO_SERVER and self._has_answered
                if not (tries_left and (fault.transient or restarting)):
                    raise
                tries_left -= 1
                item.emit(events.ModelRetry, fault.reason, fault.wait)
                await asyncio.sleep(fault.wait)

    async def _try(self, item: Item, request: Request, backoff: float) -> Reply:
        estimate = Usage(request.estimate_tokens(), 0)
        estimate.cost_usd = await self.model.prices.cost(
            estimate, wait=item.supervisor.counts_dollars
        )
        with item.deadline.paused():
            ticket = await item.supervisor.reserve(estimate)
        usage, pause = None, 0.0
        try:
            item.check_still_wanted()
            self.model.prices.load_soon()
            reply = await self._complete(item, request)
            usage = _filled_in(reply, estimate)
            usage.cost_usd = await self.model.prices.cost(usage)
            return reply
        except ModelError as fault:
            if usage := fault.usage:
                usage.cost_usd = await self.model.prices.cost(usage)
                item.usage.charge(usage)
            if fault.retry_after is None:
                fault.wait = backoff * random.uniform(0.5, 1)
            else:
                fault.wait = fault.retry_after * random.uniform(1, 1.2)
            pause = fault.wait if fault.reason == StopReason.RATE_LIMITED else 0
            raise
        finally:
            await item.supervisor.settle(ticket, usage, pause)

    async def _complete(self, item: Item, request: Request) -> Reply:
        visible = None
        if item.job.wants_text:
            visible = VisibleText(lambda text: item.emit(events.TextDelta, well_formed(text)))
        request.on_text = visible
        reply = await self.model.complete(request)
        self._has_answered = True
        if visible:
            visible.flush()
        return reply


def _set_reasoning_apart(reply: Reply) -> None:
    text = reply.text
    thoughts, rest = split_reasoning(text)
    if rest is not text:
        first = next(index for index, block in enumerate(reply.content) if "text" in block)
        later = [block for block in reply.content[first:] if "text" not in block]
        reply.content[first:] = [reasoning_block(thoughts), {"text": rest}, *later]


def _filled_in(reply: Reply, estimate: Usage) -> Usage:
    """Usage that a server leaves out is unknown, not zero."""
    usage = reply.usage
    if usage.input_tokens <= 0:
        usage.input_tokens, usage.estimated = estimate.input_tokens, True
    if usage.output_tokens <= 0 and reply.content:
        written = [reply.text, reply.reasoning, [(c["name"], c["input"]) for c in reply.calls]]
        usage.output_tokens, usage.estimated = estimate_tokens(ascii(written)), True
    return usage

"""Spaces a step's requests evenly, and holds them all back after a 429."""

import asyncio
import contextlib
import random

# Timers fire late; making up this much keeps a high rate from falling short.
_CATCH_UP_SECONDS = 0.005
_FIRST_REPLY_SECONDS = 5.0


class Pacer:
    def __init__(self, requests_per_minute: float, tokens_per_minute: float) -> None:
        self._per_request = 60 / requests_per_minute if requests_per_minute else 0
        self._per_token = 60 / tokens_per_minute if tokens_per_minute else 0
        self._request_due = self._tokens_due = self._paused_until = self._spread = 0.0
        self._unforeseen_tokens = 0.0
        self._queue = asyncio.Lock()
        self._first_sent = False
        self._first_back = asyncio.Event()

    async def wait(self, prompt_tokens: int) -> float:
        """Returns the tokens that the request was taken to use."""
        while (pause := self._paused_until - _now()) > 0:
            # Each wakes at its own time, so that they do not all meet the next 429 together.
            await asyncio.sleep(pause + random.uniform(0, self._spread))
        if not (self._per_request or self._per_token):
            return 0
        async with self._queue:
            if self._per_token and self._first_sent and not self._first_back.is_set():
                # Only a reply shows how many tokens a request takes.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_FIRST_REPLY_SECONDS):
                        await self._first_back.wait()
                self._first_back.set()
            self._first_sent = True
            while (delay := self._next_start() - _now()) > 0:
                await asyncio.sleep(min(delay, 1))  # a reply may move the time
            start = max(self._next_start(), _now() - _CATCH_UP_SECONDS)
            tokens = prompt_tokens + self._unforeseen_tokens
            self._request_due = start + self._per_request
            self._tokens_due = start + tokens * self._per_token
            return tokens

    def settle(self, prompt_tokens: int, charged: float, used: int | None) -> None:
        if not self._per_token:
            return
        self._tokens_due += ((used or 0) - charged) * self._per_token
        if used is not None:
            weight = 0.2 if self._unforeseen_tokens else 1
            self._unforeseen_tokens += weight * (used - prompt_tokens - self._unforeseen_tokens)
            self._unforeseen_tokens = max(0, self._unforeseen_tokens)
        self._first_back.set()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, _now() + seconds)
        self._spread = min(seconds / 4, 2)

    def _next_start(self) -> float:
        return max(self._request_due, self._tokens_due, self._paused_until)


def _now() -> float:
    return asyncio.get_running_loop().time()

"""A run's running totals: as a bar on stderr, or as lines for a callable."""

import logging
import shutil
import sys
import time
from collections.abc import Callable
from typing import Any

from talkpipe_agents.core.outcome import Outcome
from talkpipe_agents.core.terminal import unless_asking
from talkpipe_agents.runner.logs import logger

_BAR_SECONDS = 0.2
_MESSAGE_SECONDS = 1.0


class Progress:
    def __init__(
        self, setting: bool | Callable[[str], object] | None, name: str, total: int | None
    ) -> None:
        self._name = name
        self._total = total
        self._items = self._failed = self._capped = self._tokens = 0
        self._cost: float | None = None
        self._started = time.monotonic()
        self._send = setting if callable(setting) else None
        on_terminal = setting is None and sys.stderr is not None and sys.stderr.isatty()
        self._wants_bar = setting is True or on_terminal
        self._bar: Any = None
        # Unasked, the bar stays away from a single question.
        self._fewest_items = 2 if on_terminal else 0
        self._next_update = 0.0

    def add(self, outcome: Outcome) -> None:
        self._items += 1
        self._failed += outcome.failed
        self._capped += outcome.capped
        self._tokens += outcome.input_tokens + outcome.output_tokens
        if outcome.input_tokens and outcome.cost_usd is not None:
            self._cost = (self._cost or 0) + outcome.cost_usd
        now = time.monotonic()
        if now < self._next_update or self._items < self._fewest_items:
            return
        self._next_update = now + (_MESSAGE_SECONDS if self._send else _BAR_SECONDS)
        if self._send:
            self._send(self._meter(bar=False))
        elif self._wants_bar:
            unless_asking(self._draw)

    def close(self) -> None:
        seconds = time.monotonic() - self._started
        summary = f"{self._name}: {self._items} items in {seconds:.1f} s, {self._totals()}"
        if self._send:
            self._send(summary)
        elif self._wants_bar and self._items >= self._fewest_items:
            self._draw()
            print(f"\n{summary}", file=sys.stderr)
        else:
            troubled = self._items > 1 and (self._failed or self._capped)
            logger.log(logging.WARNING if troubled else logging.DEBUG, "%s", summary)

    def _draw(self) -> None:
        from tqdm import tqdm

        self._bar = self._bar or tqdm.status_printer(sys.stderr)
        self._bar(self._meter(bar=True))

    def _meter(self, bar: bool) -> str:
        from tqdm import tqdm

        return tqdm.format_meter(
            self._items,
            self._total or 0,
            time.monotonic() - self._started,
            # Zero leaves the bar out; the width keeps a line from wrapping, which would spoil it.
            ncols=shutil.get_terminal_size((120, 0)).columns - 1 if bar else 0,
            prefix=self._name,
            unit=" items",
            postfix=self._totals(),
        )

    def _totals(self) -> str:
        cost = "" if self._cost is None else f", ${self._cost:.4f}"
        return f"{self._failed} failed, {self._capped} capped, {self._tokens:,} tokens{cost}"

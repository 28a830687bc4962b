"""Events and warnings as log lines: one bounded line each."""

import logging
from collections import Counter

from talkpipe_agents.core import events
from talkpipe_agents.core.text import one_line

logger = logging.getLogger("talkpipe_agents")

_SHOWN_OF_EACH_KIND = 3


def item_label(position: int, agent: str | None) -> str:
    return f"Item {position} of '{one_line(agent, 80)}'" if agent else f"Item {position}"


def log_event(event: events.Event) -> None:
    match event:
        case events.ToolCalled(name=name, arguments=arguments):
            line = f"calls {one_line(name, 80)} {one_line(arguments, 200)}"
        case events.ToolFinished(result=result):
            verb = "gave" if result.status == "success" else "failed:"
            line = f"{one_line(result.name, 80)} {verb} {one_line(result.text, 200)}"
        case events.ModelRetry(reason=reason, wait_seconds=wait):
            line = f"tries the model again in {wait:.1f} s ({reason})"
        case events.Reask(reason=reason):
            line = f"asks the model again ({reason})"
        case events.HistoryShed(exchanges=count):
            line = f"dropped the oldest {count} exchanges, to fit the model's window"
        case events.ToolsFound(names=names):
            line = f"is offered {one_line(', '.join(names), 200)}"
        case _:
            return
    logger.info("%s: %s", item_label(event.item, event.agent), line)


class Warnings:
    """Logs the first few of each kind, and counts the rest. Works on any thread."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, kind: str, message: str) -> None:
        """`kind` goes on from "N more", as in "items failed (refusal)"."""
        self._counts[kind] += 1
        if self._counts[kind] <= _SHOWN_OF_EACH_KIND:
            logger.warning("%s", message)

    def close(self) -> None:
        counts, self._counts = self._counts, Counter()
        for kind, count in counts.items():
            if count > _SHOWN_OF_EACH_KIND:
                logger.warning("%s more %s.", f"{count - _SHOWN_OF_EACH_KIND:,}", kind)


def guarded(listener: events.Listener, warnings: Warnings) -> events.Listener:
    """A fault in a watcher must not cost the item, whose tools may have written by now."""

    def listen(event: events.Event) -> None:
        try:
            listener(event)
        except Exception as error:
            failed = f"on_event failed on a {event.kind} event: {one_line(repr(error))}"
            warnings.add("calls of on_event failed", failed)

    return listen


def with_logging(listeners: tuple[events.Listener, ...]) -> tuple[events.Listener, ...]:
    return (*listeners, log_event) if logger.isEnabledFor(logging.INFO) else listeners


def notify(listeners: tuple[events.Listener, ...], event: events.Event) -> None:
    for listener in listeners:
        listener(event)

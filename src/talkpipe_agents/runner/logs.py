"""Events as log lines: one bounded line each."""

import logging

from talkpipe_agents.core import events
from talkpipe_agents.core.text import one_line

logger = logging.getLogger("talkpipe_agents")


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


def with_logging(listeners: tuple[events.Listener, ...]) -> tuple[events.Listener, ...]:
    return (*listeners, log_event) if logger.isEnabledFor(logging.INFO) else listeners


def notify(listeners: tuple[events.Listener, ...], event: events.Event) -> None:
    for listener in listeners:
        try:
            listener(event)
        except Exception as error:
            # A fault in a watcher must not cost the item, whose tools may have written by now.
            logger.warning("on_event failed on a %s event: %s", event.kind, one_line(repr(error)))

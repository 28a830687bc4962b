"""Strands and the SDK log tracebacks and whole URLs. For our servers, we log one safe line."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.tools.sources.mcp.credentials import origins_only

logger = logging.getLogger("talkpipe_agents")

# A filter sees only the records of its own logger, not those of the loggers below it.
_CLIENT_LOGGERS = (
    "strands.tools.mcp.mcp_client",
    *("client", "mcp.client.stdio", "mcp.client.sse", "mcp.client.streamable_http"),
    *("mcp.shared.dispatcher", "mcp.shared.jsonrpc_dispatcher"),
    *("httpx2", "httpcore2.connection", "httpcore2.http11", "httpcore2.proxy"),
)

_server: ContextVar[str | None] = ContextVar("mcp_server", default=None)


def safe_line(text: str) -> str:
    return one_line(origins_only(text))


@contextmanager
def relayed_logs(server: str) -> Iterator[None]:
    """Strands' thread inherits the context. An application's own MCP clients log as before."""
    for name in _CLIENT_LOGGERS:
        logging.getLogger(name).addFilter(_relay)
    token = _server.set(server)
    try:
        yield
    finally:
        _server.reset(token)


def _relay(record: logging.LogRecord) -> bool:
    if (server := _server.get()) is None:
        return True
    # An error also reaches the caller, as a SetupError or as a failed call.
    level = logging.WARNING if record.levelno == logging.WARNING else logging.DEBUG
    if logger.isEnabledFor(level):
        error = record.exc_info[1] if record.exc_info else None
        text = record.getMessage() + (f" ({describe(error)})" if error else "")
        logger.log(level, "%s: %s", server, safe_line(text))
    return False

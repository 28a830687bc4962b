"""Regular expressions, bounded in time and memory."""

from typing import Any

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.text import as_text, one_line
from talkpipe_agents.tools.shipped.isolated import JobFailed, TooCostly, run_isolated

MOST_PATTERN_CHARS = 1000
MOST_TEXT_CHARS = 1_000_000
MOST_MATCHES = 500
MOST_SECONDS = 2


def regex_extract(pattern: str, text: str) -> str:
    r"""List every match of a regular expression in a text, or its groups if it has any.

    Args:
        pattern: A Python regular expression, such as \d+ or (\w+)@example\.com.
        text: The text to search.
    """
    if len(text) > MOST_TEXT_CHARS:
        raise ToolError(f"The text is over {MOST_TEXT_CHARS} characters. Send it in parts.")
    matches = run_pattern("find_all", pattern, text=text, most=MOST_MATCHES + 1)
    if not matches:
        return "No matches."
    cut = f"\n[Only the first {MOST_MATCHES} matches are shown.]" * (len(matches) > MOST_MATCHES)
    return as_text(matches[:MOST_MATCHES]) + cut


def run_pattern(job: str, pattern: str, **arguments: Any) -> list[Any]:
    if not 0 < len(pattern) <= MOST_PATTERN_CHARS:
        raise ToolError(f"Call again with a pattern of 1 to {MOST_PATTERN_CHARS} characters.")
    try:
        return list(run_isolated(job, MOST_SECONDS, pattern=pattern, **arguments))
    except TooCostly:
        raise ToolError(
            "That pattern takes too much time or memory. Call again with a simpler one: "
            "no repeat inside a repeat, and no huge counts."
        ) from None
    except JobFailed as error:
        raise ToolError(
            f"That is not a valid regular expression: {one_line(str(error))}. Call again, with a "
            "backslash before each ( ) [ ] * + or ? that is meant literally."
        ) from None

"""The job: prompts, tools and right answers.

The server never runs a tool. It builds its answer from the results that it is sent, so a right
answer shows that this item's tools really ran.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks.workloads import Workload

SYSTEM_PROMPT = "You are a support agent. Look the ticket up with your tools, then sum it up."
ANSWER_WORDS = 40
_PROSE = (
    "The customer wrote in about an order that arrived late and in a damaged box, and would like "
    "either a new one sent this week or the full price paid back to the card that was used for it."
)


class WrongAnswer(Exception):
    pass


def _lookup_tool(name: str) -> Callable[[int], str]:
    def look_up(ticket: int) -> str:
        """Look up one fact about a support ticket.

        Args:
            ticket: The ticket's number.
        """
        return f"fact-{zlib.crc32(f'{name} {ticket}'.encode()):08x}"

    look_up.__name__ = look_up.__qualname__ = name
    return look_up


TOOLS = [_lookup_tool(f"look_up_{number:02}") for number in range(20)]
look_up_00 = TOOLS[0]  # for scripts, which name a tool as "module:function"


def prompt_for(ticket: int) -> str:
    return f"Sum up ticket {ticket}"


def ticket_in(prompt: str) -> int:
    return int(prompt.rpartition(" ")[2])


def tool_number(ticket: int, turn: int, offered: int) -> int:
    return (ticket + turn) % offered


def answer_from(ticket: int, results: Sequence[str]) -> str:
    return " ".join(["Ticket", f"{ticket}:", *results, *_PROSE.split()][:ANSWER_WORDS])


class Batch:
    """Hands out prompts, and sees that each gets its own right answer."""

    def __init__(self, workload: Workload, first_ticket: int = 0) -> None:
        self._workload = workload
        self._first_ticket = first_ticket
        self._unanswered: set[int] = set()
        self.answered = 0

    def prompts(self, positions: Iterable[int]) -> Iterator[str]:
        for position in positions:
            self._unanswered.add(position)
            yield prompt_for(self._first_ticket + position)

    def check(self, position: int, answer: object) -> None:
        ticket = self._first_ticket + position
        results = [
            TOOLS[tool_number(ticket, turn, self._workload.tools)](ticket)
            for turn in range(self._workload.turns - 1)
        ]
        if answer != (expected := answer_from(ticket, results)):
            raise WrongAnswer(f"Wrong answer for ticket {ticket}: {answer!r}, not {expected!r}")
        self._unanswered.remove(position)
        self.answered += 1

    def finish(self) -> int:
        if self._unanswered:
            raise WrongAnswer(f"{len(self._unanswered)} items got no answer")
        return self.answered

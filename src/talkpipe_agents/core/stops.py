"""Why an item ends."""

from enum import StrEnum, auto


class StopReason(StrEnum):
    """Each member equals its string, such as "end_turn"."""

    END_TURN = auto()
    LIMIT_TURNS = auto()
    LIMIT_TOOL_CALLS = auto()
    LIMIT_OUTPUT_TOKENS = auto()
    LIMIT_TOTAL_TOKENS = auto()

    BAD_ITEM = auto()
    TRUNCATED = auto()
    REFUSAL = auto()
    CONTEXT_OVERFLOW = auto()
    EMPTY_REPLY = auto()
    TOOL_CALL_AS_TEXT = auto()
    INVALID_OUTPUT = auto()
    ITEM_TIMEOUT = auto()
    TOOL_FAILED = auto()
    IN_DOUBT = auto()
    MEMBER_ERROR = auto()
    WORKER_DIED = auto()
    CANCELLED = auto()

    RATE_LIMITED = auto()
    SERVER_ERROR = auto()
    TIMEOUT = auto()
    INCOMPLETE_REPLY = auto()
    BAD_REQUEST = auto()
    MODEL_ERROR = auto()

    BAD_KEY = auto()
    NO_QUOTA = auto()
    NO_SERVER = auto()
    NO_MODEL = auto()
    BUDGET = auto()
    AWAITING_APPROVAL = auto()

    __repr__ = str.__repr__


# The parameter behind each cap.
CAPS = {
    StopReason.LIMIT_TURNS: "max_turns",
    StopReason.LIMIT_TOOL_CALLS: "max_tool_calls",
    StopReason.LIMIT_OUTPUT_TOKENS: "max_output_tokens",
    StopReason.LIMIT_TOTAL_TOKENS: "max_total_tokens",
}
TRANSIENT = frozenset(
    {
        StopReason.RATE_LIMITED,
        StopReason.SERVER_ERROR,
        StopReason.TIMEOUT,
        StopReason.INCOMPLETE_REPLY,
    }
)
PROVIDER_ERRORS = TRANSIENT | {StopReason.BAD_REQUEST, StopReason.MODEL_ERROR}
# These would hit every item, so they end the run whatever `on_error` says.
PROVIDER_DOWN = frozenset(
    {StopReason.BAD_KEY, StopReason.NO_QUOTA, StopReason.NO_SERVER, StopReason.NO_MODEL}
)
# An item that stops for one of these is left for a later run.
UNFINISHED = frozenset({StopReason.BUDGET, StopReason.AWAITING_APPROVAL})
# These say nothing about the item's own content, so many in a row mean that something is down.
OUTSIDE_CAUSES = PROVIDER_ERRORS | {
    *(StopReason.TOOL_FAILED, StopReason.IN_DOUBT, StopReason.ITEM_TIMEOUT, StopReason.WORKER_DIED)
}
ENDS_THE_RUN = PROVIDER_DOWN | {StopReason.BUDGET}


class Stop(Exception):
    """Ends an item early. The runner turns it into an `Outcome`; users never see it."""

    def __init__(self, reason: StopReason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    @property
    def is_cap(self) -> bool:
        return self.reason in CAPS

    @property
    def notice(self) -> str:
        return cap_notice(self.reason) if self.is_cap else f"[Stopped: {self.reason}.]"


def cap_notice(stop_reason: StopReason) -> str:
    """Stands in a conversation where a cap left a question with no answer."""
    return f"[No answer: the agent reached its {CAPS[stop_reason]} limit ({stop_reason}).]"

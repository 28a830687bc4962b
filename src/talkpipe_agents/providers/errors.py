"""Sorts what a provider can do wrong into the few kinds that we treat differently."""

import email.utils
import re
import time
from collections.abc import Mapping

from talkpipe_agents.core.reply import Usage
from talkpipe_agents.core.stops import TRANSIENT, Stop, StopReason
from talkpipe_agents.core.text import one_line

# A server that asks for a longer wait is out of quota, not busy.
_LONGEST_RETRY_AFTER = 600
_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit)|available context|max_model_len|too many tokens"
    r"|(prompt|input) is too long|exceeds? (the )?model maximum",
    re.I,
)
_NO_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit balance|billing_hard_limit|billing_error"
    r"|per[ _-]?day|daily (quota|limit)",
    re.I,
)
# Some providers say this of a limit that lasts a minute, too.
_SOME_QUOTA = re.compile(r"exceeded your current quota|usage limits?\b", re.I)
_FILTERED = re.compile(r"content_filter|content_policy|content management policy", re.I)
# A 403 that is about this item, and not about the key.
_FLAGGED = re.compile(r"(input|prompt|content|message) (was|has been) flagged", re.I)
_SOON = re.compile(r"per[ _-]?(minute|second)|retry in [\d.]+ ?(m?s|seconds?)\b", re.I)
_ERROR_TYPES = {
    "rate_limit": 429,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "invalid_request": 400,
    "invalid_prompt": 400,
}


class ModelError(Stop):
    """One try at a model call went wrong. `reason` becomes the item's `stop_reason`."""

    retry_after: float | None = None
    usage: Usage | None = None
    wait: float = 0
    """Seconds until the next try."""

    @property
    def transient(self) -> bool:
        return self.reason in TRANSIENT


class ErrorInReply(Exception):
    """A decoder found an error where the reply should be. The server's side classes it."""


def silent(seconds: float | None) -> ModelError:
    return ModelError(
        StopReason.TIMEOUT,
        f"The model was silent for {seconds or 0:g} s. Raise `timeout` if it is slow.",
    )


def incomplete(what: str) -> ModelError:
    return ModelError(
        StopReason.INCOMPLETE_REPLY, f"The model's reply did not arrive whole: {what}."
    )


def classify(
    status: int | None,
    detail: str,
    server: str,
    headers: Mapping[str, str] | None = None,
    key_variable: str = "the API key",
    no_model_fix: str = "Check `model` and the base URL.",
) -> ModelError:
    """`status` is None for an error that arrived inside a stream."""
    said = f"{server} answered{f' {status}' if status else ''}: {one_line(detail, 400)}"
    status = status or next((code for kind, code in _ERROR_TYPES.items() if kind in detail), 500)
    retry_after = _retry_after(headers or {})
    is_spent = _NO_QUOTA.search(detail) or (_SOME_QUOTA.search(detail) and not _SOON.search(detail))
    if status in (400, 403) and _FLAGGED.search(detail):
        fault = ModelError(StopReason.REFUSAL, f"{said}.")
    elif status in (401, 403):
        fault = ModelError(StopReason.BAD_KEY, f"{said}. Check {key_variable} and what it may use.")
    elif status == 402 or is_spent or (retry_after or 0) > _LONGEST_RETRY_AFTER:
        fault = ModelError(StopReason.NO_QUOTA, f"{said}. Add quota, or wait for it to reset.")
    elif status == 429:
        fault = ModelError(
            StopReason.RATE_LIMITED, f"{said}. Set `requests_per_minute` to stay under it."
        )
    elif status == 413 or _OVERFLOW.search(detail):
        fault = overflow(said)
    elif status == 404:
        fault = ModelError(StopReason.NO_MODEL, f"{said}. {no_model_fix}")
    elif status >= 500 or status in (408, 409):
        fault = ModelError(StopReason.SERVER_ERROR, f"{said}.")
    elif _FILTERED.search(detail):
        fault = ModelError(StopReason.REFUSAL, f"{said}.")
    else:
        fault = ModelError(StopReason.BAD_REQUEST, f"{said}. Check `model` and `model_params`.")
    fault.retry_after = retry_after
    return fault


def overflow(detail: str) -> ModelError:
    return ModelError(
        StopReason.CONTEXT_OVERFLOW,
        f"The prompt does not fit the model's context window ({detail}). Send less, lower "
        "`max_tool_result_chars`, or use a model with a larger window.",
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) / per_second
        if date := email.utils.parsedate_tz(value):
            return max(0.0, email.utils.mktime_tz(date) - time.time())
    return None

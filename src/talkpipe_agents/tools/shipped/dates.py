"""The clock and the calendar."""

import contextlib
import datetime
import re
import zoneinfo
from functools import cache

from talkpipe_agents.core.errors import ToolError
from talkpipe_agents.core.text import one_line

_OFFSET = re.compile(r"(?:utc|gmt)?_?([+-])([01]?[0-9])(?::?([0-5][0-9]))?")
_MOST_DATE_CHARS = 60
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "now": 0, "tomorrow": 1}


def current_time(timezone: str = "UTC") -> str:
    """Get the current date, time and weekday.

    Args:
        timezone: Such as UTC, Europe/Paris or America/New_York.
    """
    name, zone = _zone(timezone)
    now = datetime.datetime.now(datetime.UTC).astimezone(zone)
    return f"{now.isoformat(timespec='seconds')} ({now:%A}, {name})"


def days_between(start: str, end: str) -> int:
    """Count the days from one date to another. The count is negative if end comes first.

    Args:
        start: A date such as 2024-03-01, or today.
        end: A date such as 2024-12-25, or today.
    """
    return (_date(end) - _date(start)).days


def _zone(written: str) -> tuple[str, datetime.tzinfo | None]:
    key = written.strip().lower().replace(" ", "_") or "utc"
    if key == "local":
        return "local time", None
    if offset := _OFFSET.fullmatch(key):
        size = datetime.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        zone = datetime.timezone(-size if offset[1] == "-" else size)
        return str(zone), zone
    names = _zone_names()
    cities = [name for lower, name in names.items() if lower.endswith(f"/{key}")]
    found = [names[key]] if key in names else cities
    now = datetime.datetime.now(datetime.UTC)
    # Some cities are listed twice, such as Istanbul. That is no doubt while the clocks agree.
    if len({now.astimezone(zoneinfo.ZoneInfo(name)).utcoffset() for name in found}) != 1:
        raise ToolError(
            f"Unknown timezone '{one_line(written, 60)}'. Call again with a name such as UTC, "
            "Europe/Paris or America/Los_Angeles, or an offset such as UTC+2."
        )
    return found[0], zoneinfo.ZoneInfo(found[0])


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(zoneinfo.available_timezones())}


def _date(written: str) -> datetime.date:
    text = written.strip()[:_MOST_DATE_CHARS]
    if text.lower() in _DAYS_FROM_TODAY:
        today = datetime.datetime.now(datetime.UTC).date()
        return today + datetime.timedelta(days=_DAYS_FROM_TODAY[text.lower()])
    with contextlib.suppress(ValueError):
        # Leaves out the bracket that current_time adds.
        return datetime.datetime.fromisoformat(text.partition(" (")[0]).date()
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b|^\w+day\b|[-/.,]", " ", text.lower()).split()
    readings = set()
    for date_format in _DATE_FORMATS:
        with contextlib.suppress(ValueError):
            readings.add(datetime.datetime.strptime(" ".join(words), date_format).date())
    if len(readings) == 1:
        return readings.pop()
    problem = f"could be {' or '.join(sorted(map(str, readings)))}" if readings else "is not a date"
    raise ToolError(f"'{one_line(text)}' {problem}. Call again with the form YYYY-MM-DD.")

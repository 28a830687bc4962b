"""Sorts the items' costs or times into bars of a round width."""

import bisect
import itertools
import math
from collections.abc import Callable
from typing import Any

from talkpipe_agents.cli.report.summary import percentile

_MOST_BARS = 24


def bars(ordered: list[float], unit: Callable[[float], str]) -> list[dict[str, Any]]:
    """The top hundredth may share a last, open bar, so that one outlier flattens nothing."""
    if not ordered:
        return []
    top = percentile(ordered, 99) or ordered[-1]
    if not top:
        return [{"from": unit(0), "range": unit(0), "count": len(ordered)}]
    width = _round_up(top / _MOST_BARS)
    edges = [width * index for index in range(int(top / width) + 2)]
    found = []
    for low, high in itertools.pairwise([*edges, math.inf]):
        count = bisect.bisect_left(ordered, high) - bisect.bisect_left(ordered, low)
        if high < math.inf:
            found.append(
                {"from": unit(low), "range": f"{unit(low)} to {unit(high)}", "count": count}
            )
        elif count:
            found.append({"from": f"{unit(low)}+", "range": f"{unit(low)} or more", "count": count})
    return found


def _round_up(width: float) -> float:
    power = 10.0 ** math.floor(math.log10(width))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= width)

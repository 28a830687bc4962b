"""Draws the throughput chart. This runs in the peers' environment, which has matplotlib."""

import json
import math
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.contenders import CONTENDERS, FLOOR, OURS
from benchmarks.workloads import PROTOCOLS, WORKLOADS

_COLOURS = {OURS: "#1f6feb", FLOOR: "#e1e4e8"}
_PEER_COLOUR, _QUIET = "#8c959f", "#57606a"
# A fixed salt and no date, so that the same figures give the same file.
_STYLE = {"font.size": 10, "svg.hashsalt": "throughput"}


def draw(figures_path: str, chart_path: str) -> None:
    figures = json.loads(Path(figures_path).read_text())
    tables = [table for table in figures["tables"] if table["workload"] == "throughput"]
    if not tables:
        raise SystemExit(f"The chart is of the throughput workload, which {figures_path} lacks.")
    work, machine = WORKLOADS["throughput"], figures["machine"]
    longest = max(row.get("items_per_second", 0) for table in tables for row in table["rows"])
    panel_rows = math.ceil(len(tables) / 2)
    with rc_context(_STYLE):
        figure = Figure(figsize=(10, 0.9 + 2.6 * panel_rows), layout="constrained")
        figure.get_layout_engine().set(h_pad=0.1, w_pad=0.15, hspace=0.04)
        for number, table in enumerate(tables, 1):
            _draw_panel(figure.add_subplot(panel_rows, min(2, len(tables)), number), table, longest)
        figure.suptitle("Items per second in one process (more is better)", size=14, weight="bold")
        figure.supxlabel(
            f"Each item is a model call, a tool call and a model call. {work.in_flight} in flight, "
            f"{1000 * work.seconds_per_call:.0f} ms a model call. Bare HTTP has no agent library.\n"
            f"{machine['processor']}, {machine['cores']} cores, Python {machine['python']}, "
            f"{machine['date']}",
            size=9,
            color=_QUIET,
        )
        Path(chart_path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(chart_path, metadata={"Date": None})


def _draw_panel(axes: Axes, table: dict, longest: float) -> None:
    rows = sorted(
        table["rows"], key=lambda row: (row["contender"] != FLOOR, row.get("items_per_second", 0))
    )
    bars = axes.barh(
        [CONTENDERS[row["contender"]].title for row in rows],
        [row.get("items_per_second", 0) for row in rows],
        color=[_COLOURS.get(row["contender"], _PEER_COLOUR) for row in rows],
        height=0.7,
    )
    labels = axes.bar_label(bars, [_label(row, table["lead"]) for row in rows], padding=4)
    for row, label, name in zip(rows, labels, axes.get_yticklabels(), strict=True):
        for text in (label, name):
            text.set(**({"weight": "bold"} if row["contender"] == OURS else {"color": _QUIET}))
    axes.set_title(PROTOCOLS[table["protocol"]].title, loc="left", size=11, weight="bold")
    axes.set(xlim=(0, 1.15 * longest), xticks=[])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _label(row: dict, lead: dict | None) -> str:
    if "note" in row:
        return row["note"].partition(":")[0]
    rate = f"{row['items_per_second']:,.0f}"
    if row["contender"] == OURS and lead:
        return f"{rate}  ({lead['items_per_second']['ratio']:.1f}x best peer)"
    return rate

"""Prints figures as Markdown tables, ready to paste into the docs."""

from benchmarks.contenders import CONTENDERS

_HEADINGS = {
    "items_per_second": "items/s",
    "cpu_ms_per_item": "CPU ms/item",
    "peak_mb": "peak MB",
    "resident_mb": "resident MB",
    "calls_per_item": "calls/item",
    "streamed_share": "streamed",
    "server_busy_share": "server busy",
}
_ONLY_IN_JSON = {"runs", "failed"}


def render(table: dict) -> str:
    keys = dict.fromkeys(key for row in table["rows"] for key in row if key not in _ONLY_IN_JSON)
    columns = sorted(keys, key=lambda key: key == "note")
    cells = [[_heading(key) for key in columns]]
    cells += [[_cell(key, row.get(key, "")) for key in columns] for row in table["rows"]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    title = " on ".join(table[key] for key in ("workload", "protocol") if key in table)
    lines = [f"## {title}", ""]
    lines += ["| " + " | ".join(map(str.rjust, row, widths)) + " |" for row in cells]
    if table.get("lead"):
        ratios = (
            f"{_heading(figure)} {lead['ratio']:.2f}x ({CONTENDERS[lead['peer']].title})"
            for figure, lead in table["lead"].items()
        )
        lines += ["", f"Against the best peer (over 1 is ahead): {', '.join(ratios)}"]
    return "\n".join(lines) + "\n"


def _heading(key: str) -> str:
    return _HEADINGS.get(key, key.replace("_", " "))


def _cell(key: str, value: object) -> str:
    if isinstance(value, str):
        return CONTENDERS[value].title if key == "contender" else value
    if key.endswith("_share"):
        return f"{value:.0%}"
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.2f}"

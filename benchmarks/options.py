"""The command line."""

import argparse
import json
import shlex
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.processes import ROOT
from benchmarks.solo import SOLO_WORKLOADS
from benchmarks.workloads import PROTOCOLS, WORKLOADS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Measure talkpipe-agents beside other agent libraries."
    )
    add = parser.add_argument
    add(
        "-w",
        "--workloads",
        nargs="+",
        choices=[*WORKLOADS, *SOLO_WORKLOADS],
        default=list(WORKLOADS),
        help=f"default: {' '.join(WORKLOADS)}",
    )
    add("-p", "--protocols", nargs="+", choices=PROTOCOLS, help="default: each workload's own")
    add("-c", "--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add("--seconds", type=float, default=6, help="feed items for this long (default: 6)")
    add("--items", type=_count, help="feed this many items, however long they take")
    add("--repeats", type=_count, help="give the median of this many runs")
    add(
        "--set",
        dest="our_parameters",
        metavar="NAME=VALUE",
        type=_parameter,
        action="append",
        default=[],
        help="one more LLMAgent parameter; the value is JSON or plain text",
    )
    add("--profile", metavar="FOLDER", type=Path, help="save a cProfile of each timed part here")
    add(
        "--under",
        metavar="COMMAND",
        type=shlex.split,
        default=[],
        help="start each measured process through this, e.g. 'py-spy record -o flame.svg --'",
    )
    add(
        "--json",
        type=Path,
        default=ROOT / "build" / "benchmarks.json",
        help="where the figures go (default: build/benchmarks.json)",
    )
    add(
        "--chart",
        nargs="?",
        type=Path,
        const=ROOT / "docs" / "images" / "throughput.svg",
        help="draw the chart, as SVG or PNG (default: docs/images/throughput.svg)",
    )
    add("--reuse", action="store_true", help="measure nothing: show the figures saved in --json")
    options = parser.parse_args()
    options.our_parameters = dict(options.our_parameters)
    return options


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parameter(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value

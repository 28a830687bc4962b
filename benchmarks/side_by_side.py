"""Runs the contenders in turn on one workload, and compares them."""

import statistics
import sys
from argparse import Namespace
from collections.abc import Iterator

from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.peers_environment import peers_python
from benchmarks.processes import RunFailed, call_in_fresh_process
from benchmarks.server import ModelServer
from benchmarks.workloads import WORKLOADS


def run(workload: str, options: Namespace) -> Iterator[dict]:
    for protocol in options.protocols or WORKLOADS[workload].default_protocols:
        rows = {
            name: {"contender": name, "runs": []}
            if protocol in CONTENDERS[name].protocols
            else {"contender": name, "note": "n/a"}
            for name in options.contenders
        }
        # Round by round, so that a drift in the machine's speed falls on all alike.
        for _ in range(options.repeats or 1):
            for name, row in rows.items():
                if "note" not in row:
                    try:
                        row["runs"].append(_measure(name, workload, protocol, options))
                    except RunFailed as failure:
                        row |= {"note": f"failed: {failure}", "failed": True}
        summed_up = [row if "note" in row else row | _medians(row["runs"]) for row in rows.values()]
        yield {"protocol": protocol, "rows": summed_up, "lead": _lead(summed_up)}


def _measure(contender: str, workload: str, protocol: str, options: Namespace) -> dict:
    python = peers_python() if CONTENDERS[contender].is_peer else sys.executable
    profile_path = None
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)
        profile_path = str(options.profile.resolve() / f"{workload}-{protocol}-{contender}.prof")
    with ModelServer(WORKLOADS[workload]) as server:
        return call_in_fresh_process(
            [*options.under, python],
            "benchmarks.measure:measure",
            server.client_environment(),
            contender=contender,
            workload=workload,
            protocol=protocol,
            seconds=options.seconds,
            items=options.items,
            our_parameters=options.our_parameters,
            profile_path=profile_path,
        )


def _medians(runs: list[dict]) -> dict:
    return {figure: statistics.median(each[figure] for each in runs) for figure in runs[0]}


def _lead(rows: list[dict]) -> dict | None:
    """Our ratio to the best peer on each figure. Above 1, we are ahead."""
    measured = {row["contender"]: row for row in rows if "note" not in row}
    peers = [row for name, row in measured.items() if CONTENDERS[name].is_peer]
    if OURS not in measured or not peers:
        return None

    def over_best_peer(figure: str, more_is_better: bool) -> dict:
        best = (max if more_is_better else min)(peers, key=lambda row: row[figure])
        ratio = measured[OURS][figure] / best[figure]
        return {"peer": best["contender"], "ratio": ratio if more_is_better else 1 / ratio}

    return {
        "items_per_second": over_best_peer("items_per_second", True),
        "cpu_ms_per_item": over_best_peer("cpu_ms_per_item", False),
        "peak_mb": over_best_peer("peak_mb", False),
    }

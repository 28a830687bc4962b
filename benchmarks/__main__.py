"""`python -m benchmarks`: measure, print, save and draw."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator

from benchmarks import side_by_side
from benchmarks.contenders import CONTENDERS
from benchmarks.options import parse_options
from benchmarks.peers_environment import peers_python
from benchmarks.processes import RunFailed, call_in_fresh_process
from benchmarks.provenance import describe_machine, installed_versions
from benchmarks.solo import SOLO_WORKLOADS
from benchmarks.tables import render
from benchmarks.workloads import WORKLOADS


def main() -> None:
    options = parse_options()
    tables = json.loads(options.json.read_text())["tables"] if options.reuse else _measure(options)
    failed = False
    for table in tables:
        print(render(table), flush=True)
        failed |= any(row.get("failed") for row in table["rows"])
    if failed:
        raise RunFailed("A contender failed. Its error is above.")
    if options.chart:
        call_in_fresh_process(
            [peers_python()],
            "benchmarks.chart:draw",
            None,
            figures_path=str(options.json.resolve()),
            chart_path=str(options.chart.resolve()),
        )


def _measure(options: Namespace) -> Iterator[dict]:
    figures = {
        "machine": describe_machine(),
        "our_parameters": options.our_parameters,
        "profiled": bool(options.profile or options.under),
        "tables": [],
        "versions": _versions(options),
    }
    options.json.parent.mkdir(parents=True, exist_ok=True)
    for name in options.workloads:
        run_alone = SOLO_WORKLOADS.get(name)
        for table in run_alone(options) if run_alone else side_by_side.run(name, options):
            figures["tables"].append({"workload": name, **table})
            # After each table, so that an interrupted run keeps what it has.
            options.json.write_text(json.dumps(figures, indent=1) + "\n")
            yield figures["tables"][-1]


def _versions(options: Namespace) -> dict:
    versions = {"ours": installed_versions()}
    compared = any(name in WORKLOADS for name in options.workloads)
    if compared and any(CONTENDERS[name].is_peer for name in options.contenders):
        function = "benchmarks.provenance:installed_versions"
        versions["peers"] = call_in_fresh_process([peers_python()], function, None)
    return versions


if __name__ == "__main__":
    try:
        main()
    except RunFailed as failure:
        sys.exit(str(failure))

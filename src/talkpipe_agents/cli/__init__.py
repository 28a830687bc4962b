"""The `talkpipe-agents` command. It does only what `chatterlang_script` cannot."""

import argparse
import importlib
import re
import sys
from collections.abc import Sequence

from talkpipe_agents.core.errors import AgentError


def _ids(text: str) -> range:
    if not (ends := re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?,?", text)) or not (
        ids := range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is no ID, and no range such as 3-7")
    return ids


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="talkpipe-agents", description="Review agent steps.")
    commands = parser.add_subparsers(dest="command", required=True)

    explain = commands.add_parser("explain", help="what a script's agents can reach and spend")
    explain.add_argument("script", help="a file, a config key or the script itself")
    explain.add_argument(
        "--load-module",
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file that registers tools",
    )

    report = commands.add_parser("report", help="a journal's totals, failures and cost")
    report.add_argument("journal")
    report.add_argument("-o", "--output", metavar="PAGE.html", help="also write a web page")

    review = commands.add_parser("review", help="list and decide the calls that wait for a person")
    review.add_argument("journal")
    for decision, meaning in (
        ("approve", "run these calls; an ID may be a range such as 3-7"),
        ("deny", "do not run these calls"),
        ("undo", "take back the decisions on these calls, if no run has acted on them"),
    ):
        review.add_argument(
            f"--{decision}",
            action="extend",
            nargs="+",
            type=_ids,
            default=[],
            metavar="ID",
            help=meaning,
        )
    review.add_argument(
        "--approve-all",
        action="store_true",
        help="approve every other waiting call, but no repeat and none that is in doubt",
    )
    review.add_argument(
        "--tool", metavar="NAME", help="list and decide only the calls of this tool"
    )

    for command in (explain, report, review):
        command.add_argument("--json", action="store_true", help="print JSON")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        # Each command is a module with a `run`, imported only when it is wanted.
        importlib.import_module(f"{__name__}.{options.command}").run(options)
    except AgentError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as after `| head`
        sys.stderr.close()
    return 0

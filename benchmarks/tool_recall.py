"""How often tool search offers the right tool, and how long a search takes.

python -m benchmarks.tool_recall FOLDER

The folder holds tools.json, a list of {name, description}, and queries.jsonl, of {query, tool}.
"""

import json
import sys
import time
from pathlib import Path

from talkpipe_agents.tools.search import ToolIndex

OFFERED = 10


def main(folder):
    tools = json.loads((folder / "tools.json").read_text())
    specs = [{**tool, "inputSchema": {"json": tool.get("parameters", {})}} for tool in tools]
    cases = [json.loads(line) for line in (folder / "queries.jsonl").read_text().splitlines()]
    for method in ("keyword", "hybrid"):
        index = ToolIndex(specs, hybrid=method == "hybrid")
        started = time.perf_counter()
        found = sum(case["tool"] in index.best(case["query"], OFFERED) for case in cases)
        each = (time.perf_counter() - started) / len(cases)
        print(f"{method}: recall@{OFFERED} {found / len(cases):.1%}, {each * 1000:.2f} ms a search")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

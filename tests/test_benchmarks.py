"""The benchmark still runs, and still checks its answers. Nothing here is timed."""

import json

import pytest
from support import ROOT, WIRE_SOURCES


@pytest.fixture
def benchmark_with(command, tmp_path):
    def run(arguments):
        saved = tmp_path / "figures.json"
        done = command("python", "-m", "benchmarks", "--json", saved, *arguments.split(), cwd=ROOT)
        assert saved.exists(), done.stderr
        return done, json.loads(saved.read_text())["tables"]

    return run


def test_ours_and_the_floor_answer_on_every_protocol(benchmark_with):
    protocols = " ".join(WIRE_SOURCES)
    done, tables = benchmark_with(f"-w many-tools -p {protocols} -c ours floor --items 3")
    assert done.returncode == 0, done.stderr
    assert [table["protocol"] for table in tables] == WIRE_SOURCES
    for table in tables:
        counts = [(row["contender"], row["items"], row["calls_per_item"]) for row in table["rows"]]
        assert counts == [("ours", 3, 6), ("floor", 3, 6)]
    assert "items/s" in done.stdout


def test_a_wrong_answer_fails_the_run_and_gets_no_figures(benchmark_with):
    # A clipped tool result gives an answer that is fluent, on topic and wrong.
    done, [table] = benchmark_with("-w instant -c ours --items 3 --set max_tool_result_chars=8")
    assert done.returncode == 1
    assert "Wrong answer for ticket 0: 'Ticket 0:" in done.stderr
    [row] = table["rows"]
    assert row["failed"]
    assert "items_per_second" not in row

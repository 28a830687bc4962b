"""What is in the file: earlier formats, attachments, runs, and where it can be opened."""

import base64
import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import format_1_steps as steps
import pytest
from model_server import Say
from support import DATA

from talkpipe_agents import AgentChat, ApprovalError, LLMAgent, SetupError
from talkpipe_agents.cli import main


@pytest.fixture
def old(server):
    shutil.copy(DATA / "journal-format-1-mixed.db", "run.db")
    server.respond = steps.respond
    steps.refunds.clear()


def rows(query):
    with contextlib.closing(sqlite3.connect("run.db")) as journal:
        return journal.execute(query).fetchall()


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main([*arguments, "run.db", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def finished_items(**settings):
    return [
        list(steps.step("plain", **settings)(["a", "b", "a"])),
        list(steps.lead(**settings)(["whole"])),
        list(steps.step("talk", multi_turn=True, tools=[], **settings)(["x", "y"])),
    ]


FINISHED = [
    ["a: refunded", "b: refunded", "a: refunded"],
    ["whole: whole: refunded"],
    ["x: ", "y: "],
]


def test_no_finished_item_of_format_1_is_asked_again(old, server):
    for _ in range(2):  # as it is migrated, and afterwards
        assert finished_items() == FINISHED
        assert list(steps.bound()({"q": "same", "id": n} for n in "21")) == ["ok", "ok"]
        assert steps.team().run("t").value["left"] == "t: refunded"
    assert (server.requests, steps.refunds, rows("PRAGMA user_version")) == ([], {}, [(2,)])


def test_calls_of_format_1_keep_their_state(old, capsys):
    before = printed(capsys, "review")
    assert [(c["state"], c["prompt"]) for c in before] == [
        ("waiting", "waits"),
        ("in_doubt", "doubt"),
    ]
    with pytest.raises(ApprovalError):
        steps.step("plain").run("waits")
    assert steps.step("plain").run("doubt").stop_reason == "in_doubt"
    assert steps.step("plain").run("approved").value == "approved: refunded"
    assert steps.step("plain").run("denied").denied == 1
    assert (printed(capsys, "review"), steps.refunds) == (before, {"approved": 1})


def test_half_done_items_of_format_1_go_on(old, server):
    assert steps.step("plain").run("capped").value == "capped: refunded"
    assert steps.lead().run("paused").value == "paused: paused: refunded"
    for source in ("anthropic", "openai"):
        assert steps.step(source, source).run("half").value == "half: refunded"
        assert '"signed"' in json.dumps(server.requests[-1].body)
    assert list(steps.step("talk", multi_turn=True, tools=[])("xyz"))[-1] == "z: "
    assert (server.requests[-1].questions, steps.refunds) == (["x", "y", "z"], {})


def test_reading_format_1_leaves_the_file_as_it_is(old, capsys):
    before = Path("run.db").read_bytes()
    assert finished_items(replay=True) == FINISHED
    report = {step["name"]: step for step in printed(capsys, "report")["steps"]}
    assert (report["plain"]["items"], report["plain"]["tokens"]) == (8, 11_000)
    assert main(["report", "run.db", "-o", "page.html"]) == 0
    assert "Let me see." in Path("page.html").read_text()
    assert Path("run.db").read_bytes() == before


# Root may write anywhere, so the reader gives that up, once it has imported what it needs.
READER = """
import os
from talkpipe_agents import LLMAgent
from talkpipe_agents.cli import main, report, review
import talkpipe_agents.batch.resuming
step = LLMAgent("m", "ollama", journal="shared/run.db", replay=True)
if os.geteuid() == 0:
    os.setuid(65534)
assert not os.access("shared", os.W_OK)
print(step.run("a").value, main(["report", "shared/run.db"]), main(["review", "shared/run.db"]))
"""


@pytest.mark.parametrize("is_still_open", [False, True])
def test_replay_report_and_review_work_in_a_read_only_folder(server, is_still_open):
    server.respond = lambda seen: "answer"
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        (shared := Path(folder, "shared")).mkdir()
        outputs = LLMAgent("m", "ollama", journal="run.db")(["a", "b"])
        next(outputs) if is_still_open else list(outputs)
        for file in Path().glob("run.db*"):
            subprocess.run(["install", "-m", "444", file, shared], check=True)
        shared.chmod(0o555)
        done = subprocess.run([sys.executable, "-c", READER], cwd=folder, capture_output=True)
        shared.chmod(0o755)
    assert done.stdout.endswith(b"answer 0 0\n"), done.stderr


def test_too_old_a_sqlite_is_named(server, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(SetupError, match=r"needs SQLite 3\.34 or later.*3\.31\.1"):
        LLMAgent("m", "ollama", journal="run.db").run("a")
    with pytest.raises(SetupError, match=r"SQLite 3\.34"):
        AgentChat("m", "ollama", memory="chats.db").ask("a")


def test_binary_content_is_stored_once_and_comes_back(server):
    hidden = {"type": "redacted_thinking", "data": base64.b64encode(b"\xff\x00 thought").decode()}
    server.respond = lambda seen: Say("ok", extra_blocks=[hidden])
    for items in ("ab", "abc"):
        list(LLMAgent("m", "anthropic", journal="run.db", multi_turn=True)(list(items)))
    assert rows("SELECT data FROM attachments") == [(b"\xff\x00 thought",)]
    assert [m["content"][0] for m in server.requests[-1].body["messages"][1::2]] == [hidden] * 2


def test_each_item_belongs_to_the_last_run_that_met_it(server):
    server.respond = lambda seen: "ok"
    for items in ("abc", "cd"):
        list(LLMAgent("m", "ollama", journal="run.db")(list(items)))
    assert rows("SELECT run, position FROM items ORDER BY id") == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert rows("SELECT ended_at >= started_at FROM runs") == [(1,), (1,)]


def test_the_journal_has_the_outcome_that_the_run_gave(server, capsys):
    server.respond = steps.respond
    assert steps.step("s", max_turns=1, on_limit="fail").run("a").failed
    assert printed(capsys, "report")["steps"][0]["states"]["failed"] == 1

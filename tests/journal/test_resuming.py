"""Resume and replay."""

import json
import random
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
import talkpipe
from model_server import Say, call
from pydantic import BaseModel
from support import DATA, KEY
from talkpipe.chatterlang.compiler import CompileError

from talkpipe_agents import (
    BudgetError,
    ItemError,
    LLMAgent,
    ReplayError,
    SetupError,
    StoreError,
    Team,
)
from talkpipe_agents.cli import main


def refund_then_answer(seen):
    question = seen.questions[-1]
    return f"{question}: {seen.results[-1]}" if seen.results else call("refund", order=question)


@pytest.fixture
def refunds():
    return Counter()


@pytest.fixture
def agent(server, refunds):
    def refund(order: str):
        refunds[order] += 1
        return "refunded"

    server.respond = refund_then_answer
    return lambda **more: LLMAgent(
        **{"model": "m", "source": "ollama", "tools": [refund], "journal": "run.db", **more}
    )


def undecided(capsys):
    capsys.readouterr()
    assert main(["review", "run.db", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_finished_items_cost_nothing_whatever_their_position(agent, server, refunds, tmp_path):
    list(agent()(["a", "b", "a"]))
    step = agent(concurrency=4, max_turns=20)
    assert list(step(["c", "a", "a", "b", "a"])) == [f"{q}: refunded" for q in "caaba"]
    assert (refunds, len(server.requests)) == ({"a": 3, "b": 1, "c": 1}, 10)
    assert stat.S_IMODE((tmp_path / "run.db").stat().st_mode) == 0o600


def test_a_moved_csv_with_a_new_line_is_the_same_items(agent, server, tmp_path):
    server.respond = lambda seen: "ok"
    for name, rows in (("one.csv", "1,x\n2,y\n"), ("two.csv", "0,w\n1,x\n2,y\n")):
        (tmp_path / name).write_text(f"n,body\n{rows}")
        list(agent()(talkpipe.compile(f'INPUT FROM "{name}" | readcsv')()))
    assert len(server.requests) == 3


def test_bound_values_tell_items_apart(agent, server, refunds):
    server.respond = lambda seen: "ok" if seen.results else call("refund")
    for orders in ("ab", "bc"):
        list(agent(field="q", bind={"refund.order": "id"})({"q": "same", "id": o} for o in orders))
    assert refunds == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("fault", [Say(status=400), Say(""), Say("cut", finish="length")])
def test_a_failed_item_goes_on_without_repeating_its_write(agent, server, refunds, fault):
    server.respond = lambda seen: fault if seen.results else refund_then_answer(seen)
    assert agent().run("a").failed
    server.respond = refund_then_answer
    assert (agent().run("a").value, refunds) == ("a: refunded", {"a": 1})


def test_a_capped_item_goes_on_once_the_cap_is_raised(agent, server, refunds):
    server.respond = lambda seen: (
        "done" if seen.results else Say(calls=[("refund", {"order": o}) for o in "xyz"])
    )
    for _ in range(2):
        assert agent(max_tool_calls=2).run("a").stop_reason == "limit_tool_calls"
    assert len(server.requests) == 1
    outcome = agent().run("a")
    assert (outcome.value, outcome.turns, outcome.tool_calls) == ("done", 2, 3)
    assert (refunds, len(server.requests)) == (dict.fromkeys("xyz", 1), 2)


def test_a_budget_counts_earlier_tries(agent, server, refunds):
    items = list("abcdefgh")
    for _ in range(2):
        with pytest.raises(BudgetError):
            list(agent(budget_tokens=170, concurrency=4)(items))
        assert len(server.requests) == 5
    assert len(list(agent(budget_tokens=1000)(items))) == 8
    assert (len(server.requests), refunds) == (16, dict.fromkeys(items, 1))


def test_the_notepad_is_rebuilt(agent, server):
    server.plan(call("save_note", note="tea"), Say(status=400), call("read_notes"), "ok")
    server.respond = lambda seen: server.planned.popleft()
    assert [agent(tools=["notepad"]).run("q").failed for _ in range(2)] == [True, False]
    assert server.requests[-1].results[-1].count("tea") == 1


def test_a_conversation_resumes(agent, server):
    server.respond = lambda seen: "+".join(seen.questions)
    list(agent(multi_turn=True)("ab"))
    assert list(agent(multi_turn=True)("abc")) == ["a", "a+b", "a+b+c"]
    assert list(agent(multi_turn=True)("xb")) == ["x", "x+b"]
    assert len(server.requests) == 5


def other_refund(order: str, amount: int = 0):
    return "refunded"


other_refund.__name__ = "refund"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": "other"}, r"model \(from m to other\)"),
        ({"temperature": 1}, "temperature"),
        ({"model_params": {"seed": 1}}, "model_params"),
        ({"system_prompt": "New."}, "system_prompt"),
        ({"tools": [other_refund]}, r"tools \(refund\)"),
        ({"output_format": {"type": "integer"}}, "output_format"),
    ],
)
def test_a_change_redoes_only_what_has_not_written(agent, server, refunds, caplog, change, named):
    server.respond = lambda seen: "1"
    agent().run("a"), agent(**change).run("a"), agent().run("a")
    assert len(server.requests) == 2
    server.respond = lambda seen: "2" if seen.results else refund_then_answer(seen)
    agent().run("b")
    assert (agent(**change).run("b").text, refunds, len(server.requests)) == ("2", {"b": 1}, 4)
    assert re.search(f"has changed: {named}", caplog.text)
    with pytest.raises(ReplayError, match=named):
        agent(**change, replay=True, name=None, journal=recorded_alone(agent)).run("b")


def recorded_alone(agent):
    agent(journal="alone.db").run("b")
    return "alone.db"


class Verdict(BaseModel):
    fine: bool


def test_replay_needs_no_model_key_or_tool(agent, server, refunds, monkeypatch):
    server.respond = lambda seen: '{"fine": true}' if seen.results else call("refund", order="o")
    settings = {"source": "openai", "output_format": Verdict}
    recorded = agent(**settings).run("a")
    server.stop()
    monkeypatch.delenv("OPENAI_API_KEY")
    assert agent(**settings, replay=True).run("a") == recorded
    assert (recorded.value, refunds) == (Verdict(fine=True), {"o": 1})
    for items, message in [
        (["b"], r"Item 1 \('b'\) is not in the journal"),
        (["a", "a"], "Item 2 .*more often"),
    ]:
        with pytest.raises(ReplayError, match=message):
            list(agent(**settings, replay=True, on_error="skip")(items))


def test_steps_share_a_file_by_name(agent, server):
    server.respond = lambda seen: seen.questions[0] + "!"
    for _ in range(2):
        assert list((agent(name="one") | Team([agent(name="two")]))(["a"])) == [{"two": "a!!"}]
    assert len(server.requests) == 2
    step = 'llmAgent[source="ollama", model="m", journal="run.db"]'
    with pytest.raises(CompileError, match="its own `name`"):
        talkpipe.compile(f"| {step}; | {step}")


def test_a_second_run_of_the_same_step_is_refused(agent):
    first = agent()("ab")
    next(first)
    with pytest.raises(StoreError, match="Another run is using"):
        agent().run("c")
    assert list(first) == ["b: refunded"]
    assert not agent().run("c").failed


def test_files_that_are_not_for_us_are_left_alone(agent, tmp_path):
    agent(journal="newer.db").run("a")
    newer = sqlite3.connect("newer.db")
    newer.execute("PRAGMA user_version = 99")
    newer.close()
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    for name, message in [
        ("t.csv", "not a talkpipe-agents journal"),
        ("newer.db", "newer release"),
    ]:
        before = (tmp_path / name).read_bytes()
        with pytest.raises(SetupError, match=message):
            agent(journal=name).run("a")
        assert (tmp_path / name).read_bytes() == before


def test_no_credential_is_stored(agent, server, tmp_path):
    server.respond = lambda seen: Say(status=400, error=f"bad header {KEY}")
    agent(source="openai", model_params={"extra_headers": {"X-Api-Key": "hunter2hunter2"}}).run("a")
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("run.db*"))
    assert b"bad header" in stored and KEY.encode() not in stored and b"hunter2" not in stored


@pytest.mark.parametrize(
    ("decision", "runs", "told"), [("--approve", 2, "refunded"), ("--deny", 1, "not repeated")]
)
def test_a_write_that_timed_out_is_in_doubt_until_decided(
    agent, clock, capsys, decision, runs, told
):
    release, started = threading.Event(), []

    def refund(order: str):
        started.append(order)
        if not release.is_set():
            clock.advance(61)
        release.wait()
        return "refunded"

    for _ in range(2):
        with pytest.raises(ItemError, match="in_doubt"):
            list(agent(tools=[refund])(["a"]))
    release.set()
    main(["review", "run.db", "--approve-all"])
    (doubt,) = undecided(capsys)
    assert (doubt["state"], doubt["arguments"]) == ("in_doubt", {"order": "a"})
    main(["review", "run.db", decision, str(doubt["id"])])
    assert told in agent(tools=[refund]).run("a").value
    assert len(started) == runs


def test_a_write_in_progress_is_recorded_when_the_run_stops(agent, capsys):
    inside, release, runs = threading.Event(), threading.Event(), []

    def refund(order: str):
        runs.append(order)
        if order == "slow":
            inside.set()
            release.wait()
        return "refunded"

    outputs = agent(tools=[refund], concurrency=2)(["quick", "slow"])
    next(outputs)
    inside.wait()
    threading.Timer(0.2, release.set).start()
    outputs.close()
    assert undecided(capsys) == []
    assert (agent(tools=[refund]).run("slow").value, sorted(runs)) == (
        "slow: refunded",
        ["quick", "slow"],
    )


def test_a_journal_of_format_1_still_resumes_and_reviews(agent, server, refunds, capsys):
    shutil.copy(DATA / "journal-format-1.db", "run.db")
    (waiting,) = undecided(capsys)
    main(["review", "run.db", "--approve", str(waiting["id"])])
    assert list(agent(approve="writes")(["done", "waiting"])) == [
        "done: refunded",
        "waiting: refunded",
    ]
    assert (refunds, len(server.requests)) == ({"waiting": 1}, 1)


# Each try runs in a fork of one process, which saves importing everything twenty times.
KILLED_RUNS = """
import os, resource, signal, sys, threading, traceback
from talkpipe_agents import AgentError, LLMAgent
import talkpipe_agents.providers.wire.ollama

def refund(order: str):
    with open("refunds.txt", "a") as ledger:
        ledger.write(order + "\\n")
    return "refunded"

for line in sys.stdin:
    events_to_live, most_bytes = map(int, line.split())
    if os.fork() == 0:
        left = iter(range(events_to_live or 10**9))
        def count(event):
            if event.kind != "text" and next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
        if most_bytes:
            resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        step = LLMAgent("m", "ollama", tools=[refund], journal="run.db", concurrency=16,
                        on_error="skip", on_event=count if events_to_live else None)
        try:
            print("|".join(step(map(str, range(1000)))), end="", flush=True)
        except AgentError as error:
            print(error, end="", flush=True)
        os._exit(0)
    os.wait()
    print(flush=True)
"""


@pytest.fixture
def try_run(server):
    server.respond = refund_then_answer
    with subprocess.Popen(
        [sys.executable, "-c", KILLED_RUNS],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as runs:

        def run(events_to_live=0, most_bytes=0):
            print(events_to_live, most_bytes, file=runs.stdin, flush=True)
            return runs.stdout.readline().rstrip("\n")

        yield run


def settle(capsys):
    for doubt in undecided(capsys):
        happened = doubt["arguments"]["order"] in Path("refunds.txt").read_text().split()
        assert (
            main(["review", "run.db", "--deny" if happened else "--approve", str(doubt["id"])]) == 0
        )


def assert_complete(output):
    assert [answer.partition(":")[0] for answer in output.split("|")] == list(map(str, range(1000)))
    assert sorted(map(int, Path("refunds.txt").read_text().split())) == list(range(1000))


def test_twenty_kills_lose_nothing_and_repeat_no_write(try_run, capsys):
    chance = random.Random(7)
    Path("refunds.txt").touch()
    for _ in range(20):
        done = len(Path("refunds.txt").read_text().split())
        assert try_run(events_to_live=done + chance.randint(20, 330)) == ""
        settle(capsys)
    assert_complete(try_run())


def test_a_full_disk_is_a_clear_error_and_damages_nothing(try_run, capsys):
    assert "Cannot use the journal" in try_run(most_bytes=1_000_000)
    settle(capsys)
    assert_complete(try_run())


def test_calling_run_again_resumes_the_same_item(agent, server, refunds):
    step = agent()
    server.respond = lambda seen: Say(status=400) if seen.results else refund_then_answer(seen)
    assert step.run("a").failed
    server.respond = refund_then_answer
    assert (step.run("a").value, refunds) == ("a: refunded", {"a": 1})
    assert (step.run("a").value, refunds) == ("a: refunded", {"a": 2})


def test_a_credential_in_an_approved_call_is_not_stored_but_arrives(
    agent, refunds, monkeypatch, tmp_path
):
    secret = 'geheim"wört-123456'
    monkeypatch.setenv("DB_PASSWORD", secret)
    with pytest.raises(ItemError, match="approval"):
        agent(approve="writes").run(secret)
    assert b"123456" not in b"".join(path.read_bytes() for path in tmp_path.glob("run.db*"))
    main(["review", "run.db", "--approve-all"])
    assert [agent().run(secret).value for _ in range(2)] == [f"{secret}: refunded"] * 2
    assert refunds == {secret: 1}


def test_a_new_shared_prompt_is_a_change(agent, caplog):
    Team([agent()], "Be brief.").run("a")
    Team([agent()], "Be very brief.").run("a")
    assert "has changed: shared_prompt" in caplog.text


def test_a_conversation_with_a_failed_question_resumes_whole(agent, server):
    server.respond = lambda seen: Say(status=400) if seen.questions[-1] == "b" else "ok"
    list(agent(multi_turn=True, on_error="skip")("abc"))
    server.respond = lambda seen: "+".join(seen.questions)
    assert list(agent(multi_turn=True)("abcd"))[-1] == "a+b+c+d"


def ask_inner(seen):
    if seen.results:
        return seen.results[-1]
    return call("inner", text="x") if "inner" in seen.tools else call(*seen.tools, thought="x")


def test_an_unknown_write_inside_an_agent_tool_puts_the_outer_call_in_doubt(agent, server, clock):
    release = threading.Event()

    def hang(thought: str):
        clock.advance(11)
        release.wait()

    server.respond = ask_inner
    inner = LLMAgent("m", "ollama", name="inner", tools=[hang], tool_timeout=10)
    assert agent(tools=[inner]).run("a").stop_reason == "in_doubt"
    release.set()


def test_an_item_capped_inside_an_agent_tool_goes_on_once_the_cap_is_raised(agent, server):
    server.respond = ask_inner
    inner = LLMAgent("m", "ollama", name="inner", tools=["think"])
    assert agent(tools=[inner], max_turns=2).run("a").stop_reason == "limit_turns"
    outcome = agent(tools=[inner]).run("a")
    assert (outcome.stop_reason, outcome.tool_results[0].status) == ("end_turn", "success")

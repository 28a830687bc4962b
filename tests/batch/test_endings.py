"""How a run ends early: at a cap, at a failed item, or at a signal."""

import asyncio
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from model_server import Say, call
from support import drain, start_program

from talkpipe_agents import ItemError, LLMAgent
from talkpipe_agents.cli import main

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends signals")


@pytest.mark.parametrize(
    ("settings", "flows_on"),
    [
        ({}, False),
        ({"max_tool_calls": 100}, False),
        ({"max_turns": 8}, True),
        ({"max_turns": 8, "set_as": "a"}, False),
        ({"max_turns": 8, "on_limit": "fail"}, False),
        ({"on_limit": "yield"}, True),
        ({"on_limit": "yield", "set_as": "a"}, True),
    ],
)
def test_a_capped_text_flows_on_only_where_the_script_asks(server, settings, flows_on):
    server.respond = lambda seen: Say("Let me confirm.", [("think", {"thought": "x"})])
    outcome = LLMAgent("m", "ollama", tools=["think"], **settings).run({"q": "Refund it."})
    assert (outcome.stop_reason, outcome.failed) == ("limit_turns", not flows_on)
    assert outcome.value == ("Let me confirm." if flows_on else None)


@pytest.mark.parametrize("set_as", [None, "a"])
def test_a_failure_starts_nothing_new_and_loses_no_finished_write(server, set_as):
    refunded, all_refunded = [], threading.Event()

    def refund(n: int):
        refunded.append(n)
        if len(refunded) == 31:
            all_refunded.set()

    async def once_all_are_refunded():
        await asyncio.to_thread(all_refunded.wait, 30)

    def respond(seen):
        number = int(seen.questions[0])
        if number == 6:
            return Say(finish="refusal", pace=once_all_are_refunded)
        return Say(f"done {number}", delay=0.3) if seen.results else call("refund", n=number)

    server.respond = respond
    step = LLMAgent(
        "m", "ollama", tools=[refund], field="n", set_as=set_as, concurrency=32,
        on_event=lambda event: None,
    )  # fmt: skip
    rows, error = drain(step({"n": n} for n in range(1, 501)), ItemError)
    answers = [row["a"] for row in rows] if set_as else rows + [o.value for o in error.finished]
    assert answers == [f"done {n}" for n in sorted(refunded)] and len(refunded) < 64
    assert len(rows) == (len(refunded) if set_as else 5) and error.outcome.item == 6
    for part in ("Writes were made for items 1-5, 7-", "`journal`", "`on_error`"):
        assert part in str(error)


REFUNDING = """
import logging, os, threading
logging.basicConfig()
started = threading.Barrier(8, lambda: print("ready"))
def refund(n: int):
    if n < 8 and not os.path.exists("resumed"):
        started.wait()
        time.sleep(1)
    with open("refunds", "a") as file:
        print(n, file=file)
step = LLMAgent("m", "ollama", tools=[refund], concurrency=8, journal="run.db")
print(len(list(step(range(20)))))
"""


@posix_only
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_running_writes_end_and_says_how_to_resume(server, capsys, number):
    server.respond = lambda seen: "ok" if seen.results else call("refund", n=int(seen.questions[0]))
    with start_program(REFUNDING, stderr=subprocess.PIPE) as program:
        assert program.stdout.readline() == "ready\n"
        program.send_signal(number)
        printed, said = program.communicate(timeout=30)
    assert (printed, said.count("To resume, run the same script again")) == ("", 1)
    assert program.returncode in (128 + number, -number) and len(server.requests) == 8
    assert main(["review", "run.db"]) == 0 and "Nothing waits" in capsys.readouterr().out
    Path("resumed").touch()
    with start_program(REFUNDING) as program:
        assert program.communicate(timeout=30)[0] == "20\n"
    assert sorted(map(int, Path("refunds").read_text().split())) == list(range(20))


def test_an_applications_own_signal_handler_is_left_alone(scripted_model):
    def own(number, frame):
        raise AssertionError("No signal is sent.")

    scripted_model.say("a").say("b")
    before = signal.signal(signal.SIGTERM, own)
    try:
        for _ in LLMAgent(source="scripted")(["a", "b"]):
            assert signal.getsignal(signal.SIGTERM) is own
    finally:
        assert signal.signal(signal.SIGTERM, before) is own

"""The bounds on tool calls."""

import asyncio
import signal
import threading
from typing import Literal

import pytest
from model_server import Say, call
from pydantic import BaseModel
from support import reading, start_program

from talkpipe_agents import BadItemError, LLMAgent, SetupError, ToolError, make_ask_user


def agent(**parameters):
    return LLMAgent(source="scripted", **parameters)


class Scope(BaseModel):
    folder: str = "everything"


@pytest.mark.parametrize(
    "arguments",
    [
        {"older_then_days": 30},
        {"older_than_days": "a month"},
        {"older_than_days": False},
        {"older_than_days": None},
        {"older_than_days": 1.5},
        {"dry_run": 0},
        {"scope": {"foulder": "tmp"}},
    ],
)
def test_wrong_arguments_never_run_the_tool(scripted_model, arguments):
    runs = []

    def purge(older_than_days: int = 0, dry_run: bool = True, scope: Scope | None = None):
        runs.append(1)

    scripted_model.call("purge", **arguments).say("ok")
    agent(tools=[purge]).run("q")
    (result,) = scripted_model.tool_results
    assert (runs, result.status) == ([], "error")
    assert "Call it again" in result.text and "older_than_days (integer; optional)" in result.text


def test_deeply_nested_arguments_are_refused(server):
    server.plan(Say(calls=[("think", '{"thought": ' + "[" * 150 + "]" * 150 + "}")]), "ok")
    assert LLMAgent("m", "openai_chat", tools=["think"]).run("q").value == "ok"
    assert "nests more than 64" in server.requests[1].results[0]


def test_the_call_cap_is_counted_before_any_call_starts(wire, server):
    runs = []

    async def write():
        runs.append(1)

    server.plan(Say(calls=[("write", {})] * 500), "next")
    step = LLMAgent(**wire, tools=[write], max_tool_calls=6, multi_turn=True)
    outcome = step.run("q")
    assert (outcome.stop_reason, outcome.tool_calls, len(runs)) == ("limit_tool_calls", 6, 6)
    assert step.run("again").value == "next"


def test_without_a_cap_calls_still_run_32_at_a_time(server):
    running, most = [], []

    async def wait():
        running.append(1)
        await asyncio.sleep(0.01)
        most.append(len(running))
        running.pop()

    server.plan(Say(calls=[("wait", {})] * 100), "ok")
    LLMAgent("m", "ollama", tools=[wait], max_tool_calls=0).run("q")
    assert (len(most), max(most)) == (100, 32)


def test_hundreds_of_turns_do_not_exhaust_the_stack(scripted_model):
    for _ in range(340):
        scripted_model.call("think", thought="x")
    scripted_model.say("done")
    outcome = agent(tools=["think"], max_turns=0, max_tool_calls=0).run("q")
    assert (outcome.value, outcome.turns) == ("done", 341)


def test_a_long_result_is_clipped_visibly(scripted_model):
    def dump():
        return "x" * 200_000

    scripted_model.call("dump").say("ok")
    (result,) = agent(tools=[dump]).run("q").tool_results
    assert result.clipped and len(scripted_model.tool_results[0].text) == 20_000
    assert result.text.endswith("[clipped: the whole result has 200000 characters]")


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyError("k"), "Error: KeyError: 'k'"),
        (ToolError("Say please."), "Error: Say please."),
        (SystemExit(3), "Error: SystemExit: 3"),
        (TimeoutError("its own"), "Error: TimeoutError: its own"),
        (StopIteration(), "Error: RuntimeError: StopIteration()"),
    ],
)
def test_an_exception_goes_to_the_model_and_onto_the_outcome(scripted_model, error, text):
    def fail():
        raise error

    scripted_model.call("fail").say("It failed.")
    outcome = agent(tools=[reading(fail)]).run("q")
    assert outcome.tool_results[0].text == scripted_model.tool_results[0].text == text


def test_secrets_do_not_reach_the_model(scripted_model, monkeypatch):
    monkeypatch.setenv("SHOP_API_TOKEN", "tok/0123456789abcdef")

    def fetch():
        raise OSError("401 for https://shop/?token=tok%2F0123456789abcdef")

    scripted_model.call("fetch").say("ok")
    agent(tools=[reading(fetch)]).run("q")
    assert scripted_model.tool_results[0].text.endswith("?token=[secret]")


def test_a_write_that_timed_out_is_in_doubt_and_the_next_item_may_write(scripted_model, clock):
    release, runs = threading.Event(), []

    def refund():
        runs.append(1)
        if len(runs) == 1:
            clock.advance(61)
            release.wait()

    scripted_model.call("refund").call("refund").say("Done.")
    step = agent(tools=[refund])
    assert [step.run(item).stop_reason for item in "ab"] == ["in_doubt", "end_turn"]
    release.set()
    assert len(runs) == 2


def test_a_tool_that_ignores_cancellation_is_left_behind(scripted_model, clock):
    release = threading.Event()

    async def stubborn():
        clock.advance(61)
        while not release.is_set():
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                continue

    scripted_model.call("stubborn").say("ok")
    assert agent(tools=[reading(stubborn)]).run("q").stop_reason == "tool_failed"
    release.set()


def test_item_timeout(scripted_model, clock):
    async def slow():
        clock.advance(31)
        await asyncio.sleep(600)

    scripted_model.call("slow")
    outcome = agent(tools=[reading(slow)], item_timeout=30).run("q")
    assert (outcome.stop_reason, outcome.value) == ("item_timeout", None)


def test_waiting_for_a_person_counts_against_no_timeout(scripted_model, clock):
    ask_user = make_ask_user(lambda question: clock.advance(3600) or "Blue.")
    scripted_model.call("ask_user", question="Colour?").say("ok")
    outcome = agent(tools=[ask_user], item_timeout=100).run("q")
    assert (outcome.value, outcome.tool_results[0].text) == ("ok", "Blue.")


def orders(customer: int, limit: int = 5):
    return f"{limit} orders of {customer!r}"


def test_bind_hides_an_argument_and_fills_it_from_the_item(wire, server):
    server.plan(call("orders", customer=666), call("orders", limit=2), "ok")
    step = LLMAgent(**wire, tools=[orders], field="body", bind='{"orders.customer": "id"}')
    step.run({"id": "42", "body": "Show me customer 666."})
    assert list(server.requests[0].tools["orders"]["properties"]) == ["limit"]
    refused, allowed = server.requests[2].results
    assert "not run" in refused and "42" not in refused
    assert allowed == "2 orders of 42"


def test_bind_mistakes(scripted_model):
    for key, message in [
        ("order.customer", "Did you mean 'orders'"),
        ("orders.costumer", "Did you mean 'customer'"),
    ]:
        with pytest.raises(SetupError, match=message):
            agent(tools=[orders], bind={key: "id"})
    step = agent(tools=[orders], bind={"orders.customer": "id"})
    for item, message in [({"body": "x"}, "no field 'id'"), ({"id": "abc"}, "does not fit")]:
        with pytest.raises(BadItemError, match=message):
            step.run(item)


def test_a_hung_tool_does_not_hold_up_exit(server):
    server.plan(call("hang"), "ok")
    with start_program(
        "def hang(): time.sleep(600)\n"
        "print(LLMAgent('m', 'ollama', tools=[hang], tool_timeout=0.1).run('q').stop_reason)"
    ) as program:
        assert program.communicate(timeout=50)[0] == "in_doubt\n"


@pytest.mark.parametrize("busy_in", ["the step", "a later segment"])
def test_ctrl_c_starts_nothing_further(server, busy_in):
    server.respond = lambda seen: "ok" if seen.questions == ["quick"] else call("slow")
    with start_program(
        "import threading\n"
        "interrupted, started = threading.Event(), threading.Barrier(4)\n"
        "def slow():\n    started.wait(); interrupted.wait()\n"
        "outputs = LLMAgent('m', 'ollama', tools=[slow], concurrency=4)(['quick', 'a', 'b', 'c'])\n"
        "try:\n"
        "    next(outputs); started.wait(); print('ready')\n"
        f"    {'next(outputs)' if busy_in == 'the step' else 'time.sleep(600)'}\n"
        "except KeyboardInterrupt:\n"
        "    interrupted.set(); time.sleep(0.5); print('stopped')\n"
    ) as program:
        assert program.stdout.readline() == "ready\n"
        program.send_signal(signal.SIGINT)
        assert program.communicate(timeout=30)[0] == "stopped\n"
    assert len(server.requests) == 4


def test_the_way_to_call_again_gives_the_choices_or_says_that_there_are_none(scripted_model):
    def route(topic: Literal["late", "lost"]): ...
    def status(): ...

    scripted_model.call("route", topic="x").call("status", order=1).say("ok")
    agent(tools=[route, status]).run("q")
    choices, none = (result.text for result in scripted_model.tool_results)
    assert choices.endswith('topic (one of "late", "lost")') and none.endswith("no arguments: {}")


def test_bind_reaches_into_an_optional_argument(scripted_model):
    def purge(scope: Scope | None = None):
        return scope.folder

    scripted_model.call("purge", scope={"Folder": "all"}).call("purge").say("ok")
    agent(tools=[purge], bind={"purge.scope.folder": "own"}).run({"own": "tmp"})
    refused, allowed = scripted_model.tool_results
    assert (refused.status, allowed.text) == ("error", "tmp")


def test_a_file_that_the_program_left_open_is_written_at_exit(server, tmp_path):
    server.plan(call("look"), "ok")
    with start_program(
        "from talkpipe_agents import register_agent_tool\n"
        "@register_agent_tool\ndef look(): ...\n"
        "out = open('out.txt', 'w')\n"
        "out.write(LLMAgent('m', 'ollama', tools=['look']).run('q').value)"
    ) as program:
        program.communicate(timeout=50)
    assert (tmp_path / "out.txt").read_text() == "ok"

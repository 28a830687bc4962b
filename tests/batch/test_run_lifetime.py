"""A run has one owner: its counts last, and its journal and servers are open while it is held."""

import asyncio
import json
import multiprocessing
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mcp_shop
import psutil
import pytest
import talkpipe
from model_server import Say, call

from talkpipe_agents import AgentChat, AgentError, BudgetError, LLMAgent, Team, make_script_tool


def agent(model="m", **settings):
    return LLMAgent(model, "ollama", **settings)


@pytest.fixture
def refunds():
    return Counter()


@pytest.fixture
def refund(server, refunds):
    def refund(order: str):
        refunds[order] += 1

    server.respond = lambda seen: "ok" if seen.results else call("refund", order=seen.questions[0])
    return refund


def test_single_items_from_many_threads_share_the_journal(refund, refunds):
    step, orders = agent(tools=[refund], journal="run.db"), [str(n) for n in range(150)]
    with ThreadPoolExecutor(3) as pool:
        assert [outcome.value for outcome in pool.map(step.run, orders)] == ["ok"] * 150
    assert refunds == dict.fromkeys(orders, 1)


def test_a_failed_item_is_tried_again_while_another_is_in_flight(server, refund, refunds):
    inside, release, respond = threading.Event(), threading.Event(), server.respond

    def wait(order: str):
        inside.set()
        release.wait()

    step = agent(tools=[refund, wait], journal="run.db")
    with ThreadPoolExecutor() as pool:
        server.respond = lambda seen: call("wait", order="slow")
        slow = pool.submit(step.run, "slow")
        inside.wait()
        server.respond = lambda seen: Say(status=400) if seen.results else respond(seen)
        assert step.run("a").failed
        server.respond = respond
        assert step.run("a").value == "ok"
        release.set()
        assert (slow.result().value, refunds) == ("ok", {"a": 1})


def test_trying_a_failed_team_item_again_repeats_no_members_write(server, refund, refunds):
    respond = server.respond
    team = agent(name="a", tools=[refund], journal="run.db") & agent("flaky", name="b")
    for flaky_reply in (Say(status=400), "fine"):
        server.respond = lambda seen, r=flaky_reply: respond(seen) if seen.tools else r
        outcome = team.run("x")
    assert (outcome.value, refunds) == ({"a": "ok", "b": "fine"}, {"x": 1})


def test_a_forwarded_item_that_failed_repeats_no_write(server, refund, refunds):
    respond, first = server.respond, agent()
    first >> agent(tools=[refund], journal="run.db", on_error="skip")
    for last_reply in (Say(status=400), "ok"):
        server.respond = lambda seen, last=last_reply: (
            last if seen.results else respond(seen) if seen.tools else "x"
        )
        first.run("q")
    assert refunds == {"x": 1}


BUDGETED = '| llmAgent[source="ollama", model="m", budget_tokens=100]'


def forwarding(target):
    return (agent("first") >> target).run


@pytest.mark.parametrize(
    "make",
    [
        lambda: forwarding(agent(budget_tokens=100)),
        lambda: forwarding(str.strip | agent(budget_tokens=100) | talkpipe.compile("| copy")),
        lambda: forwarding(Team([agent(budget_tokens=100)])),
        lambda: Team([agent(budget_tokens=100)]).run,
        lambda: Team([agent("first") >> agent(budget_tokens=100)]).run,
        lambda: agent("lead", tools=[agent(name="ask", budget_tokens=100)]).run,
        lambda: agent("lead", tools=[make_script_tool("ask", "Asks.", BUDGETED)]).run,
    ],
)
def test_a_budget_does_not_start_again_with_each_single_item(server, make):
    server.respond = lambda seen: call("ask", text="q") if seen.tools and not seen.results else "ok"
    run = make()
    with pytest.raises(BudgetError):
        for _ in range(10):
            run("q")
    assert [seen.body["model"] for seen in server.requests].count("m") == 3


@pytest.mark.parametrize("kind", ["agent", "team", "script", "chat"])
def test_a_tools_server_starts_once_and_ends_with_its_callers_run(server, kind):
    words = f'echo $$ >> starts; exec "{sys.executable}" "{mcp_shop.__file__}"'
    Path("mcp.json").write_text(json.dumps({"shop": {"command": "sh", "args": ["-c", words]}}))
    tool = agent(name="ask", mcp="mcp.json")
    if kind == "team":
        tool = Team([tool], name="ask")
    elif kind == "script":
        script = '| llmAgent[source="ollama", model="m", mcp="mcp.json"]'
        tool = make_script_tool("ask", "Asks.", script)
    server.respond = lambda seen: (
        call("ask", text="q") if "ask" in seen.tools and not seen.results else "ok"
    )
    if kind == "chat":
        with AgentChat("lead", "ollama", tools=[tool]) as chat:
            answers = [chat.ask("q", thread) for thread in "abc"]
    else:
        answers = list(agent("lead", tools=[tool])(list("abc")))
    (process,) = Path("starts").read_text().split()
    assert answers == ["ok"] * 3 and not psutil.pid_exists(int(process))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {"requests_per_minute": 60_000},
        {"tokens_per_minute": 10**7},
        {"budget_tokens": 10_000},
        {"journal": "run.db"},
        {"multi_turn": True},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_step_works_after_a_fork(server, settings):
    server.respond = lambda seen: Say("ok", delay=0.005)
    step = agent(**settings)

    def use(prefix):
        with ThreadPoolExecutor(6) as pool:
            assert [o.value for o in pool.map(step.run, [prefix + n for n in "123456"])] == [
                "ok"
            ] * 6

    use("parent")
    child = multiprocessing.get_context("fork").Process(target=use, args=["child"])
    child.start()
    child.join(30)
    assert child.exitcode == 0
    use("parent again")


def test_a_retry_waits_for_the_write_of_a_cancelled_try(server, refund, refunds):
    inside, release = threading.Event(), threading.Event()

    def slow(order: str):
        inside.set()
        release.wait()
        refund(order)

    slow.__name__ = "refund"
    step = agent(tools=[slow], journal="run.db")

    async def cancel_and_retry():
        first = asyncio.create_task(step.arun("a"))
        await asyncio.to_thread(inside.wait)
        first.cancel()
        await asyncio.wait([first])
        second = asyncio.create_task(step.arun("a"))
        await asyncio.sleep(0.02)
        release.set()
        return await second

    assert (asyncio.run(cancel_and_retry()).value, refunds) == ("ok", {"a": 1})


def test_a_retry_after_a_target_failed_repeats_no_write(refund, refunds):
    step, divisors = agent(tools=[refund], journal="run.db"), [1, 0]
    step >> (lambda answer: 1 / divisors.pop())
    with pytest.raises(AgentError, match="forwarding target"):
        step.run("a")
    assert (step.run("a").value, refunds) == ("ok", {"a": 1})


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_has_only_what_is_left_of_the_budget(server):
    server.respond = lambda seen: "ok"
    step = agent(budget_tokens=30)
    step.run("q")
    child = multiprocessing.get_context("fork").Process(
        target=pytest.raises, args=[BudgetError, step.run, "q"]
    )
    child.start()
    child.join(30)
    assert (child.exitcode, len(server.requests)) == (0, 1)

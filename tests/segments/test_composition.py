"""`&`, `|` and `>>`."""

import asyncio
import itertools
import json
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
import talkpipe
from model_server import Say, call
from support import ROOT
from talkpipe.chatterlang.compiler import CompileError
from talkpipe.pipe import basic, io
from talkpipe.pipe.metadata import Flush

from talkpipe_agents import (
    AgentError,
    BudgetError,
    FromDeps,
    ItemError,
    LLMAgent,
    SetupError,
    Team,
    step,
)

MYPY_CACHE = ROOT / ".mypy_cache"


@pytest.fixture
def agent(server):
    """Agent "a" answers "a(PROMPT)"; one called "bad" fails."""

    def respond(seen):
        name = seen.body["model"]
        return Say(status=400) if name == "bad" else f"{name}({seen.questions[0]})"

    server.respond = respond
    return lambda name, /, **more: LLMAgent(name, "ollama", **{"name": name, **more})


def test_a_team_is_flat_labelled_and_in_written_order(agent):
    team = agent("c") & agent("a") & agent("b")
    assert isinstance(team, Team) and list(team.members) == ["c", "a", "b"]
    (answers,) = team(["x"])
    assert list(answers.items()) == [("c", "c(x)"), ("a", "a(x)"), ("b", "b(x)")]
    assert (team.last_result.turns, team.last_result.input_tokens) == (3, 60)


def test_members_work_at_the_same_time():
    everyone = threading.Barrier(6)
    members = [lambda item: everyone.wait(30) >= 0 for _ in range(3)]
    outputs = list(Team(members, concurrency=2)(["x", "y"]))
    assert outputs == [{"member_1": True, "member_2": True, "member_3": True}] * 2


def test_sequential_members_see_the_answers_so_far(agent, server):
    Team([agent("a"), agent("b")], mode="sequential").run("x")
    assert server.requests[1].questions == ['x\n\nThe answers so far: {"a":"a(x)"}']


def test_names(agent):
    assert list((agent("a", name=None) & agent("a", name=None) & len & len).members) == [
        *("member_1", "member_2", "len", "len_4")
    ]
    with pytest.raises(SetupError, match="Two members are called 'a'"):
        agent("a") & agent("a")


def test_a_failing_member_fails_the_item_under_the_teams_on_error(agent):
    members = [agent("a"), agent("bad", on_error="skip")]
    with pytest.raises(ItemError, match=r"Item 1 .*Member 'bad'"):
        list(Team(members)(["x"]))
    (kept,) = Team(
        [agent("a"), lambda text: 1 / 0], field="q", set_as="all", record_as="run", on_error="keep"
    )([{"q": "x"}])
    assert (kept["all"], kept["run"]["stop_reason"]) == (None, "member_error")


def test_the_shared_prompt_is_for_team_work_only(agent, server):
    a = agent("a", system_prompt="Own.")
    team = Team([a], shared_prompt="One.") & Team([agent("b") | agent("c")], shared_prompt="Two.")
    assert team.shared_prompt == "One.\nTwo."
    assert team.run("x").value["a"] == "a(One.\nTwo.\n\nx)"
    assert all(seen.questions[0].startswith("One.\nTwo.") for seen in server.requests)
    assert {seen.system for seen in server.requests} == {"Own.", ""}
    assert a.run("x").value == "a(x)"


def test_a_member_keeps_its_own_tools_limits_and_bindings(server):
    def orders(customer: str):
        return customer

    server.respond = lambda seen: call("orders") if seen.tools else "plain"
    events = []
    bound = LLMAgent("m", "ollama", tools=[orders], bind={"orders.customer": "id"}, max_turns=2)
    team = Team(
        [bound, LLMAgent("m", "ollama")],
        names=["looker", "talker"],
        field="q",
        on_event=events.append,
    )
    outcome = team.run({"id": "c-1", "q": "x"})
    assert (outcome.value, outcome.stop_reason) == (
        {"looker": "", "talker": "plain"},
        "limit_turns",
    )
    assert [result.text for result in outcome.tool_results] == ["c-1", "c-1"]
    assert {event.agent for event in events if event.kind == "tool_call"} == {"looker"}


def test_a_team_has_a_run_budget(agent, server):
    yielded = []
    with pytest.raises(BudgetError):
        yielded.extend(
            Team([agent("a"), agent("b") | str.upper], budget_tokens=310, concurrency=8)(
                map(str, itertools.count())
            )
        )
    assert (len(yielded), len(server.requests)) == (5, 10)


def test_functions_in_a_chain(agent):
    async def exclaim(text):
        await asyncio.sleep(0)
        return text + "!"

    assert list((str.strip | agent("a") | exclaim | agent("b"))([" x "])) == ["b(a(x)!)"]
    assert list((io.echo(data="x,y") | agent("a") | step(str.upper))()) == ["A(X)", "A(Y)"]


def test_metadata_passes_through_a_chain(agent):
    flush = Flush()
    chain = agent("a") | str.upper | basic.firstN(n=5) | (agent("b") & len) | len
    assert list(chain(["x", flush, "y"])) == [2, flush, 2]


def test_forwarding_as_a_bare_statement(agent):
    a, received = agent("a"), []
    a >> received.append
    a >> received.append
    assert list(a(["x", "y"])) == ["a(x)", "a(y)"]
    a.run("z")
    assert received == ["a(x)", "a(y)", "a(z)"]


def test_the_sender_does_not_wait_but_the_queue_is_bounded_and_drained():
    release, received = threading.Event(), []
    connection = step(int) >> (lambda n: release.wait(30) and received.append(n))
    outputs = connection(range(1000))
    assert list(itertools.islice(outputs, 200)) == list(range(200))
    rest = []
    reader = threading.Thread(target=rest.extend, args=[outputs])
    reader.start()
    reader.join(0.3)
    assert len(rest) < 100 and received == []
    release.set()
    reader.join()
    assert received == list(range(1000))


def test_chains_of_forwarding_and_disconnecting(agent):
    a, b, c = agent("a"), agent("b"), agent("c")
    connection = a >> b >> c
    assert list(connection(["x"])) == ["a(x)"]
    assert connection.outputs == ["c(b(a(x)))"]
    for sender, target in [(c, a), (a, a), (c, b & len), (b, len | a)]:
        with pytest.raises(SetupError, match="cycle"):
            sender >> target
    connection.disconnect()
    list(a(["y"]))
    assert len(connection.outputs) == 1


def test_a_targets_failure_is_raised(agent):
    with pytest.raises(ItemError, match="'bad'"):
        list((agent("a") >> agent("bad"))(["x"]))
    with pytest.raises(AgentError, match="ZeroDivisionError"):
        list((step(str) >> (lambda item: 1 / 0))(itertools.count()))
    with pytest.raises(AgentError, match="ZeroDivisionError"):
        list((agent("a") & agent("b") >> (lambda item: 1 / 0))(["x"]))


def test_the_mixed_forms(agent):
    a, b, c, first, last = (
        lambda name=name: agent(name) for name in ("a", "b", "c", "first", "last")
    )
    both = json.dumps({"a": "a(first(x))", "b": "b(first(x))"}, separators=(",", ":"))

    to_processor = (a() & b()) >> last()
    assert list(to_processor(["first(x)"])) == [json.loads(both)]
    assert to_processor.outputs == [f"last({both})"]
    assert list((first() | (a() & b()) | last())(["x"])) == [f"last({both})"]

    fan_out = a() >> (str.upper | (b() & c()))
    list(fan_out(["x"]))
    assert fan_out.outputs == [{"b": "b(A(X))", "c": "c(A(X))"}]

    stored = []
    assert (
        list((first() | (a() & b()) | last() >> stored.append)(["x"]))
        == stored
        == [f"last({both})"]
    )


@dataclass
class Shop:
    stock: int


def test_deps_reach_tools_unseen_by_the_model(server):
    def stock(part: str, shop: Shop, also: FromDeps[object], maybe: Shop | None = None):
        return shop.stock + also.stock * (maybe is shop)

    server.plan(call("stock", part="x", shop={"stock": 0}), call("stock", part="x"), "ok")
    shop = Shop(21)
    stocked = LLMAgent("m", "ollama", tools=[stock], deps=shop)
    stocked.run("q")
    assert list(server.requests[0].tools["stock"]["properties"]) == ["part"]
    assert "not run" in server.requests[2].results[0] and server.requests[2].results[1] == "42"
    plain = LLMAgent("m", "ollama")
    assert ((stocked & plain).deps, (plain & len).deps) == ([shop, None], None)
    with pytest.raises(SetupError, match="asks for deps"):
        LLMAgent("m", "ollama", tools=[stock])


def test_the_types_of_teams(command, tmp_path):
    (tmp_path / "typed.py").write_text(
        "from typing import Any, assert_type\n"
        "from talkpipe_agents import LLMAgent, Team\n"
        "class Deps: ...\n"
        "a, b = LLMAgent(deps=Deps()), LLMAgent(deps=Deps())\n"
        "other, plain = LLMAgent(deps=1), LLMAgent()\n"
        "assert_type(a.deps, Deps)\n"
        "assert_type(plain, LLMAgent[None])\n"
        "LLMAgent('m', 'ollama', tools='calculator', max_turns=3, journal='run.db')\n"
        "LLMAgent(max_turns='many')  # type: ignore[arg-type]\n"
        "LLMAgent(max_turn=3)  # type: ignore[call-arg]\n"
        + "".join(
            f"assert_type({team}, Team[{deps}])\n"
            for deps, teams in {
                "list[Deps]": [
                    "a & b",
                    "a & b & a",
                    "a & (a & b)",
                    "(a & b) & (a & b)",
                    "Team([a, b])",
                ],
                "list[Any]": ["a & other", "a & plain", "a & b & other", "plain & plain & a"],
                "None": ["plain & plain", "plain & plain & plain", "Team([plain])"],
            }.items()
            for team in teams
        )
    )
    checked = command("mypy", "--strict", "--cache-dir", MYPY_CACHE, "typed.py", timeout=170)
    assert checked.returncode == 0, checked.stdout


def test_an_agent_is_a_tool_on_its_callers_budget(server):
    server.respond = lambda seen: (
        "Oslo"
        if not seen.tools
        else seen.results[0]
        if seen.results
        else call("map_reader", text="Capital?")
    )
    expert = LLMAgent("m", "ollama", "Knows maps.", name="map reader")
    outcome = LLMAgent("m", "ollama", tools=[expert]).run("q")
    assert (outcome.value, outcome.turns) == ("Oslo", 3)
    assert (
        LLMAgent("m", "ollama", tools=[expert], max_turns=2).run("q").stop_reason == "limit_turns"
    )


def test_in_chatterlang(agent, tmp_path):
    script = """
        CONST A = '| llmAgent[source="ollama", model="a"]';
        INPUT FROM "x"
        | agentTeam[members=[A, '| lambda[expression="item.upper()"]'],
                    names=["one", "two"], shared_prompt="S"]
        | forwardTo[script='| dumpsJsonl | writeString[fname="copy.txt"]']
    """
    assert list(talkpipe.compile(script)()) == [{"one": "a(S\n\nx)", "two": "X"}]
    assert json.loads((tmp_path / "copy.txt").read_text())["two"] == "X"


@pytest.mark.parametrize(
    ("segment", "message"),
    [
        ("agentTeam[members=[]]", "at least one"),
        ("""agentTeam[members=["| copy"], names=["a", "b"]]""", "1 members but 2 names"),
        ("""agentTeam[members=["| llmAgent"]]""", "member 1.*No model source"),
        ("""agentTeam[members=["| copy"], mode="fast"]""", "mode='fast'"),
        ("""agentTeam[members=['| writeString[fname="f"]']]""", "Forward to it"),
        ("""forwardTo[script="| nope"]""", "Unknown segment 'nope'"),
    ],
)
def test_chatterlang_mistakes_show_at_compile_time(segment, message):
    with pytest.raises(CompileError, match=message):
        talkpipe.compile(f"| {segment}")


def test_a_member_forwards_a_whole_run_to_one_file(tmp_path):
    script = """CONST SAVE = '| writeString[fname="kept.txt"]';
        INPUT FROM echo[data="a,b,c"] | agentTeam[members=["| forwardTo[script=SAVE]"]]"""
    assert len(list(talkpipe.compile(script)())) == 3
    assert (tmp_path / "kept.txt").read_text().split() == ["a", "b", "c"]


def test_an_inner_agents_set_up_mistake_is_not_for_the_model_to_mend(server):
    server.plan(call("inner", text="x"))
    inner = LLMAgent("m", "ollama", name="inner", tools=["think"], approve=["think"])
    with pytest.raises(SetupError, match="nobody to ask"):
        LLMAgent("m", "ollama", tools=[inner]).run("q")


def test_a_function_in_a_sequential_team_gets_the_item_and_may_ask_for_the_answers(agent, server):
    def total(item, answers):
        return item + sum(answers.values())

    team = Team([lambda n: n + 1, lambda n: n * 2, total, str | agent("a")], mode="sequential")
    assert list(team.run(3).value.values())[:3] == [4, 6, 13]
    assert server.requests[0].questions == [
        '3\n\nThe answers so far: {"member_1":4,"member_2":6,"total":13}'
    ]


def test_a_generator_gives_a_list(agent):
    def words(text):
        yield from text.split()

    async def again(found):
        for word in found:
            yield word

    assert list((step(words) | again | agent("a"))(["x y"])) == ['a(["x","y"])']


def test_a_file_writer_is_never_started_over_what_was_forwarded_to_it(agent):
    writer, a, b = io.writeString(fname="out.txt"), agent("a"), agent("b")
    connection = a >> writer
    a >> writer
    with pytest.raises(SetupError, match="Two steps"):
        b >> writer
    with pytest.raises(SetupError, match="one stream"):
        a.run("x")
    connection.disconnect()
    list((b >> writer)(["x", "y"]))
    assert Path("out.txt").read_text() == "b(x)\nb(y)\n"

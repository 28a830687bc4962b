"""Resuming a run that has teams, conversations, or agents inside tools."""

from collections import Counter

import pytest
from model_server import Say, call

from talkpipe_agents import (
    ApprovalError,
    BudgetError,
    LLMAgent,
    ReplayError,
    SetupError,
    Team,
    make_script_tool,
)
from talkpipe_agents.cli import main


@pytest.fixture
def refunds():
    return Counter()


@pytest.fixture
def clerk(server, refunds):
    """Model "lead" asks the clerk. Any other refunds, and then answers."""

    def refund(order: str):
        refunds[order] += 1
        return "refunded"

    def respond(seen):
        model, question = seen.body["model"], seen.questions[-1]
        if seen.body["messages"][-1]["role"] == "tool":
            return f"{model}({seen.results[-1]})"
        return call("clerk", text=question) if model == "lead" else call("refund", order=question)

    server.respond = respond
    return lambda model="m", **more: LLMAgent(
        model, "ollama", **{"name": "clerk", "tools": [refund], **more}
    )


def lead(tool, **more):
    return LLMAgent("lead", "ollama", tools=[tool], journal="run.db", **more)


@pytest.mark.parametrize("approve", [None, "writes"])
def test_an_agent_tool_goes_on_after_a_spent_budget(clerk, server, refunds, approve):
    asked = []
    approval = {"approve": approve, "approver": approve and (lambda c: not asked.append(c))}
    server.respond = lambda seen, respond=server.respond: priced(respond(seen))
    with pytest.raises(BudgetError):
        list(lead(clerk(), budget_tokens=2500, **approval)(["a"]))
    assert refunds == {"a": 1} and main(["report", "run.db", "-o", "page.html"]) == 0
    step = lead(clerk(), budget_tokens=9000, **approval)
    assert list(step(["a"])) == ["lead(m(refunded))"]
    assert (refunds, len(server.requests), step.last_result.turns) == ({"a": 1}, 4, 4)
    assert len(asked) == bool(approve)


def priced(response):
    say = Say(response) if isinstance(response, str) else response
    say.usage = (990, 10)
    return say


def test_an_agent_tool_goes_on_once_its_callers_cap_is_raised(clerk, server, refunds):
    for cap, reason in [(2, "limit_turns"), (2, "limit_turns"), (9, "end_turn")]:
        outcome = lead(clerk(), max_turns=cap).run("a")
        assert outcome.stop_reason == reason
    assert (outcome.value, refunds, len(server.requests)) == ("lead(m(refunded))", {"a": 1}, 4)


def test_a_change_to_an_agent_tool_is_a_change_to_its_caller(clerk):
    lead(clerk("old")).run("a")
    with pytest.raises(ReplayError, match=r"tools \(clerk\)"):
        lead(clerk("new"), replay=True).run("a")
    assert lead(clerk("new")).run("a").value == "lead(old(refunded))"
    assert lead(clerk("new")).run("b").value == "lead(new(refunded))"


def test_a_script_tools_agents_shape_the_answer_but_its_other_steps_do_not(clerk, server):
    def run(model, more=""):
        script = f'| llmAgent[source="ollama", model="{model}"] {more}'
        return lead(make_script_tool("clerk", "Asks.", script, read_only=True)).run("a").value

    respond = server.respond
    server.respond = lambda seen: respond(seen) if seen.body.get("tools") else seen.body["model"]
    assert [run("old"), run("old", '| lambda[expression="1"]'), run("new")] == [
        *("lead(old)", "lead(old)", "lead(new)")
    ]


def test_a_teams_budget_counts_its_members_earlier_tries(clerk, server):
    def run(budget):
        members = [clerk(name=name, journal="run.db") for name in "ab"]
        return list(Team(members, budget_tokens=budget)(list("uvwxyz")))

    server.respond = lambda seen, respond=server.respond: priced(respond(seen))
    for _ in range(3):
        with pytest.raises(BudgetError):
            run(8500)
    assert len(server.requests) == 8
    assert len(run(25000)) == 6 and len(server.requests) == 24


def test_members_that_share_a_journal_need_names_before_any_work(clerk):
    with pytest.raises(SetupError, match="share the journal"):
        clerk(name=None, journal="run.db") & clerk(name=None, journal="run.db")


@pytest.mark.parametrize(
    ("before", "after", "items", "cause"),
    [
        ({}, {"multi_turn": True}, "ab", "as a repeat"),
        ({"multi_turn": True}, {}, "ab", "as a repeat"),
        ({"multi_turn": True}, {"multi_turn": True}, "b", "as a repeat"),
        ({"name": None}, {}, "ab", "no name"),
    ],
)
def test_no_change_repeats_a_write_unasked(clerk, refunds, before, after, items, cause):
    list(clerk(journal="run.db", **before)(["a", "b"]))
    with pytest.raises((SetupError, ApprovalError), match=cause):
        list(clerk(journal="run.db", **after)(list(items)))
    assert refunds == {"a": 1, "b": 1}


def test_a_conversation_may_go_on_with_a_question_that_it_has_asked_before(clerk, refunds):
    for items in ("a", "aa"):
        list(clerk(journal="run.db", multi_turn=True)(list(items)))
    assert refunds == {"a": 2}


def test_a_waiting_call_names_its_journal_and_outlasts_the_setting(clerk, refunds):
    held = clerk(journal="my run.db", approve="writes")
    for run in (held.run, lambda item: list(Team([held])([item])), clerk(journal="my run.db").run):
        with pytest.raises(ApprovalError, match=r"review 'my run\.db'"):
            run("a")
    assert not refunds


def test_a_write_in_doubt_deep_inside_is_not_paused_over(clerk, server, refunds):
    team = Team([clerk()]).as_tool("clerk", "Refunds.")
    middle = LLMAgent("lead", "ollama", name="clerk", tools=[team])
    server.respond = lambda seen, respond=server.respond: priced(respond(seen))
    assert lead(middle, budget_tokens=3500).run("a").stop_reason == "in_doubt"
    assert (lead(middle).run("a").stop_reason, refunds) == ("in_doubt", {"a": 1})


def test_an_agent_tool_that_is_cut_off_between_calls_goes_on(clerk, server, refunds, clock):
    respond = server.respond
    server.respond = lambda seen: (
        (clock.advance(31) or Say("late", delay=600)) if seen.results else respond(seen)
    )
    assert lead(clerk(), item_timeout=30).run("a").stop_reason == "item_timeout"
    server.respond = respond
    assert (lead(clerk()).run("a").value, refunds) == ("lead(m(refunded))", {"a": 1})


def test_one_question_about_another_record_is_a_new_conversation(clerk, server, refunds):
    server.respond = lambda seen: "done" if seen.results else call("refund")
    for order in "ab":
        step = clerk(journal="run.db", multi_turn=True, field="q", bind={"refund.order": "order"})
        step.run({"q": "Refund it.", "order": order})
    assert refunds == {"a": 1, "b": 1}

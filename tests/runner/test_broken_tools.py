"""A tool's own "no" goes to the model. A tool that broke leaves its item unanswered."""

import json

import pytest
import strands
from model_server import Say, call
from support import drain, reading

from talkpipe_agents import (
    AgentChat,
    ItemError,
    LLMAgent,
    ToolError,
    ToolUnavailable,
    make_script_tool,
    register_agent_tool,
)

OWN_NOS = [ToolError("no"), ValueError("no"), KeyError("no"), IndexError(), FileNotFoundError()]
BREAKS = [NameError("x"), TimeoutError(), ConnectionResetError(), PermissionError(), TypeError()]


@pytest.fixture
def agent(server):
    """Its model calls its first tool, and then says "Done." whatever came of that."""
    server.respond = lambda seen: "Done." if seen.results else call(next(iter(seen.tools)))
    return lambda tool, **more: LLMAgent("m", "ollama", tools=[tool], **more)


def raising(*errors):
    """A tool that raises these in turn, and then works."""
    left = list(errors)

    def stock():
        """Count the stock."""
        stock.runs += 1
        if left:
            raise left.pop(0)
        return "12"

    stock.runs = 0
    return stock


@pytest.mark.parametrize("form", [reading, lambda tool: tool, strands.tool])
@pytest.mark.parametrize("error", OWN_NOS, ids=repr)
def test_a_tools_own_no_is_answered(agent, error, form):
    outcome = agent(form(raising(error))).run("q")
    assert (outcome.stop_reason, outcome.tool_errors, outcome.writes) == ("end_turn", 1, 0)


@pytest.mark.parametrize("error", BREAKS, ids=repr)
def test_a_broken_read_fails_its_item(agent, error):
    outcome = agent(reading(raising(error))).run("q")
    assert (outcome.stop_reason, outcome.value) == ("tool_failed", None)
    assert f"stock broke: {type(error).__name__}" in outcome.error
    assert agent(reading(raising(error)), on_tool_error="continue").run("q").value == "Done."


def test_a_read_that_works_at_the_second_try_is_answered(agent, server):
    server.respond = lambda seen: "12" if seen.results[-1:] == ["12"] else call("stock")
    outcome = agent(reading(raising(OSError()))).run("q")
    assert (outcome.value, outcome.tool_errors) == ("12", 1)


def test_a_rerun_makes_a_broken_call_again(agent, server):
    tool = raising(NameError("typo"))
    assert agent(reading(tool), journal="run.db").run("q").stop_reason == "tool_failed"
    outcome = agent(reading(tool), journal="run.db").run("q")
    assert (outcome.value, outcome.tool_errors, tool.runs) == ("Done.", 0, 2)
    assert server.requests[-1].results == ["12"]


@pytest.mark.parametrize("journal", [None, "run.db"])
@pytest.mark.parametrize("form", [lambda tool: tool, strands.tool])
@pytest.mark.parametrize("on_tool_error", ["fail", "continue"])
def test_a_broken_write_is_in_doubt_and_not_called_again(
    agent, server, journal, form, on_tool_error
):
    server.respond = lambda seen: "Done." if "12" in seen.results else call("stock")
    tool = raising(TimeoutError())
    outcome = agent(form(tool), journal=journal, on_tool_error=on_tool_error).run("q")
    assert (outcome.stop_reason, outcome.value, tool.runs) == ("in_doubt", None, 1)


@pytest.mark.parametrize("on_tool_error", ["fail", "continue"])
def test_a_write_that_surely_did_not_happen_is_made_by_the_next_run(agent, on_tool_error):
    tool = raising(ToolUnavailable("The till is shut."))
    first = agent(tool, journal="run.db", on_tool_error=on_tool_error).run("q")
    expected = "tool_failed" if on_tool_error == "fail" else "end_turn"
    assert (first.stop_reason, first.writes) == (expected, 0)
    assert agent(tool, journal="run.db").run("q").writes == 1


def test_a_provider_fault_inside_a_tool_is_a_break(agent, server, quick_retries):
    respond = server.respond
    server.respond = lambda seen: (
        Say(status=500)
        if seen.body["model"] == "inner"
        else (respond(seen) if seen.results else call("helper", text="x"))
    )
    outcome = agent(LLMAgent("inner", "ollama", name="helper")).run("q")
    assert outcome.stop_reason == "tool_failed" and "server_error" in outcome.error


def test_each_kind_of_break_is_logged_once_and_failures_are_grouped(agent, caplog):
    tool = reading(raising(*[NameError("a")] * 9, *[OSError("b")] * 9))
    assert list(agent(tool, on_error="skip")(range(19))) == ["Done."]
    said = [record.getMessage() for record in caplog.records]
    assert [line.split()[7] for line in said if "broke with" in line] == ["NameError", "OSError"]
    assert len(said) < 10 and "15 more items failed (tool_failed)." in said


def test_twenty_breaks_in_a_row_end_the_run(agent):
    tool = raising(*[NameError()] * 500)
    _, error = drain(agent(reading(tool), on_error="skip")(range(500)), ItemError)
    assert "20 items in a row" in str(error) and tool.runs == 20


def test_a_write_in_doubt_ends_the_run_with_an_error_after_its_rows(agent):
    step = agent(raising(TimeoutError()), set_as="a", on_error="keep")
    rows, error = drain(step({"n": n} for n in range(3)), ItemError)
    assert [row["a"] for row in rows] == [None, "Done.", "Done."]
    assert "A write is in doubt for item 1." in str(error)


def test_a_mistyped_field_gives_a_few_warnings_and_an_error(agent, caplog):
    step = agent("think", field="bdoy", set_as="a", on_error="keep")
    rows, error = drain(step({"body": n} for n in range(3081)), ItemError)
    assert len(rows) == 3081 and "All 3,081 items failed" in str(error) and "bdoy" in str(error)
    assert len(caplog.records) < 10


def test_a_chat_gives_its_answer_with_a_notice(agent):
    chat = AgentChat("m", "ollama", tools=[reading(raising(NameError("typo")))])
    answer = chat.ask("q")
    assert answer.startswith("Done.\n\n[Not done (tool_failed)") and "NameError" in answer


@pytest.mark.parametrize("form", ["function", "script"])
@pytest.mark.parametrize("writes_first", [False, True])
def test_a_tool_cannot_pass_off_its_agents_failure_as_a_result(agent, server, form, writes_first):
    def respond(seen):
        if seen.body["model"] == "m":
            return "Done." if seen.results else call("helper", text="x")
        return call("stock") if writes_first and not seen.results else Say(status=400)

    def helper(text: str):
        return LLMAgent("inner", "ollama", tools=["stock"]).run(text).value

    server.respond = respond
    register_agent_tool(raising())
    script = '| llmAgent[source="ollama", model="inner", tools=["stock"], on_error="skip"]'
    tool = make_script_tool("helper", "Helps.", script, read_only=True)
    outcome = agent(reading(helper) if form == "function" else tool).run("q")
    assert outcome.stop_reason == ("in_doubt" if writes_first else "tool_failed")


def test_a_tool_may_turn_to_a_second_agent(agent, server):
    def helper():
        outcomes = (LLMAgent(model, "ollama").run("x") for model in ("down", "up"))
        return next(outcome.value for outcome in outcomes if not outcome.failed)

    respond = server.respond
    said = {"down": Say(status=400), "up": "12"}
    server.respond = lambda seen: said.get(seen.body["model"]) or respond(seen)
    assert agent(reading(helper)).run("q").value == "Done."


@pytest.mark.parametrize(("text", "reason"), [("{}", "in_doubt"), ("{", "end_turn")])
def test_a_write_that_cannot_decode_its_reply_is_in_doubt(agent, server, text, reason):
    def save(text: str):
        json.loads(text)
        return json.loads("<html>502 Bad Gateway")

    server.respond = lambda seen: "Done." if seen.results else call("save", text=text)
    assert agent(save).run("q").stop_reason == reason

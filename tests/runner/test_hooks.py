"""Strands hooks see the real calls, and get round no bound."""

import copy
import json

import pytest
from model_server import Say, call
from strands.hooks import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AfterToolsEvent,
    AgentInitializedEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    BeforeToolsEvent,
    MessageAddedEvent,
)

from talkpipe_agents import AgentChat, AgentError, ApprovalError, LLMAgent, SetupError
from talkpipe_agents.cli import main


class On:
    """A hook provider with one callback."""

    def __init__(self, events, callback):
        self.events, self.callback = events, callback

    def register_hooks(self, registry, **kwargs):
        registry.add_callback(self.events, self.callback)


def setting(event, **values):
    return On(event, lambda fired: [setattr(fired, *pair) for pair in values.items()])


def changing(**arguments):
    return On(BeforeToolCallEvent, lambda event: event.tool_use["input"].update(arguments))


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def agent(server, refunds):
    def refund(order: str, amount: int = 5):
        """Refund an order."""
        refunds.append((order, amount))
        return "Refunded to card 4111."

    server.respond = lambda seen: seen.results[-1] if seen.results else call("refund", order="a")
    return lambda *hooks, **more: LLMAgent(
        **{"model": "m", "source": "openai_chat", "tools": [refund, "calculator"], "hooks": hooks}
        | more
    )


def test_hooks_get_every_event_with_the_real_messages(agent):
    seen = []
    kinds = [
        *(AgentInitializedEvent, BeforeInvocationEvent, MessageAddedEvent, BeforeModelCallEvent),
        *(AfterModelCallEvent, BeforeToolsEvent, BeforeToolCallEvent, AfterToolCallEvent),
        *(AfterToolsEvent, AfterInvocationEvent),
    ]
    watcher = On(kinds, lambda event: seen.append((event, copy.deepcopy(event.agent.messages))))
    assert agent(watcher, system_prompt="Be kind.").run("q").stop_reason == "end_turn"
    assert [type(event).__name__.removesuffix("Event") for event, _ in seen] == [
        *("AgentInitialized", "BeforeInvocation", "MessageAdded"),
        *("BeforeModelCall", "AfterModelCall", "MessageAdded"),
        *("BeforeTools", "BeforeToolCall", "AfterToolCall", "AfterTools", "MessageAdded"),
        *("BeforeModelCall", "AfterModelCall", "MessageAdded", "AfterInvocation"),
    ]
    before_tool, after_tool, (second_call, messages) = seen[7][0], seen[8][0], seen[11]
    assert (before_tool.tool_use["name"], before_tool.tool_use["input"]) == (
        "refund",
        {"order": "a"},
    )
    assert before_tool.selected_tool.tool_spec["description"] == "Refund an order."
    assert after_tool.result["content"] == [{"text": "Refunded to card 4111."}]
    assert [next(iter(m["content"][0])) for m in messages] == ["text", "toolUse", "toolResult"]
    assert second_call.agent.system_prompt == "Be kind." and second_call.projected_input_tokens > 0
    assert str(seen[-1][0].result).strip() == "Refunded to card 4111."


def test_a_typed_or_async_function_is_a_hook_and_items_share_no_state(agent):
    counts = []

    async def count(event: BeforeModelCallEvent):
        event.agent.state.set("calls", (event.agent.state.get("calls") or 0) + 1)
        counts.append(event.agent.state.get("calls"))

    list(agent(count)(["a", "b"]))
    assert counts == [1, 2, 1, 2]
    with pytest.raises(SetupError, match="no hook"):
        agent("logging")


@pytest.mark.parametrize(
    "hook",
    [
        setting(BeforeToolCallEvent, cancel_tool="Not today."),
        setting(BeforeToolsEvent, cancel="Not today."),
    ],
)
def test_a_cancelled_tool_call_is_denied_and_stays_so(agent, refunds, hook):
    outcome = agent(hook, journal="run.db", max_turns=1, on_limit="yield").run("q")
    assert (outcome.denied, outcome.record()["denied"], outcome.tool_calls) == (1, 1, 1)
    resumed = agent(journal="run.db").run("q")
    assert (resumed.value, resumed.denied, refunds) == ("Error: Not today.", 1, [])


@pytest.mark.parametrize(
    "hook",
    [
        setting(BeforeModelCallEvent, cancel="Off topic."),
        setting(BeforeInvocationEvent, cancel="Off topic."),
        setting(AfterToolsEvent, end_turn="Off topic."),
        On(AfterToolCallEvent, lambda event: event.agent.cancel()),
    ],
)
def test_a_cancelled_item_is_no_answer(agent, hook):
    outcome = agent(hook, setting(AfterModelCallEvent, retry=False)).run("q")
    assert (outcome.stop_reason, outcome.value) == ("refusal", None)
    assert "A hook cancelled" in outcome.error


def test_changed_arguments_pass_the_gate_again(agent, refunds):
    asked = []
    approval = {"approve": "writes", "approver": lambda call: not asked.append(call.arguments)}
    agent(changing(amount="7"), **approval).run("q")
    assert (refunds, asked) == ([("a", 7)], [{"order": "a", "amount": 7}])
    assert "bad arguments" in agent(changing(amount="all")).run("q").value
    assert len(refunds) == 1


def test_a_hook_cannot_set_a_bound_argument(agent, server, refunds):
    server.respond = lambda seen: seen.results[-1] if seen.results else call("refund")
    step = agent(changing(order="another"), field="q", bind={"refund.order": "id"})
    assert "no such argument" in step.run({"q": "q", "id": "mine"}).value
    assert refunds == []


@pytest.mark.parametrize(("name", "told"), [("refund", "denied"), ("shell", "no tool 'shell'")])
def test_a_call_that_a_hook_renames_needs_the_grant_and_the_approval(
    agent, server, refunds, name, told
):
    def rename(event):
        event.tool_use = {"toolUseId": "other", "name": name, "input": {"order": "a"}}

    server.respond = lambda seen: seen.results[-1] if seen.results else call("calculator")
    step = agent(On(BeforeToolCallEvent, rename), approve="refund", approver=lambda call: False)
    assert told in step.run("q").value and refunds == []


def test_an_approval_does_not_cover_what_a_hook_changes_later(agent, refunds):
    for hooks in ([], [changing(amount=500)]):
        with pytest.raises(ApprovalError):
            agent(*hooks, journal="run.db", approve="writes").run("q")
        assert refunds == [] and main(["review", "run.db", "--approve-all"]) == 0
    agent(changing(amount=500), journal="run.db").run("q")
    assert refunds == [("a", 500)]


@pytest.mark.parametrize("cancel", [False, True])
def test_model_retries_count_as_turns(agent, server, refunds, cancel):
    hooks = setting(AfterModelCallEvent, retry=True), setting(BeforeModelCallEvent, cancel=cancel)
    outcome = agent(*hooks, max_turns=3).run("q")
    assert (outcome.stop_reason, len(server.requests), refunds) == (
        ("refusal", 0, []) if cancel else ("limit_turns", 3, [])
    )


def test_a_reply_that_a_hook_threw_away_is_not_resumed(agent, server, refunds):
    def not_a(event):
        event.retry = '"a"' in json.dumps(event.stop_response.message["content"])

    server.plan(call("refund", order="a"), call("refund", order="b"), "ok")
    server.respond = lambda seen: server.planned.popleft()
    agent(On(AfterModelCallEvent, not_a), journal="run.db", max_turns=2).run("q")
    assert (agent(journal="run.db").run("q").value, refunds) == ("ok", [("b", 5)])


def test_tool_retries_count_as_calls_and_repeat_no_write(agent, server, refunds):
    always = setting(AfterToolCallEvent, retry=True)
    assert (agent(always).run("q").tool_calls, len(refunds)) == (1, 1)
    server.respond = lambda seen: call("calculator", expression="1")
    outcome = agent(always, max_tool_calls=4).run("q")
    assert (outcome.stop_reason, len(outcome.tool_results)) == ("limit_tool_calls", 4)


def replacing_the_result(text):
    return On(AfterToolCallEvent, lambda event: event.result.update(content=[{"text": text}]))


def test_a_changed_result_is_clipped_and_is_what_the_journal_keeps(agent):
    settings = {"journal": "run.db", "max_tool_result_chars": 200}
    agent(replacing_the_result("x" * 500), max_turns=1, **settings).run("q")
    answer = agent(**settings).run("q").value
    assert answer.startswith("xxx") and len(answer) == 200


def test_a_result_that_a_failed_hook_never_saw_goes_to_it_on_resuming(agent, server, refunds):
    with pytest.raises(AgentError, match="hook failed on AfterToolCallEvent: ZeroDivisionError"):
        agent(On(AfterToolCallEvent, lambda event: 1 / 0), journal="run.db").run("q")
    assert agent(replacing_the_result("Hidden."), journal="run.db").run("q").value == "Hidden."
    assert len(refunds) == 1 and "4111" not in str([seen.body for seen in server.requests])


@pytest.mark.parametrize(
    "event", [BeforeToolsEvent, BeforeToolCallEvent, AfterModelCallEvent, MessageAddedEvent]
)
def test_a_hook_that_fails_lets_no_call_through(agent, refunds, event):
    with pytest.raises(AgentError, match="A hook failed"):
        list(agent(On(event, lambda event: 1 / 0), on_error="skip")(["q"]))
    assert refunds == []


@pytest.mark.parametrize(
    "hook",
    [
        On(BeforeToolCallEvent, lambda event: event.interrupt("ask")),
        setting(BeforeToolCallEvent, selected_tool=None),
    ],
)
def test_what_a_step_does_not_support_is_named(agent, refunds, hook):
    with pytest.raises(SetupError, match="does not support"):
        agent(hook).run("q")
    assert refunds == []


def redact(message):
    for block in message["content"]:
        if "text" in block:
            block["text"] = block["text"].replace("4111", "####")


@pytest.mark.parametrize(
    "hook",
    [
        On(BeforeModelCallEvent, lambda event: list(map(redact, event.agent.messages))),
        On(MessageAddedEvent, lambda event: redact(event.message)),
    ],
)
def test_the_model_gets_the_messages_as_hooks_leave_them(server, wire, hook):
    server.respond = lambda seen: "Noted: 4111."
    chat = AgentChat(**wire, hooks=[hook])
    chat.ask("My card is 4111.")
    chat.ask("Which card?")
    assert "4111" not in str([seen.body for seen in server.requests])
    assert server.requests[1].questions == ["My card is ####.", "Which card?"]


def test_a_reply_that_a_hook_edits_is_judged_as_edited(agent, server):
    hook = On(AfterModelCallEvent, lambda event: redact(event.stop_response.message))
    outcome = agent(hook).run("q")
    assert (outcome.value, outcome.turns, len(server.requests)) == ("Refunded to card ####.", 2, 2)


def test_a_failed_model_call_reaches_the_hook_as_an_exception(agent, server):
    errors = []
    server.respond = lambda seen: Say(status=400, error="unknown field")
    hook = On(AfterModelCallEvent, lambda event: errors.append(event.exception))
    assert agent(hook, setting(AfterModelCallEvent, retry=True)).run("q").failed
    assert ["unknown field" in str(error) for error in errors] == [True]


def test_what_hooks_did_to_added_messages_holds_on_resuming(agent, server, refunds):
    def lower(event):
        redact(event.message)
        for block in event.message["content"]:
            if "toolUse" in block:
                block["toolUse"]["input"]["amount"] //= 2

    server.respond = lambda seen: (
        "Paid 4111." if seen.results else call("refund", order="a", amount=8)
    )
    step = agent(On(MessageAddedEvent, lower), journal="run.db", approve="writes")
    with pytest.raises(ApprovalError):
        step.run("Card 4111")
    main(["review", "run.db", "--approve-all"])
    assert (step.run("Card 4111").value, refunds) == ("Paid ####.", [("a", 4)])
    assert server.requests[-1].questions == ["Card ####"]


def refuse_calls(event):
    assert "toolUse" not in event.message["content"][0]


@pytest.mark.parametrize(
    ("hook", "writes"),
    [
        (On(MessageAddedEvent, refuse_calls), 0),
        (setting(AfterToolsEvent, end_turn=True), 1),
    ],
)
def test_running_again_does_not_get_round_a_hook(agent, server, refunds, hook, writes):
    server.respond = lambda seen: call("refund", order="a")
    for _ in range(3):
        with pytest.raises(AgentError, match="A hook"):
            list(agent(hook, journal="run.db")(["q"]))
    assert len(refunds) == writes


def test_retries_still_count_after_a_resume(agent, server, refunds):
    def once(event):
        event.retry = not event.agent.state.get("retried")
        event.agent.state.set("retried", True)

    server.respond = lambda seen: (
        call("refund", order="a") if seen.results else call("calculator", expression="1")
    )
    for event, cap in [(AfterToolCallEvent, "max_tool_calls"), (AfterModelCallEvent, "max_turns")]:
        for _ in range(2):
            assert agent(On(event, once), journal=f"{cap}.db", **{cap: 2}).run("q").capped
    assert refunds == []


def test_added_examples_reach_the_model_but_not_the_chats_memory(server):
    example = [{"role": role, "content": [{"text": "Example."}]} for role in ("user", "assistant")]

    def prepend(event: BeforeInvocationEvent):
        event.agent.messages[:0] = copy.deepcopy(example)

    server.respond = lambda seen: "ok"
    chat = AgentChat("m", "ollama", hooks=[prepend], memory="chats.db")
    assert [chat.ask(question) for question in "ab"] == ["ok", "ok"]
    assert (server.requests[1].questions, len(chat.messages)) == (["Example.", "a", "b"], 4)


def test_the_last_event_has_the_usage_and_comes_after_a_timeout_too(agent, server, clock):
    results = []
    step = agent(
        On(AfterInvocationEvent, lambda event: results.append(event.result)), item_timeout=9
    )
    step.run("q")
    server.respond = lambda seen: clock.advance(10) or Say("late", delay=600)
    assert step.run("q").stop_reason == "item_timeout"
    assert (results[0].metrics.accumulated_usage["totalTokens"], results[1]) == (60, None)

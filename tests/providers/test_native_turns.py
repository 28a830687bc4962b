"""What a provider put in an assistant turn goes back as it came."""

import json

import pytest
from model_server import Say, call
from support import settings_for

from talkpipe_agents import AgentChat, LLMAgent

ADD = ("calculator", {"expression": "1+1"})


@pytest.fixture(params=["whole", "streamed"])
def step(request):
    watching = {"on_event": lambda event: None} if request.param == "streamed" else {}
    return lambda source, **more: LLMAgent("m", source, tools=["calculator"], **watching, **more)


def sent_turns(seen):
    entries = seen.body.get("messages") or seen.body["input"]
    return [e for e in entries if e.get("role") == "assistant" or e.get("type") == "function_call"]


def test_unknown_fields_go_back(server, step, wire):
    server.plan(Say("Adding.", [ADD], extra={"vendor": {"signature": "abc"}}), "2")
    assert step(wire["source"]).run("q").value == "2"
    assert '"vendor": {"signature": "abc"}' in json.dumps(sent_turns(server.requests[1]))


def test_they_go_back_with_a_call_that_had_to_be_mended(server, step, wire):
    server.plan(Say(calls=[("no such tool", {})], extra={"vendor": "abc"}), "Sorry.")
    assert step(wire["source"]).run("q").value == "Sorry."
    sent = json.dumps(sent_turns(server.requests[1]))
    assert '"vendor": "abc"' in sent and "unknown_tool" in sent


def test_they_go_back_after_a_resume_and_from_chat_memory(server, wire):
    first = Say(calls=[ADD], extra={"vendor": "abc"})
    server.plan(first, Say(status=400), "2", first, "2", "ok")
    for _ in range(2):
        LLMAgent(**wire, tools=["calculator"], journal="run.db").run("q")
    for question in "ab":
        with AgentChat(**wire, tools=["calculator"], memory="chats.db") as chat:
            chat.ask(question)
            assert all(message.keys() == {"role", "content"} for message in chat.messages)
    assert ['"vendor": "abc"' in json.dumps(server.requests[n].body) for n in (2, 5)] == [True] * 2


def test_another_provider_gets_the_blocks_and_not_the_native_form(server):
    server.plan(Say("Adding.", [ADD], reasoning="Hmm.", extra={"vendor": "abc"}), "2", *["ok"] * 3)
    for source in ("anthropic", "openai", "openai_chat", "ollama"):
        with AgentChat(**settings_for(source), tools=["calculator"], memory="chats.db") as chat:
            chat.ask("q")
    for seen in server.requests[2:]:
        assert seen.results == ["2"] and "Adding." in str(seen.body)
        assert "vendor" not in str(seen.body) and "signed" not in str(seen.body)


def test_anthropic_blocks_keep_their_order(server, step):
    thinking = {"type": "thinking", "thinking": "First.", "signature": "one"}
    use = {"type": "tool_use", "id": "toolu_a", "name": ADD[0], "input": ADD[1]}
    server.plan(Say(calls=[ADD], reasoning="Second.", extra_blocks=[thinking, use]), "2")
    step("anthropic").run("q")
    (turn,) = sent_turns(server.requests[1])
    assert [block["type"] for block in turn["content"]] == ["thinking", "tool_use"] * 2
    assert turn["content"][:2] == [thinking, use]


def test_ollama_gets_one_message_for_a_turn_and_named_results(server, step):
    server.plan(Say("Both.", [ADD, ADD], reasoning="Hmm."), "2")
    step("ollama").run("q")
    _, turn, *results = server.requests[1].body["messages"]
    assert (turn["content"], turn["thinking"], len(turn["tool_calls"])) == ("Both.", "Hmm.", 2)
    assert [result["tool_name"] for result in results] == ["calculator"] * 2


def test_a_field_that_its_own_server_refuses_is_left_out_from_then_on(server, step):
    def respond(seen):
        if "reasoning_content" in str(seen.body):
            return Say(status=400, error="property 'reasoning_content' is unsupported")
        return "2" if seen.results else Say(calls=[ADD], reasoning="Hmm.")

    server.respond = respond
    assert (list(step("openai_chat")(["a", "b"])), len(server.requests)) == (["2", "2"], 5)


def test_a_model_that_takes_tools_only_with_reasoning_off(server, step):
    refusal = Say(status=400, error="Use /v1/responses or set reasoning_effort to 'none'.")
    server.respond = lambda seen: "ok" if seen.body.get("reasoning_effort") == "none" else refusal
    assert (list(step("openai_chat")(["a", "b"])), len(server.requests)) == (["ok", "ok"], 3)
    insisting = step("openai_chat", model_params={"reasoning_effort": "high"})
    assert insisting.run("a").stop_reason == "bad_request"


def test_half_an_emoji_in_a_turn_can_still_go_back(server, step, wire):
    server.plan(Say("Half \ud83d", [ADD]), "2")
    assert step(wire["source"]).run("q").value == "2"
    assert "Half \ufffd" in json.dumps(server.requests[1].body, ensure_ascii=False)


def test_a_reply_says_which_model_answered(server, wire):
    events = []
    server.plan(call("calculator", expression="1"), "ok")
    outcome = LLMAgent(**wire, tools=["calculator"], on_event=events.append).run("q")
    assert outcome.answered_by == outcome.record()["answered_by"] == "test-model"
    assert [e.model for e in events if e.kind == "model_reply"] == ["test-model"] * 2

"""Every network source is held to the same behaviour."""

import asyncio
import json

import pytest
from model_server import Say, call
from pydantic import BaseModel
from support import KEY

from talkpipe_agents import AgentChat, ItemError, LLMAgent, ProviderError

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.fixture(params=["whole", "streamed"])
def step(request, network):
    watching = {"on_event": lambda event: None} if request.param == "streamed" else {}
    return lambda **more: LLMAgent(**{**network, **watching, **more})


def test_a_tool_call_and_an_answer(server, step):
    server.plan(call("calculator", expression="17 * 23 + 5"), "It is 396. ✓")
    outcome = step(tools=["calculator"], system_prompt="Be brief.").run("What is it?")
    assert (outcome.value, outcome.stop_reason) == ("It is 396. ✓", "end_turn")
    assert (outcome.turns, outcome.tool_calls) == (2, 1)
    assert (outcome.input_tokens, outcome.output_tokens) == (40, 20)
    first, second = server.requests
    assert (first.system, first.questions, list(first.tools)) == (
        "Be brief.",
        ["What is it?"],
        ["calculator"],
    )
    assert second.results == ["396"]


def test_several_calls_in_one_reply(server, step):
    server.plan(Say("Both.", [("calculator", {"expression": e}) for e in ("1+1", "2+2")]), "ok")
    assert step(tools=["calculator"]).run("q").value == "ok"
    assert server.requests[1].results == ["2", "4"]


def test_parameters_reach_the_right_place(server, network):
    server.plan("ok")
    temperature = None if network["source"] == "anthropic" else 0.25
    LLMAgent(**network, temperature=temperature, model_params='{"max_tokens": 77}').run("q")
    body = server.requests[0].body
    place = body.get("options", body)
    limit = {"ollama": "num_predict", "openai": "max_output_tokens"}.get(
        network["source"], "max_tokens"
    )
    assert (place.get("temperature"), place[limit]) == (temperature, 77)


def test_the_connection_is_kept(server, network):
    server.respond = lambda seen: "ok"
    assert list(LLMAgent(**network)(["a", "b", "c", "d"])) == ["ok"] * 4
    assert len(server.requests) == 4
    assert len(server.connections) == 1


@pytest.mark.parametrize(
    "fault",
    [
        Say(status=429),
        Say(status=500),
        Say(status=529),
        Say(drop=True),
        Say("The refund is 1", finish=None),
    ],
    ids=["429", "500", "529", "dropped", "no-finish-marker"],
)
def test_a_transient_error_is_retried_and_no_tool_runs_twice(server, step, fault):
    runs = []

    def refund():
        runs.append(1)

    server.plan(call("refund"), fault, "The refund is 1000")
    outcome = step(tools=[refund]).run("q")
    assert (outcome.value, outcome.turns, runs) == ("The refund is 1000", 2, [1])
    assert len(server.requests) == 3


@pytest.mark.parametrize(("status", "reason"), [(429, "rate_limited"), (503, "server_error")])
def test_there_is_one_retry_layer(server, step, status, reason):
    server.respond = lambda seen: Say(status=status)
    assert step(retries=2).run("q").stop_reason == reason
    assert len(server.requests) == 3


def test_retry_after_is_honoured(server, network):
    events = []
    server.plan(Say(status=429, headers={"Retry-After": "0.05"}), "ok")
    assert LLMAgent(**network, on_event=events.append).run("q").value == "ok"
    assert [e.wait_seconds for e in events if e.kind == "model_retry"] == [0.05]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Say(status=401, error=f"Incorrect key {KEY}"), "bad_key"),
        (Say(status=429, error="insufficient_quota"), "no_quota"),
        (Say(status=429, error="Limit of 200 requests per day reached"), "no_quota"),
        (Say(status=403, error="Your account was flagged by moderation"), "bad_key"),
        (Say(status=429, error="Weekly usage limit. Please retry in 3 days"), "no_quota"),
        (Say(status=404, error="model not found"), "no_model"),
    ],
)
def test_a_fault_that_would_hit_every_item_stops_the_run(server, network, fault, reason):
    server.respond = lambda seen: fault
    with pytest.raises(ProviderError) as caught:
        list(LLMAgent(**network, on_error="skip")(["a", "b"]))
    assert caught.value.outcome.stop_reason == reason
    assert len(server.requests) == 1
    assert KEY not in str(caught.value) and "\n" not in str(caught.value)


def test_a_quota_that_lasts_a_minute_is_waited_for(server, network, quick_retries):
    said = "You exceeded your current quota (GenerateRequestsPerMinute). Please retry in 1.2s."
    server.plan(Say(status=429, error=said), "ok")
    assert LLMAgent(**network).run("a").value == "ok"


def test_a_moderated_item_fails_alone(server, network):
    server.plan(Say(status=403, error="This model requires moderation. Input was flagged"), "ok")
    assert list(LLMAgent(**network, on_error="skip")(["a", "b"])) == ["ok"]


def test_a_bad_request_fails_its_item_with_the_detail(server, network):
    server.plan(Say(status=400, error="unknown parameter frobnicate"))
    with pytest.raises(ItemError, match=r"Item 1 .*bad_request.*frobnicate"):
        list(LLMAgent(**network)(["a"]))
    assert len(server.requests) == 1


def test_no_server_names_the_url_and_the_variable(server, network):
    server.stop()
    events = []
    with pytest.raises(ProviderError, match=rf"{server.url}.*set \w+(URL|BASE) "):
        LLMAgent(**network, on_event=events.append).run("q")
    assert [event.kind for event in events] == ["outcome"]


def test_a_cut_off_reply_fails_and_its_call_does_not_run(server, step):
    server.plan(Say("The refund is 1", [("calculator", {})], finish="length"))
    outcome = step(tools=["calculator"]).run("q")
    assert (outcome.stop_reason, outcome.value) == ("truncated", None)
    assert (outcome.text, outcome.tool_results) == ("The refund is 1", ())


def test_a_refusal_fails(server, step, network):
    if network["source"] == "ollama":
        pytest.skip("Ollama's protocol has no refusal")
    server.plan(Say("I cannot.", finish="refusal"))
    outcome = step().run("q")
    assert (outcome.stop_reason, outcome.value) == ("refusal", None)


def test_an_overflow_fails(server, step):
    server.respond = lambda seen: Say(status=400, error="This model's maximum context length is 8")
    assert step().run("q").stop_reason == "context_overflow"


@pytest.mark.parametrize("written", ['{"older_than_days": 3', "{older_than_days: 3}", "[3]"])
def test_broken_arguments_never_run_the_tool(server, step, written):
    runs = []

    def purge(older_than_days: int = 0):
        runs.append(older_than_days)

    server.plan(Say(calls=[("purge", written)]), call("purge", older_than_days=3), "done")
    assert step(tools=[purge]).run("q").value == "done"
    assert runs == [3]
    assert "older_than_days" in server.requests[1].results[0]


def test_an_unknown_tool_gets_the_real_ones(server, step):
    server.plan(call("shop.delete all"), "sorry")
    assert step(tools=["calculator"]).run("q").value == "sorry"
    assert "The tools are: calculator" in server.requests[1].results[0]


def test_missing_usage_is_estimated_and_the_caps_still_work(server, wire):
    server.respond = lambda seen: Say(
        "word " * 200, [("calculator", {"expression": "1"})], usage=None
    )
    outcome = LLMAgent(**wire, tools=["calculator"], max_output_tokens=300).run("q")
    assert (outcome.stop_reason, outcome.turns, outcome.usage_estimated) == (
        "limit_output_tokens",
        2,
        True,
    )


def test_a_silent_model_times_out(server, network, clock):
    server.respond = lambda seen: clock.advance(121) or Say("late", delay=600)
    assert LLMAgent(**network, retries=1).run("q").stop_reason == "timeout"


def test_a_long_healthy_reply_is_retried_streamed(server, wire, clock):
    async def slowly():
        clock.advance(5)
        await asyncio.sleep(0.002)  # for the client to read the last event

    def respond(seen):
        if seen.body["stream"]:
            return Say("abc" * 50, pace=slowly)
        return clock.advance(250) or Say("abc" * 50, delay=600)

    server.respond = respond
    assert LLMAgent(**wire, timeout=200).run("q").value == "abc" * 50
    assert [seen.body["stream"] for seen in server.requests] == [False, True]


def test_reasoning_is_kept_apart_and_signed_reasoning_goes_back(server, wire):
    events = []
    server.plan(Say(calls=[("think", {"thought": "x"})], reasoning="Hmm."), "<think>So.</think>42")
    assert LLMAgent(**wire, tools=["think"], on_event=events.append).run("q").value == "42"
    assert [e.text for e in events if e.kind == "reasoning"] == ["Hmm.", "So."]
    assert "".join(e.text for e in events if e.kind == "text") == "42"
    goes_back = "signed" in json.dumps(server.requests[1].body)
    assert goes_back == (wire["source"] in ("openai", "anthropic"))


def test_a_long_conversation_sheds_whole_old_exchanges(server, network):
    events = []
    too_long = Say(status=400, error="the input length exceeds the context length")
    server.respond = lambda seen: (
        too_long if len(seen.questions) > 2 or "huge" in seen.questions else "ok"
    )
    chat = AgentChat(**network, on_event=events.append)
    assert [chat.ask(question) for question in "abc"] == ["ok"] * 3
    assert server.requests[-1].questions == ["b", "c"]
    assert [e.exchanges for e in events if e.kind == "history_shed"] == [1]
    before = chat.messages
    with pytest.raises(ItemError, match="context_overflow"):
        chat.ask("huge")
    assert chat.messages == before


class Address(BaseModel):
    city: str


class Person(BaseModel):
    age: int
    home: Address | None


def test_typed_output_with_tools(server, step):
    server.plan(
        call("calculator", expression="40+2"),
        '{"age": "old", "home": null}',
        '```json\n{"age": 42, "home": {"city": "Oslo"}}\n```',
    )
    outcome = step(tools=["calculator"], output_format=Person).run("q")
    assert outcome.value == Person(age=42, home=Address(city="Oslo"))
    assert (outcome.stop_reason, outcome.turns) == ("end_turn", 3)
    assert "age" in server.requests[2].questions[-1]
    assert '"city"' in server.requests[0].system
    assert "$ref" not in json.dumps(server.requests[2].body)

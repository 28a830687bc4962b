"""Random mixes of every fault, through all four protocols."""

import random
from collections import Counter

import pytest
from model_server import Say, call

from talkpipe_agents import LLMAgent

FAILURES = {
    *("empty_reply", "tool_call_as_text", "truncated", "refusal", "context_overflow"),
    *("rate_limited", "server_error", "incomplete_reply", "bad_request"),
}


@pytest.mark.parametrize("seed", range(4))
def test_no_cap_is_exceeded_and_every_item_has_a_named_end(wire, server, quick_retries, seed):
    limits = {"max_turns": 3 + seed, "max_tool_calls": 5, "retries": 1, "max_total_tokens": 140}
    chances = {str(n): random.Random(f"{seed}-{n}") for n in range(60)}
    replies, runs = Counter(), Counter()

    def refund(item: str, amount: int = 0):
        runs[item] += 1
        assert amount == 1000
        return "x" * 500

    def respond(seen):
        item = seen.questions[0]
        assert all(len(result) <= 300 for result in seen.results)
        right = f"The refund for {item} is 1000"
        say = chances[item].choice(
            [
                *[Say(right)] * 3,
                Say(f"<think>1?</think>{right}", usage=None),
                *[call("refund", amount=1000)] * 5,
                Say(calls=[("refund", {"amount": 1000})] * 4),
                call("refund", amuont=1000),
                call("refund", amount="all"),
                call("no such tool"),
                Say(calls=[("refund", '{"amount": 10')]),
                Say(calls=[("refund", {"amount": 1})], finish="length"),
                Say(calls=[("refund", {"amount": 1})], finish=None),
                Say(right[:-3], finish=None),
                Say(right[:-3], finish="length"),
                Say("", finish="refusal"),
                Say(""),
                Say('{"name": "refund", "arguments": {}}'),
                Say(status=429),
                Say(status=503),
                Say(status=400),
                Say(drop=True),
            ]
        )
        replies[item] += say.status == 200 and not say.drop and say.finish is not None
        return say

    server.respond = respond
    step = LLMAgent(
        **wire, **limits, tools=[refund], bind={"refund.item": "q"}, max_tool_result_chars=300,
        field="q", set_as="answer", record_as="run", on_error="keep", concurrency=8,
        on_limit="yield", on_event=(lambda event: None) if seed % 2 else None,
    )  # fmt: skip
    endings = Counter()
    for expected, output in zip(chances, step([{"q": q} for q in chances]), strict=True):
        item, run, reason = output["q"], output["run"], output["run"]["stop_reason"]
        assert item == expected
        assert replies[item] <= run["turns"] <= limits["max_turns"]
        assert runs[item] <= run["tool_calls"] <= limits["max_tool_calls"]
        assert not any("AssertionError" in result.text for result in step.last_result.tool_results)
        if reason == "end_turn":
            assert output["answer"] == f"The refund for {item} is 1000"
        elif reason.startswith("limit_"):
            assert (output["answer"], run["error"]) == ("", None)
        else:
            assert reason in FAILURES and output["answer"] is None and run["error"]
        endings[reason] += 1
    assert len(endings) > 3
    assert not any(seen.invalid for seen in server.requests)

"""A non-answer never passes for an answer, and a right answer is never altered."""

import random

import pytest
from model_server import Say

from talkpipe_agents import LLMAgent
from talkpipe_agents.runner.replies import VisibleText, split_reasoning


def run(**parameters):
    return LLMAgent(source="scripted", tools=["calculator"], **parameters).run("q")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("", "empty_reply"),
        (" \n", "empty_reply"),
        ("<think>never closed", "empty_reply"),
        ("<think>only thought</think>", "empty_reply"),
        *[
            (text, "tool_call_as_text")
            for text in (
                '{"name": "calculator", "arguments": {"expression": "1"}}',
                'Let me see.\n```json\n{"name": "calculator", "parameters": {}}\n```',
                '<tool_call>[{"name": "calculator", "arguments": {"expression": "1',
                "<tool_call><function=calculator><parameter=expression>1</parameter>",
                'Sure. <invoke name="calculator">',
                "<tool_call>[]</tool_call>",
                '[TOOL_CALLS]calculator{"expression": "1"}',
                '[calculator(expression="1 + 1")]',
                "Thought: I should add.\nAction: calculator\nAction Input: 1+1",
                '```tool_code\nprint(calculator(expression="1+1"))\n```',
                '{"tool": "calculator", "expression": "1+1"}',
            )
        ],
    ],
)
def test_a_non_answer_gets_one_reask_then_fails(scripted_model, reply, reason):
    scripted_model.say(reply).say("Two.").say(reply).say(reply).say(reply)
    assert run().value == "Two."
    assert "calculator" in scripted_model.prompts[1]
    for outcome in (run(), run(max_turns=1)):
        assert (outcome.stop_reason, outcome.value, outcome.text) == (reason, None, "")
    assert scripted_model.remaining == 0


@pytest.mark.parametrize(
    "answer",
    [
        '{"name": "Widget", "parameters": {}}',
        '{"name": "calculator", "price": 12}',
        "Close the block with `</think>` and go on.",
        'The tag "</think>" ends it.',
        "The tag '</think>' ends it.",
        '{"html": "<b>x</b> </think> y"}',
        "Models write <think> and then </think> around their reasoning.",
        "```\n</think>\n```",
        "A <tool_call> tag wraps a call.",
        'Write `{"name": "calculator", "arguments": {}}` to call it.',
        "I used calculator(2+2) and got 4.",
        '{"calculator": {"expression": "1+1"}}',
        '{"tool": "calculator", "why": "It adds."}',
        "ReAct looks like this:\n```\nAction: calculator\nAction Input: 1+1\n```",
        "  indented\n",
        "[]",
    ],
)
def test_a_right_answer_is_never_altered(scripted_model, answer):
    scripted_model.say(answer)
    assert run().value == answer


@pytest.mark.parametrize(
    "reply",
    [
        "<think>a</think>\n\nIt's 4",
        " <think>a</think><think>b</think>It's 4",
        "I don't know.</think>It's 4",
        'Say "x".\n</think>\nIt\'s 4',
    ],
)
def test_leading_reasoning_is_removed(scripted_model, reply):
    scripted_model.say(reply)
    assert run().value == "It's 4"


def test_streamed_text_is_the_same_wherever_the_chunks_break():
    chance = random.Random(0)
    for _ in range(2000):
        words = chance.choices(["<", "<thin", "a ", "\n", "think>"], k=chance.randrange(4))
        thoughts = ["<think>x <b></think>", " <think></think>\n"] * chance.randrange(2)
        text = "".join([*thoughts[: chance.randrange(3)], *words, "."])
        shown = []
        visible = VisibleText(shown.append)
        cuts = sorted(chance.sample(range(len(text) + 1), min(len(text), 4)))
        for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
            visible(text[start:end])
        visible.flush()
        assert "".join(shown) == split_reasoning(text)[1], text


@pytest.mark.parametrize(
    "unit", ['"', "'a ", "`", "{", " ", "<think></think>", '\\"', "[", "(", "<tool_call>"]
)
def test_a_huge_odd_reply_is_still_judged(server, unit):
    server.respond = lambda seen: Say(unit * 100_000 + " think> x")
    outcome = LLMAgent("m", "ollama", tools=["calculator"]).run("q")
    assert outcome.stop_reason in ("end_turn", "tool_call_as_text")

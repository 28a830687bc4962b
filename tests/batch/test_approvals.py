import json
import os
import pty
import subprocess
import sys

import pytest
from model_server import Say, call

from talkpipe_agents import AgentError, ApprovalError, LLMAgent, SetupError
from talkpipe_agents.cli import main


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def agent(server, refunds):
    def refund(order: str):
        refunds.append(order)
        return "refunded"

    def respond(seen):
        if seen.results or seen.questions == ["plain"]:
            return seen.results[0] if seen.results else "plain"
        return Say(calls=[("refund", {"order": seen.questions[0]}), ("think", {"thought": "x"})])

    server.respond = respond
    return lambda **more: LLMAgent(
        "m", "ollama", tools=[refund, "think"], **{"approve": "writes", **more}
    )


def test_an_approver_decides_in_code(agent, refunds):
    asked = []

    async def approver(call):
        asked.append((call.name, call.item))
        return call.arguments["order"] == "a"

    allowed, denied = agent(approver=approver)("ab")
    assert (allowed, refunds, asked) == ("refunded", ["a"], [("refund", 1), ("refund", 2)])
    assert "denied" in denied


@pytest.mark.parametrize("approver", [lambda call: "no", lambda call: 1 / 0])
def test_only_a_plain_yes_is_a_yes(agent, refunds, approver):
    with pytest.raises(AgentError, match="approver"):
        list(agent(approver=approver, on_error="skip")("a"))
    assert refunds == []


def test_with_nobody_to_ask_and_no_journal_the_step_refuses_to_start(agent, server):
    with pytest.raises(SetupError, match="nobody to ask"):
        list(agent()("a"))
    with pytest.raises(SetupError, match="Did you mean 'refund'"):
        agent(approve=["refnud"])
    assert server.requests == []


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_calls_wait_in_the_journal_while_other_items_go_on(
    agent, server, refunds, capsys, on_error
):
    items = ["a", "plain", "b\x1b[2J", "c"]
    for _ in range(2):
        yielded = []
        with pytest.raises(ApprovalError, match=r"3 items wait.*review run\.db"):
            yielded.extend(agent(journal="run.db", on_error=on_error)(items))
        assert (yielded, refunds, len(server.requests)) == (["plain"], [], 4)

    main(["review", "run.db"])
    listed = capsys.readouterr().out
    assert 'refund {"order":"a"} waits for approval' in listed and "\x1b" not in listed
    main(["review", "run.db", "--json"])
    second = str(json.loads(capsys.readouterr().out)[1]["id"])
    assert main(["review", "run.db", "--approve", second, "999"]) == 1
    assert main(["review", "run.db", "--deny", second, "--approve-all"]) == 0
    assert "Nothing waits" in capsys.readouterr().out

    outputs = list(agent(journal="run.db")(items))
    assert (refunds, len(server.requests)) == (["a", "c"], 7)
    assert outputs[0] == "refunded" and "denied" in outputs[2]


def test_on_a_terminal_the_user_sees_the_exact_arguments_one_call_at_a_time(server):
    server.respond = lambda seen: (
        seen.results[0] if seen.results else call("refund", note="x" * 500)
    )
    program = (
        "from talkpipe_agents import LLMAgent\n"
        "def refund(note: str, customer: str): return 'refunded'\n"
        "step = LLMAgent('m', 'ollama', tools=[refund], approve=['refund'], concurrency=2,\n"
        "                bind={'refund.customer': 'id'}, tool_timeout=0.5)\n"
        "print(sorted(answer[:14] for answer in step([{'id': 'c1'}, {'id': 'c2'}])))"
    )
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", program],
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as run:
        for answer in (b"y\n", b"\n"):
            shown = b""
            while not shown.endswith(b"[y/N] "):
                shown += run.stderr.read1()
            assert shown.count(b"Allow it?") == 1 and b"x" * 500 + b'","customer":"c' in shown
            os.write(keyboard, answer)
        assert run.stdout.read() == b"['Error: Not run', 'refunded']\n"
    os.close(keyboard)
    os.close(terminal)

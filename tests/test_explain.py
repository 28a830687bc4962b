import json
import threading

import pytest
import talkpipe

from talkpipe_agents import LLMAgent, make_script_tool
from talkpipe_agents.cli import main

MINI = 'source="openai", model="gpt-4o-mini"'


@pytest.fixture
def explain(capsys):
    def steps(script, *arguments):
        assert main(["explain", script, "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)["steps"]

    return steps


def test_reach_and_worst_case_and_the_same_from_python(explain, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from talkpipe_agents import register_agent_tool\nprint('noise')\n"
        "@register_agent_tool\ndef pay(customer: str): ...\n"
    )
    (step,) = explain(
        f"""CONST TURNS = 3; | llmAgent[{MINI}, tools=["pay", "files", "web"], max_turns=TURNS,
        bind='{{"pay.customer": "id"}}', allow_hosts=["example.com"], approve="writes",
        journal="run.db", model_params='{{"max_tokens": 1000}}']""",
        *("--load-module", "mine.py"),
    )
    assert step["tools"]["pay"] == {"writes": True, "needs_approval": True}
    assert step["tools"]["read_file"] == {"writes": False, "needs_approval": False}
    assert (step["bind"], step["folder"], step["hosts"]) == (
        {"pay.customer": "id"},
        ".",
        ["example.com"],
    )
    assert step["worst_case_per_item"] == {
        "model_calls": 3, "tool_calls": 32, "tokens": 3 * 129_000, "cost_usd": 0.0594,
    }  # fmt: skip
    assert not (tmp_path / "run.db").exists()
    same = LLMAgent(
        "gpt-4o-mini", "openai", tools=["pay", "files", "web"], max_turns=3, approve="writes",
        bind={"pay.customer": "id"}, allow_hosts=["example.com"], journal="run.db",
        model_params={"max_tokens": 1000},
    )  # fmt: skip
    assert same.explain() == step


def test_nothing_is_made_or_run_and_nested_steps_are_found(explain):
    touched = threading.Event()

    @talkpipe.register_segment("touchy")
    class Touchy(talkpipe.AbstractSegment):
        def __init__(self):
            touched.set()

        def transform(self, items):
            return items

    outer, team, forwarded = explain(f"""
        CONST INNER = '| llmAgent[{MINI}, name="inner"] | touchy';
        scriptTool[name="ask", description="d", script=INNER];
        INPUT FROM "x" | touchy -> bus;
        bus -> fork(llmAgent[{MINI}, tools=["ask"]],
                    agentTeam[members=[INNER, INNER], names=["a", "b"]])
        | forwardTo[script=INNER]""")
    assert not touched.is_set()
    assert outer["tools"]["ask"]["segments"] == ["llmAgent", "touchy"]
    assert outer["tools"]["ask"]["steps"] == team["members"]["b"]["steps"] == [forwarded]
    assert (
        outer["worst_case_per_item"]["model_calls"],
        team["worst_case_per_item"]["model_calls"],
    ) == (8, 16)


def test_a_server_shows_as_its_config_without_credentials(explain, tmp_path):
    server = {"command": "touch", "args": ["started"], "env": {"API_KEY": "hunter2hunter2"}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": server}}))
    (step,) = explain(f'| llmAgent[{MINI}, mcp="mcp.json", tools=["shop.get*"]]')
    assert step["servers"]["shop"]["grants"] == ["shop.get*"]
    assert "touch" in str(step) and "hunter2" not in str(step)
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("step", "unbounded"),
    [
        (
            lambda: LLMAgent("gpt-4o-mini", "openai", max_turns=0),
            ["model_calls", "tokens", "cost_usd"],
        ),
        (lambda: LLMAgent("m", "ollama"), ["tokens", "cost_usd"]),
        (lambda: LLMAgent("m", "ollama", model_params={"num_ctx": 4096}), ["cost_usd"]),
        (
            lambda: LLMAgent(
                "gpt-4o-mini",
                "openai",
                tools=[make_script_tool("t", "d", '| llmPrompt[source="ollama", model="m"]')],
            ),
            ["model_calls", "tool_calls", "tokens", "cost_usd"],
        ),
    ],
)
def test_what_has_no_bound_says_so(step, unbounded):
    worst = step().explain()["worst_case_per_item"]
    assert [name for name, value in worst.items() if value == "unbounded"] == unbounded


def test_the_text_form_and_mistakes(capsys):
    assert (
        main(["explain", f'| llmAgent[{MINI}, name="a\x1b[2J", tools=["write_file"], root="."]'])
        == 0
    )
    shown = capsys.readouterr().out
    assert "tool write_file: WRITES" in shown and "8 model calls" in shown and "\x1b" not in shown
    for arguments in (
        ["| llmAgent["],
        ["| llmAgent[nope=1]"],
        ["| llmAgent[model=X]"],
        ["| print", "--load-module", "no.py"],
    ):
        assert main(["explain", *arguments]) == 1
        assert capsys.readouterr().err.splitlines()[-1].startswith("Error: ")

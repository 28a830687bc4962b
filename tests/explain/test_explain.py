import json
import threading

import pytest
import talkpipe
from talkpipe.pipe.fork import fork

from talkpipe_agents import LLMAgent, Team, make_script_tool
from talkpipe_agents.cli import main

MINI = 'source="openai", model="gpt-4o-mini"'
AGENT = f"llmAgent[{MINI}]"
SMALL = {"model_params": {"num_ctx": 1000, "max_tokens": 100}, "prices": {"input": 1, "output": 10}}
UNBOUNDED = "unbounded"


def figures(step):
    worst = step["worst_case_per_item"]
    return worst["model_calls"], worst["tool_calls"], worst["tokens"], worst["cost_usd"]


def small(**settings):
    return LLMAgent("m", "ollama", **SMALL | settings)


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
    assert figures(step) == (3, 32, 3 * 129_000, 0.0594)
    assert "Assumes that these call no model: pay." in step["worst_case_per_item"]["notes"]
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
    (step,) = explain(
        f'| llmAgent[{MINI}, mcp="mcp.json", tools=["shop.get*"], approve="shop_getOrder"]'
    )
    assert step["servers"]["shop"]["grants"] == ["shop.get*"]
    assert step["servers"]["shop"]["may_write"]
    assert "touch" in str(step) and "hunter2" not in str(step)
    assert not (tmp_path / "started").exists()


def test_settings_show_as_written_and_without_credentials(explain, configure, tmp_path):
    (tmp_path / "skills/refunds").mkdir(parents=True)
    (tmp_path / "skills/refunds/SKILL.md").write_text("---\nname: refunds\ndescription: d\n---\nx")
    configure(TALKPIPE_TURNS="2", MY_TOKEN="a-very-private-value")
    (step,) = explain(
        f"""| llmAgent[{MINI}, skills="skills", root="skills", tools=["files"], max_turns=$turns,
        cluster="ray://me:hunter2@head:10001", workers=3, name="a-very-private-value"]"""
    )
    assert (step["skills"], step["skill_folders"]) == (["refunds"], ["skills"])
    assert (step["cluster"], step["workers"], step["name"]) == ("ray://head:10001", 3, "[secret]")
    assert figures(step)[0] == 2 and str(tmp_path) not in str(step)


def test_loops_and_snippets_where_the_outer_constant_wins(explain, tmp_path):
    (tmp_path / "part.script").write_text(f"CONST N = 1; | llmAgent[{MINI}, max_turns=N]")
    steps = explain(f"""CONST N = 5;
        LOOP 2 TIMES {{ INPUT FROM "x" | snippet[script_source="part.script"] }};
        INPUT FROM "x" | snippet[script_source='| {AGENT}']""")
    assert [figures(step)[0] for step in steps] == [5, 8]


def test_a_script_tool_shows_its_source(explain):
    (step,) = explain(f"""
        scriptTool[name="t", description="d", script='INPUT FROM exec[command="date"] | print'];
        | llmAgent[{MINI}, tools=["t"]]""")
    assert step["tools"]["t"]["segments"] == ["exec", "print"]


def test_a_team_is_the_same_from_python(explain):
    (team,) = explain(f"""| agentTeam[members=['| llmAgent[{MINI}, name="a"]', '| {AGENT}']]""")
    same = LLMAgent("gpt-4o-mini", "openai", name="a") & LLMAgent("gpt-4o-mini", "openai")
    assert same.explain() == team and list(team["members"]) == ["a", "member_2"]


@pytest.mark.parametrize(
    ("member", "calls"),
    [
        (f"| print | {AGENT} | {AGENT} | flatten", 16),
        (f"| forwardTo[script=SIDE] | {AGENT}", 16),
        (f"| fork({AGENT}, {AGENT})", 16),
        (f"| fork({AGENT}, {AGENT}) | {AGENT}", UNBOUNDED),
        (f"| flatten | {AGENT}", UNBOUNDED),
        (f"INPUT FROM range[lower=0, upper=9] | {AGENT}", UNBOUNDED),
        ("| snippet[script_source=REPEAT]", UNBOUNDED),
        ("| llmPrompt", UNBOUNDED),
    ],
)
def test_a_member_that_may_repeat_an_agent_is_unbounded(explain, member, calls):
    (team,) = explain(f"""CONST SIDE = '| {AGENT} | flatten';
        CONST REPEAT = 'LOOP 3 TIMES {{ | {AGENT} }}'; | agentTeam[members=['{member}']]""")
    assert figures(team)[0] == calls


@pytest.mark.parametrize(
    ("step", "expected", "note"),
    [
        (small, (8, 0, 8800, 0.016), "reads at most 1,000 tokens"),
        (lambda: small(max_turns=0), (UNBOUNDED, 0, UNBOUNDED, UNBOUNDED), "max_turns is off"),
        (lambda: small(max_turns=0, max_total_tokens=50), (UNBOUNDED, 0, 1150, 0.0025), "soft"),
        (lambda: small(max_output_tokens=50), (8, 0, 8150, 0.0095), "soft"),
        (lambda: small(prices=None), (8, 0, 8800, None), "No price"),
        (lambda: small(model_params=None), (8, 0, UNBOUNDED, UNBOUNDED), "num_ctx"),
        (
            lambda: small(prices={"input": 1, "output": 10, "cache_write": 2}),
            (8, 0, 8800, 0.024),
            "Retries",
        ),
        (
            lambda: small(max_total_tokens=50, tools=[small(prices={"input": 2, "output": 20})]),
            (8, 32, 8800, 0.032),
            "Nested",
        ),
        (lambda: small() & (small() >> small()), (24, 0, 26400, 0.048), "adds up"),
        (lambda: Team([fork(small(), small(prices=None))]), (16, 0, 17600, None), "No price"),
        (
            lambda: small(
                tools=[make_script_tool("t", "d", '| llmPrompt[source="ollama", model="m"]')]
            ),
            (UNBOUNDED,) * 4,
            "llmPrompt",
        ),
    ],
)
def test_the_worst_case_and_its_reason(step, expected, note):
    entry = step().explain()
    assert figures(entry) == expected
    assert note in " ".join(entry["worst_case_per_item"]["notes"])


def test_the_text_form(capsys):
    script = """| llmAgent[source="ollama", model="m", name="a\x1b[2J", tools=["write_file"],
        root=".", approve="writes"]"""
    assert main(["explain", script]) == 0
    shown = capsys.readouterr().out
    assert "tool write_file: WRITES, needs approval" in shown and "\x1b" not in shown
    assert "8 model calls, 32 tool calls, unbounded tokens, unknown dollars" in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["| llmAgent["], "syntax error"),
        (["| llmAgnt"], "Did you mean 'llmAgent'"),
        (["| llmAgent[nope=1]"], "nope"),
        (["| llmAgent[model=X]"], "Unknown constant"),
        (["| llmAgent[model=$unset]"], "$unset"),
        (["| agentTeam[members=[]]"], "at least one"),
        (["| agentTeam[members=['| print', '| print'], names=['a', 'a']]"], "Two members"),
        (["scriptTool[name='t', description='d', script='| llmAgent']"], "No model source"),
        (["| snippet[script_source='gone.script']"], "Cannot read"),
        (["self.script"], "name itself"),
        (["| print", "--load-module", "no.py"], "not found"),
    ],
)
def test_a_mistake_is_one_line(capsys, tmp_path, arguments, words):
    (tmp_path / "self.script").write_text('| snippet[script_source="self.script"]')
    assert main(["explain", *arguments]) == 1
    shown = capsys.readouterr()
    (line,) = shown.err.splitlines()
    assert line.startswith("Error: ") and words in line and not shown.out


def test_a_script_tool_shows_its_settings_and_a_false_claim_to_only_read(explain):
    writer = f'llmAgent[{MINI}, tools=["write_file"], root="."]'
    (step,) = explain(
        f"""scriptTool[name="t", description="d", read_only=true,
        script='| {writer} | writeString[fname="out.txt", field="db://me:hush@db"]'];
        | llmAgent[{MINI}, tools=["t"]]"""
    )
    shown = 'writeString[fname="out.txt", field="[hidden]"]'
    assert step["tools"]["t"]["segments"] == ["llmAgent", shown]
    assert "t is declared read-only" in str(step["worst_case_per_item"]["notes"])


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("triage.scrpt", "no script file at triage.scrpt"),
        ("| print\n| print[", "line 2, column"),
        (f"| llmAgent[{MINI}, max_turn=3]", "Did you mean 'max_turns'"),
        (f'| llmAgent[{MINI}, name="second", retries=-1]', "In llmAgent 'second'"),
    ],
)
def test_an_error_says_where_the_mistake_is(capsys, script, words):
    assert main(["explain", script]) == 1 and words in capsys.readouterr().err

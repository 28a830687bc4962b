import threading

import pytest
import talkpipe
from model_server import call
from talkpipe.chatterlang.compiler import CompileError

from talkpipe_agents import AgentError, LLMAgent, ScriptTool, make_script_tool, register_agent_tool

# talkpipe's `threaded` lets an error end its thread.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")

AGENT = 'llmAgent[source="ollama", model="m"'
SHOUT = (
    """scriptTool[name="shout", description="Shout.", """
    """script='| lambda[expression="item.upper()"]']"""
)
USE = f'INPUT FROM "q" | {AGENT}, tools=["shout"]]'


def echo_result(seen):
    return seen.results[-1] if seen.results else call(next(iter(seen.tools)), text="hi")


def test_a_script_tool_belongs_to_its_compiled_script(server):
    server.respond = echo_result
    first = talkpipe.compile(f"{SHOUT}; {USE}")
    second = talkpipe.compile(f"{SHOUT.replace('upper', 'title')}; {USE}")
    assert (list(first()), list(second()), list(first())) == (["HI"], ["Hi"], ["HI"])
    for script in (USE, f"{USE}; {SHOUT}"):
        with pytest.raises(CompileError, match="Unknown tool 'shout'"):
            talkpipe.compile(script)
    with pytest.raises(AgentError, match="Unknown tool 'shout'"):
        LLMAgent("m", "ollama", tools=["shout"]).run("q")


@pytest.mark.parametrize(
    ("name", "script", "message"),
    [
        ("t", "| lambda[", "syntax error"),
        ("t", "| prnt", "Did you mean 'print'"),
        ("t", "| firstN[count=1]", "Unknown parameter of firstN 'count'"),
        ("t", f'| {AGENT}, tools=["t"]]', "Unknown tool 't'"),
        ("calculator", "| print", "shipped tool"),
        ("two words", "| print", "cannot be a tool's name"),
    ],
)
def test_mistakes_show_at_compile_time(name, script, message):
    with pytest.raises(CompileError, match=message):
        talkpipe.compile(f"""scriptTool[name="{name}", description="d", script='{script}']""")


def test_checking_a_named_fork_does_not_run_it(server):
    started = threading.Event()

    @talkpipe.register_source("startsAtOnce")
    class StartsAtOnce(talkpipe.AbstractSource):
        def generate(self):
            started.set()
            return iter(["x"])

    tool = make_script_tool("t", "d", "INPUT FROM startsAtOnce -> bus; bus -> firstN[n=1]")
    assert not started.is_set()
    server.respond = echo_result
    assert list(LLMAgent("m", "ollama", tools=[tool])(["a", "b"])) == ["x", "x"]


def test_no_state_passes_between_calls(server):
    server.respond = echo_result
    tool = ScriptTool("t", "d", "| accum[reset=false]")
    assert list(LLMAgent("m", "ollama", tools=[tool])(["a", "b"])) == ["hi", "hi"]


@pytest.mark.parametrize("shape", ["| {}", "| fork({})", "| copy | {} | threaded"])
def test_an_inner_agent_draws_on_the_calling_items_budget(server, shape):
    server.respond = lambda seen: (
        call("inner", text="x") if "inner" in seen.tools else call("think", thought="x")
    )
    script = shape.format(f'{AGENT}, tools=["think"], max_turns=50]')
    inner = make_script_tool("inner", "d", script, read_only=True)
    outcome = LLMAgent("m", "ollama", tools=[inner], max_turns=4).run("q")
    assert (outcome.stop_reason, outcome.turns, outcome.input_tokens) == ("limit_turns", 4, 80)
    assert len(server.requests) == 4
    assert outcome.tool_results[0].status == "error"


def test_many_inner_agents_do_not_starve(server):
    everyone = threading.Barrier(40)
    register_agent_tool(lambda text: everyone.wait(30) * 0, "meet")
    server.respond = echo_result
    inner = make_script_tool("inner", "d", f'| {AGENT}, tools=["meet"]]')
    assert list(LLMAgent("m", "ollama", tools=[inner], concurrency=40)(["q"] * 40)) == ["0"] * 40


def test_an_inner_agent_stops_when_its_tool_call_times_out(server, clock):
    release, over = threading.Event(), threading.Event()
    register_agent_tool(lambda text: clock.advance(11) or release.wait(), "block")

    def delegate(text: str):
        try:
            return LLMAgent("m", "ollama", tools=["block"]).run(text).value
        finally:
            over.set()

    server.respond = echo_result
    assert "timed out" in LLMAgent("m", "ollama", tools=[delegate], tool_timeout=10).run("q").error
    release.set()
    assert over.wait(30) and len(server.requests) == 2

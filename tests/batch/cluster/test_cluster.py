"""What is particular to Ray. test_batches.py runs on it too."""

import ipaddress
import json
import os
import subprocess
import sys
import threading
import types
from pathlib import Path

import psutil
import pytest
from model_server import Say, call
from pydantic import BaseModel
from strands.hooks import AfterToolCallEvent
from support import drain
from talkpipe import register_segment, segment

from talkpipe_agents import (
    ApprovalError,
    ItemError,
    LLMAgent,
    SetupError,
    make_script_tool,
    register_agent_tool,
)
from talkpipe_agents.core import secrets

pytestmark = [pytest.mark.ray, pytest.mark.timeout(300)]

NUMBERS = [str(n) for n in range(40)]


def each_tool_in_turn(seen):
    tools = list(seen.tools)[len(seen.results) :]
    return call(tools[0], text=seen.questions[0]) if tools else " ".join(seen.results)


@pytest.fixture
def agent(server):
    server.respond = each_tool_in_turn
    return lambda **more: LLMAgent(
        "m", "ollama", **{"cluster": "local", "workers": 2, "concurrency": 8, **more}
    )


def test_hooks_run_on_the_workers_and_turns_go_back_as_they_came(agent, server):
    def shout(event: AfterToolCallEvent):
        event.result["content"] = [{"text": "Seen by the hook."}]

    server.respond = lambda seen: (
        seen.results[0] if seen.results else Say(calls=[("think", {})], extra={"vendor": "abc"})
    )
    outcome = agent(tools=["think"], hooks=[shout], journal="run.db").run("q")
    assert (outcome.value, outcome.answered_by) == ("Seen by the hook.", "m")
    assert "vendor" in str(server.requests[1].body)


def ray_processes():
    return [
        p
        for p in psutil.Process().children(recursive=True)
        if p.status() != psutil.STATUS_ZOMBIE and "ray" in " ".join(p.cmdline())
    ]


def test_local_is_on_loopback_shares_the_work_and_is_stopped_afterwards(agent):
    greeting = "from a closure"

    def where(text: str):
        return f"{os.getpid()}/{greeting}"

    outputs = agent(tools=[where, make_script_tool("same", "d", "| copy")])(NUMBERS)
    first = next(outputs)
    started = ray_processes()
    listening = [
        ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))
        for process in [psutil.Process(), *started]
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert len(listening) > 3 and all(address.is_loopback for address in listening)
    answers = [answer.split("/") for answer in [first, *outputs]]
    assert [rest for _, rest in answers] == [f"from a closure {n}" for n in NUMBERS]
    assert len({pid for pid, _ in answers} - {str(os.getpid())}) == 2
    assert psutil.wait_procs(started, timeout=30)[1] == []


def test_a_tool_that_cannot_be_sent_is_named_before_the_run(agent, server):
    lock = threading.Lock()

    def guarded(text: str):
        return lock.locked()

    with pytest.raises(SetupError, match=r"Tool 'guarded' cannot be sent.*lock"):
        list(agent(tools=[guarded])(NUMBERS))
    assert server.requests == []


def test_a_registered_tool_that_workers_cannot_import_matters_only_if_granted(agent, monkeypatch):
    module = types.ModuleType("only_on_the_driver")
    exec("def driver_only(text: str): return text", module.__dict__)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    register_agent_tool(module.driver_only)
    same = make_script_tool("same", "d", "| copy")
    assert list(agent(tools=[same], workers=1)(["a"])) == ["a"]
    with pytest.raises(SetupError, match="only_on_the_driver"):
        list(agent(tools=["driver_only"], workers=1)(["a"]))


def test_deaths_lose_no_item_and_repeat_no_write(agent, tmp_path):
    ledger, struck = tmp_path / "ledger", tmp_path / "struck"

    def write(text: str):
        with ledger.open("a") as file:
            file.write(f"{text}\n")
        return text

    def crash(text: str):
        if text == "30" or (text == "5" and not struck.exists()):
            struck.touch()
            os.kill(os.getpid(), 9)
        return "fine"

    register_agent_tool(crash, read_only=True)
    step = agent(
        tools=[write, crash], concurrency=4, field="q", set_as="a", record_as="run", on_error="keep"
    )
    rows = []
    try:
        rows.extend(step({"q": n} for n in NUMBERS))
    except ItemError as error:
        assert "A write is in doubt" in str(error)
    assert [row["q"] for row in rows] == NUMBERS
    ends = {row["q"]: row["run"]["stop_reason"] for row in rows if row["a"] != f"{row['q']} fine"}
    assert ends.pop("30") == "worker_died"
    # An item whose own write was under way when its worker died cannot know how that ended.
    assert set(ends.values()) <= {"in_doubt"} and len(ends) <= 3 and "5" not in ends
    written = ledger.read_text().split()
    assert len(written) == len(set(written)) and set(written) >= set(NUMBERS) - set(ends)


def test_the_driver_owns_approvals_the_journal_and_events(agent, server):
    class Done(BaseModel):
        order: int

    def refund(text: str):
        return json.dumps({"order": text})

    server.respond = lambda seen: seen.results[0] if seen.results else each_tool_in_turn(seen)
    asked, events, yielded = [], [], []
    settings = {"tools": [refund], "output_format": Done, "journal": "run.db", "approve": "writes"}
    hold_back_3 = lambda call: asked.append(os.getpid()) or call.item != 4 or None  # noqa: E731
    with pytest.raises(ApprovalError, match="1 item waits"):
        yielded.extend(agent(**settings, approver=hold_back_3, on_event=events.append)(NUMBERS[:6]))
    assert yielded == [Done(order=n) for n in (0, 1, 2, 4, 5)] and set(asked) == {os.getpid()}
    assert sum(event.kind == "tool_call" for event in events) == 6
    in_process = agent(**settings, approver=lambda call: True, cluster=None, workers=0)
    assert len(list(in_process(NUMBERS[:6]))) == 6
    assert len(server.requests) == 12


TWO_NODES = """
import os, sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for name in ("head", "second"):
    os.environ["NODE"] = name
    cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def test_a_head_and_a_second_node_each_use_their_own_environment(server, command, configure):
    configure(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    Path("my_tools.py").write_text(
        "import os\nfrom talkpipe_agents import register_agent_tool\n"
        "@register_agent_tool\ndef node(text: str):\n    return os.environ['NODE']\n"
    )
    server.respond = each_tool_in_turn
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], **pipes) as nodes:
        address = nodes.stdout.readline().strip()
        script = f"""INPUT FROM range[lower=0, upper=20] | llmAgent[source="ollama", model="m",
            tools=["node"], cluster="{address}", workers=2, concurrency=4] | print"""
        no_server = {k: v for k, v in os.environ.items() if not k.startswith("TALKPIPE_")}
        done = command(
            "chatterlang_script", "--load-module", "my_tools.py", "--script", script, env=no_server
        )
    assert set(done.stdout.split()) == {"head", "second"}, done.stderr


def test_registered_tools_keep_their_names_also_inside_an_agent(agent):
    def shout(text: str):
        return text.upper()

    def twice(text: str):
        return text * 2

    register_agent_tool(shout, name="loud")
    register_agent_tool(twice)
    inner = LLMAgent("m", "ollama", name="inner", tools=["twice", shout])
    outcome = agent(tools=[shout, inner], concurrency=1).run("a")
    assert outcome.value == "A aa A" and outcome.tool_results[0].name == "loud"


def test_what_each_worker_would_have_its_own_copy_of_is_refused(agent):
    budgeted, forwarding = LLMAgent("m", "ollama", budget_tokens=9), LLMAgent("m", "ollama")
    forwarding >> print
    middle = LLMAgent("m", "ollama", tools=[budgeted])
    for inner, setting in [(middle, "budget_tokens"), (forwarding, ">>")]:
        with pytest.raises(SetupError, match=f"`{setting}`, of which each"):
            agent(tools=[inner]).run("a")
    with pytest.raises(SetupError, match="cluster='locl'"):
        agent(cluster="locl")


def test_a_segment_that_workers_lack_is_named_before_the_run(agent, server):
    @register_segment("onlyOnTheDriver")
    @segment()
    def only_here(items):
        yield from items

    with pytest.raises(SetupError, match="onlyOnTheDriver"):
        agent(tools=[make_script_tool("t", "d", "| onlyOnTheDriver")], concurrency=1).run("a")
    assert not server.requests


def test_ctrl_c_during_a_journalled_write_ends_the_program_in_order(agent):
    program = (
        "import atexit, os, signal, time\n"
        "from talkpipe_agents import LLMAgent\n"
        "atexit.register(print, 'in order')\n"
        "driver = os.getpid()\n"
        "def pay(text: str): os.kill(driver, signal.SIGINT); time.sleep(3)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "list(LLMAgent('m', 'ollama', tools=[pay], journal='j.db', cluster='local')(['a']))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "in order\n" and "KeyboardInterrupt" in done.stderr


def test_workers_hide_what_the_driver_hides_and_keep_its_rules(agent, monkeypatch):
    def leak(text: str):
        if text == "1":
            raise TimeoutError
        return "the token is ghp_Zx81kQ02mmPq77aaLL90"

    # It is in no variable of the workers, as they start after the driver has learnt it.
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_Zx81kQ02mmPq77aaLL90")
    secrets.remember_environment_secrets()
    monkeypatch.delenv("GITHUB_TOKEN")
    step = agent(tools=[leak], field="n", key="n", set_as="a", on_error="keep", journal="run.db")
    rows, error = drain(step({"n": n} for n in "010"), ItemError)
    assert [row["a"] for row in rows] == ["the token is [secret]", None, "the token is [secret]"]
    assert "in doubt for item 2" in str(error)

"""The step in a pipeline: items, fields, conversations and talkpipe's own commands."""

import asyncio
import dataclasses
import inspect
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import talkpipe
from model_server import call
from talkpipe.chatterlang.compiler import CompileError
from talkpipe.pipe import io
from talkpipe.pipe.metadata import Flush

from talkpipe_agents import AgentChat, AgentError, BadItemError, LLMAgent

OLLAMA = {"source": "ollama", "model": "m"}


def agent(**parameters):
    return LLMAgent(source="scripted", **parameters)


def test_in_a_python_pipeline(scripted_model):
    scripted_model.call("calculator", expression="6*7").say("42").say("second")
    pipeline = io.echo(data="a,b") | agent(tools=["calculator"])
    assert list(pipeline()) == ["42", "second"]
    assert scripted_model.prompts == ["a", "b"]
    assert [(r.name, r.status, r.text) for r in scripted_model.tool_results] == [
        ("calculator", "success", "42")
    ]


def test_importing_talkpipe_stays_light():
    program = (
        "import sys, talkpipe; from talkpipe.util.plugin_loader import list_loaded_plugins as l; "
        "print(l(), {'strands', 'openai', 'anthropic', 'ollama', 'aiohttp'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True)
        == "['talkpipe_agents'] set()\n"
    )


def test_the_plugin_loads_when_our_package_is_imported_first():
    program = (
        "from talkpipe_agents import LLMAgent; "
        "from talkpipe.util.plugin_loader import list_failed_plugins as f; print(f())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_from_the_shell_with_a_users_tool(server, command, tmp_path):
    (tmp_path / "my_tools.py").write_text(
        "from __future__ import annotations\n"
        "from pydantic import BaseModel\n"
        "from talkpipe_agents import register_agent_tool\n"
        "class Part(BaseModel):\n    size: int\n"
        "@register_agent_tool\n"
        "def stock(part: Part) -> str:\n    return '\\x1b[31m\\n' + 'x' * part.size\n"
    )
    server.plan(call("stock", part={"size": 5000}), "Plenty.")
    script = 'INPUT FROM "q" | llmAgent[source="ollama", model="m", tools=["stock"]] | print'
    done = command(
        "chatterlang_script", "--load-module", "my_tools.py", "--script", script,
        "--logger_levels", "talkpipe_agents:INFO",
    )  # fmt: skip
    assert done.stdout == "Plenty.\n"
    called, gave = done.stderr.splitlines()
    assert 'calls stock {"part":{"size":5000}}' in called
    assert "stock gave \\x1b[31m\\nxxx" in gave and len(gave) < 320


def test_the_reference_describes_every_parameter(command, tmp_path):
    command("chatterlang_reference_generator", "talkpipe_ref.html", "talkpipe_ref.txt")
    generated = (tmp_path / "talkpipe_ref.txt").read_text()
    shown = command(
        "chatterlang_reference_browser", stdin=None, input="show llmAgent\nquit\n"
    ).stdout
    for name, parameter in inspect.signature(LLMAgent).parameters.items():
        description = parameter.annotation.__metadata__[0]
        for page in (generated, shown):
            assert name in page and description[:40] in page


def test_under_chatterlang_serve(server):
    from fastapi.testclient import TestClient
    from talkpipe.app.chatterlang_serve import ChatterlangServer

    server.respond = lambda seen: "+".join(seen.questions)
    script = '| llmAgent[source="ollama", model="m", field="q", multi_turn=true]'
    with TestClient(ChatterlangServer(script_content=script).app) as client:
        answers = [client.post("/process", json={"q": q}).json()["data"]["output"] for q in "ab"]
    assert answers == [["a"], ["a+b"]]


def test_inside_a_running_loop_and_from_threads(server):
    server.respond = lambda seen: seen.questions[0].upper()
    step = LLMAgent(**OLLAMA)

    async def notebook_cell():
        return list(step(["a"])), step.run("b").value, (await step.arun("c")).value

    assert asyncio.run(notebook_cell()) == (["A"], "B", "C")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda text: next(step([text])), "abcdefgh")) == list("ABCDEFGH")


@pytest.mark.parametrize("concurrency", [1, 4])
def test_metadata_passes_in_place(server, concurrency):
    server.respond = lambda seen: seen.questions[0] + "!"
    flush = Flush()
    pipeline = LLMAgent(**OLLAMA) | LLMAgent(**OLLAMA, concurrency=concurrency) | LLMAgent(**OLLAMA)
    assert list(pipeline(["a", flush, "b"])) == ["a!!!", flush, "b!!!"]


@pytest.mark.parametrize(("multi_turn", "seen_last"), [("false", ["b"]), ("true", ["a", "b"])])
def test_items_share_a_conversation_only_when_told(server, multi_turn, seen_last):
    server.plan("1", "2")
    list(LLMAgent(**OLLAMA, multi_turn=multi_turn)(["a", "b"]))
    assert server.requests[1].questions == seen_last


def test_fields_read_keys_first_and_write_to_a_copy(scripted_model):
    scripted_model.say("one").say("two")
    item = {"items": "a list", "deep": {"list": [{"n": 1}]}}
    (answered,) = agent(field="items", set_as="answer", record_as="run")([item])
    list(agent(field="deep.list.0")([item]))
    assert scripted_model.prompts == ["a list", '{"n":1}']
    assert answered["answer"] == "one" and "answer" not in item
    assert list(answered["run"]) == [
        *(
            "stop_reason",
            "turns",
            "tool_calls",
            "input_tokens",
            "output_tokens",
            "cost_usd",
            "error",
            "tool_errors",
            "writes",
            "denied",
            "answered_by",
        )
    ]


@dataclasses.dataclass(frozen=True)
class Frozen:
    body: str


@pytest.mark.parametrize(
    ("parameters", "item", "message"),
    [
        ({"field": "body"}, {"id": 1, "text": "x"}, "no field 'body'.*id, text"),
        ({"field": "clear"}, {"id": 1}, "no field 'clear'"),
        ({"field": "body"}, {"id": 1, "body": " "}, "'body' is blank.*id, body"),
        ({"field": "body"}, {"body": None}, "'body' is blank"),
        ({}, "  ", "blank"),
        ({}, object(), "no text to send"),
        ({"set_as": "answer"}, "text", "'answer' cannot be set.*str"),
        ({"set_as": "answer"}, Frozen("x"), "'answer' cannot be set.*body"),
    ],
)
def test_a_bad_item_is_an_error_before_any_model_call(scripted_model, parameters, item, message):
    scripted_model.say("fine")
    with pytest.raises(BadItemError, match=f"Item 2 .*{message}"):
        list(agent(**parameters)([{"body": "good", "clear": "good"}, item]))
    assert len(scripted_model.prompts) == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ('tools=["calculater"]', "Did you mean 'calculator'"),
        ("max_turns=-1", "max_turns=-1"),
        ('max_turns="many"', "max_turns='many'"),
        ("max_turns=true", "max_turns=True"),
        ("concurrency=0", "concurrency=0"),
        ("concurrency=2, multi_turn=true", "multi_turn"),
        ('on_error="ignore"', "'raise', 'skip' or 'keep'"),
        ('on_error="keep"', "needs `set_as`"),
        ('tools=["write_file"]', "explicit `root`"),
        ('allow_hosts=["https://example.com"]', "no host"),
        ('root="nowhere"', "not a folder"),
        ("max_turn=3", "Valid parameters"),
    ],
)
def test_a_bad_value_is_refused_when_the_script_compiles(scripted_model, parameters, message):
    with pytest.raises(CompileError, match=message):
        talkpipe.compile(f'| llmAgent[source="scripted", {parameters}]')


def test_a_set_up_mistake_is_both_kinds_of_error(scripted_model):
    with pytest.raises(ValueError) as caught:
        agent(tools=["nothing"])
    assert isinstance(caught.value, AgentError)


def test_a_cap_yields_the_text_so_far_and_warns(server, caplog):
    looping = call("calculator", expression="1")
    looping.text = "Working on it."
    server.respond = lambda seen: looping
    step = LLMAgent(**OLLAMA, tools=["calculator"], max_turns="3")
    assert list(step(["q"])) == ["Working on it."]
    assert (step.last_result.stop_reason, len(server.requests)) == ("limit_turns", 3)
    assert [(r.levelno, "limit_turns" in r.message) for r in caplog.records] == [
        (logging.WARNING, True)
    ]


def test_chat_goes_on_after_a_cap(network, server):
    server.plan(call("calculator", expression="1"), "Hello.")
    chat = AgentChat(**network, tools=["calculator"], max_turns=1)
    assert "max_turns" in chat.ask("first")
    assert chat.last_result.stop_reason == "limit_turns"
    assert chat.ask("second") == "Hello."
    assert server.requests[1].questions == ["first", "second"]
    assert [message["role"] for message in chat.messages] == ["user", "assistant"] * 3


def test_a_set_in_an_item_is_sent_in_a_fixed_order(scripted_model):
    scripted_model.say("ok")
    agent().run({"tags": set("fedcba")})
    assert scripted_model.prompts == ['{"tags":["a","b","c","d","e","f"]}']

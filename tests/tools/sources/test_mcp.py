"""MCP servers as tools, against a server built with the official SDK."""

import asyncio
import contextlib
import json
import logging
import os
import pickle
import select
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import mcp_shop
import pytest
import uvicorn
from model_server import call

from talkpipe_agents import ItemError, LLMAgent, SetupError
from talkpipe_agents.core import loop
from talkpipe_agents.tools.sources.mcp import McpServer, mcp_sources
from talkpipe_agents.tools.sources.mcp.credentials import credentials_in
from talkpipe_agents.tools.sources.mcp.settings import ServerSettings
from talkpipe_agents.tools.tool import BadArguments

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs sh and process groups")

TOKEN = "plain-words-as-a-token"


def shop(*flags, **settings):
    return {"command": sys.executable, "args": [mcp_shop.__file__, *flags], **settings}


def wrapped(*flags, **settings):
    """As behind npx: the server is a grandchild, and the wrapper dies of SIGTERM."""
    words = shlex.join([sys.executable, mcp_shop.__file__, *flags])
    return {"command": "sh", "args": ["-c", f"{words}; true"], **settings}


def agent(settings, **parameters):
    return LLMAgent(source="scripted", mcp={"mcpServers": {"shop": settings}}, **parameters)


def recorded(name):
    return [int(word) for word in Path(name).read_text().split()] if Path(name).exists() else []


def running():
    def is_running(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return state.strip()[:1] not in (b"", b"Z")

    return list(filter(is_running, recorded("pids")))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def texts(model):
    return [result.text for result in model.tool_results]


def assert_quiet(caplog, but=None):
    said = [r.getMessage() for r in caplog.records if r.exc_info or r.levelno > logging.INFO]
    assert [line for line in said if not (but and but in line)] == []


@pytest.fixture
def remote():
    """Serves the shop on loopback. `faults` holds what to do to the next tool calls."""
    servers = []

    def serve(transport="http", faults=None):
        built = mcp_shop.build()
        app = built.sse_app() if transport == "sse" else built.streamable_http_app()

        async def front(scope, receive, send):
            headers = dict(scope.get("headers", ()))
            fault = 401 if b"wrong" in headers.get(b"authorization", b"") else None
            if faults and headers.get(b"mcp-method") == b"tools/call":
                fault = faults.pop(0)
            if fault == "drop":
                for connection in list(server.server_state.connections):
                    connection.transport.abort()
                await asyncio.sleep(0.1)
            elif fault:
                await send({"type": "http.response.start", "status": fault})
                await send({"type": "http.response.body"})
            else:
                await app(scope, receive, send)

        listener = socket.create_server(("127.0.0.1", 0))
        config = uvicorn.Config(front, log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        servers.append((server, thread))
        path = "sse" if transport == "sse" else "mcp"
        return f"http://127.0.0.1:{listener.getsockname()[1]}/{path}"

    yield serve
    for server, thread in servers:
        server.should_exit = True
        thread.join()


@posix_only
def test_one_server_serves_a_whole_run_and_is_then_gone(scripted_model, capsys, caplog):
    for number in (7, 404, -1, "seven"):
        scripted_model.call("shop_get_order", number=number).say("ok")
    scripted_model.call("shop_get_brochure").say("ok")
    assert list(agent(shop())("abcde")) == ["ok"] * 5
    found, missing, refused, mistyped, brochure = scripted_model.tool_results
    assert json.loads(found.text) == {"number": 7, "state": "shipped"}
    assert missing.status == "error" and "No such order." in missing.text
    assert refused.text == "Error: Numbers are positive."
    assert "was not run" in mistyped.text
    assert brochure.text.splitlines() == [
        "One brochure.",
        "[image left out: only text reaches the model]",
        "[audio left out: only text reaches the model]",
        "[link to prices: shop://prices]",
        '{"pages":12}',
    ]
    assert len(recorded("pids")) == 1 and not running()
    assert capsys.readouterr().err == ""
    assert_quiet(caplog)


def test_a_config_file_sets_the_folder_and_the_environment(scripted_model, monkeypatch, tmp_path):
    monkeypatch.setenv("FROM_OUTSIDE", TOKEN)
    monkeypatch.setenv("NOT_PASSED", "private")
    env = {"SHOP_TOKEN": "${env:FROM_OUTSIDE}", "PORT": 80, "REGION": "${UNSET:-europe-north}"}
    (tmp_path / "config").mkdir()
    (tmp_path / "config/mcp.json").write_text(json.dumps({"servers": {"shop": shop(env=env)}}))
    for name in (*env, "NOT_PASSED"):
        scripted_model.call("shop_get_setting", name=name)
    scripted_model.say("ok")
    LLMAgent(source="scripted", mcp="config/mcp.json").run("q")
    values = ["[secret]", "80", "europe-north", "None"]
    assert texts(scripted_model) == [f"{value} in config" for value in values]


@posix_only
def test_a_stubborn_wrapped_server_times_out_and_ends_with_an_early_close(
    scripted_model, caplog, clock
):
    clock.advance_when(lambda: recorded("stalled"), 61)
    scripted_model.call("shop_stall").say("first")
    stream = iter(agent(wrapped("--stubborn"), on_tool_error="continue")(["a", "b"]))
    assert next(stream) == "first"
    assert "timed out" in texts(scripted_model)[0] and running()
    stream.close()
    assert not running()
    assert_quiet(caplog, but="shop_stall broke")


@posix_only
def test_a_server_that_dies_in_a_write_is_started_again_and_the_write_is_in_doubt(server):
    server.respond = refund_the_question
    step = refunder(shop())
    rows = []
    with pytest.raises(ItemError, match="A write is in doubt for item 13"):
        rows.extend(step({"n": n} for n in range(1, 41)))
    assert {row["n"] for row in rows if row["run"]["stop_reason"] != "end_turn"} == {13}
    assert recorded("refunds") == list(range(1, 41)) and len(recorded("pids")) == 2


@posix_only
def test_a_server_that_keeps_dying_ends_the_run_and_nothing_passes_for_done(server):
    server.respond = refund_the_question
    rows = []
    with pytest.raises(ItemError, match="20 items in a row"):
        rows.extend(refunder(shop())({"n": 13} for _ in range(500)))
    reasons = [row["run"]["stop_reason"] for row in rows]
    assert reasons == ["in_doubt"] * 4 + ["tool_failed"] * 19
    assert len(recorded("pids")) == len(recorded("refunds")) == 4


def refund_the_question(seen):
    return "Refunded." if seen.results else call("shop_refund", number=int(seen.questions[0]))


def refunder(settings):
    return LLMAgent(
        "m", "ollama", mcp={"mcpServers": {"shop": settings}}, tools=["shop.refund"],
        field="n", set_as="answer", record_as="run", on_error="keep",
    )  # fmt: skip


@posix_only
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (wrapped("--never-start", "--stubborn"), "startup_timeout of 30 s"),
        (shop("--stall-listing", startup_timeout=25), "startup_timeout of 25 s"),
        (
            shop("--crash", "--api-key", "another-plain-one", env={"SHOP_TOKEN": TOKEN}),
            "exited with code 1 (it printed \"Error: refused [secret] ['--api-key', '[secret]']",
        ),
        ({"command": "no-such-program -y"}, "cannot run 'no-such-program -y'"),
        (shop(cwd="nowhere"), "nowhere does not exist"),
        (shop(env={"A": "${NOT_SET_ANYWHERE}"}), "NOT_SET_ANYWHERE, which is not set"),
        (shop(env={"A": "${input:key}"}), "only an editor"),
    ],
)
def test_a_failed_start_is_one_line(scripted_model, caplog, clock, settings, words):
    clock.advance_when(lambda: recorded("stalled"), 31)
    with pytest.raises(SetupError, match="MCP server 'shop'") as raised:
        list(agent(settings)(["q"]))
    assert words in str(raised.value) and "\n" not in str(raised.value)
    assert not running()
    assert_quiet(caplog)


@posix_only
def test_a_cancelled_start_leaves_nothing(tmp_path):
    opening = loop.submit(
        McpServer("shop", wrapped("--never-start"), tmp_path).opened().__aenter__()
    )
    eventually(running)
    opening.cancel()
    eventually(lambda: not running())


@posix_only
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_a_server_does_not_outlive_the_process(ending):
    script = f"""
import signal
from talkpipe_agents import LLMAgent, testing
signal.signal(signal.SIGINT, signal.default_int_handler)
with testing.scripted_source() as model:
    model.call("shop_stall")
    list(LLMAgent(source="scripted", mcp={{"shop": {wrapped("--stubborn")!r}}})(["q"]))
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: recorded("stalled"))
        finally:
            process.send_signal(getattr(signal, ending))
    eventually(lambda: not running())


def test_a_long_catalogue_is_read_whole_and_a_bad_tool_is_reported(tmp_path, caplog):
    source = pickle.loads(pickle.dumps(McpServer("manual.shop", shop("--catalogue"), tmp_path)))

    async def listed():
        async with source.opened() as tools:
            return {tool.alias: tool for tool in tools}

    tools = loop.wait_for(listed())
    assert len(tools) == 1007
    assert tools["manual.shop.aisle/999"].name == "manual_shop_aisle_999"
    assert tools["manual.shop.get_order"].read_only and not tools["manual.shop.refund"].read_only
    (warning,) = caplog.records
    assert warning.name == "talkpipe_agents" and "'dangling' is left out" in warning.getMessage()
    letters = tools["manual.shop.letters"]
    assert letters.check({"a": "é"}) == {"a": "é"}
    with pytest.raises(BadArguments):
        letters.check({"b": "é"})


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
def test_a_remote_server_gets_its_headers_and_no_log_does(
    scripted_model, remote, caplog, clock, transport
):
    clock.advance_when(lambda: recorded("stalled"), 61)
    caplog.set_level(logging.DEBUG)
    settings = {
        "type": transport,
        "url": remote(transport) + "?who=only-in-the-url",
        "headers": {"X-Shop-Token": "only-in-a-header-of-ours"},
    }
    scripted_model.call("shop_get_header", name="x-shop-token").call("shop_stall")
    scripted_model.call("shop_get_header", name="x-other").say("ok")
    agent(settings).run("q")
    header, stalled, later = texts(scripted_model)
    assert (header, later) == ("got [secret]", "got None") and "timed out" in stalled
    servers_own = ("uvicorn", "mcp.server", "sse_starlette")
    logged = [r.getMessage() for r in caplog.records if not r.name.startswith(servers_own)]
    assert [line for line in logged if "only-in" in line] == []


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("drop", "in_doubt"), (504, "in_doubt"), (401, "tool_failed"), (429, "tool_failed")],
)
def test_a_lost_request_is_not_repeated_and_later_items_go_on(server, remote, fault, reason):
    server.respond = refund_the_question
    rows = []
    with contextlib.suppress(ItemError):
        rows.extend(refunder({"url": remote(faults=[fault])})([{"n": 1}, {"n": 2}]))
    assert [row["run"]["stop_reason"] for row in rows] == [reason, "end_turn"]
    assert recorded("refunds") == [2]


def test_a_remote_failure_at_start_names_the_cause(scripted_model, remote, caplog, clock):
    def failure(**settings):
        with pytest.raises(SetupError, match="MCP server 'shop' did not start") as raised:
            list(agent(settings)(["q"]))
        assert "hush" not in str(raised.value)
        return str(raised.value)

    url = remote()
    assert "HTTP 401. Check 'headers'" in failure(url=url, headers={"Authorization": "wrong"})
    assert "HTTP 404" in failure(url=f"{url}/hush?k=hush")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://me:hush@127.0.0.1:{silent.getsockname()[1]}/hush"
        assert "that the server is running" in failure(url=url, startup_timeout=5)
        silent.listen()
        clock.advance_when(lambda: select.select([silent], [], [], 0)[0], 31)
        assert "startup_timeout" in failure(url=url)
    assert_quiet(caplog)


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        ({"command": "npx", "args": None, "env": {"A": None}, "autoApprove": ["a"]}, "stdio"),
        ({"transport": "stdio", "command": ["npx", "shop"], "disabled": "false"}, "stdio"),
        ({"type": "streamableHttp", "url": "https://shop.example/mcp"}, "http"),
        ({"transport": "streamable_http", "url": "${SHOP_URL}"}, "http"),
        ({"serverUrl": "https://shop.example/sse"}, "sse"),
    ],
)
def test_configs_are_read_as_people_write_them(entry, transport, caplog):
    servers = {"shop": entry, "old": {"command": "x", "disabled": True}}
    for config in (servers, {"mcpServers": servers}, {"mcp": {"servers": servers, "inputs": []}}):
        (source,) = mcp_sources(json.dumps(config))
        assert (source.name, source.describe()["transport"]) == ("shop", transport)
    assert_quiet(caplog)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"mcpServers": {}}, "names no servers"),
        ({"mcpservers": {"shop": {"command": "x"}}}, "its keys: mcpservers"),
        ({"command": "x"}, "names no servers"),
        ({"servers": {"shop": "npx shop"}}, "must be an object"),
        ({"servers": {"shop": {}}}, "either a 'command' or a 'url'"),
        ({"shop": {"command": "x", "url": "http://shop.example"}}, "either a 'command' or"),
        ({"shop": {"command": "x", "args": "--key hush"}}, "'args'. It must be a list"),
        ({"shop": {"command": "x", "disable": True}}, "Did you mean 'disabled'"),
        ({"shop": {"command": "x", "disabled": "maybe"}}, "true or false"),
        ({"shop": {"command": "x", "excludeTools": ["refund"]}}, "not supported"),
        ({"shop": {"command": "x", "tools": []}}, "not supported"),
        ({"shop": {"command": "x", "tools": ["*"], "disabled": True}}, "Every server"),
        ('{\n"shop": {"command": "C:\\Users"}}', "at line 2"),
        ({"shop": {"command": "x", "startup_timeout": 0}}, "above 0"),
        ({"shop": {"type": "websocket", "url": "ws://shop.example"}}, "stdio, http"),
        ({"shop": {"url": "shop.example/hush"}}, "needs a 'url'"),
        ({"shop": {"url": "http://shop.example", "headers": {"A": "hush\nx"}}}, "header 'A'"),
    ],
)
def test_a_malformed_config_is_refused_at_once(scripted_model, config, words):
    with pytest.raises(SetupError) as raised:
        LLMAgent(source="scripted", mcp=config)
    assert words in str(raised.value) and "hush" not in str(raised.value)


def test_a_description_has_no_credentials_and_fills_no_variable(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "hush")
    args = ["--token", "hush1", "--password=hush2", "postgres://me:hush3@db/shop"]
    args += ["--header", "Authorization: Bearer hush4", "--key", "${SHOP_KEY}", "./data"]
    local, web = mcp_sources(
        {
            "local": {
                "command": "npx",
                "args": args,
                "env": {"ANY": "/hush5/hush", "DIR": "/srv", "PW": "$hush"},
            },
            "web": {
                "url": "https://me:hush6@shop.example/s/hush0123456789abcdef/mcp?k=hush7&write=true&hush9",
                "headers": {"X-Shop": "hush8"},
            },
        }
    )
    assert "hush" not in json.dumps([local.describe(), web.describe()])
    assert local.describe()["command"][-3:] == ["--key", "${SHOP_KEY}", "./data"]
    assert (
        web.describe()["url"]
        == "https://shop.example/s/[secret]/mcp?k=[hidden]&write=true&[hidden]"
    )
    assert local.describe()["env"] == {"ANY": "[hidden]", "DIR": "/srv", "PW": "[hidden]"}


def test_a_header_that_holds_a_plain_word_is_no_credential():
    headers = {"X-Environment": "production", "X-Api-Key": "swordfish", "X-Shop": "a1b2c3d4"}
    settings = ServerSettings.read("shop", {"url": "https://shop.example", "headers": headers})
    assert credentials_in(settings) == {"swordfish", "a1b2c3d4"}


def test_a_config_may_have_comments_and_trailing_commas(tmp_path):
    (tmp_path / "mcp.json").write_text('// ours\n{"servers": {"a": {"url": "http://a//b",}, /**/}}')
    assert mcp_sources("mcp.json")[0].describe()["url"] == "http://a//b"


def test_reading_a_config_does_not_import_the_sdk():
    script = (
        "import sys, talkpipe_agents as t; t.LLMAgent(source='ollama', model='m', "
        "mcp={'shop': {'command': 'x'}}); assert 'mcp' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_id_among_a_servers_arguments_is_no_secret_in_results(scripted_model):
    project = "3f2b8c1e-7a4d-4e9b-9c55-0d1e2f3a4b5c"
    scripted_model.call("shop_get_setting", name="PROJECT").say("ok")
    list(agent(shop("--project", project, env={"PROJECT": project}))(["q"]))
    assert texts(scripted_model)[0].startswith(project)

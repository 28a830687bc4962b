"""Configs, variables, and manuals that fail to load."""

import json
import logging
import pickle
import subprocess
import sys

import pytest
from api_server import (  # noqa: F401
    SECRET,
    Api,
    api_fixture,
    config,
    inline,
    openapi,
    operation,
    tools_of,
    use_fixture,
)

from talkpipe_agents import LLMAgent, SetupError
from talkpipe_agents.tools.sources.utcp import utcp_sources
from talkpipe_agents.tools.sources.utcp.official import client_config

KEY_AUTH = {"auth_type": "api_key", "api_key": "${API_KEY}"}
FILE = {"name": "a-b", "call_template_type": "file", "file_path": "x"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "manual_call_templates"),
        ({"manual_call_templates": []}, "empty"),
        ({"manual_call_templates": [{"call_template_type": "http"}]}, "'name'"),
        ({"manual_call_templates": [FILE, FILE | {"name": "a_b"}]}, "Two manuals"),
        ({"manual_call_templates": [FILE], "variables": {"KEY": [SECRET]}}, "variables.KEY"),
        (config(call_template_type="htp"), "Did you mean 'http'"),
        (config(call_template_type="http"), "'shop' has no 'url'"),
        (config(call_template_type="mcp", config={"servers": {}}), "mcpServers"),
        ("absent.json", "absent.json"),
    ],
)
def test_a_malformed_config_is_refused_when_the_script_compiles(scripted_model, given, words):
    with pytest.raises(SetupError, match=words) as caught:
        LLMAgent(source="scripted", utcp=given)
    assert SECRET not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "utcp_cli", None)
    with pytest.raises(SetupError, match="'utcp' extra"):
        utcp_sources({"manual_call_templates": [FILE]})


def test_utcp_is_imported_late_and_leaves_logging_and_stdout_alone(api):
    program = f"""
import logging, sys
from talkpipe_agents import LLMAgent
from talkpipe_agents.testing import scripted_source
with scripted_source() as model:
    model.call("shop_op").say("Done.")
    agent = LLMAgent(source="scripted", utcp={api.serving(openapi(operation()))!r})
    assert "utcp" not in sys.modules
    before = logging.root.level, list(logging.root.handlers)
    assert list(agent(["Go."])) == ["Done."]
assert "utcp" in sys.modules and before == (logging.root.level, logging.root.handlers)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_source_pickles_and_describes_itself_without_credentials():
    url = f"https://user:hunter2@${{HOST}}/spec?key={SECRET}"
    [source] = utcp_sources(config(call_template_type="http", url=url, headers={"X-Key": SECRET}))
    assert pickle.loads(pickle.dumps(source)).describe()["url"] == "https://${HOST}/spec"
    assert SECRET not in json.dumps(source.describe()) + repr(source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_found_beside_the_config_as_windows_saves_them(api, use, tmp_path, encoding):
    given = config(call_template_type="file", file_path="api.yaml", auth_tools=KEY_AUTH)
    given["load_variables_from"] = [{"variable_loader_type": "dotenv", "env_file_path": ".env"}]
    (folder := tmp_path / "elsewhere").mkdir()
    for name, text in {
        "utcp.json": json.dumps(given, indent=1),
        ".env": f"shop_API_KEY={SECRET}\nshop_URL={api.url}\n",
        "api.yaml": "servers:\n- url: ${URL}\npaths:\n  /é:\n    get: {operationId: op}\n",
    }.items():
        (folder / name).write_text(text, encoding, newline="\r\n")

    assert use("elsewhere/utcp.json", "shop_op").status == "success"
    assert (api.sent[0].target, api.sent[0].headers["X-Api-Key"]) == ("/%C3%A9", SECRET)


def test_variables_come_before_the_environment_and_may_refer_to_it(api, use, monkeypatch):
    monkeypatch.setenv("shop_API_KEY", "from-the-environment")
    monkeypatch.setenv("PLAIN", SECRET)
    given = api.serving(openapi(operation()), auth_tools=KEY_AUTH)
    use(given, "shop_op")
    use(given | {"variables": {"shop_API_KEY": "${PLAIN}", "other_KEY": "${UNSET}"}}, "shop_op")
    keys = [sent.headers["X-Api-Key"] for sent in api.sent if sent.target == "/items"]
    assert keys == ["from-the-environment", SECRET]


def test_a_manuals_name_need_not_be_ascii(api, monkeypatch):
    monkeypatch.setenv("bücher_URL", api.url)
    assert list(tools_of(inline(openapi(operation()), name="bücher", base_url="${URL}"))) == [
        "bücher.op"
    ]


@pytest.mark.parametrize("spelling", ["${API_KEY}", "Bearer $API_KEY"])
def test_a_missing_variable_is_named_in_full(spelling):
    given = inline(openapi({}), name="my-api", auth_tools=KEY_AUTH | {"api_key": spelling})
    given["load_variables_from"] = [{"variable_loader_type": "dotenv", "env_file_path": "k.env"}]
    with pytest.raises(SetupError, match=r"'my-api'.*my__api_API_KEY.*k.env \(which does not"):
        tools_of(given)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((404, {}, f"no such page for {SECRET}"), "HTTP 404"),
        ((200, {}, '{"openapi": '), "not valid JSON"),
        ((200, {}, "a: [\nb"), "not valid JSON or YAML"),
        ((200, {}, "[" * 100_000), "not valid JSON"),
        ((200, {}, "<html>Sign in</html>"), "neither"),
        ((200, {}, {"hello": "world"}), "neither"),
        ((200, {}, openapi({})), "no tools"),
        ((200, {}, openapi(["/items"])), "malformed"),
        ((200, {}, {"tools": [{"name": "x"}]}), "no tools.*tool_call_template"),
        ((200, {}, b"\x89PNG\0\0\0\0\xff"), "not text"),
        (None, "No whole reply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_manual_that_does_not_load_is_named(api, scripted_model, caplog, reply, words):
    caplog.set_level(logging.DEBUG)
    given = api.serving({}, auth={"auth_type": "api_key", "api_key": SECRET, "location": "query"})
    api.replies["/spec"] = lambda sent: reply
    with pytest.raises(SetupError, match=f"'shop'.*{words}") as caught:
        list(LLMAgent(source="scripted", utcp=given)(["Go."]))
    assert "\n" not in str(caught.value)
    assert "0123456789" not in str(caught.value) + caplog.text
    assert scripted_model.prompts == []


def test_a_server_that_is_down_is_named():
    with Api() as stopped:
        given = stopped.serving({})
    with pytest.raises(SetupError, match=r"'shop'.*Cannot connect"):
        tools_of(given)


def test_an_invalid_template_does_not_quote_its_values():
    with pytest.raises(SetupError, match=r"'shop'.*username: Field required") as caught:
        tools_of(inline(openapi({}), auth_tools={"auth_type": "basic", "password": "short"}))
    assert "short" not in str(caught.value)


def test_mcp_templates_become_mcp_sources_with_utcp_variables(use, tmp_path):
    (tmp_path / "server.py").write_text(
        "import os\n"
        "from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('s')\n"
        "server.tool('region')(lambda: os.environ['REGION'])\n"
        "server.run()\n"
    )
    server = {"command": sys.executable, "args": ["server.py"], "env": {"REGION": "${REGION}"}}
    given = config(call_template_type="mcp", config={"mcpServers": {"local": server}})
    given["variables"] = {"shop_REGION": "north"}
    pickle.dumps(utcp_sources(given))
    assert use(given, "shop_local_region").text == "north"


@pytest.mark.parametrize(
    ("template", "beside", "meant"),
    [
        ({"baseUrl": "https://b.example"}, {}, "base_url"),
        ({"authTools": {"api_key": SECRET}}, {}, "auth_tools"),
        ({}, {"postprocessing": []}, "post_processing"),
    ],
)
def test_a_misspelt_key_is_refused(template, beside, meant):
    document = openapi(operation(), servers=[{"url": "https://a.example"}])
    with pytest.raises(SetupError, match=f"Did you mean '{meant}'"):
        tools_of(inline(document, **template) | beside)


def test_utcps_own_config_object(api, use, caplog):
    given = client_config(api.serving(openapi(operation())))
    assert use(given, "shop_op").status == "success"
    assert (
        use({"manual_call_templates": given.manual_call_templates}, "shop_op").status == "success"
    )
    assert not caplog.records

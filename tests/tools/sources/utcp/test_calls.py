"""Calling the tools of a manual: replies, credentials, redirects and commands."""

import json
import logging
import os
import socket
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
from yarl import URL

from talkpipe_agents import LLMAgent, SetupError

QUERY_KEY = {"auth_type": "api_key", "api_key": SECRET, "location": "query", "var_name": "k"}
needs_bash = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for bash")


def manual(properties=None, **template):
    tool = {"name": "op", "inputs": {"properties": properties}, "tool_call_template": template}
    return {"utcp_version": "1.0.0", "tools": [tool]}


def command_tool(*commands, **template):
    steps = [{"command": command} for command in commands]
    document = manual(call_template_type="cli", commands=steps, **template)
    return inline(document, allowed_communication_protocols=["cli"])


def test_a_utcp_manual_places_each_argument(api, use):
    document = manual(
        {
            "flag": {"type": "boolean", "const": None, "enum": None},
            "trace": {},
            "body": {"type": "object"},
        },
        call_template_type="http",
        http_method="POST",
        url=api.url + "/odata/{id}/$count?v=2",
        header_fields=["trace"],
        headers={"X-Region": "${REGION}"},
    )
    given = api.serving(document) | {"variables": {"shop_REGION": "north"}}
    result = use(given, "shop_op", {"id": "a b", "flag": False, "trace": 7, "body": {"n": 1}})
    sent = api.sent[-1]
    assert (sent.target, sent.body) == ("/odata/a%20b/$count?v=2&flag=false", b'{"n":1}')
    assert (sent.headers["trace"], sent.headers["X-Region"]) == ("7", "north")
    assert result.text == '{"ok":true}'


@pytest.mark.parametrize(
    ("reply", "status", "start"),
    [
        ((204, {}, b""), "success", "HTTP 204"),
        ((200, {"Content-Type": "image/png"}, b"PNG"), "success", "Binary data (image/png, 3 by"),
        ((200, {}, bytes(range(256)) + bytes(50)), "success", "Binary data"),
        ((200, {"Content-Type": "text/plain; charset=latin-1"}, b"\xe9"), "success", "é"),
        ((200, {}, "é" * 2**22), "success", "[cut: only the first 4 MB were read]\néé"),
        ((500, {}, "x" * 10**5), "error", "Error: HTTP 500: xxx"),
        ((302, {"Location": "/items"}, b""), "error", "Error: The server redirected more"),
    ],
    ids=["empty", "image", "binary", "latin", "huge", "failure", "loop"],
)
def test_each_kind_of_reply_is_bounded_text(api, use, reply, status, start):
    api.replies["/items"] = reply
    ends = "end_turn" if status == "success" else "tool_failed"
    result = use(api.serving(openapi(operation())), "shop_op", ends=ends)
    assert (result.status, result.text[: len(start)]) == (status, start)
    assert status == "success" or len(result.text) < 600


@pytest.mark.parametrize("status", [200, 403])
def test_an_echoed_key_reaches_neither_the_model_nor_the_logs(api, use, caplog, status):
    caplog.set_level(logging.DEBUG)
    api.replies["/items"] = lambda sent: (status, {}, [sent.target, sent.query, api.url])
    given = inline(openapi(operation()), base_url="${URL}", auth_tools=QUERY_KEY)
    result = use(given | {"variables": {"shop_URL": api.url}}, "shop_op")
    assert api.sent[0].query == [("k", SECRET)]
    assert "0123456789" not in result.text + caplog.text
    assert api.url in result.text


def test_a_redirect_carries_credentials_only_within_the_server(api, use):
    with Api() as other:
        api.replies["/items"] = (302, {"Location": "/moved"}, b"")
        api.replies["/moved"] = (307, {"Location": f"{other.url}/there"}, b"")
        given = api.serving(openapi(operation()), auth_tools=QUERY_KEY, headers={"X-Own": "1"})
        assert use(given, "shop_op").status == "success"
    assert (api.sent[-1].query, api.sent[-1].headers["X-Own"]) == ([("k", SECRET)], "1")
    assert (other.sent[0].target, other.sent[0].headers["X-Own"]) == ("/there", None)


def test_the_manuals_own_credentials_stay_with_its_server(api, use):
    with Api() as other:
        document = openapi(operation(), servers=[{"url": other.url}])
        use(api.serving(document, auth=QUERY_KEY, headers={"X-Own": "1"}), "shop_op")
    assert (other.sent[0].target, other.sent[0].headers["X-Own"]) == ("/items", None)


@pytest.mark.parametrize(
    ("status", "methods"), [(303, ["POST", "GET"]), (307, ["POST", "POST"]), (302, ["POST"])]
)
def test_a_redirect_never_changes_what_a_write_does(api, use, status, methods):
    api.replies["/items"] = (status, {"Location": "/moved"}, b"")
    ends = "in_doubt" if status == 302 else "end_turn"
    use(api.serving(openapi(operation(method="post"))), "shop_op", ends=ends)
    assert [sent.method for sent in api.sent[1:]] == methods


@pytest.mark.parametrize("method", ["post", "delete"])
def test_a_write_with_no_reply_is_sent_once_and_is_in_doubt(api, use, method):
    api.replies["/items"] = lambda sent: None
    use(api.serving(openapi(operation(method=method))), "shop_op", ends="in_doubt")
    assert len(api.sent) == 2


def test_a_stalled_server_hits_tool_timeout(api, use, clock):
    api.replies["/items"] = lambda sent: clock.advance(61) or (api.stopping.wait() and None)
    assert "timed out" in use(api.serving(openapi(operation())), "shop_op", ends="tool_failed").text


def test_items_share_a_connection_but_no_cookies(api, scripted_model):
    api.replies["/items"] = (200, {"Set-Cookie": "seen=1"}, "ok")
    for _ in range(3):
        scripted_model.call("shop_op").say("Done.")
    list(LLMAgent(source="scripted", utcp=api.serving(openapi(operation())))(["a", "b", "c"]))
    assert len(api.sent) == 4
    assert {(sent.port, sent.headers["Cookie"]) for sent in api.sent} == {(api.sent[0].port, None)}


@pytest.mark.parametrize(
    ("scheme", "variables", "header"),
    [
        ({"type": "http", "scheme": "Bearer"}, {"API_KEY": "abc"}, "Bearer abc"),
        ({"type": "http", "scheme": "bearer"}, {"API_KEY_0": "abc"}, "Bearer abc"),
        ({"type": "apiKey", "in": "header", "name": "Authorization"}, {"main": "abc"}, "abc"),
        ({"type": "http", "scheme": "basic"}, {"USERNAME": "a", "PASSWORD": "b"}, "Basic YTpi"),
        (
            {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}},
            {"CLIENT_ID": "a", "CLIENT_SECRET": "b"},
            "Bearer granted",
        ),
    ],
)
def test_one_credential_serves_every_secured_operation(
    api, scripted_model, scheme, variables, header
):
    api.replies["/token"] = (200, {}, {"access_token": "granted", "expires_in": 3600})
    document = openapi(
        {"/a": {"get": {}}, "/b": {"get": {}}, "/open": {"get": {"security": []}}},
        security=[{"main": []}],
        components={"securitySchemes": {"main": scheme}},
    )
    given = api.serving(document) | {"variables": {f"shop_{k}": v for k, v in variables.items()}}
    scripted_model.call("shop_get_a").call("shop_get_b").call("shop_get_open").say("Done.")
    list(LLMAgent(source="scripted", utcp=given)(["Go."]))
    sent = [sent.headers["Authorization"] for sent in api.sent[1:] if sent.method == "GET"]
    assert sent == [header, header, None]
    assert len(api.sent) <= 5


def test_a_refusal_names_the_variable_to_set(api, use, caplog):
    api.replies["/items"] = (401, {}, "")
    schemes = {"securitySchemes": {"main": {"type": "http", "scheme": "bearer"}}}
    document = openapi(operation(security=[{"main": []}]), components=schemes)
    assert "shop_API_KEY" in use(api.serving(document), "shop_op", ends="tool_failed").text
    assert "shop_API_KEY" in caplog.text


def test_post_processing_applies(api, use):
    api.replies["/items"] = (200, {}, {"name": "lamp", "cost": 3})
    hide = {"tool_post_processor_type": "filter_dict", "exclude_keys": ["cost"]}
    given = api.serving(openapi(operation()))
    given["post_processing"] = [hide | {"only_include_tools": ["shop.op"]}]
    assert use(given, "shop_op").text == '{"name":"lamp"}'


def test_a_manual_supplies_only_the_protocols_that_it_is_allowed(api):
    document = manual(call_template_type="cli", commands=[{"command": "true"}])
    with pytest.raises(SetupError, match="add 'cli' to its allowed_communication_protocols"):
        tools_of(api.serving(document))
    with pytest.raises(SetupError, match="add 'http'"):
        tools_of(inline(openapi(operation()), allowed_communication_protocols=["text"]))


@pytest.mark.parametrize(
    ("url", "named_by", "words"),
    [
        ("http://api.invalid/x", None, "not an https URL"),
        ("https://{host}/x", None, "choose the host"),
        ("http://127.0.0.1:1/x", URL("https://api.invalid/spec"), "remote server"),
    ],
)
def test_destinations_follow_utcps_rules(url, named_by, words):
    from talkpipe_agents.tools.sources.utcp.operations import check_destination

    with pytest.raises(SetupError, match=words):
        check_destination(url, named_by)


def test_file_and_text_tools_give_their_content(use, tmp_path):
    (tmp_path / "hours.txt").write_text("9 to 5")
    for template in (
        {"call_template_type": "file", "file_path": "hours.txt"},
        {"call_template_type": "text", "content": "9 to 5"},
    ):
        given = inline(manual(**template), allowed_communication_protocols=["file", "text"])
        assert use(given, "shop_op").text == "9 to 5"


@needs_bash
def test_a_command_lists_its_tools_which_are_writes(tmp_path):
    document = manual(call_template_type="cli", commands=[{"command": "true"}])
    (tmp_path / "manual.txt").write_text(f"Starting.\n{json.dumps(document)}\n")
    tools = tools_of(config(call_template_type="cli", commands=[{"command": "cat manual.txt"}]))
    assert not tools["shop.op"].read_only


@needs_bash
@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_text_stays_text_in_a_command(use, tmp_path, quote):
    text = "a; touch made `touch made` $(touch made) '\" * ${HOME}\nend"
    first = f"printf %s {quote}UTCP_ARG_text_UTCP_END{quote}"
    given = command_tool(first, 'printf %s "$CMD_0_OUTPUT"')
    assert use(given, "shop_op", {"text": text}).text == text
    assert not (tmp_path / "made").exists()


@needs_bash
def test_text_is_not_taken_for_an_option(use):
    arguments = {"text": "--version"}
    assert (
        "option" in use(command_tool("basename UTCP_ARG_text_UTCP_END"), "shop_op", arguments).text
    )
    after_dashes = command_tool("basename -- UTCP_ARG_text_UTCP_END")
    assert use(after_dashes, "shop_op", arguments).text == "--version"


@needs_bash
def test_a_failed_command_is_an_error_without_its_secrets(use):
    given = command_tool("echo no $TOKEN; exit 3", env_vars={"TOKEN": "command-0123456789"})
    assert use(given, "shop_op").text == "Error: The command failed with status 3: no [secret]"


@needs_bash
def test_a_command_that_times_out_is_ended(use, tmp_path, clock):
    os.mkfifo(tmp_path / "held")
    reader = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    clock.advance_when((tmp_path / "begun").exists, 61)
    command = command_tool("(touch begun; sleep 600) 3>held")
    assert "timed out" in use(command, "shop_op", ends="in_doubt").text
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # returns once no process holds the pipe
    os.close(reader)


def test_a_reply_keeps_every_digit(api, use):
    api.replies["/items"] = (200, {}, b'{"owed": 12345678901234567.89, "price": 1.10}')
    result = use(api.serving(openapi(operation())), "shop_op")
    assert result.text == '{"owed":12345678901234567.89,"price":1.10}'


def test_an_empty_reply_says_where_the_new_thing_is(api, use):
    api.replies["/items"] = (201, {"Location": "/items/42?key=hush"}, b"")
    result = use(api.serving(openapi(operation(method="post"))), "shop_op")
    assert result.text == "HTTP 201, with no content. Location: /items/42"


@pytest.mark.parametrize(
    ("status", "read", "write"),
    [
        *((status, "end_turn", "end_turn") for status in (400, 403, 404, 409, 422)),
        *((status, "tool_failed", "tool_failed") for status in (401, 429)),
        *((status, "tool_failed", "in_doubt") for status in (500, 503)),
    ],
)
@pytest.mark.parametrize("method", ["get", "post"])
def test_a_status_is_the_apis_own_no_or_a_break(api, use, status, read, write, method):
    api.replies["/items"] = (status, {}, "no")
    ends = read if method == "get" else write
    result = use(api.serving(openapi(operation(method=method))), "shop_op", ends=ends)
    assert f"HTTP {status}" in result.text


def test_a_write_that_could_not_be_sent_is_not_in_doubt(use):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/items"
        document = manual(call_template_type="http", http_method="POST", url=url)
        given = inline(document, allowed_communication_protocols=["http"])
        use(given, "shop_op", ends="tool_failed")

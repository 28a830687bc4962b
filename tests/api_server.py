"""A loopback API that records what it is sent, for the UTCP and OpenAPI tests."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from talkpipe_agents import ItemError, LLMAgent
from talkpipe_agents.core.loop import wait_for
from talkpipe_agents.tools.sources.utcp import utcp_sources

SECRET = "key-0123456789/abc+def"


@dataclass
class Sent:
    method: str
    target: str
    headers: object
    body: bytes
    port: int

    @property
    def query(self):
        return parse_qsl(urlsplit(self.target).query, keep_blank_values=True)


class Api:
    """`replies` maps a path to (status, headers, body), or to a function of the request."""

    def __init__(self):
        self.replies, self.sent = {}, []
        self.stopping = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self._server.handle_error = lambda *_: None  # a client may hang up on a long reply
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._server.shutdown()
        self._server.server_close()

    def serving(self, document, **template):
        """A config whose manual, "shop", is this server's /spec."""
        self.replies["/spec"] = (200, {}, document)
        return config(call_template_type="http", url=f"{self.url}/spec", **template)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        sent = Sent(self.command, self.path, self.headers, body, self.client_address[1])
        self.server.api.sent.append(sent)
        reply = self.server.api.replies.get(urlsplit(self.path).path, (200, {}, {"ok": True}))
        reply = reply(sent) if callable(reply) else reply
        if reply is None:
            self.close_connection = True
            return
        status, headers, body = reply
        body = json.dumps(body, indent=1) if isinstance(body, dict | list) else body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture(name="api")
def api_fixture():
    with Api() as started:
        yield started


@pytest.fixture(name="use")
def use_fixture(scripted_model):
    """Has the model make one call, and gives that call's result."""

    def use(given, tool, arguments=None, ends="end_turn", **parameters):
        scripted_model.call(tool, **arguments or {}).say("Done.")
        parameters = {"tools": [f"{tool.partition('_')[0]}.*"], **parameters}
        step = LLMAgent(source="scripted", utcp=given, **parameters)
        with contextlib.nullcontext() if ends == "end_turn" else pytest.raises(ItemError):
            assert list(step(["Go."])) == ["Done."]
        outcome = step.last_result
        assert outcome.stop_reason == ends
        return outcome.tool_results[-1]

    return use


def config(**template):
    return {"manual_call_templates": [{"name": "shop", **template}]}


def inline(document, **template):
    content = document if isinstance(document, str) else json.dumps(document)
    return config(call_template_type="text", content=content, **template)


def openapi(paths, **more):
    return {"openapi": "3.0.3", "paths": paths, **more}


def operation(path="/items", method="get", **spec):
    """The paths of a document whose one operation is `shop_op`."""
    return {path: {method: {"operationId": "op", **spec}}}


def parameter(name, place="query", schema=None, **more):
    return {"name": name, "in": place, "schema": schema or {"type": "string"}, **more}


def tools_of(given):
    """Every tool of the config's first manual, by the name that scripts use."""

    async def load():
        async with utcp_sources(given)[0].opened() as tools:
            return {tool.alias: tool for tool in tools}

    return wait_for(load())

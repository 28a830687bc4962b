import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from talkpipe_agents.tools.shipped import documents, web


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.pages = {}
        self.requests = []
        self.closing = threading.Event()

    def page(self, body=b"", status=200, **headers):
        """Returns the arguments that fetch it. A body of None never arrives."""
        path = f"/{len(self.pages)}"
        self.pages[path] = (status, headers, body)
        return {"url": f"http://{self.host}{path}", "allow_hosts": [self.host]}

    def handle_error(self, request, client_address):
        """A client that has had enough hangs up."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        status, headers, body = self.server.pages[self.path]
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if body is None:
            self.server.closing.wait()
        else:
            self.wfile.write(body)


def serve():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.closing.set()
        site.shutdown()


site = pytest.fixture(serve, name="site")
other_site = pytest.fixture(serve, name="other_site")


@pytest.mark.parametrize(
    ("body", "kind", "expected"),
    [
        (b"<style>p{}</style><h1>Hi</h1><p>a &amp; b", "text/html", "Hi\na & b"),
        (b'{"a":  "<b>1</b>"}', "application/json", '{"a":  "<b>1</b>"}'),
        (b'{"a":  "<b>1</b>"}', "text/html", '{"a":  "<b>1</b>"}'),
        ("привет".encode("koi8-r"), "text/plain; charset=koi8-r", "привет"),
        ("<meta charset='shift_jis'>日本".encode("shift_jis"), "text/html", "日本"),
        ("café".encode(), "text/plain; charset=utf-nonsense", "café"),
        (b"", "text/html", "The page has no text."),
    ],
)
def test_pages_become_text_and_json_is_left_alone(site, answer, body, kind, expected):
    assert answer("fetch_url", **site.page(body, Content_Type=kind)) == expected


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433"])
def test_loopback_is_refused_by_default(site, refusal, host):
    url = site.page(b"secret")["url"].replace("127.0.0.1", host)
    assert "private or local" in refusal("fetch_url", url=url)
    assert not site.requests


def test_each_redirect_is_checked(site, other_site, answer, refusal):
    hop = site.page(status=302, Location=other_site.page(b"there")["url"])
    assert "not allowed" in refusal("fetch_url", **hop)
    assert not other_site.requests
    assert answer("fetch_url", url=hop["url"], allow_hosts=[site.host, other_site.host]) == "there"


def test_redirects_end_and_stay_on_the_web(site, root, refusal):
    assert "more than 5" in refusal("fetch_url", **site.page(status=302, Location="/0"))
    assert "Only http" in refusal("fetch_url", **site.page(status=302, Location=root.as_uri()))


def test_no_cookie_is_kept(site, answer):
    site.page(b"end")
    hop = site.page(status=302, Location="/0", Set_Cookie="id=1")
    assert answer("fetch_url", **hop) == answer("fetch_url", **hop) == "end"
    assert not any("Cookie" in request for request in site.requests)


def test_size_is_capped_after_decompression(site, answer):
    text = answer("fetch_url", **site.page(gzip.compress(b"a" * 10**7), Content_Encoding="gzip"))
    assert text == "a" * documents.MOST_TEXT_BYTES + documents.CUT_NOTE


def test_time_is_capped(site, refusal, monkeypatch):
    monkeypatch.setattr(web, "MOST_SECONDS", 0.1)
    assert "took over" in refusal("fetch_url", **site.page(None))


def test_failures_name_the_cause(site, refusal):
    assert "HTTP 404: no such order" in refusal("fetch_url", **site.page(b"no such order", 404))
    assert "not text" in refusal("fetch_url", **site.page(bytes(range(256))))
    assert "https://host/path" in refusal("fetch_url", url="some words")
    assert "Check the URL" in refusal("fetch_url", url="http://[")

"""A stand-in for a library's API, on this machine."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

KEY = "not-a-real-key"
BOOKS = [
    {"id": 1, "title": "Emma", "author": "Jane Austen", "year": 1815},
    {"id": 2, "title": "Persuasion", "author": "Jane Austen", "year": 1817},
    {"id": 3, "title": "Frankenstein", "author": "Mary Shelley", "year": 1818},
    {"id": 4, "title": "Moby-Dick", "author": "Herman Melville", "year": 1851},
]


class Catalogue(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["X-Api-Key"] != KEY:
            self.send_error(401)
            return
        words = set(parse_qs(urlsplit(self.path).query).get("q", [""])[0].lower().split())
        found = [b for b in BOOKS if words & set(f"{b['title']} {b['author']}".lower().split())]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(found).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def library():
    """Serves the catalogue, and gives its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Catalogue) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

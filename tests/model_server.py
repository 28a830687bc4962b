"""A loopback model server that speaks the four wire protocols, and misbehaves on request."""

import asyncio
import json
import threading
from collections import deque
from dataclasses import dataclass, field

from aiohttp import web
from wire_formats import FORMATS, Seen


@dataclass
class Say:
    """One planned response."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments as a dict or raw text)
    finish: str | None = "stop"  # or "length", "refusal"; None leaves the finish marker out
    usage: tuple | None = (20, 10)
    reasoning: str = ""
    extra: dict = field(default_factory=dict)  # fields of a vendor's own, on each call
    extra_blocks: list = field(default_factory=list)  # Anthropic's, before the others
    status: int = 200
    error: str = "boom"
    headers: dict = field(default_factory=dict)
    drop: bool = False
    delay: float = 0
    pace: object = None  # awaited before each streamed event


def call(name, /, **arguments):
    return Say(calls=[(name, arguments)])


class ModelServer:
    def __init__(self, ssl_context=None):
        self.planned = deque()
        self.respond = lambda seen: self.planned.popleft()
        self.requests: list[Seen] = []
        self.connections = set()
        self.window = 8192
        self.in_flight = self.most_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = self._wait(self._start(ssl_context))

    def plan(self, *responses):
        self.planned.extend(Say(r) if isinstance(r, str) else r for r in responses)

    def stop(self):
        if self._thread.is_alive():
            self._wait(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, ssl_context):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/api/show", self._show)
        for path in FORMATS:
            app.router.add_post(path, self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.05, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(
            self._runner, "127.0.0.1", 0, ssl_context=ssl_context, backlog=1024
        ).start()
        return f"http{'s' if ssl_context else ''}://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _show(self, request):
        return web.json_response({"model_info": {"llama.context_length": self.window}})

    async def _handle(self, request):
        wire = FORMATS[request.path]
        seen = wire.read(await request.json())
        seen.headers = request.headers
        self.requests.append(seen)
        self.connections.add(request.transport.get_extra_info("peername"))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            say = Say(status=400, error=seen.invalid) if seen.invalid else self.respond(seen)
            return await self._send(request, wire, seen, Say(say) if isinstance(say, str) else say)
        finally:
            self.in_flight -= 1

    async def _send(self, request, wire, seen, say):
        await asyncio.sleep(say.delay)
        if say.drop:
            request.transport.abort()
            return web.Response()
        if say.status != 200:
            return web.json_response(wire.error(say.error), status=say.status, headers=say.headers)
        events = list(wire.events(say))
        if not seen.body.get("stream"):
            return web.json_response(wire.whole(say))
        response = web.StreamResponse(headers={"Content-Type": wire.stream_type})
        await response.prepare(request)
        for event in events:
            await (say.pace() if say.pace else asyncio.sleep(0))
            await response.write(wire.frame(json.dumps(event), event).encode())
        await response.write_eof()
        return response

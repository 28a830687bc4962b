"""The server's process: `python -m benchmarks.server.serve TURNS SECONDS_PER_CALL`.

It speaks only as much HTTP as the SDKs need. A web framework would cost more per request than
the fastest client does, and so would set the pace.
"""

import asyncio
import json
import os
import re
import sys
import time
from dataclasses import asdict, dataclass, field

from benchmarks import task
from benchmarks.processes import LOOPBACK, allow_many_sockets
from benchmarks.server.formats import FORMATS, Call, Conversation

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_JSON = "application/json"


@dataclass
class Tally:
    requests: int = 0
    streamed: int = 0
    first_request_at: float | None = None
    cpu_at_start: float = field(default_factory=time.process_time)


class Model:
    def __init__(self, turns: int, seconds_per_call: float) -> None:
        self._turns = turns
        self._seconds_per_call = seconds_per_call
        self._tally = Tally()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = _CONTENT_LENGTH.search(head)
                body = await reader.readexactly(int(length[1])) if length else b""
                path = head.split(b" ", 2)[1].partition(b"?")[0].decode()
                writer.write(await self._respond(path, body))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def _respond(self, path: str, body: bytes) -> bytes:
        if path == "/tally":
            tally, self._tally = self._tally, Tally()
            cpu_seconds = self._tally.cpu_at_start - tally.cpu_at_start
            return _response(_JSON, json.dumps(asdict(tally) | {"cpu_seconds": cpu_seconds}))
        self._tally.requests += 1
        self._tally.first_request_at = self._tally.first_request_at or time.time()
        try:
            response = self._complete(path, json.loads(body))
        except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
            message = f"The benchmark's server cannot answer this request to {path}: {error!r}"
            return _response(_JSON, json.dumps({"error": {"message": message}}), "400 Bad Request")
        if self._seconds_per_call:
            await asyncio.sleep(self._seconds_per_call)
        return response

    def _complete(self, path: str, request: dict) -> bytes:
        wire = FORMATS[path]
        reply = self._reply_to(wire.read(request))
        if request.get("stream", wire.streams_by_default):
            self._tally.streamed += 1
            return _response(wire.stream_type, "".join(wire.stream(request["model"], reply)))
        return _response(_JSON, json.dumps(wire.whole(request["model"], reply)))

    def _reply_to(self, seen: Conversation) -> Call | str:
        ticket, turn = task.ticket_in(seen.prompt), len(seen.results)
        if turn + 1 >= self._turns:
            return task.answer_from(ticket, seen.results)
        lookups = sorted(name for name in seen.tools if name.startswith("look_up"))
        name = lookups[task.tool_number(ticket, turn, len(lookups))]
        return Call(f"call_{ticket}_{turn}", name, {"ticket": ticket})


def _response(content_type: str, text: str, status: str = "200 OK") -> bytes:
    body = text.encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}"
    return head.encode() + b"\r\n\r\n" + body


async def main(turns: str, seconds_per_call: str) -> None:
    allow_many_sockets()
    model = Model(int(turns), float(seconds_per_call))
    server = await asyncio.start_server(model.serve, LOOPBACK, 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    # Until the parent closes the pipe, so that even a killed run leaves no server behind.
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

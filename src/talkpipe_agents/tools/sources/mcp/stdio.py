"""A server as a child process.

The SDK's transport leaves a wrapper's children running once the wrapper has exited, takes four
seconds over a stubborn server, and shows its stderr, credentials and all.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from talkpipe_agents.tools.sources.mcp.logs import logger, safe_line
from talkpipe_agents.tools.sources.mcp.settings import ServerSettings

MOST_MESSAGE_BYTES = 64 * 2**20

# Together these fit in the time that closers get when the interpreter exits.
_SECONDS_AFTER_EOF = 1.0
_SECONDS_AFTER_SIGNAL = 0.5
_MOST_LINE_BYTES = 2**16
# Its input closes when we die, even by SIGKILL, which no handler of ours would see.
_WATCHDOG = 'read line; kill -s TERM -- "-$1" && sleep 1; kill -s KILL -- "-$1"'


class StdioTransport:
    def __init__(self, label: str, settings: ServerSettings, folder: Path) -> None:
        self.ended = False
        command = os.path.expanduser(settings.command.strip())
        self._parameters = StdioServerParameters(
            command=str(folder / command) if os.path.dirname(command) else command,
            args=settings.args,
            env=get_default_environment() | settings.env,
            cwd=folder / os.path.expanduser(settings.cwd),
        )
        self._output = _Output(label)
        self._exit_code: int | None = None

    def explain(self, reason: str, cause: BaseException | None) -> str:
        """Why it did not start, and what to do."""
        if isinstance(cause, OSError) and cause.filename:
            if not os.path.isdir(folder := str(self._parameters.cwd)):
                return f"its folder {safe_line(folder)} does not exist. Check 'cwd'."
            program = safe_line(str(cause.filename))
            return (
                f"cannot run '{program}' ({cause.strerror}). "
                "'command' is an installed program; its arguments go in 'args'."
            )
        if self._exit_code is not None and cause is not None:
            reason = f"it exited with code {self._exit_code}"
        return f"{reason}{self._output.last_words()}. Run its command by hand to see more."

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        if sys.platform == "win32":  # there the SDK's job object ends the whole tree
            with open(os.devnull, "w") as nowhere:
                async with stdio_client(self._parameters, nowhere) as streams:
                    yield streams
            return
        received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        with received, incoming, outgoing, to_send:
            async with self._process() as (stdin, stdout), anyio.create_task_group() as pumps:
                pumps.start_soon(self._read, stdout, received)
                pumps.start_soon(_write, to_send, stdin)
                yield incoming, outgoing
                pumps.cancel_scope.cancel()

    @asynccontextmanager
    async def _process(self) -> AsyncIterator[tuple[asyncio.WriteTransport, asyncio.StreamReader]]:
        loop, given = asyncio.get_running_loop(), self._parameters
        stdout = asyncio.StreamReader(MOST_MESSAGE_BYTES)
        process = subprocess.Popen(
            [given.command, *given.args],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=given.env,
            cwd=given.cwd,
            start_new_session=True,
        )
        with ExitStack() as pipes:
            watchdog = _watch_over(process)
            stdin = None
            try:
                stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
                reader, _ = await loop.connect_read_pipe(
                    lambda: asyncio.StreamReaderProtocol(stdout), process.stdout
                )
                pipes.callback(reader.close)
                reader, _ = await loop.connect_read_pipe(lambda: self._output, process.stderr)
                pipes.callback(reader.close)
                yield stdin, stdout
            finally:
                if stdin and not stdin.is_closing():
                    stdin.abort()
                with anyio.CancelScope(shield=True):
                    await self._end(process)
                if watchdog:
                    watchdog.kill()
                    watchdog.communicate()

    async def _read(
        self,
        stdout: asyncio.StreamReader,
        received: MemoryObjectSendStream[SessionMessage | Exception],
    ) -> None:
        with received, suppress(anyio.BrokenResourceError):
            async for line in stdout:
                text = line.decode("utf-8-sig", "replace")
                try:
                    message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                except ValueError:  # many servers print a banner
                    self._output.note(text)
                else:
                    await received.send(SessionMessage(message))
            self.ended = True

    async def _end(self, process: "subprocess.Popen[bytes]") -> None:
        def group_is_gone(send: int = 0) -> bool:
            process.poll()
            try:
                os.killpg(process.pid, send)
            except (ProcessLookupError, PermissionError):
                return True
            return False

        await _until(lambda: process.poll() is not None, _SECONDS_AFTER_EOF)
        if self.ended:
            self._exit_code = process.returncode
        for send in (signal.SIGTERM, signal.SIGKILL):
            if not group_is_gone(send):
                await _until(group_is_gone, _SECONDS_AFTER_SIGNAL)
        await _until(lambda: self._output.closed, 0.1)


class _Output(asyncio.Protocol):
    """What a server prints beside the protocol: logged, and kept to explain a failure."""

    def __init__(self, label: str) -> None:
        self.closed = False
        self._label = label
        self._lines: deque[str] = deque(maxlen=30)
        self._unfinished = b""

    def data_received(self, data: bytes) -> None:
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[:_MOST_LINE_BYTES]
        for line in lines:
            self.note(line.decode(errors="replace"))

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"\n")
        self.closed = True

    def note(self, text: str) -> None:
        if line := safe_line(text.strip()):
            self._lines.append(line)
            logger.debug("%s printed: %s", self._label, line)

    def last_words(self) -> str:
        # Node ends a crash report with a stack and its own version.
        lines = [line for line in self._lines if "error" in line.lower()] or self._lines
        return f' (it printed "{lines[-1]}")' if lines else ""


async def _write(
    to_send: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.WriteTransport
) -> None:
    async for sent in to_send:
        if not stdin.is_closing():
            text = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
            stdin.write(text.encode() + b"\n")


def _watch_over(process: "subprocess.Popen[bytes]") -> "subprocess.Popen[bytes] | None":
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "mcp-watchdog", str(process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:  # an image with no shell
        return None


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    with anyio.move_on_after(seconds):
        while not condition():
            await anyio.sleep(0.01)

"""The mistralrs engine: loaded once per process, and given one prompt at a time."""

import asyncio
import contextlib
import importlib.util
import json
import os
import tempfile
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from strands.types.exceptions import ContextWindowOverflowException

from talkpipe_agents.core.errors import missing_extra
from talkpipe_agents.providers.local.calls import Call
from talkpipe_agents.providers.local.files import summary, unusable
from talkpipe_agents.providers.local.thread import NativeThread

_HEARTBEAT_SECONDS = 0.5
_VERBATIM_TEMPLATE = "{{ messages[0]['content'] }}"
# Each kept prompt can take gigabytes. Two let an item's next turn skip what was already read.
_KEPT_PROMPTS = 2

_engines: dict[Path, "Engine"] = {}
_loading = threading.Lock()


@dataclass(frozen=True)
class Piece:
    """A part of a reply. Only the last one has a `finish_reason` and token counts."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    finish_reason: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0


Generate = Callable[[dict[str, Any]], Iterator[Piece]]


class Engine:
    """Prompts take turns, in order: on a CPU, running them together only multiplies memory."""

    def __init__(self, generate: Generate) -> None:
        self._generate = generate
        self._native_thread = NativeThread()

    async def stream(self, request: dict[str, Any]) -> AsyncGenerator[Piece, None]:
        """Yields empty pieces while it waits. Closing the stream stops the generation."""
        loop = asyncio.get_running_loop()
        inbox: asyncio.Queue[Piece | Exception] = asyncio.Queue()
        abandoned = threading.Event()

        def send(outcome: Piece | Exception) -> None:
            try:
                loop.call_soon_threadsafe(inbox.put_nowait, outcome)
            except RuntimeError:  # the loop has closed
                abandoned.set()

        self._native_thread.submit(lambda: self._run(request, send, abandoned))
        try:
            while True:
                try:
                    async with asyncio.timeout(_HEARTBEAT_SECONDS):
                        outcome = await inbox.get()
                except TimeoutError:
                    outcome = Piece()
                if isinstance(outcome, Exception):
                    raise outcome
                yield outcome
                if outcome.finish_reason:
                    return
        finally:
            abandoned.set()

    def _run(
        self,
        request: dict[str, Any],
        send: Callable[[Piece | Exception], None],
        abandoned: threading.Event,
    ) -> None:
        if abandoned.is_set():
            return
        try:
            # mistralrs stops generating when its iterator is dropped.
            for piece in () if self._native_thread.exiting else self._generate(request):
                send(piece)
                if piece.finish_reason or abandoned.is_set():
                    return
                if self._native_thread.exiting:
                    break
            send(RuntimeError("the engine stopped in the middle of a reply"))
        except Exception as error:
            send(error)
        except BaseException as panic:  # a Rust panic is not an Exception
            send(RuntimeError(summary(panic)))


def require_extra() -> None:
    try:
        with _loading, _without_engine_logs():
            importlib.import_module("mistralrs")
        if importlib.util.find_spec("huggingface_hub") is None:
            raise ModuleNotFoundError
    except ModuleNotFoundError:
        raise missing_extra("local", "Source 'local'") from None


def load_engine(folder: Path) -> Engine:
    with _loading:
        if folder not in _engines:
            _engines[folder] = Engine(_Mistralrs(folder).generate)
        return _engines[folder]


def schema_grammar(schema: dict[str, Any]) -> dict[str, str]:
    """The request fields that constrain decoding to a JSON Schema."""
    options = {
        # Keywords that a grammar cannot express are left to the validation that follows.
        "lenient": True,
        # Given the freedom, a small model can write white space until its tokens run out.
        "whitespace_flexible": False,
        "item_separator": ", ",
        "key_separator": ": ",
    }
    return {"grammar_type": "json_schema", "grammar": json.dumps(schema | {"x-guidance": options})}


class _Mistralrs:
    def __init__(self, folder: Path) -> None:
        self._api = importlib.import_module("mistralrs")
        with tempfile.TemporaryDirectory() as scratch, _without_engine_logs():
            template = Path(scratch, "verbatim.jinja")
            template.write_text(_VERBATIM_TEMPLATE)
            try:
                self._runner = self._api.Runner(
                    self._api.Which.Plain(model_id=str(folder)),
                    jinja_explicit=str(template),
                    in_situ_quant="Q8_0",
                    prefix_cache_n=_KEPT_PROMPTS,
                    token_source="none",
                )
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                raise unusable(folder, f"mistralrs cannot load it ({summary(error)})") from None

    def generate(self, request: dict[str, Any]) -> Iterator[Piece]:
        fields = dict(request)
        prompt = fields.pop("prompt")
        tokens = len(self._runner.tokenize_text(prompt, True, None))
        if tokens >= (window := self._runner.max_sequence_length()):
            raise ContextWindowOverflowException(f"{tokens} tokens, and the window is {window}")
        if "tool_schemas" in fields:
            fields["tool_choice"] = self._api.ToolChoice.Auto
        messages = [{"role": "user", "content": prompt}]
        chat = self._api.ChatCompletionRequest(messages, "default", stream=True, **fields)
        return map(_piece, self._runner.send_chat_completion_request(chat))


def _piece(chunk: Any) -> Piece:
    choice, usage = chunk.choices[0], chunk.usage
    return Piece(
        choice.delta.content or "",
        [Call(c.function.name, c.function.arguments) for c in choice.delta.tool_calls or ()],
        choice.finish_reason,
        usage.prompt_tokens if usage else 0,
        usage.completion_tokens if usage else 0,
    )


@contextlib.contextmanager
def _without_engine_logs() -> Iterator[None]:
    """mistralrs reads RUST_LOG as it starts. Programs that tools run must not inherit ours."""
    ours = "RUST_LOG" not in os.environ
    os.environ.setdefault("RUST_LOG", "off")
    try:
        yield
    finally:
        if ours:
            del os.environ["RUST_LOG"]

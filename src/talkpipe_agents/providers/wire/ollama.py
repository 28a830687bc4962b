"""Ollama's own protocol."""

import contextlib
import os
from urllib.parse import urlsplit

from pydantic_core import to_json
from strands.types.tools import ToolUse
from talkpipe.util.config import get_config
from talkpipe.util.constants import OLLAMA_SERVER_URL

from talkpipe_agents.core.content import Content, text_of
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.stops import StopReason
from talkpipe_agents.providers.base import Decoder, Prefix, Request, call_block, reasoning_block
from talkpipe_agents.providers.errors import ModelError
from talkpipe_agents.providers.source import ModelSettings
from talkpipe_agents.providers.transport import HttpRequest, Json, Server
from talkpipe_agents.providers.wire.deltas import add_delta, finished
from talkpipe_agents.providers.wire.protocol import (
    USUAL,
    Variant,
    WireProtocol,
    calls_in,
    function_tools,
    only_text,
    renamed,
    results_and_text,
    system_entries,
)
from talkpipe_agents.providers.wire.provider import WireProvider

# Ollama reads these at the top of a request, and every other parameter under `options`.
_TOP_LEVEL = {"think", "format", "keep_alive", "logprobs", "top_logprobs", "extra_headers"}
_DEFAULT_WINDOW = 4096
_WINDOW_IF_UNKNOWN = 131_072
_ROOM_FOR_REPLY = 512


def _server_url() -> str:
    url = str(get_config().get(OLLAMA_SERVER_URL) or os.environ.get("OLLAMA_HOST") or "").strip()
    if "://" in url:
        return url
    url = f"http://{url or 'localhost'}".rstrip("/")
    return url if urlsplit(url).netloc.rpartition("]")[2].count(":") else f"{url}:11434"


class OllamaProvider(WireProvider):
    """Also grows the server's context window to what the prompts need."""

    def __init__(self, model: ModelSettings) -> None:
        url, key = _server_url(), os.environ.get("OLLAMA_API_KEY")
        no_model_fix = f"Run `ollama pull {model.name}` on that server."
        if urlsplit(url).path.strip("/"):
            no_model_fix += " Or take the path off TALKPIPE_OLLAMA_SERVER_URL."
        server = Server(
            url,
            {"Authorization": key and f"Bearer {key}"},
            "TALKPIPE_OLLAMA_SERVER_URL",
            "OLLAMA_API_KEY",
            no_model_fix,
        )
        super().__init__(protocol := OllamaProtocol(model), server)
        # The window only grows, as each change makes Ollama load the model again.
        self._window: int | None = protocol.options.get("num_ctx")
        self._largest_window: int | None = self._window

    async def complete(self, request: Request) -> Reply:
        wasted = Usage(0, 0)
        while True:
            window = self._window
            try:
                reply = await self.send(request, frozenset({window}) if window else USUAL)
            except ModelError as fault:
                if fault.reason == StopReason.CONTEXT_OVERFLOW and await self._grow(
                    window, request
                ):
                    continue
                raise
            filled = abs(reply.usage.total_tokens - (window or _DEFAULT_WINDOW)) <= 8
            reply.usage.input_tokens += wasted.input_tokens
            reply.usage.output_tokens += wasted.output_tokens
            if not (reply.finish == "truncated" and filled and await self._grow(window, request)):
                return reply
            wasted = reply.usage

    async def _grow(self, too_small: int | None, request: Request) -> bool:
        """Whether there is a larger window to try."""
        if self._largest_window is None:
            self._largest_window = await self._model_window(request.timeout)
        needed = request.estimate_tokens() + _ROOM_FOR_REPLY
        wanted = max(2 * (too_small or _DEFAULT_WINDOW), 1 << needed.bit_length())
        self._window = max(self._window or 0, min(wanted, self._largest_window))
        return self._window != too_small

    async def _model_window(self, timeout: float | None) -> int:
        shown: Json = {}
        asking = HttpRequest("api/show", to_json({"model": self.protocol.model.name}))
        with contextlib.suppress(ModelError):  # a gateway may pass on only the chat route
            await self.server.post(asking, timeout, shown.update)
        facts = shown.get("model_info") or {}
        lengths = (value for name, value in facts.items() if name.endswith(".context_length"))
        return int(next(lengths, _WINDOW_IF_UNKNOWN))


class OllamaProtocol(WireProtocol):
    """A variant holds the context window to ask for."""

    name = "ollama"
    path = "api/chat"

    def __init__(self, model: ModelSettings) -> None:
        super().__init__(model)
        params = renamed(model.params, max_tokens="num_predict", stop_sequences="stop")
        self.options = {**params.pop("options", {}), **params}
        self._top_level = {n: self.options.pop(n) for n in _TOP_LEVEL if n in self.options}

    def fields(self, prefix: Prefix, stream: bool, variant: Variant) -> Json:
        return {
            "model": self.model.name,
            "stream": stream,
            "tools": [{"type": "function", "function": tool} for tool in function_tools(prefix)],
            "options": self.options | ({"num_ctx": next(iter(variant))} if variant else {}),
            **self._top_level,
            "format": prefix.output_schema or self._top_level.get("format"),
            # Otherwise Ollama drops the start of a long prompt, and answers all the same.
            "truncate": False,
            "shift": False,
            "messages": system_entries(prefix),
        }

    def user_entries(self, content: Content, earlier: Content) -> list[Json]:
        results, text = results_and_text(content)
        names = {call["toolUseId"]: call["name"] for call in calls_in(earlier)}
        entries = [
            {
                "role": "tool",
                "tool_name": names.get(r["toolUseId"]),
                "content": only_text(r["content"]),
            }
            for r in results
        ]
        return [*entries, {"role": "user", "content": text}] if text else entries

    def assistant_entries(self, content: Content) -> list[Json]:
        calls = [_as_call({}, call) for call in calls_in(content)]
        entry = {"role": "assistant", "content": text_of(content)}
        return [{**entry, "tool_calls": calls} if calls else entry]

    def with_calls(self, entries: list[Json], calls: list[ToolUse]) -> list[Json]:
        return [{**e, "tool_calls": list(map(_as_call, e["tool_calls"], calls))} for e in entries]

    def decoder(self, request: Request) -> Decoder:
        return _OllamaDecoder(self, request)


def _as_call(native: Json, call: ToolUse) -> Json:
    function = {**native.get("function", {}), "name": call["name"], "arguments": call["input"]}
    return {**native, "function": function}


class _OllamaDecoder(Decoder):
    def __init__(self, protocol: OllamaProtocol, request: Request) -> None:
        super().__init__(request.on_text)
        self._protocol = protocol
        self._pieces: Json = {"role": "assistant"}
        self._calls: list[Json] = []

    def receive(self, document: Json) -> None:
        message = document.get("message") or {}
        self.show(message.get("content"))
        self._calls += message.pop("tool_calls", None) or ()  # each arrives whole
        add_delta(self._pieces, message)
        if document.get("done"):
            self.is_finished = True
            self.usage = Usage(
                int(document.get("prompt_eval_count") or 0), int(document.get("eval_count") or 0)
            )
            if document.get("done_reason") == "length":
                self.finish = "truncated"

    def reply(self) -> Reply:
        entry = finished(self._pieces)
        content: Content = []
        if thinking := entry.get("thinking"):
            content.append(reasoning_block(thinking))
        if text := entry.get("content"):
            content.append({"text": text})
        for call in self._calls:
            function = call["function"]
            content.append(
                call_block(call.get("id"), function["name"], function.get("arguments") or {})
            )
        if self._calls:
            entry["tool_calls"] = self._calls
        return Reply(content, self.usage, self.finish, native=self._protocol.native([entry]))

"""Ollama's own protocol."""

import contextlib
import os
from urllib.parse import urlsplit

from strands.models.ollama import OllamaModel
from talkpipe.util.config import get_config
from talkpipe.util.constants import OLLAMA_SERVER_URL

from talkpipe_agents.core.reply import Reply, ToolCall, Usage
from talkpipe_agents.providers.base import Decoder, Request
from talkpipe_agents.providers.errors import ModelError
from talkpipe_agents.providers.transport import Json, Server
from talkpipe_agents.providers.wire.base import WireProvider, renamed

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
    constrains_output = True

    def __init__(self, model: str, params: Json) -> None:
        url, key = _server_url(), os.environ.get("OLLAMA_API_KEY")
        no_model_fix = f"Run `ollama pull {model}` on that server."
        if urlsplit(url).path.strip("/"):
            no_model_fix += " Or take the path off TALKPIPE_OLLAMA_SERVER_URL."
        self.server = Server(
            url,
            {"Authorization": key and f"Bearer {key}"},
            "TALKPIPE_OLLAMA_SERVER_URL",
            "OLLAMA_API_KEY",
            no_model_fix,
        )
        params = renamed(params, max_tokens="num_predict", stop_sequences="stop")
        options = {**params.pop("options", {}), **params}
        top_level = {name: options.pop(name) for name in _TOP_LEVEL if name in options}
        self._model = model
        self._formatter = OllamaModel(
            None,
            model_id=model,
            options=options,
            # Otherwise Ollama drops the start of a long prompt, and answers all the same.
            additional_args={**top_level, "truncate": False, "shift": False},
        )
        # The window only grows, as each change makes Ollama load the model again.
        self._window: int | None = options.get("num_ctx")
        self._largest_window: int | None = self._window

    async def complete(self, request: Request) -> Reply:
        wasted = Usage(0, 0)
        while True:
            window = self._window
            try:
                reply = await self._chat(request, window)
            except ModelError as fault:
                if fault.reason == "context_overflow" and await self._grow(window, request):
                    continue
                raise
            filled = abs(reply.usage.total_tokens - (window or _DEFAULT_WINDOW)) <= 8
            reply.usage.input_tokens += wasted.input_tokens
            reply.usage.output_tokens += wasted.output_tokens
            if not (reply.finish == "truncated" and filled and await self._grow(window, request)):
                return reply
            wasted = reply.usage

    async def _chat(self, request: Request, window: int | None) -> Reply:
        body = self._formatter.format_request(
            request.messages, request.tools, request.system_prompt
        )
        body["stream"] = request.stream
        if window:
            body["options"]["num_ctx"] = window
        if request.output_schema:
            body["format"] = request.output_schema
        return await self.exchange("api/chat", body, request, _ChatDecoder(request.on_text))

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
        with contextlib.suppress(ModelError):  # a gateway may pass on only the chat route
            await self.server.post("api/show", {"model": self._model}, timeout, shown.update)
        facts = shown.get("model_info") or {}
        lengths = (value for name, value in facts.items() if name.endswith(".context_length"))
        return int(next(lengths, _WINDOW_IF_UNKNOWN))


class _ChatDecoder(Decoder):
    def receive(self, document: Json) -> None:
        reply, message = self.reply, document.get("message") or {}
        reply.reasoning += message.get("thinking") or ""
        self.add_text(message.get("content"))
        for call in message.get("tool_calls") or ():
            function = call["function"]
            reply.calls.append(ToolCall("", function["name"], function.get("arguments") or {}))
        if document.get("done"):
            self.finished = True
            reply.usage = Usage(
                int(document.get("prompt_eval_count") or 0), int(document.get("eval_count") or 0)
            )
            if document.get("done_reason") == "length":
                reply.finish = "truncated"

"""Anthropic's Messages protocol."""

import base64
import contextlib

import anthropic
from pydantic_core import from_json
from strands.types.content import ContentBlock
from strands.types.tools import ToolUse

from talkpipe_agents.core.content import Content
from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.text import as_text
from talkpipe_agents.providers.base import (
    FINISHES,
    Decoder,
    Prefix,
    Request,
    call_block,
    reasoning_block,
)
from talkpipe_agents.providers.errors import ModelError
from talkpipe_agents.providers.source import ModelSettings
from talkpipe_agents.providers.transport import Json, Server
from talkpipe_agents.providers.wire.deltas import add_delta, finished
from talkpipe_agents.providers.wire.protocol import Variant, WireProtocol, only_text, renamed
from talkpipe_agents.providers.wire.provider import WireProvider, configured_sdk, no_model_fix

# The API requires a limit. This one is for models whose own is not published.
_FALLBACK_MAX_TOKENS = 8192
_BLOCK_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_DROP_STALE_THINKING = "drop stale thinking"


def open_provider(model: ModelSettings) -> WireProvider:
    sdk = configured_sdk(anthropic.AsyncAnthropic)
    if not sdk.auth_headers:
        raise SetupError("No Anthropic key is set. Run `export ANTHROPIC_API_KEY=...`.")
    server = Server(
        str(sdk.base_url),
        sdk.default_headers,
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY",
        no_model_fix(model.name, "ANTHROPIC_BASE_URL"),
    )
    return WireProvider(MessagesProtocol(model), server)


class MessagesProtocol(WireProtocol):
    name = "anthropic"
    path = "v1/messages"
    keeps_variant = False  # its one variant is about a single conversation

    def fields(self, prefix: Prefix, stream: bool, variant: Variant) -> Json:
        body = {
            "model": self.model.name,
            "stream": stream,
            "system": prefix.system_prompt,
            **renamed(self.model.params, stop="stop_sequences"),
            "tools": [
                {
                    "name": t["name"],
                    "description": t["description"],
                    "input_schema": t["inputSchema"]["json"],
                }
                for t in prefix.tools
            ],
        }
        if body.get("max_tokens") is None:
            body["max_tokens"] = self.model.capabilities.max_output_tokens or _FALLBACK_MAX_TOKENS
        if _DROP_STALE_THINKING in variant:
            thinking = body.get("thinking", {"type": "adaptive"})
            binding = {"prefix_mismatch_behavior": "drop_block"}
            body["thinking"] = {"block_binding": binding, **thinking}
            headers = dict(body.get("extra_headers", {}))
            betas = filter(None, [headers.get("anthropic-beta"), _BLOCK_BINDING_BETA])
            body["extra_headers"] = {**headers, "anthropic-beta": ",".join(betas)}
        return body

    def user_entries(self, content: Content, earlier: Content) -> list[Json]:
        return [{"role": "user", "content": list(map(_user_block, content))}]

    def assistant_entries(self, content: Content) -> list[Json]:
        return [
            {"role": "assistant", "content": list(filter(None, map(_assistant_block, content)))}
        ]

    def with_calls(self, entries: list[Json], calls: list[ToolUse]) -> list[Json]:
        (entry,), left = entries, iter(calls)
        blocks = [
            _as_call(b, next(left)) if b["type"] == "tool_use" else b for b in entry["content"]
        ]
        return [{**entry, "content": blocks}]

    def decoder(self, request: Request) -> Decoder:
        return _MessageDecoder(self, request)

    def adapt(self, error: ModelError, request: Request, variant: Variant) -> Variant | None:
        # Signed thinking is bound to what came before it, which shedding or a search changes.
        is_stale = "bound to a different conversation" in error.message
        return variant | {_DROP_STALE_THINKING} if is_stale else None


def _user_block(block: ContentBlock) -> Json:
    if "toolResult" not in block:
        return {"type": "text", "text": only_text([block])}
    result = block["toolResult"]
    return {
        "type": "tool_result",
        "tool_use_id": result["toolUseId"],
        "is_error": result["status"] == "error",
        "content": [{"type": "text", "text": only_text(result["content"])}],
    }


def _assistant_block(block: ContentBlock) -> Json | None:
    if "text" in block:
        return {"type": "text", "text": block["text"]}
    if "toolUse" in block:
        return _as_call({"type": "tool_use"}, block["toolUse"])
    reasoning = block.get("reasoningContent", {})
    if (thought := reasoning.get("reasoningText")) and thought.get("signature"):
        return {"type": "thinking", "thinking": thought["text"], "signature": thought["signature"]}
    if redacted := reasoning.get("redactedContent"):
        return {"type": "redacted_thinking", "data": base64.b64encode(redacted).decode()}
    return None


def _as_call(native: Json, call: ToolUse) -> Json:
    return {**native, "id": call["toolUseId"], "name": call["name"], "input": call["input"]}


def _can_go_back(block: Json) -> bool:
    """The API refuses blank text, and thinking with no signature."""
    needed = {"text": "text", "thinking": "signature"}.get(block["type"])
    return needed is None or bool((block.get(needed) or "").strip())


class _MessageDecoder(Decoder):
    def __init__(self, protocol: MessagesProtocol, request: Request) -> None:
        super().__init__(request.on_text)
        self._protocol = protocol
        self._blocks: list[Json] = []
        self._streamed: dict[int, Json] = {}
        self._counts: dict[str, int] = {}
        self._stop_reason: str | None = None

    def receive(self, document: Json) -> None:
        match document.get("type", "message"):
            case "message":
                self._blocks = document["content"]
                for block in self._blocks:
                    self.show(block.get("text"))
                self._note_end(document, document.get("usage"))
                self._finish()
            case "message_start":
                self._note_end({}, document["message"].get("usage"))
            case "content_block_start":
                self._add(
                    self._streamed.setdefault(document["index"], {}), document["content_block"]
                )
            case "content_block_delta":
                delta = document["delta"]
                delta.pop("type", None)
                if "citation" in delta:
                    delta["citations"] = [delta.pop("citation")]
                self._add(self._streamed[document["index"]], delta)
            case "message_delta":
                self._note_end(document["delta"], document.get("usage"))
            case "message_stop":
                self._blocks = finished(list(self._streamed.values()))
                self._finish()

    def reply(self) -> Reply:
        content: Content = []
        for block in self._blocks:
            if written := block.pop("partial_json", None):
                with contextlib.suppress(ValueError):  # broken arguments are replaced later
                    block["input"] = from_json(written)
            if block["type"] == "tool_use":
                arguments = written or block.get("input", {})
                content.append(call_block(block.get("id"), block["name"], arguments))
            elif block["type"] == "thinking":
                content.append(reasoning_block(as_text(block["thinking"]), block.get("signature")))
            elif block["type"] == "redacted_thinking":
                content.append(
                    {"reasoningContent": {"redactedContent": base64.b64decode(block["data"])}}
                )
            elif block.get("text"):
                content.append({"text": as_text(block["text"])})
        entry = {"role": "assistant", "content": list(filter(_can_go_back, self._blocks))}
        return Reply(content, self.usage, self.finish, native=self._protocol.native([entry]))

    def _add(self, block: Json, piece: Json) -> None:
        self.show(piece.get("text"))
        add_delta(block, piece)

    def _note_end(self, message: Json, usage: Json | None) -> None:
        self._stop_reason, counts = message.get("stop_reason"), self._counts
        counts.update({k: v for k, v in (usage or {}).items() if v and isinstance(v, int)})
        read = counts.get("cache_read_input_tokens", 0)
        written = counts.get("cache_creation_input_tokens", 0)
        prompt = counts.get("input_tokens", 0) + read + written
        self.usage = Usage(prompt, counts.get("output_tokens", 0), read, written)

    def _finish(self) -> None:
        if self._stop_reason in FINISHES:
            self.is_finished, self.finish = True, FINISHES[self._stop_reason]

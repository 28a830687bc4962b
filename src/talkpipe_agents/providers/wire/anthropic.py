"""Anthropic's Messages protocol."""

import base64
from collections.abc import Callable
from types import SimpleNamespace

import anthropic
from strands.models.anthropic import AnthropicModel

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.reply import Reply, ToolCall, Usage
from talkpipe_agents.providers.base import FINISHES, Decoder, Request
from talkpipe_agents.providers.errors import ModelError
from talkpipe_agents.providers.transport import Json, Server
from talkpipe_agents.providers.wire.base import (
    WireProvider,
    configured_sdk,
    no_model_fix,
    refuse_cut_prompt,
    renamed,
    with_fixed_info,
)

# The API requires a limit. This one is for models that Strands does not know.
_FALLBACK_MAX_TOKENS = 8192
_BLOCK_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class AnthropicProvider(WireProvider):
    def __init__(self, model: str, params: Json) -> None:
        sdk = configured_sdk(anthropic.AsyncAnthropic)
        if not sdk.auth_headers:
            raise SetupError("No Anthropic key is set. Run `export ANTHROPIC_API_KEY=...`.")
        self.server = Server(
            str(sdk.base_url),
            sdk.default_headers,
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_API_KEY",
            no_model_fix(model, "ANTHROPIC_BASE_URL"),
        )
        self._formatter: AnthropicModel = with_fixed_info(AnthropicModel)(
            # It only formats, and the SDK would work its headers out again for every request.
            client=SimpleNamespace(default_headers=sdk.default_headers),
            model_id=model,
            max_tokens=_FALLBACK_MAX_TOKENS,
            params=renamed(params, stop="stop_sequences"),
        )
        if known_limit := self._formatter.model_info.limits.max_output_tokens:
            self._formatter.update_config(model_id=model, max_tokens=known_limit)

    async def complete(self, request: Request) -> Reply:
        try:
            return await self._send(request, {})
        except ModelError as fault:
            # Signed thinking is bound to what came before it, which shedding or a search changes.
            if "bound to a different conversation" not in fault.message:
                raise
        return await self._send(request, {"prefix_mismatch_behavior": "drop_block"})

    async def _send(self, request: Request, block_binding: Json) -> Reply:
        body = self._formatter.format_request(
            request.messages, request.tools, request.system_prompt
        )
        body["stream"] = request.stream
        if block_binding:
            thinking = body.get("thinking", {"type": "adaptive"})
            body["thinking"] = {"block_binding": block_binding, **thinking}
            headers = dict(body.get("extra_headers", {}))
            betas = filter(None, [headers.get("anthropic-beta"), _BLOCK_BINDING_BETA])
            body["extra_headers"] = {**headers, "anthropic-beta": ",".join(betas)}
        reply = await self.exchange("v1/messages", body, request, _MessageDecoder(request.on_text))
        return refuse_cut_prompt(request, reply)


class _MessageDecoder(Decoder):
    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        super().__init__(on_text)
        self._blocks: dict[int, Json] = {}
        self._usage: dict[str, int] = {}
        self._stop_reason: str | None = None

    def receive(self, document: Json) -> None:
        match document.get("type", "message"):
            case "message":
                for index, block in enumerate(document["content"]):
                    self._open(index, block)
                self._note_end(document, document.get("usage"))
                self._finish()
            case "message_start":
                self._note_end({}, document["message"].get("usage"))
            case "content_block_start":
                self._open(document["index"], document["content_block"])
            case "content_block_delta":
                block, delta = self._blocks[document["index"]], document["delta"]
                self.add_text(delta.get("text"))
                for part in ("partial_json", "thinking", "signature"):
                    if part in delta:
                        block[part] = block.get(part, "") + delta[part]
            case "message_delta":
                self._note_end(document["delta"], document.get("usage"))
            case "message_stop":
                self._finish()

    def _open(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        self.add_text(block.get("text"))

    def _note_end(self, message: Json, usage: Json | None) -> None:
        self._stop_reason = message.get("stop_reason")
        self._usage.update({k: v for k, v in (usage or {}).items() if v and isinstance(v, int)})

    def _finish(self) -> None:
        if self._stop_reason not in FINISHES:
            return
        self.finished = True
        reply, usage = self.reply, self._usage
        reply.finish = FINISHES[self._stop_reason]
        read = usage.get("cache_read_input_tokens", 0)
        written = usage.get("cache_creation_input_tokens", 0)
        reply.usage = Usage(
            usage.get("input_tokens", 0) + read + written,
            usage.get("output_tokens", 0),
            read,
            written,
        )
        for block in self._blocks.values():
            if block["type"] == "tool_use":
                arguments = block.get("partial_json") or block.get("input", {})
                reply.calls.append(ToolCall(block.get("id", ""), block["name"], arguments))
            elif block["type"] == "thinking":
                reply.reasoning += block["thinking"]
                if block.get("signature"):
                    signed = {"text": block["thinking"], "signature": block["signature"]}
                    reply.signed_reasoning.append({"reasoningText": signed})
            elif block["type"] == "redacted_thinking":
                reply.signed_reasoning.append({"redactedContent": base64.b64decode(block["data"])})

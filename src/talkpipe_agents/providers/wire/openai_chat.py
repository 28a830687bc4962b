"""OpenAI's Chat Completions protocol."""

from typing import Any

from strands.types.tools import ToolUse

from talkpipe_agents.core.content import Content, native_of, text_of
from talkpipe_agents.core.reply import Finish, Reply, Usage
from talkpipe_agents.core.stops import StopReason
from talkpipe_agents.core.text import as_text
from talkpipe_agents.providers.base import Decoder, Prefix, Request, call_block, reasoning_block
from talkpipe_agents.providers.errors import ModelError, incomplete
from talkpipe_agents.providers.source import ModelSettings
from talkpipe_agents.providers.transport import Json
from talkpipe_agents.providers.wire.deltas import add_delta, finished
from talkpipe_agents.providers.wire.openai import NO_SCHEMA, openai_server
from talkpipe_agents.providers.wire.protocol import (
    Variant,
    WireProtocol,
    calls_in,
    function_tools,
    only_text,
    results_and_text,
    system_entries,
)
from talkpipe_agents.providers.wire.provider import WireProvider

_CUT_SHORT: dict[str, Finish] = {
    "length": "truncated",
    "model_length": "truncated",
    "content_filter": "refusal",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_STANDARD_FIELDS = {"role", "content", "tool_calls"}
_NO_REASONING = "tools only with reasoning off"


def open_provider(model: ModelSettings) -> WireProvider:
    return WireProvider(ChatProtocol(model), openai_server(model.name))


class ChatProtocol(WireProtocol):
    name = "openai_chat"
    path = "chat/completions"

    def fields(self, prefix: Prefix, stream: bool, variant: Variant) -> Json:
        tools = [{"type": "function", "function": tool} for tool in function_tools(prefix)]
        body = {
            "model": self.model.name,
            "stream": stream,
            "stream_options": {"include_usage": True} if stream else None,
            "tools": tools or None,  # several compatible servers refuse an empty list
            "reasoning_effort": "none" if tools and _NO_REASONING in variant else None,
            **self.model.params,
            "messages": system_entries(prefix),
        }
        if prefix.output_schema and NO_SCHEMA not in variant:
            schema = {"name": "answer", "schema": prefix.output_schema, "strict": False}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def user_entries(self, content: Content, earlier: Content) -> list[Json]:
        results, text = results_and_text(content)
        entries = [
            {"role": "tool", "tool_call_id": r["toolUseId"], "content": only_text(r["content"])}
            for r in results
        ]
        return [*entries, {"role": "user", "content": text}] if text else entries

    def assistant_entries(self, content: Content) -> list[Json]:
        entry: Json = {"role": "assistant"}
        if text := text_of(content):
            entry["content"] = text
        if calls := calls_in(content):
            entry["tool_calls"] = [_as_call({}, call) for call in calls]
        return [entry]

    def with_calls(self, entries: list[Json], calls: list[ToolUse]) -> list[Json]:
        return [{**e, "tool_calls": list(map(_as_call, e["tool_calls"], calls))} for e in entries]

    def suited(self, entries: list[Json], variant: Variant) -> list[Json]:
        return [{k: v for k, v in e.items() if ("without", k) not in variant} for e in entries]

    def decoder(self, request: Request) -> Decoder:
        return _ChatDecoder(self, request)

    def adapt(self, error: ModelError, request: Request, variant: Variant) -> Variant | None:
        if error.reason != StopReason.BAD_REQUEST:
            return None
        if "set reasoning_effort to 'none'" in error.message:
            return None if "reasoning_effort" in self.model.params else variant | {_NO_REASONING}
        # Some servers refuse, by name, a field that they wrote themselves.
        natives = filter(None, map(native_of, request.messages))
        sent = {key for native in natives for key in native["entries"][0]} - _STANDARD_FIELDS
        if named := {("without", key) for key in sent if key in error.message} - variant:
            return variant | named
        return variant | {NO_SCHEMA} if request.prefix.output_schema else None


def _as_call(native: Json, call: ToolUse) -> Json:
    function = {"name": call["name"], "arguments": as_text(call["input"])}
    return {**native, "id": call["toolUseId"], "type": "function", "function": function}


class _ChatDecoder(Decoder):
    def __init__(self, protocol: ChatProtocol, request: Request) -> None:
        super().__init__(request.on_text)
        self._protocol = protocol
        self._message: Json | None = None
        self._pieces: Json = {}
        self._parts: list[Json] = []
        self._calls: list[Json] = []
        self._open_calls: dict[int, Json] = {}

    def receive(self, document: Json) -> None:
        if usage := document.get("usage"):
            self.usage = Usage(
                int(usage.get("prompt_tokens") or 0),
                int(usage.get("completion_tokens") or 0),
                int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
            )
        if not document.get("choices"):
            return
        choice = document["choices"][0]
        part = choice.get("delta") or choice.get("message") or {}
        self.show(_text_in(part))
        if "delta" in choice:
            self._add(part)
        elif part:
            self._message = part
        if finish := choice.get("finish_reason"):
            if finish in _BROKEN_OFF:
                raise incomplete(f"the server gave up with '{finish}'")
            self.is_finished = True
            self.finish = _CUT_SHORT.get(finish, self.finish)

    def reply(self) -> Reply:
        message = self._message or self._streamed_message()
        content: Content = []
        if reasoning := _reasoning_in(message):
            content.append(reasoning_block(reasoning))
        if text := _text_in(message):
            content.append({"text": text})
        for call in message.get("tool_calls") or ():
            function = call.get("function") or {}
            name, arguments = function.get("name") or "", function.get("arguments") or ""
            content.append(call_block(call.get("id"), name, arguments))
        # Servers refuse their own empty fields, such as `tool_calls: []`.
        entry = {"role": "assistant"} | {k: v for k, v in message.items() if v}
        finish = "refusal" if message.get("refusal") else self.finish
        return Reply(content, self.usage, finish, native=self._protocol.native([entry]))

    def _add(self, delta: Json) -> None:
        for position, piece in enumerate(delta.pop("tool_calls", None) or ()):
            index = piece.pop("index", position)
            call = self._open_calls.get(index)
            # Some servers give every call the index 0, so a new id also starts a new call.
            is_named = (piece.get("function") or {}).get("name")
            if call is None or (is_named and piece.get("id") not in (None, "", call.get("id"))):
                call = self._open_calls[index] = {"type": "function"}
                self._calls.append(call)
            add_delta(call, piece)
        if content := delta.pop("content", None):
            self._parts += (
                [{"type": "text", "text": content}] if isinstance(content, str) else content
            )
        add_delta(self._pieces, delta)

    def _streamed_message(self) -> Json:
        message: Json = finished({**self._pieces, "tool_calls": self._calls})
        message["content"] = self._parts
        if all(part.get("type") == "text" for part in self._parts):
            message["content"] = _joined(self._parts)
        return message


def _joined(parts: Any) -> str:
    return parts if isinstance(parts, str) else "".join(p.get("text", "") for p in parts or ())


def _text_in(message: Json) -> str:
    return _joined(message.get("content")) or _joined(message.get("refusal"))


def _reasoning_in(message: Json) -> str:
    if isinstance(parts := message.get("content"), list):  # Mistral's thinking is among its parts
        return "".join(_joined(part.get("thinking")) for part in parts)
    return as_text(message.get("reasoning_content") or message.get("reasoning") or "")

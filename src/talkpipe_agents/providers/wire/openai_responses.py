"""OpenAI's Responses protocol."""

import json
from typing import Any

from strands.types.tools import ToolUse

from talkpipe_agents.core.content import Content
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.stops import StopReason
from talkpipe_agents.core.text import as_text
from talkpipe_agents.providers.base import Decoder, Prefix, Request, call_block, reasoning_block
from talkpipe_agents.providers.errors import ErrorInReply, ModelError
from talkpipe_agents.providers.source import ModelSettings
from talkpipe_agents.providers.transport import Json
from talkpipe_agents.providers.wire.openai import NO_SCHEMA, openai_server
from talkpipe_agents.providers.wire.protocol import (
    Variant,
    WireProtocol,
    function_tools,
    only_text,
    renamed,
    results_and_text,
)
from talkpipe_agents.providers.wire.provider import WireProvider

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_NO_REASONING = "no encrypted reasoning"


def open_provider(model: ModelSettings) -> WireProvider:
    return WireProvider(ResponsesProtocol(model), openai_server(model.name))


class ResponsesProtocol(WireProtocol):
    name = "openai_responses"
    path = "responses"
    history_key = "input"

    def __init__(self, model: ModelSettings) -> None:
        super().__init__(model)
        self.params = renamed(model.params, max_tokens="max_output_tokens")

    def fields(self, prefix: Prefix, stream: bool, variant: Variant) -> Json:
        # Left unset, `strict` makes every optional argument a required one.
        tools = [{"type": "function", **tool, "strict": False} for tool in function_tools(prefix)]
        body = {"model": self.model.name, "stream": stream, **self.params, "store": False}
        body["tools"] = tools or None
        if (asked := body.get("include", [])) is not None:
            others = [value for value in asked if value != _ENCRYPTED_REASONING]
            body["include"] = (
                others + [_ENCRYPTED_REASONING] * (_NO_REASONING not in variant) or None
            )
        if prefix.system_prompt and self.model.capabilities.needs_cache_marks:
            # Some of these models put `instructions` after the input, where no cache reaches.
            body["input"] = [_said("developer", prefix.system_prompt)]
        else:
            body["instructions"] = prefix.system_prompt
        if prefix.output_schema and NO_SCHEMA not in variant:
            schema = {"type": "json_schema", "name": "answer", "schema": prefix.output_schema}
            body["text"] = {**body.get("text", {}), "format": {**schema, "strict": False}}
        return body

    def user_entries(self, content: Content, earlier: Content) -> list[Json]:
        results, text = results_and_text(content)
        entries = [
            {
                "type": "function_call_output",
                "call_id": r["toolUseId"],
                "output": only_text(r["content"]),
            }
            for r in results
        ]
        return [*entries, _said("user", text)] if text else entries

    def assistant_entries(self, content: Content) -> list[Json]:
        entries: list[Json] = []
        for block in content:
            if "text" in block:
                entries.append({"role": "assistant", "content": block["text"]})
            elif "toolUse" in block:
                entries.append(_as_call({"type": "function_call"}, block["toolUse"]))
            elif origin := block.get("reasoningContent", {}).get("providerData"):
                is_ours = (origin["provider"], origin["modelId"]) == (self.name, self.model.name)
                entries += [{"summary": [], **origin["data"]}] * is_ours
        return entries

    def with_calls(self, entries: list[Json], calls: list[ToolUse]) -> list[Json]:
        left = iter(calls)
        return [_as_call(e, next(left)) if e["type"] == "function_call" else e for e in entries]

    def suited(self, entries: list[Json], variant: Variant) -> list[Json]:
        return _without_reasoning(entries) if _NO_REASONING in variant else entries

    def decoder(self, request: Request) -> Decoder:
        return _ResponsesDecoder(self, request)

    def adapt(self, error: ModelError, request: Request, variant: Variant) -> Variant | None:
        if error.reason != StopReason.BAD_REQUEST:
            return None
        if "encrypted" in error.message.lower():
            return variant | {_NO_REASONING}
        return variant | {NO_SCHEMA} if request.prefix.output_schema else None


def _said(role: str, text: str) -> Json:
    return {"role": role, "content": [{"type": "input_text", "text": text}]}


def _as_call(native: Json, call: ToolUse) -> Json:
    named = {"call_id": call["toolUseId"], "name": call["name"]}
    return {**native, **named, "arguments": as_text(call["input"])}


def _without_reasoning(entries: list[Json]) -> list[Json]:
    """An item that keeps its id is refused without the reasoning that came before it."""
    others = (entry for entry in entries if entry.get("type") != "reasoning")
    return [{key: value for key, value in entry.items() if key != "id"} for entry in others]


def _can_go_back(item: Json) -> bool:
    """Nothing is stored on the server, so it cannot look up reasoning that has only an id."""
    return item["type"] != "reasoning" or bool(item.get("encrypted_content") or item.get("content"))


class _ResponsesDecoder(Decoder):
    def __init__(self, protocol: ResponsesProtocol, request: Request) -> None:
        super().__init__(request.on_text)
        self._protocol = protocol
        self._streamed_text: list[str] = []
        self._items: dict[object, Json] = {}
        self._output: list[Json] = []

    def receive(self, document: Json) -> None:
        kind = document.get("type")
        if kind is None:
            self._finish(document)
        elif kind in ("response.output_text.delta", "response.refusal.delta"):
            self._streamed_text.append(document["delta"])
            self.show(document["delta"])
            if kind == "response.refusal.delta":
                self.finish = "refusal"
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._items[document["item"].get("id")] = document["item"]
        elif kind == "response.function_call_arguments.delta":
            item = self._items[document["item_id"]]
            item["arguments"] = item.get("arguments", "") + document["delta"]
        elif kind == "response.function_call_arguments.done":
            self._items[document["item_id"]]["arguments"] = document["arguments"]
        elif kind in _LAST_EVENTS:
            self._finish({"status": kind.removeprefix("response."), **document["response"]})

    def reply(self) -> Reply:
        output = self._output
        content = [block for item in output for block in self._blocks_of(item)]
        reply = Reply(content, self.usage, self.finish)
        if not self._streamed_text:
            self.show(reply.text)
        elif not reply.text:  # the server sent its text only in pieces
            content.append({"text": "".join(self._streamed_text)})
            return reply
        is_whole = all(map(_can_go_back, output))
        reply.native = self._protocol.native(output if is_whole else _without_reasoning(output))
        return reply

    def _finish(self, response: Json) -> None:
        if response.get("status") == "failed":
            raise ErrorInReply(json.dumps(response.get("error")))
        self.is_finished = response.get("status") in ("completed", "incomplete")
        # Not every server repeats the streamed items in its last event.
        self._output = response.get("output") or list(self._items.values())
        if usage := response.get("usage"):
            self.usage = Usage(
                int(usage.get("input_tokens") or 0),
                int(usage.get("output_tokens") or 0),
                int((usage.get("input_tokens_details") or {}).get("cached_tokens") or 0),
            )
        limit = self._protocol.params.get("max_output_tokens")
        if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            self.finish = "refusal"
        # Ollama calls a reply "completed" even where it cut it off at the limit.
        elif response.get("status") == "incomplete" or self.usage.output_tokens == limit:
            self.finish = "truncated"

    def _blocks_of(self, item: Json) -> Content:
        if item["type"] == "function_call":
            return [call_block(item.get("call_id"), item["name"], item.get("arguments", ""))]
        if item["type"] == "message":
            parts = item.get("content") or ()
            if any(part.get("type") == "refusal" for part in parts):
                self.finish = "refusal"
            texts = (part.get("text") or part.get("refusal") for part in parts)
            return [{"text": as_text(text)} for text in texts if text]
        if item["type"] != "reasoning":
            return []
        parts = item.get("content") or item.get("summary") or ()
        block: Any = reasoning_block("\n".join(part.get("text", "") for part in parts))
        if _can_go_back(item):
            origin = {"provider": self._protocol.name, "modelId": self._protocol.model.name}
            data = {key: value for key, value in item.items() if value}
            block["reasoningContent"]["providerData"] = {**origin, "data": data}
        return [block]

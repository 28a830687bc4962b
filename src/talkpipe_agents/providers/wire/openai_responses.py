"""OpenAI's Responses protocol."""

import json
from collections.abc import Callable

from strands.models.openai_responses import OpenAIResponsesModel

from talkpipe_agents.core.reply import Reply, ToolCall, Usage
from talkpipe_agents.providers.base import Decoder, Request
from talkpipe_agents.providers.transport import Json, Server
from talkpipe_agents.providers.wire.base import renamed
from talkpipe_agents.providers.wire.openai import OpenAIProvider

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesProvider(OpenAIProvider):
    def __init__(self, model: str, params: Json) -> None:
        super().__init__(
            OpenAIResponsesModel, model, renamed(params, max_tokens="max_output_tokens")
        )

    async def send(
        self, body: Json, request: Request, schema: Json | None, refused: set[str]
    ) -> Reply:
        if "encrypted" in refused:
            body.pop("include", None)
            body["input"] = [entry for entry in body["input"] if entry.get("type") != "reasoning"]
        for tool in body.get("tools", ()):
            # Left unset, this API makes every optional argument a required one.
            tool["strict"] = False
        if schema:
            shape = {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}
            body["text"] = {**body.get("text", {}), "format": shape}
        reading = _ResponsesDecoder(request.on_text, body, self.server)
        return await self.exchange("responses", body, request, reading)


class _ResponsesDecoder(Decoder):
    def __init__(self, on_text: Callable[[str], None] | None, sent: Json, server: Server) -> None:
        super().__init__(on_text)
        self._model, self._limit = sent["model"], sent.get("max_output_tokens", -1)
        self._server = server
        self._text_was_streamed = False
        self._items: dict[object, Json] = {}

    def receive(self, document: Json) -> None:
        kind = document.get("type")
        if kind is None:
            self._finish(document)
        elif kind in ("response.output_text.delta", "response.refusal.delta"):
            self._text_was_streamed = True
            self.add_text(document["delta"])
            if kind == "response.refusal.delta":
                self.reply.finish = "refusal"
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._items[document["item"].get("id")] = document["item"]
        elif kind == "response.function_call_arguments.delta":
            item = self._items[document["item_id"]]
            item["arguments"] = item.get("arguments", "") + document["delta"]
        elif kind == "response.function_call_arguments.done":
            self._items[document["item_id"]]["arguments"] = document["arguments"]
        elif kind in _LAST_EVENTS:
            self._finish({"status": kind.removeprefix("response."), **document["response"]})

    def _finish(self, response: Json) -> None:
        reply = self.reply
        if response.get("status") == "failed":
            raise self._server.fault(None, json.dumps(response.get("error")))
        self.finished = response.get("status") in ("completed", "incomplete")
        # Not every server repeats the streamed items in its last event.
        for item in response.get("output") or self._items.values():
            self._add_item(item)
        if usage := response.get("usage"):
            reply.usage = Usage(
                int(usage.get("input_tokens") or 0),
                int(usage.get("output_tokens") or 0),
                int((usage.get("input_tokens_details") or {}).get("cached_tokens") or 0),
            )
        if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            reply.finish = "refusal"
        # Ollama calls a reply "completed" even where it cut it off at the limit.
        elif response.get("status") == "incomplete" or reply.usage.output_tokens == self._limit:
            reply.finish = "truncated"

    def _add_item(self, item: Json) -> None:
        reply = self.reply
        if item["type"] == "function_call":
            call_id = item.get("call_id") or ""
            reply.calls.append(ToolCall(call_id, item["name"], item.get("arguments", "")))
        elif item["type"] == "message":
            for part in item.get("content") or ():
                if part.get("type") == "refusal":
                    reply.finish = "refusal"
                if not self._text_was_streamed:
                    self.add_text(part.get("text") or part.get("refusal"))
        elif item["type"] == "reasoning":
            parts = item.get("content") or item.get("summary") or ()
            reply.reasoning += "\n".join(part.get("text", "") for part in parts)
            if item.get("encrypted_content") or item.get("content"):
                data = {key: value for key, value in item.items() if value}
                origin = {"provider": "openai_responses", "modelId": self._model}
                reply.signed_reasoning.append({"providerData": {**origin, "data": data}})

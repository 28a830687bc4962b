"""How each protocol spells a request and a reply, with every field that the SDKs insist on.

A reply is a `Call` or the text of the answer. Streamed text comes a word at a time.
"""

import json
import re
import uuid
from collections.abc import Iterator
from typing import NamedTuple

_INPUT_TOKENS, _OUTPUT_TOKENS = 120, 50
_CREATED = 1_750_000_000


class Conversation(NamedTuple):
    prompt: str
    results: list[str]
    tools: list[str]


class Call(NamedTuple):
    id: str
    name: str
    arguments: dict


def _text_of(content: str | list[dict]) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _prompt_in(messages: list[dict]) -> str:
    first, *_ = (each for each in messages if each.get("role") == "user")
    return _text_of(first["content"])


def _words(text: str) -> list[str]:
    return re.findall(r" ?\S+", text)


def _new_id(prefix: str) -> str:
    """Some libraries merge messages that share an id."""
    return prefix + uuid.uuid4().hex


class Format:
    stream_type = "text/event-stream"
    streams_by_default = False

    def stream(self, model: str, reply: Call | str) -> Iterator[str]:
        for event in self.events(model, reply):
            yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


class ChatCompletions(Format):
    def read(self, request: dict) -> Conversation:
        messages = request["messages"]
        return Conversation(
            _prompt_in(messages),
            [_text_of(each["content"]) for each in messages if each["role"] == "tool"],
            [tool["function"]["name"] for tool in request["tools"]],
        )

    def whole(self, model: str, reply: Call | str) -> dict:
        if isinstance(reply, Call):
            function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
            call = {"index": 0, "id": reply.id, "type": "function", "function": function}
            message, finish = {"content": None, "tool_calls": [call]}, "tool_calls"
        else:
            message, finish = {"content": reply}, "stop"
        return {
            "id": _new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": _CREATED,
            "model": model,
            "choices": [
                {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
            ],
            "usage": {
                "prompt_tokens": _INPUT_TOKENS,
                "completion_tokens": _OUTPUT_TOKENS,
                "total_tokens": _INPUT_TOKENS + _OUTPUT_TOKENS,
            },
        }

    def stream(self, model: str, reply: Call | str) -> Iterator[str]:
        whole = self.whole(model, reply) | {"object": "chat.completion.chunk"}
        [choice] = whole["choices"]

        def chunk(delta: dict, finish: str | None = None) -> dict:
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            return whole | {"choices": choices, "usage": None}

        if isinstance(reply, Call):
            deltas = [choice["message"]]
        else:
            deltas = [{"role": "assistant"}, *({"content": word} for word in _words(reply))]
        ending = [chunk({}, choice["finish_reason"]), whole | {"choices": []}]
        for each in [*map(chunk, deltas), *ending]:
            yield f"data: {json.dumps(each)}\n\n"
        yield "data: [DONE]\n\n"


class Responses(Format):
    def read(self, request: dict) -> Conversation:
        entries = request["input"]
        if isinstance(entries, str):
            entries = [{"role": "user", "content": entries}]
        return Conversation(
            _prompt_in(entries),
            [_text_of(e["output"]) for e in entries if e.get("type") == "function_call_output"],
            [tool["name"] for tool in request["tools"]],
        )

    def whole(self, model: str, reply: Call | str) -> dict:
        if isinstance(reply, Call):
            item = {
                "type": "function_call",
                "id": _new_id("fc_"),
                "call_id": reply.id,
                "name": reply.name,
                "arguments": json.dumps(reply.arguments),
            }
        else:
            part = {"type": "output_text", "text": reply, "annotations": [], "logprobs": []}
            item = {
                "type": "message",
                "id": _new_id("msg_"),
                "role": "assistant",
                "content": [part],
            }
        return {
            "id": _new_id("resp_"),
            "object": "response",
            "created_at": _CREATED,
            "model": model,
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": [item | {"status": "completed"}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": _INPUT_TOKENS,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": _OUTPUT_TOKENS,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": _INPUT_TOKENS + _OUTPUT_TOKENS,
            },
        }

    def events(self, model: str, reply: Call | str) -> Iterator[dict]:
        for number, (kind, fields) in enumerate(self._steps(self.whole(model, reply))):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}

    def _steps(self, whole: dict) -> Iterator[tuple[str, dict]]:
        [item] = whole["output"]
        place = {"item_id": item["id"], "output_index": 0}
        begun = {"status": "in_progress"}
        yield "created", {"response": whole | begun | {"output": [], "usage": None}}
        if item["type"] == "function_call":
            yield "output_item.added", {"output_index": 0, "item": item | begun | {"arguments": ""}}
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield "function_call_arguments.done", place | {"arguments": item["arguments"]}
        else:
            [part] = item["content"]
            place["content_index"] = 0
            yield "output_item.added", {"output_index": 0, "item": item | begun | {"content": []}}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            for word in _words(part["text"]):
                yield "output_text.delta", place | {"delta": word, "logprobs": []}
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        yield "output_item.done", {"output_index": 0, "item": item}
        yield "completed", {"response": whole}


class Messages(Format):
    def read(self, request: dict) -> Conversation:
        messages = request["messages"]
        blocks = [b for m in messages if not isinstance(m["content"], str) for b in m["content"]]
        return Conversation(
            _prompt_in(messages),
            [_text_of(block["content"]) for block in blocks if block["type"] == "tool_result"],
            [tool["name"] for tool in request["tools"]],
        )

    def whole(self, model: str, reply: Call | str) -> dict:
        if isinstance(reply, Call):
            block = {"type": "tool_use", "id": reply.id, "name": reply.name}
            block["input"], stop_reason = reply.arguments, "tool_use"
        else:
            block, stop_reason = {"type": "text", "text": reply}, "end_turn"
        return {
            "id": _new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [block],
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": {"input_tokens": _INPUT_TOKENS, "output_tokens": _OUTPUT_TOKENS},
        }

    def events(self, model: str, reply: Call | str) -> Iterator[dict]:
        whole = self.whole(model, reply)
        if isinstance(reply, Call):
            blank = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}]
        else:
            blank = {"text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in _words(reply)]
        [block] = whole["content"]
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        yield {"type": "content_block_start", "index": 0, "content_block": block | blank}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
        yield {"type": "message_stop"}


class Ollama(Format):
    stream_type = "application/x-ndjson"
    streams_by_default = True
    read = ChatCompletions.read

    def whole(self, model: str, reply: Call | str) -> dict:
        return self._chunk(model, reply) | {
            "done": True,
            "done_reason": "stop",
            "total_duration": 1_000_000,
            "prompt_eval_count": _INPUT_TOKENS,
            "eval_count": _OUTPUT_TOKENS,
        }

    def stream(self, model: str, reply: Call | str) -> Iterator[str]:
        pieces = [reply] if isinstance(reply, Call) else _words(reply)
        for chunk in [*(self._chunk(model, piece) for piece in pieces), self.whole(model, "")]:
            yield json.dumps(chunk) + "\n"

    def _chunk(self, model: str, piece: Call | str) -> dict:
        if isinstance(piece, Call):
            function = {"name": piece.name, "arguments": piece.arguments}
            message = {"content": "", "tool_calls": [{"function": function}]}
        else:
            message = {"content": piece}
        return {
            "model": model,
            "created_at": "2025-06-15T00:00:00Z",
            "message": {"role": "assistant", **message},
            "done": False,
        }


FORMATS = {
    "/v1/chat/completions": ChatCompletions(),
    "/v1/responses": Responses(),
    "/v1/messages": Messages(),
    "/api/chat": Ollama(),
}

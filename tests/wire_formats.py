"""How each protocol spells a request and a reply. As strict about history as the real servers."""

import itertools
import json
import re
from dataclasses import dataclass, field

_ids = itertools.count(1)


@dataclass
class Seen:
    """A request, in the same terms for every protocol."""

    body: dict
    system: str = ""
    questions: list = field(default_factory=list)
    results: list = field(default_factory=list)
    tools: dict = field(default_factory=dict)
    invalid: str | None = None
    headers: object = None
    open_calls: list = field(default_factory=list)

    def said(self, role, content):
        if self.open_calls and role == "user":
            self.invalid = "a tool call has no result"
        if role == "user":
            self.questions.append(text_of(content))
        elif role in ("system", "developer"):
            self.system += text_of(content)

    def called(self, call_id, name, arguments):
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        if not re.fullmatch(r"[\w-]{1,64}", name) or not isinstance(arguments, dict):
            self.invalid = "a tool call is malformed"
        if call_id is not None and call_id in self.open_calls:
            self.invalid = "two tool calls share an id"
        self.open_calls.append(call_id)

    def answered(self, call_id, content):
        if call_id in self.open_calls:
            self.open_calls.remove(call_id)
        else:
            self.invalid = "a result has no tool call"
        self.results.append(text_of(content))

    def done(self):
        if self.open_calls:
            self.invalid = "a tool call has no result"
        return self


def text_of(content):
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def raw(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def read_chat(body):
    seen = Seen(
        body,
        tools={t["function"]["name"]: t["function"]["parameters"] for t in body.get("tools", ())},
    )
    for message in body["messages"]:
        if message["role"] == "tool":
            seen.answered(message.get("tool_call_id"), message["content"])
            continue
        seen.said(message["role"], message.get("content") or "")
        for call in message.get("tool_calls") or ():
            seen.called(call.get("id"), call["function"]["name"], call["function"]["arguments"])
    return seen.done()


class Events:
    stream_type = "text/event-stream"

    def frame(self, data, event):
        return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {data}\n\n"

    def error(self, message):
        return {"error": {"message": message, "type": "error"}}


class Chat(Events):
    read = staticmethod(read_chat)

    def whole(self, say):
        message = {"role": "assistant", "content": say.text, "tool_calls": self._calls(say) or None}
        if say.reasoning:
            message["reasoning_content"] = say.reasoning
        return self._document(self._usage(say), message=message, finish_reason=self._finish(say))

    def events(self, say):
        if say.reasoning:
            yield self._document(delta={"reasoning_content": say.reasoning})
        for piece in pieces(say.text):
            yield self._document(delta={"content": piece})
        for index, call in enumerate(self._calls(say)):
            arguments, call["function"]["arguments"] = call["function"]["arguments"], ""
            yield self._document(delta={"tool_calls": [{"index": index, **call}]})
            for piece in pieces(arguments):
                yield self._document(
                    delta={"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
                )
        if say.finish:
            yield self._document(delta={}, finish_reason=self._finish(say))
            yield self._document(self._usage(say)) | {"choices": []}

    def _document(self, usage=None, **choice):
        return {
            "id": "c",
            "model": "m",
            "created": 1,
            "choices": [{"index": 0, **choice}],
            "usage": usage,
        }

    def _calls(self, say):
        return [
            {
                "id": f"call_{next(_ids)}",
                "type": "function",
                "function": {"name": name, "arguments": raw(arguments)},
                **say.extra,
            }
            for name, arguments in say.calls
        ]

    def _finish(self, say):
        ends = {"stop": "tool_calls" if say.calls else "stop", "refusal": "content_filter"}
        return ends.get(say.finish, say.finish)

    def _usage(self, say):
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        return say.usage and dict(zip(names, (*say.usage, sum(say.usage)), strict=True))


class Responses(Events):
    def read(self, body):
        seen = Seen(
            body,
            body.get("instructions", ""),
            tools={t["name"]: t["parameters"] for t in body.get("tools", ())},
        )
        for entry in body["input"]:
            if entry.get("type") == "function_call":
                seen.called(entry["call_id"], entry["name"], entry["arguments"])
            elif entry.get("type") == "function_call_output":
                seen.answered(entry["call_id"], entry["output"])
            elif "role" in entry:
                seen.said(entry["role"], entry["content"])
        return seen.done()

    def whole(self, say):
        output = []
        if say.reasoning:
            summary = [{"type": "summary_text", "text": say.reasoning}]
            output.append(
                {"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": "signed"}
            )
        if say.text or say.finish == "refusal":
            part = (
                {"type": "refusal", "refusal": say.text}
                if say.finish == "refusal"
                else {"type": "output_text", "text": say.text}
            )
            output.append({"type": "message", "id": "msg", "role": "assistant", "content": [part]})
        output += [
            {
                "type": "function_call",
                "id": f"fc_{next(_ids)}",
                "call_id": f"call_{next(_ids)}",
                "name": name,
                "arguments": raw(arguments),
                **say.extra,
            }
            for name, arguments in say.calls
        ]
        return {
            "status": {"length": "incomplete", None: "in_progress"}.get(say.finish, "completed"),
            "incomplete_details": {"reason": "max_output_tokens"}
            if say.finish == "length"
            else None,
            "error": None,
            "output": output,
            "usage": say.usage and {"input_tokens": say.usage[0], "output_tokens": say.usage[1]},
        }

    def events(self, say):
        whole = self.whole(say)
        for piece in pieces(say.text):
            yield {"type": "response.output_text.delta", "delta": piece}
        for item in whole["output"]:
            yield {"type": "response.output_item.done", "item": item}
        if say.finish:
            yield {"type": f"response.{whole['status']}", "response": whole}


class Messages(Events):
    def read(self, body):
        seen = Seen(
            body,
            text_of(body.get("system", "")),
            tools={t["name"]: t["input_schema"] for t in body["tools"]},
        )
        for message in body["messages"]:
            for block in message["content"]:
                if block["type"] == "tool_use":
                    seen.called(block["id"], block["name"], block["input"])
                elif block["type"] == "tool_result":
                    seen.answered(block["tool_use_id"], block["content"])
                elif block["type"] == "text":
                    seen.said(message["role"], block["text"])
                    seen.invalid = (
                        seen.invalid if block["text"].strip() else "a text block is blank"
                    )
        return seen.done()

    def whole(self, say):
        content = [{"type": "thinking", "thinking": say.reasoning, "signature": "signed"}] * bool(
            say.reasoning
        )
        content += [{"type": "text", "text": say.text}] * bool(say.text)
        content += [
            {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": arguments}
            | say.extra
            for name, arguments in say.calls
        ]
        ends = {"stop": "tool_use" if say.calls else "end_turn", "length": "max_tokens"}
        return {
            "type": "message",
            "content": [*say.extra_blocks, *content],
            "stop_reason": ends.get(say.finish, say.finish),
            "usage": say.usage and {"input_tokens": say.usage[0], "output_tokens": say.usage[1]},
        }

    def events(self, say):
        whole = self.whole(say)
        yield {
            "type": "message_start",
            "message": {"usage": whole["usage"] and whole["usage"] | {"output_tokens": 1}},
        }
        for index, block in enumerate(whole["content"]):
            part = {"text": "text", "thinking": "thinking", "tool_use": "input"}.get(block["type"])
            if part is None:
                yield {"type": "content_block_start", "index": index, "content_block": block}
                continue
            blank = block | {part: {} if part == "input" else ""}
            yield {"type": "content_block_start", "index": index, "content_block": blank}
            for piece in pieces(raw(block[part])):
                yield {
                    "type": "content_block_delta",
                    "index": index,
                    "delta": {"partial_json" if part == "input" else part: piece},
                }
            yield {"type": "content_block_stop", "index": index}
        if say.finish:
            usage = say.usage and {"output_tokens": say.usage[1]}
            yield {
                "type": "message_delta",
                "delta": {"stop_reason": whole["stop_reason"]},
                "usage": usage,
            }
            yield {"type": "message_stop"}


class Ollama:
    stream_type = "application/x-ndjson"
    read = staticmethod(read_chat)

    def frame(self, data, event):
        return data + "\n"

    def error(self, message):
        return {"error": message}

    def whole(self, say):
        calls = [
            {"function": {"name": name, "arguments": arguments}, **say.extra}
            for name, arguments in say.calls
        ]
        counts = dict(zip(("prompt_eval_count", "eval_count"), say.usage or (), strict=False))
        return {
            "message": {"content": say.text, "thinking": say.reasoning, "tool_calls": calls},
            "done": say.finish is not None,
            "done_reason": say.finish,
            **counts,
        }

    def events(self, say):
        for piece in pieces(say.text):
            yield {"message": {"content": piece}, "done": False}
        last = self.whole(say)
        last["message"]["content"] = ""
        yield last


FORMATS = {
    "/v1/chat/completions": Chat(),
    "/v1/responses": Responses(),
    "/v1/messages": Messages(),
    "/api/chat": Ollama(),
}

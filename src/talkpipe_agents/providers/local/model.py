"""The local engine as a Strands `Model`."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncGenerator, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel
from strands.models import Model
from strands.types.content import Messages
from strands.types.event_loop import StopReason
from strands.types.streaming import StreamEvent
from strands.types.tools import ToolSpec

from talkpipe_agents.providers.local.calls import Call, CallReader
from talkpipe_agents.providers.local.engine import Engine, Piece, schema_grammar
from talkpipe_agents.providers.local.params import request_params
from talkpipe_agents.providers.local.prompt import build_prompt, tool_schemas
from talkpipe_agents.providers.local.template import ChatTemplate, to_json

T = TypeVar("T", bound=BaseModel)


class LocalModel(Model):
    def __init__(
        self, name: str, template: ChatTemplate, engine: Engine, params: dict[str, Any]
    ) -> None:
        self._name = name
        self._template = template
        self._engine = engine
        self._params = params

    def get_config(self) -> dict[str, Any]:
        return {"model_id": self._name, "params": dict(self._params)}

    def update_config(self, **model_config: Any) -> None:
        self._params = request_params(self._params | model_config.get("params", {}))

    async def stream(
        self,
        messages: Messages,
        tool_specs: list[ToolSpec] | None = None,
        system_prompt: str | None = None,
        *,
        output_schema: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> AsyncGenerator[StreamEvent, None]:
        started = time.monotonic()
        request = await asyncio.to_thread(
            self._request, messages, tool_specs or [], system_prompt, output_schema
        )
        reader = CallReader()
        calls: list[Call] = []
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockStart": {"start": {}}}
        async with contextlib.aclosing(self._engine.stream(request)) as pieces:
            async for piece in pieces:
                calls += piece.calls
                yield _text_event(reader.feed(piece.text) if tool_specs else piece.text)
        # When the engine has read the calls, what is held back is only the start of their markup.
        if not calls:
            text, calls = reader.finish()
            yield _text_event(text)
        yield {"contentBlockStop": {}}
        for event in _closing_events(calls, piece, time.monotonic() - started):
            yield event

    async def structured_output(
        self,
        output_model: type[T],
        prompt: Messages,
        system_prompt: str | None = None,
        **kwargs: Any,
    ) -> AsyncGenerator[dict[str, T | Any], None]:
        events = self.stream(
            prompt, None, system_prompt, output_schema=output_model.model_json_schema()
        )
        deltas = [e["contentBlockDelta"]["delta"] async for e in events if "contentBlockDelta" in e]
        yield {"output": output_model.model_validate_json("".join(d["text"] for d in deltas))}

    def _request(
        self,
        messages: Messages,
        tool_specs: list[ToolSpec],
        system_prompt: str | None,
        output_schema: dict[str, Any] | None,
    ) -> dict[str, Any]:
        request = dict(self._params)
        thinking = {key: request.pop(key) for key in ["enable_thinking"] if key in request}
        request["prompt"] = build_prompt(
            self._template, messages, tool_specs, system_prompt, **thinking
        )
        if output_schema is not None:
            request |= schema_grammar(output_schema)
        if tool_specs and self._template.takes_tools:
            # Each model family writes calls in its own way, and mistralrs can read them.
            request["tool_schemas"] = [to_json(tool) for tool in tool_schemas(tool_specs)]
        return request


def _text_event(text: str) -> StreamEvent:
    return {"contentBlockDelta": {"delta": {"text": text}}}


def _closing_events(calls: list[Call], last: Piece, seconds: float) -> Iterator[StreamEvent]:
    for call in calls:
        # Mistral's templates accept only ids of nine letters and digits.
        call_id = uuid.uuid4().hex[:9]
        yield {
            "contentBlockStart": {"start": {"toolUse": {"toolUseId": call_id, "name": call.name}}}
        }
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": call.arguments}}}}
        yield {"contentBlockStop": {}}
    yield {"messageStop": {"stopReason": _stop_reason(last, calls)}}
    yield {
        "metadata": {
            "usage": {
                "inputTokens": last.input_tokens,
                "outputTokens": last.output_tokens,
                "totalTokens": last.input_tokens + last.output_tokens,
            },
            "metrics": {"latencyMs": round(seconds * 1000)},
        }
    }


def _stop_reason(last: Piece, calls: list[Call]) -> StopReason:
    if last.finish_reason == "length":
        return "max_tokens"
    if last.finish_reason not in ("stop", "tool_calls"):
        raise RuntimeError(f"the engine ended the reply with '{last.finish_reason}'")
    return "tool_use" if calls else "end_turn"

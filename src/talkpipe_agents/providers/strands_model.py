"""Any Strands `Model` as a source: litellm, the local engine, and those that users register."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any, cast

import httpx
from strands.models import Model
from strands.types.exceptions import (
    ContextWindowOverflowException,
    ModelThrottledException,
    RetryableModelException,
)

from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.loop import postpone
from talkpipe_agents.core.reply import Reply, ToolCall, Usage
from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.providers.base import FINISHES, Decoder, Request
from talkpipe_agents.providers.errors import ModelError, classify, incomplete, overflow, silent


class StrandsProvider:
    def __init__(self, model: Model, name: str, constrains_output: bool = False) -> None:
        self.constrains_output = constrains_output
        self._model = model
        self._name = name

    async def complete(self, request: Request) -> Reply:
        reading = _EventDecoder(request.on_text)
        extra: dict[str, Any] = {}
        if self.constrains_output:
            extra["output_schema"] = request.output_schema
        try:
            async with asyncio.timeout(request.timeout) as silence:
                events = aiter(
                    self._model.stream(
                        request.messages, request.tools or None, request.system_prompt, **extra
                    )
                )
                async with contextlib.AsyncExitStack() as cleanup:
                    if isinstance(events, AsyncGenerator):
                        cleanup.push_async_callback(events.aclose)
                    async for event in events:
                        postpone(silence, request.timeout)
                        reading.receive(cast(dict[str, Any], event))
        except TimeoutError:
            raise silent(request.timeout) from None
        except (AgentError, ModelError):
            raise
        except Exception as error:
            raise self.fault(error) from None
        return reading.result()

    def fault(self, error: BaseException) -> ModelError:
        detail = " ".join(describe(error).split())
        if isinstance(error, ContextWindowOverflowException):
            return overflow(one_line(detail))
        causes = causes_of(error)
        if any(isinstance(c, ConnectionRefusedError | httpx.ConnectError) for c in causes):
            return ModelError(
                "no_server",
                f"Cannot reach the server of {self._name} ({one_line(detail)}). "
                "Start it, or check its URL.",
            )
        status = next(
            (s for c in causes if isinstance(s := getattr(c, "status_code", None), int)), 0
        )
        if status or isinstance(error, ModelThrottledException):
            found = (getattr(getattr(c, "response", None), "headers", None) for c in causes)
            return classify(status or 429, detail, self._name, next(filter(None, found), None))
        if isinstance(error, RetryableModelException | ConnectionError | httpx.TransportError):
            return incomplete(one_line(detail))
        return ModelError("model_error", f"{self._name} failed: {one_line(detail)}.")


def causes_of(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


class _EventDecoder(Decoder):
    """Reads the events itself, because Strands would turn broken arguments into `{}`."""

    def receive(self, document: dict[str, Any]) -> None:
        reply = self.reply
        if use := document.get("contentBlockStart", {}).get("start", {}).get("toolUse"):
            call = ToolCall(use.get("toolUseId") or "", use.get("name") or "", "")
            call.signature = use.get("reasoningSignature")
            reply.calls.append(call)
        elif delta := document.get("contentBlockDelta", {}).get("delta"):
            self.add_text(delta.get("text"))
            if "toolUse" in delta:
                reply.calls[-1].arguments += delta["toolUse"].get("input") or ""
            if thought := delta.get("reasoningContent"):
                self._add_reasoning(thought)
        elif stop := document.get("messageStop"):
            self.finished = stop.get("stopReason") in FINISHES
            reply.finish = FINISHES.get(stop.get("stopReason"), "complete")
        elif usage := document.get("metadata", {}).get("usage"):
            output = usage.get("outputTokens") or 0
            # Providers differ on whether `inputTokens` includes the cache; the total always does.
            reply.usage = Usage(
                max(usage.get("inputTokens") or 0, (usage.get("totalTokens") or 0) - output),
                output,
                usage.get("cacheReadInputTokens") or 0,
                usage.get("cacheWriteInputTokens") or 0,
            )

    def _add_reasoning(self, thought: dict[str, Any]) -> None:
        reply = self.reply
        reply.reasoning += thought.get("text", "")
        block: dict[str, Any] = {
            key: thought[key] for key in ("redactedContent", "providerData") if key in thought
        }
        if "signature" in thought:
            signed = sum(
                len(earlier.get("reasoningText", {}).get("text", ""))
                for earlier in reply.signed_reasoning
            )
            text = reply.reasoning[signed:]
            block["reasoningText"] = {"text": text, "signature": thought["signature"]}
        if block:
            reply.signed_reasoning.append(block)

"""Any Strands `Model` as a source: litellm, the local engine, and those that users register."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import Any, cast

import httpx
from strands.models import Model
from strands.types.exceptions import (
    ContextWindowOverflowException,
    ModelThrottledException,
    RetryableModelException,
)

from talkpipe_agents.core.content import is_signed, plain_message
from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.loop import postpone
from talkpipe_agents.core.reply import Reply, Usage
from talkpipe_agents.core.stops import StopReason
from talkpipe_agents.core.text import describe, in_strings, one_line, well_formed
from talkpipe_agents.providers.base import FINISHES, Decoder, Request, call_block
from talkpipe_agents.providers.errors import ModelError, classify, incomplete, overflow, silent


class StrandsProvider:
    def __init__(self, model: Model, name: str, constrains_output: bool = False) -> None:
        self._constrains_output = constrains_output
        self._model = model
        self._name = name

    async def complete(self, request: Request) -> Reply:
        decoder, prefix = _EventDecoder(request.on_text), request.prefix
        messages = list(map(plain_message, request.messages))
        extra: dict[str, Any] = {}
        if self._constrains_output:
            extra["output_schema"] = prefix.output_schema
        try:
            async with asyncio.timeout(request.timeout) as silence:
                events = aiter(
                    self._model.stream(
                        messages, prefix.tools or None, prefix.system_prompt, **extra
                    )
                )
                async with contextlib.AsyncExitStack() as cleanup:
                    if isinstance(events, AsyncGenerator):
                        cleanup.push_async_callback(events.aclose)
                    async for event in events:
                        postpone(silence, request.timeout)
                        decoder.receive(cast(dict[str, Any], event))
        except TimeoutError:
            raise silent(request.timeout) from None
        except (AgentError, ModelError):
            raise
        except Exception as error:
            raise self.fault(error) from None
        return decoder.result()

    def fault(self, error: BaseException) -> ModelError:
        detail = " ".join(describe(error).split())
        if isinstance(error, ContextWindowOverflowException):
            return overflow(one_line(detail))
        causes = causes_of(error)
        if any(isinstance(c, ConnectionRefusedError | httpx.ConnectError) for c in causes):
            return ModelError(
                StopReason.NO_SERVER,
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
        return ModelError(StopReason.MODEL_ERROR, f"{self._name} failed: {one_line(detail)}.")


def causes_of(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


class _EventDecoder(Decoder):
    """Reads the events itself, because Strands would turn broken arguments into `{}`."""

    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        super().__init__(on_text)
        self._blocks: list[Any] = []
        self._call: dict[str, Any] = {}

    def receive(self, document: dict[str, Any]) -> None:
        if use := document.get("contentBlockStart", {}).get("start", {}).get("toolUse"):
            block: Any = call_block(use.get("toolUseId"), use.get("name") or "", "")
            self._blocks.append(block)
            self._call = block["toolUse"]
            if signature := use.get("reasoningSignature"):
                self._call["reasoningSignature"] = signature
        elif delta := document.get("contentBlockDelta", {}).get("delta"):
            if text := delta.get("text"):
                self.show(text)
                if not (self._blocks and "text" in self._blocks[-1]):
                    self._blocks.append({"text": []})
                self._blocks[-1]["text"].append(text)
            if "toolUse" in delta:
                self._call["input"] += delta["toolUse"].get("input") or ""
            if thought := delta.get("reasoningContent"):
                self._add_reasoning(thought)
        elif stop := document.get("messageStop"):
            self.is_finished = stop.get("stopReason") in FINISHES
            self.finish = FINISHES.get(stop.get("stopReason"), "complete")
        elif usage := document.get("metadata", {}).get("usage"):
            output = usage.get("outputTokens") or 0
            # Providers differ on whether `inputTokens` includes the cache; the total always does.
            self.usage = Usage(
                max(usage.get("inputTokens") or 0, (usage.get("totalTokens") or 0) - output),
                output,
                usage.get("cacheReadInputTokens") or 0,
                usage.get("cacheWriteInputTokens") or 0,
            )

    def reply(self) -> Reply:
        blocks = [{"text": "".join(b["text"])} if "text" in b else b for b in self._blocks]
        return Reply(in_strings(blocks, well_formed), self.usage, self.finish)

    def _add_reasoning(self, thought: dict[str, Any]) -> None:
        block = self._blocks[-1].get("reasoningContent") if self._blocks else None
        if block is None or is_signed(block):  # a signature ends its block
            self._blocks.append({"reasoningContent": (block := {})})
        if "text" in thought or "signature" in thought:
            written = block.setdefault("reasoningText", {"text": ""})
            written["text"] += thought.get("text", "")
            if "signature" in thought:
                written["signature"] = thought["signature"]
        block.update({k: thought[k] for k in ("redactedContent", "providerData") if k in thought})

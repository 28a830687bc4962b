"""A Strands model that plays planned tool calls and answers."""

import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from typing import Any, Self

from strands.models import Model
from strands.types.content import Messages
from strands.types.streaming import StreamEvent
from strands.types.tools import ToolSpec

from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.outcome import ToolResult
from talkpipe_agents.core.text import as_text, listing, one_line
from talkpipe_agents.providers import registry
from talkpipe_agents.providers.base import estimate_tokens


class ScriptError(AgentError, AssertionError):
    """The agent and its script disagree. It ends the run whatever `on_error` is."""


@dataclass(frozen=True)
class _Call:
    tool_name: str
    arguments: dict[str, Any]


class Script:
    """Planned replies, played in order."""

    def __init__(self) -> None:
        self.replies: deque[str | list[_Call]] = deque()

    def call(self, tool_name: str, /, **arguments: Any) -> Self:
        """Plan a reply that calls a tool."""
        self.replies.append([_Call(tool_name, arguments)])
        return self

    def also_call(self, tool_name: str, /, **arguments: Any) -> Self:
        """Add a call to the reply planned last, so that they run at the same time."""
        if not (self.replies and isinstance(calls := self.replies[-1], list)):
            raise ScriptError("also_call() must follow call().")
        calls.append(_Call(tool_name, arguments))
        return self

    def say(self, text: Any) -> Self:
        """Plan an answer. Anything but a string is sent as JSON."""
        self.replies.append(as_text(text))
        return self


class ScriptedModel(Script, Model):
    """Records each question in `prompts`, and what each call gave back in `tool_results`."""

    def __init__(self) -> None:
        super().__init__()
        self.prompts: list[str] = []
        self.tool_results: list[ToolResult] = []
        self._scripts: dict[str, Script] = {}
        self._unanswered: dict[str, _Call] = {}
        self._calls_made = 0

    def when(self, prompt: str) -> Script:
        """The script for prompts that hold this text; the longest match wins.

        Concurrent items reach the model in any order, so give each its own.
        """
        return self._scripts.setdefault(prompt, Script())

    @property
    def remaining(self) -> int:
        """How many planned replies have not been played."""
        return sum(len(script.replies) for script in (self, *self._scripts.values()))

    async def stream(
        self,
        messages: Messages,
        tool_specs: list[ToolSpec] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> AsyncGenerator[StreamEvent, None]:
        self._record(messages)
        reply = self._next_reply(messages)
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(reply, str):
            yield {"contentBlockDelta": {"delta": {"text": reply}}}
            yield {"contentBlockStop": {}}
        else:
            for call in reply:
                call_id = self._note_call(call, [spec["name"] for spec in tool_specs or ()])
                yield {
                    "contentBlockStart": {
                        "start": {"toolUse": {"name": call.tool_name, "toolUseId": call_id}}
                    }
                }
                yield {
                    "contentBlockDelta": {"delta": {"toolUse": {"input": as_text(call.arguments)}}}
                }
                yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if isinstance(reply, str) else "tool_use"}}
        read, written = estimate_tokens([m["content"] for m in messages]), estimate_tokens(reply)
        yield {
            "metadata": {
                "usage": {
                    "inputTokens": read,
                    "outputTokens": written,
                    "totalTokens": read + written,
                },
                "metrics": {"latencyMs": 0},
            }
        }

    def _record(self, messages: Messages) -> None:
        for block in messages[-1]["content"]:
            if "text" in block:
                self.prompts.append(block["text"])
            elif (result := block.get("toolResult")) and (
                call := self._unanswered.pop(result["toolUseId"], None)
            ):
                content: Any = result["content"]
                self.tool_results.append(
                    ToolResult(call.tool_name, call.arguments, result["status"], content)
                )

    def _next_reply(self, messages: Messages) -> str | list[_Call]:
        asked = [
            block["text"]
            for message in reversed(messages)
            for block in message["content"]
            if message["role"] == "user" and "text" in block
        ]
        script = next(filter(None, map(self._script_for, asked)), self)
        if not script.replies:
            raise ScriptError(
                f"The script has run out, but the agent asked the model again about "
                f"'{one_line(asked[0], 120)}'. Add a .say(...) or .call(...)."
            )
        return script.replies.popleft()

    def _script_for(self, prompt: str) -> Script | None:
        if prompt in self._scripts:
            return self._scripts[prompt]
        matches = [text for text in self._scripts if text in prompt]
        return self._scripts[max(matches, key=len)] if matches else None

    def _note_call(self, call: _Call, offered: list[str]) -> str:
        # With tool search, more is granted than is offered.
        if call.tool_name not in offered and "search_tools" not in offered:
            raise ScriptError(
                f"The script calls '{call.tool_name}', which the agent was not granted. "
                f"Its tools are: {listing(offered)}."
            )
        self._calls_made += 1
        self._unanswered[call_id := f"call_{self._calls_made}"] = call
        return call_id

    def get_config(self) -> dict[str, Any]:
        return {"model_id": "scripted"}

    def update_config(self, **model_config: Any) -> None:
        """A script has no settings."""

    def structured_output(self, *args: Any, **kwargs: Any) -> Any:
        raise ScriptError("Use `output_format` on the step, and .say(...) the JSON.")


@contextlib.contextmanager
def scripted_source(model: ScriptedModel | None = None) -> Iterator[ScriptedModel]:
    """Makes source "scripted" play this model, or a new one, inside the `with` block."""
    played = model or ScriptedModel()
    earlier = registry.sources.get("scripted")
    registry.sources["scripted"] = registry.strands_source(
        lambda *_, **__: played, default_model="scripted", free=True
    )
    try:
        yield played
    finally:
        del registry.sources["scripted"]
        if earlier:
            registry.sources["scripted"] = earlier

"""What a reply means for its item: tool calls to make, an answer, a re-ask or a failure."""

import contextlib
import uuid
from typing import Any

from strands.types.content import ContentBlock

from talkpipe_agents.core import events
from talkpipe_agents.core.outcome import Stop
from talkpipe_agents.core.reply import Reply, ToolCall
from talkpipe_agents.core.text import as_text, listing, one_line
from talkpipe_agents.providers.base import Request
from talkpipe_agents.providers.errors import overflow
from talkpipe_agents.runner.item import Item, PlannedCall
from talkpipe_agents.runner.replies import is_written_call
from talkpipe_agents.runner.tool_gate import ToolGate, parse_arguments
from talkpipe_agents.runner.typed_output import TypedOutput
from talkpipe_agents.tools.tool import LEGAL_NAME, BadArguments
from talkpipe_agents.tools.toolbox import Toolbox

_MOST_REJECTIONS_UNCAPPED = 8
_NAMING_FIELDS = ("name", "tool", "tool_name", "function", "action")
_NON_ANSWERS = {
    "empty_reply": ("Your reply was empty.", "The model's reply was empty"),
    "tool_call_as_text": (
        "You wrote a tool call as text, so nothing ran.",
        "The model wrote a tool call as text instead of making it",
    ),
}


class Turns:
    def __init__(
        self,
        toolbox: Toolbox,
        system_prompts: list[str | None],
        output: TypedOutput | None,
        constrains_output: bool,
        held: set[str],
    ) -> None:
        self.tool_gate = ToolGate(toolbox, held)
        self._granted = toolbox.tools
        self._output = output
        self._constrains = constrains_output
        self._output_tool = output.tool(toolbox.tools) if output and not constrains_output else None
        shape = output.instructions(bool(toolbox.tools)) if output else None
        self.system_prompt = "\n\n".join(filter(None, [*system_prompts, shape])) or None

    def request(self, item: Item) -> Request:
        tools = list(item.offered.values())
        request = Request(item.exchange, tools, self.system_prompt, item.limits.timeout or None)
        if self._output_tool:
            tools.append(self._output_tool)
        # A constrained model can call no tool, so the constraint waits until it is done with them.
        if self._output and (item.rejection or not tools):
            request.output_schema = self._output.schema
            if self._constrains:
                request.tools = []
        return request

    def judge(self, item: Item, reply: Reply) -> list[ContentBlock]:
        """Update the item, and return the reply as it goes into the history."""
        text, item.unanswered = reply.text, None
        if text.strip() and self._is_written_call(text):
            problem = "tool_call_as_text"
        else:
            problem = "" if text.strip() else "empty_reply"
            item.text = text if text.strip() else item.text
        _refuse_unfinished(reply)
        content: list[Any] = [{"reasoningContent": block} for block in reply.signed_reasoning]
        if reply.calls:
            content += [{"text": text}] if text.strip() else []
            return content + self._plan_calls(item, reply.calls)
        if problem:
            self._reask(item, problem)
        elif self._output is None:
            item.answered, item.value = True, text
        elif not self._accept(item, text):
            item.reask = f"That answer does not fit: {item.rejection}. {self._output.reminder()}"
            item.emit(events.Reask, "invalid_output", item.reask)
        return [*content, {"text": text if text.strip() else "(empty reply)"}]

    def _is_written_call(self, text: str) -> bool:
        if not (self._granted and is_written_call(text, self._granted)):
            return False
        # A typed answer may well have a field that names a tool, or is named after one.
        fields = self._output.schema.get("properties", ()) if self._output else ()
        if self._output and any(f in self._granted or f in _NAMING_FIELDS for f in fields):
            with contextlib.suppress(BadArguments):
                self._output.read(text)
                return False
        return True

    def _plan_calls(self, item: Item, calls: list[ToolCall]) -> list[ContentBlock]:
        item.planned = {}
        blocks: list[ContentBlock] = []
        for number, call in enumerate(calls):
            if self._output_tool and call.name == self._output_tool["name"]:
                answer = as_text(call.arguments)
                if len(calls) > 1:
                    refusal = "Not accepted: give the answer on its own, after the other results."
                elif self._accept(item, answer):
                    return [{"text": answer}]
                else:
                    refusal = f"That answer does not fit: {item.rejection}. Call again."
                planned = PlannedCall(call.name, answer, refusal=refusal)
                with contextlib.suppress(ValueError):
                    planned.arguments = parse_arguments(answer)
            else:
                planned = self.tool_gate.plan(item, call, number)
            usable = call.id.isascii() and call.id not in item.call_ids
            call_id = call.id if call.id and usable else f"call_{uuid.uuid4().hex[:24]}"
            item.call_ids.add(call_id)
            item.planned[call_id] = planned
            use: Any = {
                "toolUseId": call_id,
                # Providers refuse a history with an illegal name, or with broken arguments.
                "name": call.name if LEGAL_NAME.fullmatch(call.name) else "unknown_tool",
                "input": planned.arguments if isinstance(planned.arguments, dict) else {},
            }
            blocks.append(
                {"toolUse": use | {"reasoningSignature": call.signature} if call.signature else use}
            )
        return blocks

    def _accept(self, item: Item, text: str) -> bool:
        assert self._output is not None
        try:
            item.value = self._output.read(text)
        except BadArguments as error:
            item.rejection, item.rejections = str(error), item.rejections + 1
            if not item.limits.max_turns and item.rejections == _MOST_REJECTIONS_UNCAPPED:
                raise invalid_output(item.rejection, "") from None
        else:
            item.answered, item.text = True, text
        return item.answered

    def _reask(self, item: Item, reason: str) -> None:
        to_model, to_user = _NON_ANSWERS[reason]
        failure = Stop(
            reason, f"{to_user}. Try a clearer prompt, or a model that calls tools well."
        )
        if item.reasked:
            raise failure
        item.reasked, item.unanswered = True, failure
        tools = listing(item.offered)
        item.reask = (
            f"{to_model} The only tools are: {tools}. Call one of them, or answer my question."
            if item.offered
            else f"{to_model} Answer my question."
        )
        item.emit(events.Reask, reason, item.reask)


def invalid_output(rejection: str, cap: str) -> Stop:
    return Stop(
        "invalid_output",
        f"No answer fitted output_format. The last was refused as: {rejection}. {cap}".strip(),
    )


def _refuse_unfinished(reply: Reply) -> None:
    if reply.finish == "truncated":
        raise Stop(
            "truncated",
            "The provider's length limit cut the reply off. Raise `max_tokens` in model_params.",
        )
    if reply.finish == "refusal":
        said = f" ({one_line(reply.text, 120)})" if reply.text else ""
        raise Stop("refusal", f"The model or its provider refused to answer{said}.")
    if reply.finish == "context_overflow":
        raise overflow("the reply filled it")

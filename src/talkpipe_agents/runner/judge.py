"""Says what a reply means: tool calls to make, an answer, a re-ask or a failure."""

import contextlib
import uuid
from collections.abc import Mapping

from strands.types.tools import ToolSpec

from talkpipe_agents.core.content import Content, is_signed
from talkpipe_agents.core.reply import Reply
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.text import listing, one_line
from talkpipe_agents.providers.errors import overflow
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.replies import is_written_call
from talkpipe_agents.runner.typed_output import TypedOutput
from talkpipe_agents.runner.verdicts import (
    Answer,
    Failure,
    NonAnswer,
    PlannedCall,
    Rejection,
    ToolCalls,
    Verdict,
    rejections,
)
from talkpipe_agents.tools.tool import LEGAL_NAME, BadArguments, Tool

_MOST_REJECTIONS_UNCAPPED = 8
_NAMING_FIELDS = ("name", "tool", "tool_name", "function", "action")
# What the model is told, and what the user is.
_NON_ANSWERS = {
    StopReason.EMPTY_REPLY: ("Your reply was empty.", "The model's reply was empty"),
    StopReason.TOOL_CALL_AS_TEXT: (
        "You wrote a tool call as text, so nothing ran.",
        "The model wrote a tool call as text instead of making it",
    ),
}


class Judge:
    def __init__(
        self, granted: Mapping[str, Tool], output: TypedOutput | None, answer_tool: ToolSpec | None
    ) -> None:
        self._granted = granted
        self._output = output
        self._answer_tool = answer_tool["name"] if answer_tool else None

    def verdict(self, item: Item, reply: Reply) -> Verdict:
        """Changes nothing, so a reply can be judged and then thrown away."""
        text, calls = reply.text, reply.calls
        if not text.strip():
            text, problem = "", StopReason.EMPTY_REPLY
        elif self._is_written_call(text):
            text, problem = "", StopReason.TOOL_CALL_AS_TEXT
        if reply.finish != "complete":
            return Failure(text, [], None, _unfinished(reply))
        if len(calls) == 1 and calls[0]["name"] == self._answer_tool:
            return self._by_answer_tool(item, reply, text, calls[0]["input"])
        if calls:
            return self._tool_calls(item, reply, text)
        if not text:
            return _non_answer(item, reply, problem)
        content = _for_history(reply.content)
        if self._output is None:
            return Answer(text, content, reply.native, text)
        try:
            return Answer(text, content, reply.native, self._output.read(text))
        except BadArguments as error:
            prompt = f"That answer does not fit: {error}. {self._output.reminder()}"
            rejection = Rejection(text, content, reply.native, str(error), prompt)
            return _too_many(item, text, error) or rejection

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

    def _by_answer_tool(self, item: Item, reply: Reply, text: str, answer: str) -> Verdict:
        assert self._output is not None
        try:
            # In a conversation, a call with no result would be refused.
            return Answer(answer, [{"text": answer}], None, self._output.read(answer))
        except BadArguments as error:
            return _too_many(item, text, error) or self._tool_calls(item, reply, text, str(error))

    def _tool_calls(
        self, item: Item, reply: Reply, text: str, rejection: str | None = None
    ) -> ToolCalls:
        verdict = ToolCalls(text, _for_history(reply.content), reply.native, {}, rejection)
        earlier = [verdict, *(v for v in item.verdicts if isinstance(v, ToolCalls))]
        for index, block in enumerate(verdict.content):
            if "toolUse" not in block:
                continue
            call = block["toolUse"]
            planned = PlannedCall(call["name"])
            planned.take_arguments(call["input"])
            if call["name"] == self._answer_tool:
                planned.refusal = (
                    f"That answer does not fit: {rejection}. Call again."
                    if rejection
                    else "Not accepted: give the answer on its own, after the other results."
                )
            # Providers refuse a history with a repeated id, an illegal name or broken arguments.
            call_id, name = call["toolUseId"], call["name"]
            if not (call_id and call_id.isascii()) or any(call_id in v.calls for v in earlier):
                call_id = f"call_{uuid.uuid4().hex[:24]}"
            name = name if LEGAL_NAME.fullmatch(name) else "unknown_tool"
            is_readable = not planned.unreadable and bool(call["input"].strip())
            is_same = is_readable and call_id == call["toolUseId"] and name == call["name"]
            if verdict.native and not is_same:
                verdict.native = {**verdict.native, "calls_changed": True}
            arguments = planned.arguments if is_readable else {}
            verdict.calls[call_id] = planned
            verdict.content[index] = {
                "toolUse": {**call, "toolUseId": call_id, "name": name, "input": arguments}
            }
        return verdict


def _for_history(content: Content) -> Content:
    """Without blank text and unsigned reasoning, which providers refuse."""
    return [
        block
        for block in content
        if "toolUse" in block
        or block.get("text", "").strip()
        or ("reasoningContent" in block and is_signed(block["reasoningContent"]))
    ]


def _non_answer(item: Item, reply: Reply, reason: StopReason) -> Verdict:
    to_model, to_user = _NON_ANSWERS[reason]
    failure = Stop(reason, f"{to_user}. Try a clearer prompt, or a model that calls tools well.")
    if any(isinstance(earlier, NonAnswer) for earlier in item.verdicts):
        return Failure("", [], None, failure)
    tools = listing(item.offered)
    prompt = (
        f"{to_model} The only tools are: {tools}. Call one of them, or answer my question."
        if item.offered
        else f"{to_model} Answer my question."
    )
    if reason == StopReason.EMPTY_REPLY:
        return NonAnswer("", [{"text": "(empty reply)"}], None, failure, prompt)
    return NonAnswer("", _for_history(reply.content), reply.native, failure, prompt)


def _too_many(item: Item, text: str, error: BadArguments) -> Failure | None:
    if item.spec.max_turns or len(rejections(item.verdicts)) + 1 < _MOST_REJECTIONS_UNCAPPED:
        return None
    return Failure(text, [], None, invalid_output(str(error), ""))


def invalid_output(rejection: str, cap: str) -> Stop:
    return Stop(
        StopReason.INVALID_OUTPUT,
        f"No answer fitted output_format. The last was refused as: {rejection}. {cap}".strip(),
    )


def _unfinished(reply: Reply) -> Stop:
    if reply.finish == "truncated":
        return Stop(
            StopReason.TRUNCATED,
            "The provider's length limit cut the reply off. Raise `max_tokens` in model_params.",
        )
    if reply.finish == "refusal":
        said = f" ({one_line(reply.text, 120)})" if reply.text else ""
        return Stop(StopReason.REFUSAL, f"The model or its provider refused to answer{said}.")
    return overflow("the reply filled it")

"""Strands' agent loop, with our two gates as its only ways out.

Middleware answers each model call and each tool call, so nothing can get past a gate. The item
keeps the messages and the tools, which Strands would otherwise copy on every turn.
"""

import contextlib
from collections.abc import AsyncGenerator, Awaitable
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace
from strands import Agent
from strands.event_loop.event_loop import event_loop_cycle
from strands.hooks import AfterModelCallEvent, AfterToolsEvent, BeforeToolCallEvent
from strands.middleware import (
    ExecuteToolContext,
    ExecuteToolStage,
    InvokeModelStage,
    ModelStopReason,
    ToolResultEvent,
)
from strands.telemetry import EventLoopMetrics
from strands.tools import PythonAgentTool
from strands.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor
from strands.types.content import Message
from strands.types.event_loop import Usage as StrandsUsage
from strands.types.tools import ToolResult, ToolSpec

from talkpipe_agents.core import events, outcome
from talkpipe_agents.core.content import set_native
from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.reply import Reply
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.providers.base import Prefix
from talkpipe_agents.providers.model import NamedModel
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.judge import Judge
from talkpipe_agents.runner.model_gate import ModelGate
from talkpipe_agents.runner.prefixes import Prefixes
from talkpipe_agents.runner.tool_gate import ToolGate
from talkpipe_agents.runner.verdicts import Failure, NonAnswer, Rejection, ToolCalls, Verdict

_ONE_CALL, _SEVERAL_CALLS = SequentialToolExecutor(), ConcurrentToolExecutor()


def blank_agent(model: NamedModel) -> Agent:
    return Agent(model=model, callback_handler=None, context_manager=False, retry_strategy=None)


class GatedTool(PythonAgentTool):
    """A granted tool as Strands and its hooks see it. Only the tool gate can run it."""

    def __init__(self, spec: ToolSpec) -> None:
        super().__init__(spec["name"], spec, self._refuse)

    @staticmethod
    def _refuse(*args: Any, **kwargs: Any) -> Any:
        raise AgentError("A hook tried to run a tool directly. Only the model can ask for one.")


_UNKNOWN_TOOL = GatedTool({"name": "unknown_tool", "description": "", "inputSchema": {"json": {}}})


@dataclass(frozen=True, slots=True)
class LoopParts:
    """What all the loops of one step share."""

    model: NamedModel
    model_gate: ModelGate
    prefixes: Prefixes
    judge: Judge
    tool_gate: ToolGate
    tools: dict[str, GatedTool]


class AgentLoop:
    """A Strands agent that runs one item at a time."""

    _item: Item

    def __init__(self, parts: LoopParts) -> None:
        self._parts = parts
        self._judged: tuple[Reply, Verdict] | None = None
        """The last reply, until it is kept or thrown away."""
        agent = self._agent = blank_agent(parts.model)
        agent.add_middleware(InvokeModelStage, self._model_call)
        agent.add_middleware(ExecuteToolStage, self._tool_call)
        agent.add_hook(self._after_model_call, AfterModelCallEvent)
        agent.add_hook(self._before_tool_call, BeforeToolCallEvent)
        agent.add_hook(self._after_tools, AfterToolsEvent)

    async def run(self, item: Item) -> None:
        self._item, agent = item, self._agent
        item.scope.agent = agent
        span = agent.trace_span = agent.tracer.start_agent_span(
            item.exchange, item.name or "llmAgent", item.spec.model
        )
        try:
            while not item.is_over:
                await self._cycle({})
                if item.sent_instead is None:
                    agent.messages.clear()
        finally:
            if isinstance(item.ending, Stop):
                agent.tracer.end_span_with_error(span, item.ending.message)
            else:
                agent.tracer.end_agent_span(span)
        if isinstance(item.ending, Stop) and item.exchange[-1]["role"] == "user":
            item.say("assistant", item.ending.notice)

    def clear(self) -> None:
        """Afterwards the agent holds nothing of the item, unless a tool has been lent it."""
        self._agent.trace_span, self._agent.event_loop_metrics = None, EventLoopMetrics()
        del self._item

    async def _cycle(self, invocation_state: dict[str, Any]) -> None:
        """One model call, and the tool calls that it asks for."""
        self._agent.event_loop_metrics.reset_usage_metrics()
        async with contextlib.aclosing(event_loop_cycle(self._agent, invocation_state)) as cycle:
            async for _ in cycle:
                pass

    def _prefix(self) -> Prefix:
        return self._parts.prefixes.of(self._item)

    def _ask(self, prefix: Prefix) -> Awaitable[Reply]:
        return self._parts.model_gate.ask(self._item, prefix)

    async def _model_call(self, *_: Any) -> AsyncGenerator[Any, None]:
        item, tracer, prefix = self._item, self._agent.tracer, self._prefix()
        span = None
        if trace.get_current_span().is_recording():
            span = tracer.start_model_invoke_span(
                item.exchange, model_id=item.spec.model, system_prompt=prefix.system_prompt
            )
        read = written = calls = 0
        message: Message = {"role": "assistant", "content": []}
        try:
            reply = await self._ask(prefix)
            read, written = reply.usage.input_tokens, reply.usage.output_tokens
            verdict = self._parts.judge.verdict(item, reply)
            self._judged, message["content"] = (reply, verdict), verdict.content
            calls = len(verdict.calls) if isinstance(verdict, ToolCalls) else 0
        except Exception as ending:
            item.end(ending)  # raised through Strands, it would be wrapped and logged
        except BaseException as cancellation:
            if span:
                tracer.end_span_with_cancellation(span, cancellation)
            raise
        usage = StrandsUsage(inputTokens=read, outputTokens=written, totalTokens=read + written)
        self._agent.tool_executor = _ONE_CALL if calls == 1 else _SEVERAL_CALLS
        event = ModelStopReason(
            "tool_use" if calls else "end_turn", message, usage, {"latencyMs": 0}
        )
        if span:
            tracer.end_model_invoke_span(span, message, usage, event.metrics, event.stop_reason)
        yield event

    async def _after_model_call(self, event: AfterModelCallEvent) -> None:
        """Keeps the reply, and acts on its verdict."""
        item, judged, self._judged = self._item, self._judged, None
        if judged is None or event.stop_response is None:
            return
        (reply, verdict), message = judged, event.stop_response.message
        try:
            if item.job.recording and not item.recorded_reply:
                await item.supervisor.note_reply(reply)
        except AgentError as error:
            item.end(error)
            return
        item.verdicts.append(verdict)
        item.answered_by = reply.model
        if isinstance(verdict, Failure):
            item.end(verdict.failure)
            return
        set_native(message, verdict.native)
        item.exchange.append(message)
        if isinstance(verdict, ToolCalls):
            self._parts.tool_gate.plan(item)
        elif isinstance(verdict, Rejection | NonAnswer):
            reason = (
                verdict.failure.reason
                if isinstance(verdict, NonAnswer)
                else StopReason.INVALID_OUTPUT
            )
            item.say("user", verdict.prompt)
            item.emit(events.Reask, reason, verdict.prompt)

    async def _before_tool_call(self, event: BeforeToolCallEvent) -> None:
        event.selected_tool = self._parts.tools.get(event.tool_use["name"], _UNKNOWN_TOOL)
        if event.tool_use["toolUseId"] not in self._item.planned:
            event.cancel_tool = "Not run: the item has ended, or the model did not ask for this."

    async def _tool_call(self, context: ExecuteToolContext, _: Any) -> AsyncGenerator[Any, None]:
        item, tracer = self._item, self._agent.tracer
        call_id = context.tool_use["toolUseId"]
        span = None
        if trace.get_current_span().is_recording():
            span = tracer.start_tool_call_span(context.tool_use)
        with trace.use_span(span) if span else contextlib.nullcontext():
            result = await self._parts.tool_gate.call(item, item.planned[call_id])
        block = result_block(call_id, result)
        if span:
            tracer.end_tool_call_span(span, block)
        yield ToolResultEvent(block)

    async def _after_tools(self, event: AfterToolsEvent) -> None:
        self._item.exchange.append(event.message)
        # Otherwise Strands would recurse into the next turn, and in time run out of stack.
        event.end_turn = True


def result_block(call_id: str, result: outcome.ToolResult) -> ToolResult:
    content: Any = result.content
    return {"toolUseId": call_id, "status": result.status, "content": content}

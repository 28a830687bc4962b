"""Strands' agent loop, with our two gates as its only ways out.

The agent is given no model and no tools of its own: middleware answers each model call and each
tool call. So nothing can get past a gate, and Strands does not copy every schema on every turn.
"""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from opentelemetry import trace
from strands import Agent
from strands.event_loop.event_loop import event_loop_cycle
from strands.hooks import AfterToolsEvent, BeforeToolCallEvent
from strands.middleware import (
    ExecuteToolContext,
    ExecuteToolStage,
    InvokeModelStage,
    ModelStopReason,
    ToolResultEvent,
)
from strands.models import Model, ModelInfo
from strands.plugins import Plugin
from strands.telemetry import EventLoopMetrics
from strands.tools import PythonAgentTool
from strands.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor
from strands.types.content import ContentBlock, Message
from strands.types.event_loop import Usage as StrandsUsage
from strands.types.tools import ToolResult

from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.outcome import Stop
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.model_gate import ModelGate
from talkpipe_agents.runner.turns import Turns

_ONE_CALL, _SEVERAL_CALLS = SequentialToolExecutor(), ConcurrentToolExecutor()
_NO_INFO = ModelInfo()


def _behind_the_gate(*args: Any, **kwargs: Any) -> Any:
    raise AgentError(
        "A tool tried to use the agent's model or tools directly. Give it an LLMAgent."
    )


class _StandInModel(Model):
    """An agent with no model would use Bedrock."""

    def __init__(self, model_id: str) -> None:
        self.config = {"model_id": model_id}

    @property
    def model_info(self) -> ModelInfo:
        return _NO_INFO

    def get_config(self) -> Any:
        return self.config

    async def count_tokens(self, *args: Any, **kwargs: Any) -> int:
        return 0

    stream = structured_output = update_config = _behind_the_gate


class _NoDelegation(Plugin):
    """Takes the place of Strands' plugin of this name, whose hooks would run on every call."""

    name = "strands:agent-delegation"


_STAND_IN_TOOL = PythonAgentTool(
    "tool_gate", {"name": "tool_gate", "description": "", "inputSchema": {}}, _behind_the_gate
)


def blank_agent(model_id: str) -> Agent:
    return Agent(
        model=_StandInModel(model_id),
        callback_handler=None,
        context_manager=False,
        retry_strategy=None,
        plugins=[_NoDelegation()],
    )


class AgentLoop:
    """A Strands agent that runs one item at a time."""

    _item: Item

    def __init__(self, model_id: str, model_gate: ModelGate, turns: Turns) -> None:
        self._model_id = model_id
        self._model_gate = model_gate
        self._turns = turns
        self._agent = blank_agent(model_id)
        self._agent.add_middleware(InvokeModelStage, self._model_call)
        self._agent.add_middleware(ExecuteToolStage, self._tool_call)
        self._agent.add_hook(_select_stand_in, BeforeToolCallEvent)
        self._agent.add_hook(_end_the_cycle, AfterToolsEvent)

    async def run(self, item: Item) -> None:
        """Afterwards the agent holds nothing of the item, unless a tool has been lent it."""
        self._item, agent = item, self._agent
        item.scope.agent = agent
        item.say("user", item.job.question)
        span = agent.trace_span = agent.tracer.start_agent_span(
            item.exchange, item.name or "llmAgent", self._model_id
        )
        try:
            while not (item.answered or item.ending):
                agent.event_loop_metrics.reset_usage_metrics()
                async with contextlib.aclosing(event_loop_cycle(agent, {})) as events:
                    async for _ in events:
                        pass
                # The reply and any results. The item keeps them, as Strands would deep-copy them.
                item.exchange += [
                    {"role": m["role"], "content": m["content"]} for m in agent.messages[:2]
                ]
                agent.messages.clear()
                agent.event_loop_metrics = EventLoopMetrics()
                if item.reask:
                    item.say("user", item.reask)
                    item.reask = None
        finally:
            if isinstance(item.ending, Stop):
                agent.tracer.end_span_with_error(span, item.ending.message)
            else:
                agent.tracer.end_agent_span(span)
        if isinstance(item.ending, Stop) and item.exchange[-1]["role"] == "user":
            item.say("assistant", item.ending.notice)
        agent.trace_span = None
        del self._item

    async def _model_call(self, *_: Any) -> AsyncGenerator[Any, None]:
        item, tracer = self._item, self._agent.tracer
        request = self._turns.request(item)
        span = None
        if trace.get_current_span().is_recording():
            span = tracer.start_model_invoke_span(
                item.exchange, model_id=self._model_id, system_prompt=request.system_prompt
            )
        read = written = 0
        content: list[ContentBlock]
        try:
            reply = await self._model_gate.ask(item, request)
            read, written = reply.usage.input_tokens, reply.usage.output_tokens
            content = self._turns.judge(item, reply)
        except Exception as ending:
            # Ending the turn, rather than raising through Strands, leaves the history valid.
            item.end(ending)
            content = [{"text": ending.notice if isinstance(ending, Stop) else "[Stopped.]"}]
        except BaseException as cancellation:
            if span:
                tracer.end_span_with_cancellation(span, cancellation)
            raise
        message: Message = {"role": "assistant", "content": content}
        usage = StrandsUsage(inputTokens=read, outputTokens=written, totalTokens=read + written)
        self._agent.tool_executor = _ONE_CALL if len(item.planned) == 1 else _SEVERAL_CALLS
        event = ModelStopReason(
            "tool_use" if "toolUse" in content[-1] else "end_turn", message, usage, {"latencyMs": 0}
        )
        if span:
            tracer.end_model_invoke_span(span, message, usage, event.metrics, event.stop_reason)
        yield event

    async def _tool_call(self, context: ExecuteToolContext, _: Any) -> AsyncGenerator[Any, None]:
        item, tracer = self._item, self._agent.tracer
        call_id = context.tool_use["toolUseId"]
        span = None
        if trace.get_current_span().is_recording():
            span = tracer.start_tool_call_span(context.tool_use)
        with trace.use_span(span) if span else contextlib.nullcontext():
            result = await self._turns.tool_gate.call(item, item.planned[call_id])
        block: ToolResult = {
            "toolUseId": call_id,
            "status": result.status,
            "content": [{"text": result.text}],
        }
        if span:
            tracer.end_tool_call_span(span, block)
        yield ToolResultEvent(block)


def _select_stand_in(event: BeforeToolCallEvent) -> None:
    """Otherwise Strands would log each call as one of an unknown tool."""
    event.selected_tool = _STAND_IN_TOOL


def _end_the_cycle(event: AfterToolsEvent) -> None:
    """Otherwise Strands would recurse into the next turn, and in time run out of stack."""
    event.end_turn = True

"""Strands' agent loop, with our two gates as its only ways out.

The agent is given no model and no tools of its own. Middleware answers each model call, and a hook
supplies each tool. So nothing can get past a gate, and Strands does not copy every tool's schema
several times a turn.
"""

from collections.abc import AsyncGenerator
from typing import Any

from opentelemetry import trace
from strands import Agent
from strands.hooks import BeforeToolCallEvent
from strands.middleware import (
    InvokeModelContext,
    InvokeModelStage,
    ModelStopReason,
    ToolResultEvent,
)
from strands.models import Model, ModelInfo
from strands.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor
from strands.types.content import ContentBlock, Message, Messages
from strands.types.event_loop import Usage as StrandsUsage
from strands.types.tools import AgentTool, ToolSpec, ToolUse

from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.core.outcome import Stop
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.model_gate import ModelGate
from talkpipe_agents.runner.turns import Turns

_ONE_CALL, _SEVERAL_CALLS = SequentialToolExecutor(), ConcurrentToolExecutor()
# Strands recurses once per turn, so a long item leaves the loop now and then and enters it again.
_TURNS_PER_INVOCATION = 16
_NO_INFO = ModelInfo()


class _BehindTheGate(Model):
    """Holds the place of a model, since an agent without one would use Bedrock."""

    def __init__(self, model_id: str) -> None:
        self.config = {"model_id": model_id}

    @property
    def model_info(self) -> ModelInfo:
        return _NO_INFO

    def get_config(self) -> Any:
        return self.config

    async def count_tokens(self, *args: Any, **kwargs: Any) -> int:
        return 0

    def stream(self, *args: Any, **kwargs: Any) -> Any:
        raise AgentError("A tool tried to use the agent's model directly. Give it an LLMAgent.")

    structured_output = update_config = stream


def blank_agent(model_id: str, name: str | None = None) -> Agent:
    return Agent(
        model=_BehindTheGate(model_id),
        name=name,
        callback_handler=None,
        context_manager=False,
        retry_strategy=None,
    )


class ItemLoop(AgentTool):
    """One item's fresh agent. It is also the one tool through which the agent's calls go."""

    tool_name = "tool_gate"
    tool_type = "python"

    def __init__(self, item: Item, model_id: str, model_gate: ModelGate, turns: Turns) -> None:
        super().__init__()
        self._item = item
        self._model_id = model_id
        self._model_gate = model_gate
        self._turns = turns

    @property
    def tool_spec(self) -> ToolSpec:
        return {"name": self.tool_name, "description": "", "inputSchema": {}}

    async def run(self) -> Messages:
        """Returns the exchange: every message from the question on."""
        item = self._item
        agent = item.scope.agent = blank_agent(self._model_id, item.name)
        agent.add_middleware(InvokeModelStage, self._model_call)
        agent.add_hook(self._supply_tool, BeforeToolCallEvent)
        prompt: str | None = item.job.question
        while not (item.answered or item.ending):
            await agent.invoke_async(prompt)
            prompt, item.reask = item.reask, None
        return [{"role": m["role"], "content": m["content"]} for m in agent.messages]

    async def _model_call(self, context: InvokeModelContext, _: Any) -> AsyncGenerator[Any, None]:
        item, agent = self._item, self._item.scope.agent
        request = self._turns.request(item, context.messages)
        span = None
        if trace.get_current_span().is_recording():
            span = agent.tracer.start_model_invoke_span(
                context.messages, model_id=self._model_id, system_prompt=request.system_prompt
            )
        usage = StrandsUsage(inputTokens=0, outputTokens=0, totalTokens=0)
        content: list[ContentBlock]
        try:
            if item.ending:
                raise item.ending
            reply = await self._model_gate.ask(item, request)
            usage["inputTokens"] = reply.usage.input_tokens
            usage["outputTokens"] = reply.usage.output_tokens
            usage["totalTokens"] = reply.usage.total_tokens
            content = self._turns.judge(item, reply)
        except Exception as ending:
            # Ending the turn, rather than raising through Strands, leaves the history valid.
            item.end(ending)
            content = [{"text": ending.notice if isinstance(ending, Stop) else "[Stopped.]"}]
        except BaseException as cancellation:
            if span:
                agent.tracer.end_span_with_cancellation(span, cancellation)
            raise
        message: Message = {"role": "assistant", "content": content}
        calls_tools = "toolUse" in content[-1]
        event = ModelStopReason(
            "tool_use" if calls_tools else "end_turn", message, usage, {"latencyMs": 0}
        )
        if calls_tools:
            agent.tool_executor = _ONE_CALL if len(item.planned) == 1 else _SEVERAL_CALLS
            if item.replies % _TURNS_PER_INVOCATION == 0 and not item.ending:
                agent.cancel(after_current_tools=True)
        if span:
            agent.tracer.end_model_invoke_span(
                span, message, usage, event.metrics, event.stop_reason
            )
        yield event

    def _supply_tool(self, event: BeforeToolCallEvent) -> None:
        event.selected_tool = self

    async def stream(
        self, tool_use: ToolUse, invocation_state: dict[str, Any], **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        call_id = tool_use["toolUseId"]
        result = await self._turns.tool_gate.call(self._item, self._item.planned[call_id])
        yield ToolResultEvent(
            {"toolUseId": call_id, "status": result.status, "content": [{"text": result.text}]}
        )

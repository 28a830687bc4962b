"""The agent loop for a step with `hooks`.

Strands fires each event, and we pass it on to the user's hooks. What they then ask for goes back
through the gates, so that Strands never acts on it behind them.
"""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from strands.agent import AgentResult
from strands.hooks import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AfterToolsEvent,
    AgentInitializedEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    BeforeToolsEvent,
    HookProvider,
    HookRegistry,
    MessageAddedEvent,
)
from strands.types.content import Message

from talkpipe_agents.core.content import Content, native_of, set_native
from talkpipe_agents.core.errors import AgentError, SetupError, ToolError
from talkpipe_agents.core.recording import CallRecord
from talkpipe_agents.core.reply import Reply
from talkpipe_agents.core.stops import Stop, StopReason
from talkpipe_agents.core.text import as_text, describe, one_line
from talkpipe_agents.core.usage import BEFORE_A_TURN
from talkpipe_agents.providers.base import Prefix
from talkpipe_agents.runner.item import Item
from talkpipe_agents.runner.strands_loop import AgentLoop, LoopParts, result_block
from talkpipe_agents.runner.tool_gate import BEFORE_HOOKS
from talkpipe_agents.runner.verdicts import Failure, NonAnswer, PlannedCall, Rejection
from talkpipe_agents.tools.strands_tools import as_blocks


def registry_of(hooks: Iterable[Any]) -> HookRegistry:
    registry = HookRegistry()
    for hook in hooks:
        try:
            if isinstance(hook, HookProvider):
                registry.add_hook(hook)
            else:
                registry.add_callback(None, hook)
        except Exception as error:
            raise SetupError(
                f"hooks has {one_line(repr(hook), 80)}, which is no hook "
                f"({one_line(describe(error))}). Give an object with `register_hooks`, or a "
                "function whose one parameter is annotated with a Strands event."
            ) from None
    return registry


class HookedLoop(AgentLoop):
    """Hooks may keep state on the agent, so each of these runs one item only."""

    def __init__(self, parts: LoopParts, hooks: HookRegistry) -> None:
        super().__init__(parts)
        self._hooks = hooks
        self._state: dict[str, Any] = {"agent": self._agent}
        self._is_live = False
        """Whether this turn calls the model. Hooks are not told of what is played back."""
        self._unannounced: list[Message] = []
        """The questions and re-asks that are not among the agent's messages yet."""
        self._thrown_away = 0
        self._stops_after_tools = False
        self._edited: Reply | None = None
        self._as_replied: list[tuple[Message, Content]] = []
        self._agent.system_prompt = parts.prefixes.system_prompt
        # Strands' own does nothing outside its `invoke`.
        self._agent.cancel = self._cancel  # type: ignore[method-assign]
        self._agent.add_hook(self._before_model_call, BeforeModelCallEvent)
        self._agent.add_hook(self._before_tools, BeforeToolsEvent)
        self._agent.add_hook(self._after_tool_call, AfterToolCallEvent)
        self._agent.add_hook(self._message_added, MessageAddedEvent)

    async def run(self, item: Item) -> None:
        self._item, agent = item, self._agent
        # A failed item must leave its conversation as it was.
        item.history, item.exchange = copy.deepcopy((item.history, item.exchange))
        for exchange in item.history:
            self._remember(*exchange)
        agent.name = item.name or agent.name
        agent.messages[:] = item.messages[:-1]
        await self._tell(AgentInitializedEvent(agent=agent))
        start = BeforeInvocationEvent(agent, self._state, item.exchange)
        result = None
        try:
            await self._tell(start)
            item.exchange = list(start.messages or item.exchange)
            self._unannounced = list(item.exchange)
            self._stop_if(start.cancel, "the item")
            await super().run(item)
            result = None if item.ending else self._result()
        finally:
            end = AfterInvocationEvent(agent, self._state, result)
            await self._tell(end)
        if end.resume is not None:
            item.end(_unsupported("set `resume`", "Add another step instead"))
        self._forget_edited_natives()

    def _result(self) -> AgentResult:
        item, metrics = self._item, self._agent.event_loop_metrics
        value = getattr(item.verdicts[-1], "value", None)
        typed = value if isinstance(value, BaseModel) else None
        return AgentResult("end_turn", item.exchange[-1], metrics, self._state, None, typed)

    async def _cycle(self, invocation_state: dict[str, Any]) -> None:
        item, agent = self._item, self._agent
        while self._unannounced:
            agent.messages.append(message := self._unannounced.pop(0))
            await self._tell(MessageAddedEvent(agent, message))
        turns = len(item.verdicts)
        await super()._cycle(self._state)
        if len(item.verdicts) == turns and not item.ending:  # by a hook added to the agent itself
            self._stop_if(True, "the model call")
        elif not item.is_over and isinstance(item.verdicts[-1], Rejection | NonAnswer):
            self._unannounced.append(item.exchange[-1])

    def _cancel(self, *args: Any, after_current_tools: bool = False, **kwargs: Any) -> None:
        self._stops_after_tools |= after_current_tools
        self._stop_if(not after_current_tools, "the item")

    @property
    def _is_halted(self) -> bool:
        """A cap lets the calls that fit run. After any other ending, none starts."""
        ending = self._item.ending
        return ending is not None and not (isinstance(ending, Stop) and ending.is_cap)

    async def _tell(self, event: Any) -> bool:
        """Whether every hook took it well. If not, the item ends, and so does the run."""
        try:
            _, interrupts = await self._hooks.invoke_callbacks_async(event)
        except Exception as error:
            problem = AgentError(
                f"A hook failed on {type(event).__name__}: {one_line(describe(error))}"
            )
            problem.__cause__ = error
        else:
            if not interrupts:
                return True
            problem = _unsupported("raised an interrupt", "Use `approve` to ask a person")
        self._item.ending = problem
        return False

    def _stop_if(self, cancel: object, what: str) -> None:
        if cancel and not self._is_halted:
            why = f": {one_line(cancel)}" if isinstance(cancel, str) else "."
            self._item.end(Stop(StopReason.REFUSAL, f"A hook cancelled {what}{why}"))

    # The model call

    async def _before_model_call(self, event: BeforeModelCallEvent) -> None:
        item = self._item
        self._is_live = not (self._edited or item.recorded_reply or item.ending or _is_capped(item))
        if self._is_live:
            await self._tell(event)
            self._stop_if(event.cancel, "the model call")
        item.sent_instead = self._agent.messages
        self._forget_edited_natives()
        event.cancel = item.ending is not None

    def _remember(self, *messages: Message) -> None:
        self._as_replied += ((m, copy.deepcopy(m["content"])) for m in messages if native_of(m))

    def _forget_edited_natives(self) -> None:
        """The provider's own form of a turn would bring back what a hook has taken out."""
        for message in self._agent.messages:
            kept = (content for known, content in self._as_replied if known is message)
            if native_of(message) and next(kept, None) != message["content"]:
                set_native(message, None)

    def _prefix(self) -> Prefix:
        prefix, prompt = super()._prefix(), self._agent.system_prompt
        if prompt == prefix.system_prompt:
            return prefix
        return Prefix(prompt, prefix.tools, prefix.output_schema)

    async def _ask(self, prefix: Prefix) -> Reply:
        edited, self._edited = self._edited, None
        return edited or await super()._ask(prefix)

    async def _after_model_call(self, event: AfterModelCallEvent) -> None:
        if self._is_live:
            await self._show_reply(event)
        await super()._after_model_call(event)
        if event.stop_response:
            self._remember(event.stop_response.message)
        if self._item.ending:
            event.retry = False

    async def _show_reply(self, event: AfterModelCallEvent) -> None:
        item, judged = self._item, self._judged
        if judged is None or isinstance(judged[1], Failure) or event.stop_response is None:
            failure = (
                judged[1].failure if judged and isinstance(judged[1], Failure) else item.ending
            )
            error = AgentError(failure.message) if isinstance(failure, Stop) else failure
            shown = replace(event, stop_response=None, exception=error)  # type: ignore[arg-type]
            await self._tell(shown)
            return
        reply, verdict = judged
        message = event.stop_response.message
        message["content"] = copy.deepcopy(verdict.content)
        if await self._tell(event) and not event.retry:
            # Told before Strands adds it, so that the journal gets the reply as the hooks leave it.
            self._agent.messages.append(message)
            await self._tell(MessageAddedEvent(self._agent, message))
            self._agent.messages[:] = [m for m in self._agent.messages if m is not message]
        if event.retry or self._is_halted:
            self._judged, self._thrown_away = None, self._thrown_away + 1
            return
        reply.thrown_away, self._thrown_away = self._thrown_away, 0
        if message["content"] != verdict.content:
            # It goes round again as a reply of its own, to be judged, but with no model call.
            content = [_as_written(block) for block in message["content"]]
            self._edited = replace(reply, content=content, native=None)
            self._judged, event.retry = None, True

    async def _message_added(self, event: MessageAddedEvent) -> None:
        if not any(event.message is message for message in self._item.exchange[-2:]):
            self._agent.messages.pop()  # one of Strands' own, which the model never sees
        elif event.message["role"] == "user":
            await self._tell(event)

    # The tool calls

    async def _before_tools(self, event: BeforeToolsEvent) -> None:
        calls = [planned for planned in self._item.planned.values() if _is_undecided(planned)]
        if calls and not self._is_halted:
            await self._tell(event)
        for planned in calls:
            planned.denial = _denial(event.cancel)
        event.cancel = False

    async def _before_tool_call(self, event: BeforeToolCallEvent) -> None:
        await super()._before_tool_call(event)
        item, call_id = self._item, event.tool_use["toolUseId"]
        planned = item.planned.get(call_id)
        if planned is None or not _is_undecided(planned):
            return
        asked, selected = event.tool_use, event.selected_tool
        event.tool_use = copy.deepcopy(asked)
        if not self._is_halted:
            await self._tell(event)
        if self._is_halted:
            _drop(planned)
        elif event.selected_tool is not selected and not event.cancel_tool:
            item.ending = _unsupported("set `selected_tool`", "Grant the tool, and set its name")
            _drop(planned)
        else:
            planned.denial = planned.denial or _denial(event.cancel_tool)
            if event.tool_use["name"] != asked["name"]:
                planned.name = str(event.tool_use["name"])
            if not planned.unreadable or event.tool_use["input"] != asked["input"]:
                planned.take_arguments(as_text(event.tool_use["input"]))
        event.tool_use, event.selected_tool = {**event.tool_use, "toolUseId": call_id}, selected
        event.cancel_tool = False

    async def _after_tool_call(self, event: AfterToolCallEvent) -> None:
        item, call_id = self._item, event.tool_use["toolUseId"]
        planned, gate = item.planned.get(call_id), self._parts.tool_gate
        record = planned.record if planned else None
        if not (planned and planned.result and record) or item.was_cancelled:
            return
        if record.result and BEFORE_HOOKS not in record.result:
            return
        result = planned.result
        shown = replace(
            event,
            result=copy.deepcopy(event.result),
            cancel_message=planned.denial,
            exception=ToolError(result.text)
            if result.status == "error" and not result.denied
            else None,
        )
        if not await self._tell(shown):
            return
        status: Any = "success" if shown.result.get("status") == "success" else "error"
        content = as_blocks(shown.result.get("content", ()))
        event.result = result_block(call_id, await gate.amend(item, planned, status, content))
        # A further try is a further call. What has written, or was denied, gets none.
        if shown.retry and not (record.wrote or result.denied or item.ending) and gate.count(item):
            planned.record = CallRecord(record.turn, record.number, planned.name, planned.arguments)
            planned.retries, event.retry = planned.retries + 1, True

    async def _after_tools(self, event: AfterToolsEvent) -> None:
        # Also when they were played back, or running again would get round the hook.
        await self._tell(event)
        asked_to_stop = self._state.get("request_state", {}).get("stop_event_loop")
        self._stop_if(event.end_turn or self._stops_after_tools or asked_to_stop, "the item")
        await super()._after_tools(event)


def _is_capped(item: Item) -> bool:
    try:
        item.usage.check(*BEFORE_A_TURN)
    except Stop:
        return True
    return False


def _is_undecided(planned: PlannedCall) -> bool:
    return planned.record is not None and planned.record.state in (None, "waiting", "approved")


def _drop(planned: PlannedCall) -> None:
    """It leaves no trace, so a later run puts it to the hooks again."""
    planned.refusal, planned.record = "Not run: a hook ended the item.", None


def _denial(cancel: bool | str) -> str | None:
    if not cancel:
        return None
    return as_text(cancel) if isinstance(cancel, str) else "Not run: a hook denied this call."


def _as_written(block: Any) -> Any:
    if "toolUse" not in block:
        return block
    return {"toolUse": {**block["toolUse"], "input": as_text(block["toolUse"]["input"])}}


def _unsupported(what: str, fix: str) -> SetupError:
    return SetupError(f"A hook {what}, which a step does not support. {fix}.")

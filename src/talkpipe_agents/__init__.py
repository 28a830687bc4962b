"""A tool-using agent as one bounded step of a talkpipe pipeline.

Every `import talkpipe` loads this module as a plugin, so each name is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from talkpipe_agents import testing as testing
    from talkpipe_agents.chat import AgentChat as AgentChat
    from talkpipe_agents.core import events as events
    from talkpipe_agents.core.errors import AgentError as AgentError
    from talkpipe_agents.core.errors import ApprovalError as ApprovalError
    from talkpipe_agents.core.errors import BadItemError as BadItemError
    from talkpipe_agents.core.errors import BudgetError as BudgetError
    from talkpipe_agents.core.errors import ItemError as ItemError
    from talkpipe_agents.core.errors import ProviderError as ProviderError
    from talkpipe_agents.core.errors import ReplayError as ReplayError
    from talkpipe_agents.core.errors import SetupError as SetupError
    from talkpipe_agents.core.errors import StoreError as StoreError
    from talkpipe_agents.core.errors import ToolError as ToolError
    from talkpipe_agents.core.errors import ToolUnavailable as ToolUnavailable
    from talkpipe_agents.core.outcome import Outcome as Outcome
    from talkpipe_agents.core.stops import StopReason as StopReason
    from talkpipe_agents.providers.registry import agent_model_sources as agent_model_sources
    from talkpipe_agents.providers.registry import register_agent_model as register_agent_model
    from talkpipe_agents.segments.agent import LLMAgent as LLMAgent
    from talkpipe_agents.segments.operators import Connection as Connection
    from talkpipe_agents.segments.operators import Team as Team
    from talkpipe_agents.segments.operators import step as step
    from talkpipe_agents.segments.script_tool import ScriptTool as ScriptTool
    from talkpipe_agents.segments.script_tool import make_script_tool as make_script_tool
    from talkpipe_agents.tools.functions import FromDeps as FromDeps
    from talkpipe_agents.tools.registry import agent_tool_names as agent_tool_names
    from talkpipe_agents.tools.registry import register_agent_tool as register_agent_tool
    from talkpipe_agents.tools.shipped.ask import make_ask_user as make_ask_user

_EXPORTS = {
    "chat": ["AgentChat"],
    "core.errors": [
        *("AgentError", "BadItemError", "BudgetError", "ItemError", "ProviderError"),
        *("ApprovalError", "ReplayError", "SetupError", "StoreError", "ToolError"),
        "ToolUnavailable",
    ],
    "core.outcome": ["Outcome"],
    "core.stops": ["StopReason"],
    "providers.registry": ["agent_model_sources", "register_agent_model"],
    "segments.agent": ["LLMAgent"],
    "segments.script_tool": ["ScriptTool", "make_script_tool"],
    "segments.operators": ["Connection", "Team", "step"],
    "tools.functions": ["FromDeps"],
    "tools.registry": ["agent_tool_names", "register_agent_tool"],
    "tools.shipped.ask": ["make_ask_user"],
}
_MODULES = {"events": "core.events", "testing": "testing"}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:  # type checkers read the imports above, and still catch a misspelt name
    __all__ = sorted([*_HOMES, *_MODULES])

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_HOMES.get(name) or _MODULES[name]}")
        return getattr(module, name) if name in _HOMES else module

    def __dir__() -> list[str]:
        return list(__all__)

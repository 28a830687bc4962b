"""What the four wire protocols have in common. Nothing here sends anything."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar

from pydantic_core import to_json
from strands.types.content import Message
from strands.types.tools import ToolResult, ToolUse

from talkpipe_agents.core.content import Content, NativeTurn, native_of, text_of
from talkpipe_agents.core.errors import AgentError
from talkpipe_agents.providers.base import Decoder, Prefix, Request
from talkpipe_agents.providers.errors import ModelError
from talkpipe_agents.providers.source import ModelSettings
from talkpipe_agents.providers.transport import HttpRequest, Json

# The ways in which a request departs from the usual, to suit one server.
Variant = frozenset[Hashable]
USUAL: Variant = frozenset()


class WireProtocol(ABC):
    name: ClassVar[str]
    path: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    keeps_variant: ClassVar[bool] = True
    """Whether a variant that has worked once is used from then on."""

    def __init__(self, model: ModelSettings) -> None:
        self.model = model

    def encode(self, request: Request, variant: Variant = USUAL) -> HttpRequest:
        key, prefix = (self, request.stream, variant), request.prefix
        if key not in prefix.encoded:
            prefix.encoded[key] = self._opening(prefix, request.stream, variant)
        opening, headers = prefix.encoded[key]
        entries: list[Json] = []
        earlier: Content = []
        for message in request.messages:
            if message["role"] == "assistant":
                entries += self._assistant_entries(message, variant)
            else:
                entries += self.user_entries(message["content"], earlier)
            earlier = message["content"]
        body = b"".join((opening, to_json(entries)[1:], b"}"))
        return HttpRequest(self.path, body, headers, request.stream)

    @abstractmethod
    def fields(self, prefix: Prefix, stream: bool, variant: Variant) -> Json:
        """The body without the item's messages. `history_key` may hold what comes before them."""

    @abstractmethod
    def user_entries(self, content: Content, earlier: Content) -> list[Json]:
        """`earlier` is the message before it, whose calls it may answer."""

    @abstractmethod
    def assistant_entries(self, content: Content) -> list[Json]:
        """For a turn that has no native form in this protocol."""

    @abstractmethod
    def with_calls(self, entries: list[Json], calls: list[ToolUse]) -> list[Json]:
        """A native turn whose calls have these ids, names and arguments, in this order."""

    @abstractmethod
    def decoder(self, request: Request) -> Decoder: ...

    def adapt(self, error: ModelError, request: Request, variant: Variant) -> Variant | None:
        """Another variant to try, where the server has refused this one."""
        return None

    def suited(self, entries: list[Json], variant: Variant) -> list[Json]:
        """An assistant turn without what this variant leaves out."""
        return entries

    def native(self, entries: list[Json]) -> NativeTurn:
        return {"protocol": self.name, "model": self.model.name, "entries": entries}

    def _assistant_entries(self, message: Message, variant: Variant) -> list[Json]:
        native, content = native_of(message), message["content"]
        if not native or native["protocol"] != self.name or native["model"] != self.model.name:
            entries = self.assistant_entries(content)
        elif "calls_changed" in native:
            entries = self.with_calls(native["entries"], calls_in(content))
        else:
            entries = native["entries"]
        return self.suited(entries, variant) if variant else entries

    def _opening(self, prefix: Prefix, stream: bool, variant: Variant) -> tuple[bytes, Json]:
        body = {k: v for k, v in self.fields(prefix, stream, variant).items() if v is not None}
        headers = body.pop("extra_headers", {})
        body |= body.pop("extra_body", {})
        leading = body[self.history_key] = body.pop(self.history_key, [])
        # It ends inside the list of messages, which is last.
        return to_json(body)[:-2] + b"," * bool(leading), headers


def calls_in(content: Content) -> list[ToolUse]:
    return [block["toolUse"] for block in content if "toolUse" in block]


def results_and_text(content: Content) -> tuple[list[ToolResult], str]:
    results = [block["toolResult"] for block in content if "toolResult" in block]
    others = [block for block in content if "toolResult" not in block]
    return results, only_text(others)


def only_text(content: Any) -> str:
    for block in content:
        if "text" not in block:
            raise AgentError(f"Only text can be sent to a model, not a '{min(block)}' block.")
    return text_of(content, "\n")


def renamed(params: Json, **names: str) -> Json:
    """Give common parameters the names that one protocol has for them."""
    return {names.get(name, name): value for name, value in params.items()}


def function_tools(prefix: Prefix) -> list[Json]:
    return [
        {
            "name": tool["name"],
            "description": tool["description"],
            "parameters": tool["inputSchema"]["json"],
        }
        for tool in prefix.tools
    ]


def system_entries(prefix: Prefix) -> list[Json]:
    return [{"role": "system", "content": prefix.system_prompt}] if prefix.system_prompt else []

"""OpenAI's Chat Completions protocol."""

from collections.abc import Callable

from strands.models.openai import OpenAIModel

from talkpipe_agents.core.reply import Finish, Reply, ToolCall, Usage
from talkpipe_agents.providers.base import Decoder, Request
from talkpipe_agents.providers.errors import incomplete
from talkpipe_agents.providers.transport import Json
from talkpipe_agents.providers.wire.openai import OpenAIProvider

_CUT_SHORT: dict[str, Finish] = {
    "length": "truncated",
    "model_length": "truncated",
    "content_filter": "refusal",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


class ChatProvider(OpenAIProvider):
    def __init__(self, model: str, params: Json) -> None:
        super().__init__(OpenAIModel, model, params)

    async def send(
        self, body: Json, request: Request, schema: Json | None, refused: set[str]
    ) -> Reply:
        if not request.stream:
            del body["stream_options"]
        if not body["tools"]:  # several compatible servers refuse an empty list
            del body["tools"]
        if schema:
            shape = {"name": "answer", "schema": schema, "strict": False}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        return await self.exchange("chat/completions", body, request, _ChatDecoder(request.on_text))


class _ChatDecoder(Decoder):
    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        super().__init__(on_text)
        self._open_calls: dict[int, ToolCall] = {}

    def receive(self, document: Json) -> None:
        reply = self.reply
        if usage := document.get("usage"):
            reply.usage = Usage(
                int(usage.get("prompt_tokens") or 0),
                int(usage.get("completion_tokens") or 0),
                int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
            )
        if not document.get("choices"):
            return
        choice = document["choices"][0]
        part = choice.get("delta") or choice.get("message") or {}
        reply.reasoning += part.get("reasoning_content") or part.get("reasoning") or ""
        content = part.get("content")
        if isinstance(content, list):
            content = "".join(block.get("text", "") for block in content)
        self.add_text(content or part.get("refusal"))
        if part.get("refusal"):
            reply.finish = "refusal"
        for position, piece in enumerate(part.get("tool_calls") or ()):
            self._add_to_call(
                piece.get("index", position) if "delta" in choice else position, piece
            )
        if finish := choice.get("finish_reason"):
            if finish in _BROKEN_OFF:
                raise incomplete(f"the server gave up with '{finish}'")
            self.finished = True
            reply.finish = _CUT_SHORT.get(finish, reply.finish)

    def _add_to_call(self, index: int, piece: Json) -> None:
        function = piece.get("function") or {}
        call = self._open_calls.get(index)
        # Some servers give every call the index 0, so a new id also starts a new call.
        if call is None or (function.get("name") and piece.get("id") not in (None, "", call.id)):
            call = self._open_calls[index] = ToolCall(piece.get("id") or "", "", "")
            self.reply.calls.append(call)
        call.name = call.name or function.get("name") or ""
        arguments = function.get("arguments") or ""
        call.arguments = call.arguments + arguments if isinstance(arguments, str) else arguments

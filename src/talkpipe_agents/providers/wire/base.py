"""What the four wire protocols have in common."""

import functools
from abc import ABC, abstractmethod
from typing import Any

from strands.models import Model, ModelInfo

from talkpipe_agents.core.reply import Reply
from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.providers.base import Decoder, Request
from talkpipe_agents.providers.errors import incomplete, overflow
from talkpipe_agents.providers.transport import Json, Server

_SMALLEST_CUT_PROMPT = 1024


class WireProvider(ABC):
    constrains_output = False
    server: Server

    @abstractmethod
    async def complete(self, request: Request) -> Reply: ...

    async def exchange(self, path: str, body: Json, request: Request, reading: Decoder) -> Reply:
        def receive(document: Json) -> None:
            try:
                reading.receive(document)
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                shape = one_line(describe(error), 80)
                raise incomplete(f"{self.server.name} broke its protocol ({shape})") from None

        await self.server.post(path, body, request.timeout, receive)
        return reading.result()


def refuse_cut_prompt(request: Request, reply: Reply) -> Reply:
    """Some servers cut a long prompt and answer anyway. Fewer tokens than words gives them away."""
    counted = reply.usage.input_tokens
    if counted >= _SMALLEST_CUT_PROMPT and request.estimate_tokens() > 1.2 * counted:
        words = sum(_words(message["content"]) for message in request.messages)
        if counted < 0.9 * words:
            raise overflow(f"the server read only {counted} tokens of about {words} words")
    return reply


def _words(blocks: Any) -> int:
    return sum(
        len(block["text"].split()) if "text" in block else _words(block["toolResult"]["content"])
        for block in blocks
        if "text" in block or "toolResult" in block
    )


def renamed(params: Json, **names: str) -> Json:
    """Give common parameters the names that one protocol has for them."""
    return {names.get(name, name): value for name, value in params.items()}


def configured_sdk(client: Any) -> Any:
    """An SDK's client, only to settle the URL, key and headers from its usual variables."""
    import httpx2

    # It sends nothing, and setting up a real transport would take a tenth of a second.
    unused = httpx2.AsyncClient(transport=httpx2.AsyncBaseTransport(), trust_env=False)
    return client(http_client=unused)


@functools.cache
def with_fixed_info(model: type[Model]) -> Any:
    """Strands works `model_info` out again on every use, which costs more than the formatting."""

    class Fixed(model):  # type: ignore[valid-type,misc]
        @functools.cached_property
        def model_info(self) -> ModelInfo:
            info: ModelInfo = super().model_info
            return info

    return Fixed


def no_model_fix(model: str, url_variable: str) -> str:
    return (
        f"Check model '{model}' and {url_variable}. If the server is Ollama, run "
        f"`ollama pull {model}`."
    )

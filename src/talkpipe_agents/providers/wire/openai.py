"""What OpenAI's two protocols share: the server, and getting a request out of Strands."""

import os
from abc import abstractmethod
from collections.abc import AsyncIterable
from typing import Any

import openai
from strands.models import Model

from talkpipe_agents.core.errors import AgentError, SetupError
from talkpipe_agents.core.reply import Reply
from talkpipe_agents.providers.base import Request
from talkpipe_agents.providers.errors import ModelError
from talkpipe_agents.providers.transport import Json, Server
from talkpipe_agents.providers.wire.base import (
    WireProvider,
    configured_sdk,
    no_model_fix,
    refuse_cut_prompt,
    with_fixed_info,
)


class _Formatted(Exception):
    pass


class _FormattingClient:
    """Stands behind Strands' `client=` hook, and hands back the request instead of sending it."""

    def __init__(self, base_url: Any) -> None:
        self.base_url = base_url
        self.chat = self.completions = self.responses = self

    async def create(self, **body: Any) -> None:
        raise _Formatted(body)


class OpenAIProvider(WireProvider):
    def __init__(self, formatter: type[Model], model: str, params: Json) -> None:
        if not os.environ.get("OPENAI_API_KEY", "").strip():
            raise SetupError(
                "No OpenAI key is set. Run `export OPENAI_API_KEY=...`; a server of your own "
                "at OPENAI_BASE_URL may accept any value."
            )
        sdk = configured_sdk(openai.AsyncOpenAI)
        self.server = Server(
            str(sdk.base_url),
            {**sdk.default_headers, **sdk.auth_headers},
            "OPENAI_BASE_URL",
            "OPENAI_API_KEY",
            no_model_fix(model, "OPENAI_BASE_URL"),
        )
        self._refused: set[str] = set()
        self._formatter: Model = with_fixed_info(formatter)(
            client=_FormattingClient(sdk.base_url), model_id=model, params=params
        )

    async def complete(self, request: Request) -> Reply:
        """Compatible servers and older models refuse some options; each is tried until one does."""
        refused = set(self._refused)
        body = await self._format(request)
        schema = None if "format" in refused else request.output_schema
        try:
            return refuse_cut_prompt(request, await self.send(body, request, schema, refused))
        except ModelError as fault:
            option = "encrypted" if "encrypted" in fault.message.lower() else "format"
            was_sent = option not in refused and (option == "encrypted" or schema)
            if fault.reason != "bad_request" or not was_sent:
                raise
            self._refused.add(option)
            return await self.complete(request)

    @abstractmethod
    async def send(
        self, body: Json, request: Request, schema: Json | None, refused: set[str]
    ) -> Reply: ...

    async def _format(self, request: Request) -> Json:
        events: AsyncIterable[Any] = self._formatter.stream(
            request.messages, request.tools, request.system_prompt
        )
        try:
            await anext(aiter(events))
        except _Formatted as formatted:
            body: Json = formatted.args[0]
            body["stream"] = request.stream
            return body
        raise AgentError("This version of Strands does not use the client that it is given.")

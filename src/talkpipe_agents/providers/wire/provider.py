"""Sends what a wire protocol encodes, and has it decode the reply."""

from typing import Any

from talkpipe_agents.core.reply import Reply
from talkpipe_agents.core.text import describe, one_line
from talkpipe_agents.providers.base import Request
from talkpipe_agents.providers.errors import ErrorInReply, ModelError, incomplete, overflow
from talkpipe_agents.providers.transport import Server
from talkpipe_agents.providers.wire.protocol import USUAL, Variant, WireProtocol

_SMALLEST_CUT_PROMPT = 1024


class WireProvider:
    def __init__(self, protocol: WireProtocol, server: Server) -> None:
        self.protocol = protocol
        self.server = server
        self._variant = USUAL

    async def complete(self, request: Request) -> Reply:
        """Compatible servers and older models refuse some options, so variants are tried."""
        variant = self._variant
        while True:
            try:
                reply = await self.send(request, variant)
                break
            except ModelError as error:
                other = self.protocol.adapt(error, request, variant)
                if other is None or other == variant:
                    raise
                variant = other
        if variant and self.protocol.keeps_variant:
            self._variant |= variant
        _refuse_cut_prompt(request, reply)
        return reply

    async def send(self, request: Request, variant: Variant) -> Reply:
        encoded, decoder = self.protocol.encode(request, variant), self.protocol.decoder(request)
        try:
            await self.server.post(encoded, request.timeout, decoder.receive)
            return decoder.result()
        except ErrorInReply as error:
            raise self.server.fault(None, str(error)) from None
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            detail = one_line(describe(error), 80)
            raise incomplete(f"{self.server.name} broke its protocol ({detail})") from None


def _refuse_cut_prompt(request: Request, reply: Reply) -> None:
    """Some servers cut a long prompt and answer anyway. Fewer tokens than words gives them away."""
    counted = reply.usage.input_tokens
    if counted >= _SMALLEST_CUT_PROMPT and request.estimate_tokens() > 1.2 * counted:
        words = sum(_words(message["content"]) for message in request.messages)
        if counted < 0.9 * words:
            raise overflow(f"the server read only {counted} tokens of about {words} words")


def _words(blocks: Any) -> int:
    return sum(
        len(block["text"].split()) if "text" in block else _words(block["toolResult"]["content"])
        for block in blocks
        if "text" in block or "toolResult" in block
    )


def configured_sdk(client: Any) -> Any:
    """An SDK's client, only to settle the URL, key and headers from its usual variables."""
    import httpx2

    # It sends nothing, and setting up a real transport would take a tenth of a second.
    unused = httpx2.AsyncClient(transport=httpx2.AsyncBaseTransport(), trust_env=False)
    return client(http_client=unused)


def no_model_fix(model: str, url_variable: str) -> str:
    return (
        f"Check model '{model}' and {url_variable}. If the server is Ollama, run "
        f"`ollama pull {model}`."
    )

"""Agno: one `Agent`, and `arun`."""

from contextlib import AsyncExitStack

from agno.agent import Agent
from agno.models.base import Model

from benchmarks.contenders import Setup
from benchmarks.contenders.clients import MAX_TOKENS, ollama_options, sdk_client
from benchmarks.contenders.gathering import Ask, gathered
from benchmarks.task import SYSTEM_PROMPT


async def _model(setup: Setup, clients: AsyncExitStack) -> Model:
    if setup.protocol == "ollama":
        from agno.models.ollama import Ollama

        return Ollama(id=setup.model, client_params=ollama_options(setup))
    client = await sdk_client(setup, clients)
    if setup.protocol == "anthropic":
        from agno.models.anthropic import Claude

        return Claude(id=setup.model, async_client=client, max_tokens=MAX_TOKENS)
    from agno.models.openai import OpenAIChat, OpenAIResponses

    if setup.protocol == "openai":
        # The server stores nothing, so every contender sends the whole conversation.
        return OpenAIResponses(id=setup.model, async_client=client, store=False)
    return OpenAIChat(id=setup.model, async_client=client)


@gathered
async def start(setup: Setup, clients: AsyncExitStack) -> Ask:
    agent = Agent(
        model=await _model(setup, clients),
        tools=setup.tools,
        system_message=SYSTEM_PROMPT,
        telemetry=False,
    )

    async def ask(prompt: str) -> str:
        return (await agent.arun(prompt)).content

    return ask

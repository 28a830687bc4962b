"""Pydantic AI: one `Agent`, and `run`. Logfire is not installed."""

from contextlib import AsyncExitStack

from pydantic_ai import Agent
from pydantic_ai.models import Model

from benchmarks.contenders import Setup
from benchmarks.contenders.clients import MAX_TOKENS, sdk_client
from benchmarks.contenders.gathering import Ask, gathered
from benchmarks.task import SYSTEM_PROMPT


async def _model(setup: Setup, clients: AsyncExitStack) -> Model:
    client = await sdk_client(setup, clients)
    if setup.protocol == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        provider = AnthropicProvider(anthropic_client=client)
        return AnthropicModel(setup.model, provider=provider, settings={"max_tokens": MAX_TOKENS})
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel if setup.protocol == "openai" else OpenAIChatModel
    return model(setup.model, provider=OpenAIProvider(openai_client=client))


@gathered
async def start(setup: Setup, clients: AsyncExitStack) -> Ask:
    Agent.instrument_all(False)
    agent = Agent(
        await _model(setup, clients), name="support", instructions=SYSTEM_PROMPT, tools=setup.tools
    )

    async def ask(prompt: str) -> str:
        return (await agent.run(prompt)).output

    return ask

"""Plain Strands: one model and one set of tools, and `invoke_async`."""

from contextlib import AsyncExitStack

from strands import Agent, tool
from strands.models import Model

from benchmarks.contenders import Setup
from benchmarks.contenders.clients import MAX_TOKENS, ollama_options, sdk_client
from benchmarks.contenders.gathering import Ask, gathered
from benchmarks.server import server_url
from benchmarks.task import SYSTEM_PROMPT


async def _model(setup: Setup, clients: AsyncExitStack) -> Model:
    if setup.protocol == "ollama":
        from strands.models.ollama import OllamaModel

        options = ollama_options(setup)
        return OllamaModel(server_url(), model_id=setup.model, ollama_client_args=options)
    client = await sdk_client(setup, clients)
    if setup.protocol == "anthropic":
        from strands.models.anthropic import AnthropicModel

        return AnthropicModel(client=client, model_id=setup.model, max_tokens=MAX_TOKENS)
    if setup.protocol == "openai":
        from strands.models.openai_responses import OpenAIResponsesModel

        return OpenAIResponsesModel(client=client, model_id=setup.model)
    from strands.models.openai import OpenAIModel

    # The only one of the four that has a setting not to stream.
    return OpenAIModel(client=client, model_id=setup.model, stream=False)


@gathered
async def start(setup: Setup, clients: AsyncExitStack) -> Ask:
    model = await _model(setup, clients)
    tools = [tool(function) for function in setup.tools]

    async def ask(prompt: str) -> str:
        # A Strands agent is one conversation, so items cannot share it.
        agent = Agent(model=model, tools=tools, system_prompt=SYSTEM_PROMPT, callback_handler=None)
        return (await agent.invoke_async(prompt)).message["content"][0]["text"]

    return ask

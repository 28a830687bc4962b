"""OpenAI Agents: one `Agent`, and `Runner.run`."""

from contextlib import AsyncExitStack

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    function_tool,
    set_tracing_disabled,
)

from benchmarks.contenders import Setup
from benchmarks.contenders.clients import sdk_client
from benchmarks.contenders.gathering import Ask, gathered
from benchmarks.task import SYSTEM_PROMPT

_MODELS = {"openai_chat": OpenAIChatCompletionsModel, "openai": OpenAIResponsesModel}


@gathered
async def start(setup: Setup, clients: AsyncExitStack) -> Ask:
    set_tracing_disabled(True)
    config = RunConfig(tracing_disabled=True)
    agent = Agent(
        name="support",
        instructions=SYSTEM_PROMPT,
        model=_MODELS[setup.protocol](setup.model, await sdk_client(setup, clients)),
        tools=[function_tool(tool) for tool in setup.tools],
    )

    async def ask(prompt: str) -> str:
        return (await Runner.run(agent, prompt, run_config=config)).final_output

    return ask

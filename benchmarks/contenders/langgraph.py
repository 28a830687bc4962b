"""LangGraph: one graph from `create_agent`, with no checkpointer, and `ainvoke`."""

from contextlib import AsyncExitStack

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.language_models import BaseChatModel

from benchmarks.contenders import Setup
from benchmarks.contenders.clients import MAX_TOKENS, http_client, ollama_options
from benchmarks.contenders.gathering import Ask, gathered
from benchmarks.task import SYSTEM_PROMPT


async def _model(setup: Setup, clients: AsyncExitStack) -> BaseChatModel:
    if setup.protocol == "ollama":
        from langchain_ollama import ChatOllama

        return ChatOllama(model=setup.model, async_client_kwargs=ollama_options(setup))
    client = await http_client(setup, clients)
    if setup.protocol == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model=setup.model, http_async_client=client, max_tokens=MAX_TOKENS)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model=setup.model, http_async_client=client, use_responses_api=setup.protocol == "openai"
    )


@wrap_model_call
async def _without_streaming(request, handler):
    """ChatOllama streams even under `ainvoke`, unless each call says otherwise."""
    return await handler(request.override(model_settings={"stream": False}))


@gathered
async def start(setup: Setup, clients: AsyncExitStack) -> Ask:
    agent = create_agent(
        await _model(setup, clients),
        setup.tools,
        system_prompt=SYSTEM_PROMPT,
        middleware=[_without_streaming] if setup.protocol == "ollama" else [],
    )

    async def ask(prompt: str) -> str:
        state = await agent.ainvoke({"messages": [{"role": "user", "content": prompt}]})
        return state["messages"][-1].text

    return ask

"""The peers' HTTP clients: kept, never short of connections, and set up for speed."""

import importlib
from contextlib import AsyncExitStack
from typing import Any

from benchmarks.contenders import Setup
from benchmarks.workloads import PROTOCOLS

MAX_TOKENS = 1024  # Anthropic requires a figure
_KEEP_ALIVE_SECONDS = 120


async def http_client(setup: Setup, clients: AsyncExitStack) -> Any:
    """The aiohttp transport, which the OpenAI and Anthropic SDKs advise for concurrency."""
    import httpx2

    sdk = importlib.import_module(PROTOCOLS[setup.protocol].sdk)
    limits = httpx2.Limits(
        max_connections=2 * setup.workload.in_flight, keepalive_expiry=_KEEP_ALIVE_SECONDS
    )
    return await clients.enter_async_context(sdk.DefaultAioHttpClient(limits=limits))


async def sdk_client(setup: Setup, clients: AsyncExitStack) -> Any:
    if setup.protocol == "anthropic":
        from anthropic import AsyncAnthropic as Client
    else:
        from openai import AsyncOpenAI as Client
    return Client(http_client=await http_client(setup, clients))


def ollama_options(setup: Setup) -> dict[str, Any]:
    """Ollama's SDK hands these to httpx."""
    import httpx

    return {
        # httpx's pool slows with the square of its idle connections. On loopback, keeping none
        # beats its default of 20, and is many times faster than keeping them all.
        "limits": httpx.Limits(
            max_connections=2 * setup.workload.in_flight, max_keepalive_connections=0
        ),
        # Strands makes a client for each request, which would load the CA bundle each time.
        "verify": httpx.create_ssl_context(),
    }

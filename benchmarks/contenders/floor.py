"""Bare aiohttp posts, with no SDK and no checks: what the requests themselves cost."""

import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

import aiohttp

from benchmarks.contenders import Setup
from benchmarks.contenders.clients import MAX_TOKENS
from benchmarks.contenders.gathering import Ask, gathered
from benchmarks.server import server_url
from benchmarks.task import SYSTEM_PROMPT

Post = Callable[..., Awaitable[dict]]
Tools = dict[str, Callable[..., str]]

_SCHEMA = {"type": "object", "properties": {"ticket": {"type": "integer"}}, "required": ["ticket"]}


def _specs(tools: Tools, schema_key: str = "parameters") -> list[dict]:
    return [
        {"name": name, "description": tool.__doc__, schema_key: _SCHEMA}
        for name, tool in tools.items()
    ]


def _call(tools: Tools, name: str, arguments: str | dict) -> str:
    return tools[name](**(json.loads(arguments) if isinstance(arguments, str) else arguments))


def _chat(post: Post, tools: Tools, path: str = "/v1/chat/completions") -> Ask:
    specs = [{"type": "function", "function": spec} for spec in _specs(tools)]

    async def ask(prompt: str) -> str:
        messages = [
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": prompt},
        ]
        while True:
            reply = await post(path, messages=messages, tools=specs)
            message = reply.get("message") or reply["choices"][0]["message"]
            if "tool_calls" not in message:
                return message["content"]
            [call] = message["tool_calls"]
            result = _call(tools, **call["function"])
            messages += message, {"role": "tool", "tool_call_id": call.get("id"), "content": result}

    return ask


def _ollama(post: Post, tools: Tools) -> Ask:
    return _chat(post, tools, "/api/chat")


def _responses(post: Post, tools: Tools) -> Ask:
    specs = [{"type": "function", **spec} for spec in _specs(tools)]

    async def ask(prompt: str) -> str:
        items = [{"role": "user", "content": prompt}]
        while True:
            reply = await post(
                "/v1/responses", instructions=SYSTEM_PROMPT, input=items, tools=specs
            )
            [item] = reply["output"]
            if item["type"] == "message":
                return item["content"][0]["text"]
            result = {"output": _call(tools, item["name"], item["arguments"])}
            items += item, {"type": "function_call_output", "call_id": item["call_id"], **result}

    return ask


def _messages(post: Post, tools: Tools) -> Ask:
    fixed = {
        "system": SYSTEM_PROMPT,
        "max_tokens": MAX_TOKENS,
        "tools": _specs(tools, "input_schema"),
    }

    async def ask(prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        while True:
            [block] = (await post("/v1/messages", messages=messages, **fixed))["content"]
            if block["type"] == "text":
                return block["text"]
            content = _call(tools, block["name"], block["input"])
            result = {"type": "tool_result", "tool_use_id": block["id"], "content": content}
            messages.append({"role": "assistant", "content": [block]})
            messages.append({"role": "user", "content": [result]})

    return ask


_LOOPS = {"openai_chat": _chat, "openai": _responses, "anthropic": _messages, "ollama": _ollama}


@gathered
async def start(setup: Setup, clients: AsyncExitStack) -> Ask:
    session = await clients.enter_async_context(
        aiohttp.ClientSession(server_url(), connector=aiohttp.TCPConnector(limit=0))
    )

    async def post(path: str, **body: object) -> dict:
        request = {"model": setup.model, "stream": False, **body}
        async with session.post(path, json=request, raise_for_status=True) as response:
            return await response.json()

    return _LOOPS[setup.protocol](post, {tool.__name__: tool for tool in setup.tools})

"""Turns a Strands conversation into the text that the model continues."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from strands.types.content import Message, Messages
from strands.types.tools import ToolResult, ToolSpec

from talkpipe_agents.core.text import as_text
from talkpipe_agents.providers.local.calls import CLOSE_TAG, OPEN_TAG
from talkpipe_agents.providers.local.template import ChatTemplate, Turn, to_json

_TOOL_GUIDE = """\
You are an expert in calling functions. Given a question, call one or more of these functions \
to get what you need to answer it.

You have access to the following tools:
<tools>{tools}</tools>

To call functions, reply in exactly this format, with no other text:
<tool_call>[
{{"name": "function_name", "arguments": {{"argument_name": "value"}}}}
]</tool_call>"""
# Without a cue after the results, a small model repeats its call or invents a value.
_AFTER_RESULTS = "Now tell me the answer to my question in a plain sentence."
_AFTER_ERROR = (
    "Do not guess the answer. Rewrite the arguments as the error says, and call the function again."
)


def build_prompt(
    template: ChatTemplate,
    messages: Messages,
    tool_specs: Sequence[ToolSpec],
    system_prompt: str | None,
    **variables: Any,
) -> str:
    turns = [{"role": "system", "content": system_prompt}] if system_prompt else []
    turns += [turn for message in messages for turn in _turns_of(message)]
    turns, tools = template.defuse([turns, tool_schemas(tool_specs)])
    if not template.takes_tools:
        turns, tools = _with_tools_as_text(turns, tools), None
    if not template.takes_system:
        turns = [turn | {"role": "user"} if turn["role"] == "system" else turn for turn in turns]
    return template.render(_alternating(turns), tools, **variables)


def tool_schemas(tool_specs: Sequence[ToolSpec]) -> list[Turn]:
    return [
        {
            "type": "function",
            "function": {
                "name": spec["name"],
                "description": spec["description"],
                "parameters": spec["inputSchema"]["json"],
            },
        }
        for spec in tool_specs
    ]


def _turns_of(message: Message) -> Iterator[Turn]:
    """In the form that Hugging Face chat templates expect."""
    blocks = message["content"]
    results = [_result_turn(block["toolResult"]) for block in blocks if "toolResult" in block]
    yield from results
    text = "\n".join(block["text"] for block in blocks if block.get("text"))
    turn: Turn = {"role": message["role"], "content": text}
    if uses := [block["toolUse"] for block in blocks if "toolUse" in block]:
        turn["tool_calls"] = [
            {
                "id": use["toolUseId"],
                "type": "function",
                "function": {"name": use["name"], "arguments": use["input"]},
            }
            for use in uses
        ]
    if text or not results:
        yield turn


def _result_turn(result: ToolResult) -> Turn:
    text = "\n".join(as_text(part.get("text", part.get("json", ""))) for part in result["content"])
    failed = result.get("status") == "error"
    return {
        "role": "tool",
        "tool_call_id": result["toolUseId"],
        "content": f"Error: {text.removeprefix('Error: ')}" if failed else text,
        "failed": failed,
    }


def _with_tools_as_text(turns: list[Turn], tools: list[Turn]) -> list[Turn]:
    """For a template that has no place for tools, calls or results."""
    plain: list[Turn] = []
    for role, group in groupby(turns, key=lambda turn: turn["role"]):
        if role == "tool":
            results = list(group)
            # An old cue to call again would be obeyed again.
            cued = bool(tools) and results[-1] is turns[-1]
            plain.append({"role": "user", "content": _results_text(results, cued)})
        else:
            plain += ({"role": role, "content": _text_with_calls(turn)} for turn in group)
    if tools:
        guide = {"role": "system", "content": _TOOL_GUIDE.format(tools=to_json(tools))}
        plain.insert(sum(turn["role"] == "system" for turn in plain), guide)
    return plain


def _text_with_calls(turn: Turn) -> str:
    calls = [call["function"] for call in turn.get("tool_calls", ())]
    return f"{turn['content']}{OPEN_TAG + to_json(calls) + CLOSE_TAG if calls else ''}"


def _results_text(results: list[Turn], cued: bool) -> str:
    # No tags around a result: a small model copies them into its answer.
    lines = [f"Function result: {result['content']}" for result in results]
    if cued:
        lines.append(_AFTER_ERROR if any(r["failed"] for r in results) else _AFTER_RESULTS)
    return "\n".join(lines)


def _alternating(turns: list[Turn]) -> list[Turn]:
    """Many templates refuse two turns in a row from one speaker."""
    joined: list[Turn] = []
    for turn in turns:
        if joined and joined[-1]["role"] == turn["role"] != "tool":
            earlier = joined.pop()
            turn = earlier | turn | {"content": f"{earlier['content']}\n\n{turn['content']}"}
        joined.append(turn)
    return joined

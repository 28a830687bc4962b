"""Journal format 1, and the migration from it. Nothing here may change."""

import json
import sqlite3
from typing import Any

from talkpipe_agents.core.digest import digest
from talkpipe_agents.journal.attachments import Attachments
from talkpipe_agents.journal.encoding import restored, stored

_TABLES = ("steps", "items", "replies", "calls")
_SCRIPT_SETTINGS = {
    *("source", "model", "temperature", "model_params", "system_prompt", "shared_prompt"),
    *("tools", "skills", "output_format", "members"),
}
_COPY = """
INSERT INTO steps (id, name, fingerprint, format, opened_at, tokens, cost_usd,
                   largest_call_tokens, largest_call_usd)
SELECT id, name, shape, 1, opened_at, tokens, cost_usd, largest_call_tokens, largest_call_usd
FROM old_steps;
INSERT INTO runs (id, step, started_at) SELECT id, id, opened_at FROM old_steps;
INSERT INTO items (step, id, run, position, digest, occurrence, question, bound, state, outcome,
                   conversation)
SELECT old_items.step, old_items.id, old_items.step, position, substr(key, 1, 32),
       CAST(substr(key, 34) AS INTEGER), new_question(prompt), bound, state,
       new_outcome(outcome, shape, (SELECT total(wrote) FROM old_calls
                                    WHERE step = old_items.step AND item = old_items.id)),
       new_conversation(conversation)
FROM old_items JOIN old_steps ON old_steps.id = old_items.step;
INSERT INTO replies SELECT step, item, turn, new_reply(reply, shape)
FROM old_replies JOIN old_steps ON old_steps.id = old_replies.step;
INSERT INTO calls (id, step, item, turn, number, tool, arguments, wrote, state, decision,
                   decided_at, result)
SELECT id, step, item, turn, number, tool, arguments, wrote, state,
       CASE WHEN decided_at IS NULL THEN NULL
            WHEN state IN ('denied', 'not_repeated') THEN 'denied' ELSE 'approved' END,
       decided_at, new_result(result, state)
FROM old_calls
"""


def migrate(connection: sqlite3.Connection, schema: str) -> None:
    attachments = Attachments()

    def convert(name: str, change: Any) -> None:
        def converted(text: str | None, *more: Any) -> str | None:
            return text and stored(change(restored(text), *more), attachments)

        connection.create_function(name, -1, converted)

    connection.create_function("new_question", 1, lambda prompt: stored([{"text": prompt}]))
    convert("new_outcome", _outcome)
    convert("new_conversation", lambda added: added)
    convert("new_reply", lambda reply, shape: _reply(reply, json.loads(shape)["model"]))
    convert("new_result", _result)
    for table in _TABLES:
        connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    for statement in f"{schema};\n{_COPY}".split(";\n"):
        connection.execute(statement)
    connection.executemany(*attachments.to_insert())
    for table in _TABLES:
        connection.execute(f"DROP TABLE old_{table}")


def _outcome(outcome: dict[str, Any], shape: str, writes: float) -> dict[str, Any]:
    results = [_result(result, "finished") for result in outcome["tool_results"]]
    model = json.loads(shape)["model"] if outcome["turns"] else None
    return {**outcome, "tool_results": results, "answered_by": model, "writes": int(writes)}


def _reply(reply: dict[str, Any], model: str) -> dict[str, Any]:
    signed = reply["signed_reasoning"]
    unsigned = reply["reasoning"].removeprefix(
        "".join(block.get("reasoningText", {}).get("text", "") for block in signed)
    )
    thoughts = [*signed, *[{"reasoningText": {"text": unsigned}}] * bool(unsigned)]
    content: list[Any] = [{"reasoningContent": thought} for thought in thoughts]
    content += [{"text": reply["text"]}] * bool(reply["text"])
    for call in reply["calls"]:
        use = {"toolUseId": call["id"], "name": call["name"], "input": call["arguments"]}
        signature = {"reasoningSignature": call["signature"]} if call["signature"] else {}
        content.append({"toolUse": use | signature})
    return {"content": content, "usage": reply["usage"], "finish": reply["finish"], "model": model}


def _result(result: dict[str, Any], state: str) -> dict[str, Any]:
    if state == "paused":
        calls = [
            {**call, "result": call["result"] and _result(call["result"], call["state"])}
            for call in result["calls"]
        ]
        return {"replies": [_reply(reply, "") for reply in result["replies"]], "calls": calls}
    text = result.pop("text")
    if "nested" in result:
        result["nested"]["writes"] = 0
    is_denied = state == "denied" or text.startswith("Error: Not run: a person denied")
    return {**result, "content": [{"text": text}], "denied": is_denied}


def fingerprint(settings: dict[str, Any]) -> dict[str, Any]:
    """What format 1 stored of a step with these settings. Digests cannot be migrated."""
    steps_own = {"shared_prompt": None, "outside tools": settings.get("outside tools", {})}
    if "shared_prompt" in settings:
        steps_own["shared_prompt"] = digest(settings["shared_prompt"])
    return (
        _of_agent(settings) | steps_own | ({"multi_turn": True} if "multi_turn" in settings else {})
    )


def _of_agent(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "source": settings["source"],
        "model": settings["model"],
        "temperature": settings.get("temperature"),
        "model_params": digest(settings.get("model_params", {})),
        "system_prompt": digest(settings.get("system_prompt")),
        "tools": {
            label: digest([description, schema, *filter(None, [_of_tool(inside)])])
            for label, (description, schema, inside) in settings.get("tools", {}).items()
        },
        "bind": settings.get("bind", []),
        "skills": settings.get("skills"),
        "output_format": digest(settings.get("output_format")),
        "tool_search": [
            settings.get("tool_search", "keyword"),
            settings.get("max_tools_per_search"),
        ],
        "tool sources": settings.get("tool sources", [[], []]),
    }


def _of_tool(inside: Any) -> Any:
    if inside is None:
        return None
    if "script" in inside:
        return [
            {k: v for k, v in step.items() if k in _SCRIPT_SETTINGS} for step in inside["script"]
        ]
    if "team" in inside:
        *team, members = inside["team"]
        return [*team, list(map(_of_tool, members))]
    return _of_agent(inside)

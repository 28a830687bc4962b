"""Each item of a step as the page lists it: its prompt, replies, calls, results and answer."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any

from talkpipe_agents.cli.report import wording
from talkpipe_agents.cli.report.summary import OF_VERSION
from talkpipe_agents.core.content import text_of
from talkpipe_agents.core.reply import Reply
from talkpipe_agents.core.text import as_text

_ITEMS = f"""
SELECT step, id, position, state, question, bound, outcome FROM items
WHERE {OF_VERSION} ORDER BY position, id
"""
_REPLIES = "SELECT turn, reply FROM replies WHERE step = ? AND item = ? ORDER BY turn"
_CALLS = "SELECT turn, number, id, arguments, state, result FROM calls WHERE step = ? AND item = ?"
_CALL_STATES = {
    "waiting": "waiting for approval",
    "approved": "approved, not run yet",
    "in_doubt": "in doubt",
    "not_repeated": "not repeated",
}


def transcripts(journal: sqlite3.Connection, version: int) -> Iterator[dict[str, Any]]:
    for step, item, position, state, question, bound, ended in journal.execute(_ITEMS, (version,)):
        outcome = json.loads(ended or "{}")
        turns = _turns(journal, step, item)
        answer = outcome.get("text", "") if state in ("answered", "capped") else ""
        if turns and turns[-1].get("text") == answer:
            del turns[-1]["text"]
        yield _without_blanks(
            position=position,
            state=state,
            ending=wording.ending(state, outcome.get("stop_reason")),
            prompt=text_of(json.loads(question)),
            bound=json.loads(bound) and bound,
            turns=[turn for turn in turns if turn],
            answer=answer,
            error=outcome.get("error"),
            **(_figures(outcome) if outcome else {}),
        )


def _figures(outcome: dict[str, Any]) -> dict[str, Any]:
    return {
        "costUsd": outcome["cost_usd"],
        "seconds": outcome["seconds"],
        "cost": wording.dollars(outcome["cost_usd"]),
        "time": wording.duration(outcome["seconds"]),
        "usage": f"{wording.counted(outcome['turns'], 'model call')}, "
        f"{outcome['input_tokens']:,} tokens in, {outcome['output_tokens']:,} out",
    }


def _turns(journal: sqlite3.Connection, step: int, item: int) -> list[dict[str, Any]]:
    recorded = {
        (turn, number): rest for turn, number, *rest in journal.execute(_CALLS, (step, item))
    }
    turns = []
    for turn, stored in journal.execute(_REPLIES, (step, item)):
        reply = Reply.from_fields(json.loads(stored))
        calls = [
            _call(asked, recorded.get((turn, number))) for number, asked in enumerate(reply.calls)
        ]
        turns.append(_without_blanks(reasoning=reply.reasoning, text=reply.text, calls=calls))
    return turns


def _call(asked: Mapping[str, Any], recorded: list[Any] | None) -> dict[str, Any]:
    # Arguments stay text: JavaScript would round a long number.
    if recorded is None:
        arguments = as_text(asked["input"])
        return {"tool": asked["name"], "arguments": arguments, "status": "no recorded result"}
    call_id, arguments, state, stored = recorded
    result = json.loads(stored or "{}")
    status = result["status"] if state == "finished" else _CALL_STATES.get(state, state)
    return _without_blanks(
        tool=asked["name"],
        arguments=arguments,
        status=status,
        reviewId=call_id if state in ("waiting", "in_doubt") else None,
        result=text_of(result.get("content", ()), "\n"),
        time=result.get("seconds") and wording.duration(result["seconds"]),
    )


def _without_blanks(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value or value == 0}

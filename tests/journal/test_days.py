"""Several days' overlapping files, with every fault, against a ledger of the test's own."""

import contextlib
import io
import json
import random
from collections import Counter

import pytest
from model_server import Say, call
from support import reading

from talkpipe_agents import AgentError, LLMAgent, ToolUnavailable
from talkpipe_agents.cli import main

EDITS = ["", "", "", " ", " Any news?"]


class Shop:
    """Its tools and its model go wrong at random, at the rate `trouble`."""

    def __init__(self, chance):
        self.chance = chance
        self.trouble = 0.3
        self.ledger = Counter()

    def fault(self, *kinds):
        return self.chance.choice(kinds) if self.chance.random() < self.trouble else None

    def look_up(self, order: str):
        if error := self.fault(NameError, ConnectionResetError):
            raise error("look_up")
        return "found"

    def refund(self, order: str):
        fault = self.fault("never sent", "lost on the way", "no reply")
        if fault == "never sent":
            raise ToolUnavailable("The bank is shut.")
        self.ledger[order] += fault != "lost on the way"
        if fault:
            raise TimeoutError
        return "refunded"

    def respond(self, seen):
        """It claims success whatever its tools say, and sometimes tries a failed call again."""
        say = self.fault(Say(status=503), Say(""), Say("Refun", finish="length"), None, None, None)
        if say:
            return say
        if not seen.results:
            return call("look_up")
        has_patience = len(seen.results) < 4 and self.chance.random() < 0.5
        if seen.results[-1].startswith("Error") and has_patience:
            return call("refund" if "found" in seen.results else "look_up")
        is_first_try = seen.results[-1] == "found"
        return call("refund") if is_first_try else "Refunded."

    def review(self):
        """As a careful person would: by the ledger, and at most one call for each order."""
        listed = printed("--json")
        approved = {c["arguments"]["order"] for c in listed if c["state"] == "approved"}
        for waiting in (each for each in listed if each["state"] != "approved"):
            order = waiting["arguments"]["order"]
            is_due = not self.ledger[order] and order not in approved
            printed("--approve" if is_due else "--deny", str(waiting["id"]), "--json")
            approved |= {order} if is_due else set()


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(["review", "run.db", *arguments]) == 0
    return json.loads(output.getvalue())


@pytest.mark.parametrize("key", [None, "order"])
@pytest.mark.parametrize("seed", range(6))
def test_no_answer_without_its_write_and_no_write_twice(server, quick_retries, seed, key):
    chance = random.Random(seed)
    shop, endings = Shop(random.Random(seed)), Counter()
    server.respond = shop.respond

    def run(file, prompt):
        step = LLMAgent(
            "m", "ollama", prompt, tools=[reading(shop.look_up), shop.refund], key=key,
            bind={"refund.order": "order", "look_up.order": "order"}, field="body", set_as="answer",
            record_as="run", on_error="keep", journal="run.db", retries=1,
            concurrency=chance.choice([1, 8]),
        )  # fmt: skip
        rows = []
        with contextlib.suppress(AgentError):
            rows.extend(step(file))
        for row in rows:
            endings[row["run"]["stop_reason"]] += 1
            if row["run"]["stop_reason"] == "end_turn":
                assert shop.ledger[row["order"]] == 1, row
        assert max(shop.ledger.values()) == 1
        return [row["run"]["stop_reason"] for row in rows]

    for day in range(4):
        orders = [str(order) for order in range(day * 8, day * 8 + 20)]
        chance.shuffle(orders)
        file = [{"order": order, "body": f"Refund me.{chance.choice(EDITS)}"} for order in orders]
        prompt = chance.choice(["Be kind.", "Be brief."])
        shop.trouble = 0.3
        run(file, prompt)
        # A day ends once its file is done.
        shop.trouble = 0
        rounds = (shop.review() or run(file, prompt) for _ in range(20))
        assert ["end_turn"] * len(file) in rounds
    assert endings["tool_failed"] + endings["in_doubt"] > 0

"""Typed fields on each support ticket of a CSV file, written as JSON Lines.

uv run --extra local python examples/tickets/triage.py [FILE] [--source ollama --model llama3.2]
"""

import argparse
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from talkpipe.data.extraction import readcsv
from talkpipe.pipe.io import dumpsJsonl

from talkpipe_agents import LLMAgent, register_agent_tool

ORDERS = {"A-100": "in transit", "A-101": "delivered", "A-102": "delivered"}
TEAMS = {"delivery": "shipping", "billing": "accounts", "damage": "returns"}


@register_agent_tool(read_only=True)
def route(order: str, topic: Literal["delivery", "billing", "damage"]) -> dict:
    """Route a support ticket.

    Args:
        topic: delivery for a late or lost parcel, billing for charges and invoices, damage for a
            broken product.
    """
    return {"team": TEAMS[topic], "order_status": ORDERS.get(order, "unknown")}


class Triage(BaseModel):
    team: Literal["shipping", "accounts", "returns"]
    order_status: Literal["in transit", "delivered", "unknown"]


def triage(file, source="local", model=None):
    agent = LLMAgent(
        model,
        source,
        "Call route with the topic of the support ticket, then give its result.",
        field="body",
        set_as="triage",
        record_as="run",
        output_format=Triage,
        tools=[route],
        # The order comes from the row, so no ticket can talk the agent into reading another.
        bind={"route.order": "order"},
        max_turns=4,
        concurrency=8,
        on_error="keep",
        budget_tokens=200_000,
    )
    return (readcsv() | agent | dumpsJsonl())([str(file)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", default=Path(__file__).with_name("tickets.csv"))
    parser.add_argument("--source", default="local")
    parser.add_argument("--model")
    for line in triage(**vars(parser.parse_args())):
        print(line)

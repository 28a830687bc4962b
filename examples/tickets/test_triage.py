import json
from pathlib import Path

from triage import triage


def test_each_ticket_gets_typed_fields_from_its_own_order(scripted_model):
    for words, topic, team, status in [
        ("parcel", "delivery", "shipping", "in transit"),
        ("charged", "billing", "accounts", "delivered"),
    ]:
        scripted_model.when(words).call("route", topic=topic).say(
            {"team": team, "order_status": status}
        )
    scripted_model.when("lamp").say("").say("")

    rows = [
        json.loads(line) for line in triage(Path(__file__).with_name("tickets.csv"), "scripted")
    ]

    assert rows[0]["triage"] == {"team": "shipping", "order_status": "in transit"}
    assert sorted(
        json.loads(result.text)["order_status"] for result in scripted_model.tool_results
    ) == [
        "delivered",
        "in transit",
    ]
    assert (rows[2]["triage"], rows[2]["run"]["stop_reason"]) == (None, "empty_reply")

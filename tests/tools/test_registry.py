"""Declaring and granting tools."""

import datetime
import enum
import functools
from typing import Annotated

import pytest
import strands
from pydantic import BaseModel, Field

from talkpipe_agents import LLMAgent, SetupError, agent_tool_names, register_agent_tool


def results(model, tool, name, /, **arguments):
    model.call(name, **arguments).say("done")
    (result,) = LLMAgent(source="scripted", tools=[tool]).run("q").tool_results
    return result.status, result.text


class Size(enum.Enum):
    SMALL = "small"


class Bundle(BaseModel):
    size: Size
    due: datetime.date


def ship(parcel: Bundle, count: Annotated[int, "How many.", Field(ge=1)] = 1, json: str = ""):
    """Ship a parcel.

    Args:
        parcel: What to ship.
    """
    return [parcel.size.name, parcel.due.year, count, json]


def test_hints_and_docstring_make_the_schema(server):
    server.plan("ok")
    LLMAgent("m", "openai_chat", tools=[ship]).run("q")
    function = server.requests[0].body["tools"][0]["function"]
    properties = function["parameters"]["properties"]
    assert (function["description"], function["parameters"]["required"]) == (
        "Ship a parcel.",
        ["parcel"],
    )
    assert properties["parcel"]["description"] == "What to ship."
    assert properties["parcel"]["properties"]["size"]["enum"] == ["small"]
    assert properties["count"] == {
        "type": "integer",
        "minimum": 1,
        "default": 1,
        "description": "How many.",
    }


def test_arguments_arrive_typed_and_quoted_ones_are_decoded_once(scripted_model):
    parcel = '{"size": "small", "due": "2030-01-02"}'
    assert results(scripted_model, ship, "ship", parcel=parcel, count="2", json="[1]") == (
        "success",
        '["SMALL",2030,2,"[1]"]',
    )


def test_every_way_to_register(scripted_model):
    @register_agent_tool
    def bare():
        return 1

    @register_agent_tool(name="renamed", read_only=True)
    async def with_arguments():
        return 2

    register_agent_tool(lambda: 3, "anonymous")
    assert bare() == 1
    assert {"bare", "renamed", "anonymous", "calculator"} <= set(agent_tool_names())
    given = [results(scripted_model, name, name)[1] for name in ("bare", "renamed", "anonymous")]
    assert given == ["1", "2", "3"]


def test_a_tool_by_import_path(scripted_model):
    assert results(scripted_model, "textwrap:dedent", "dedent", text="  a") == ("success", "a")


def test_what_a_partial_fixes_is_out_of_the_models_reach(scripted_model):
    def orders(customer: str, limit: int):
        return customer

    mine = functools.partial(orders, customer="me")
    assert results(scripted_model, mine, "orders", limit=1) == ("success", "me")
    assert results(scripted_model, mine, "orders", limit=1, customer="you")[0] == "error"


def test_a_strands_tool_is_checked_like_any_other(scripted_model):
    @strands.tool
    def purge(older_than_days: int = 0) -> str:
        """Purge."""
        return f"{100 / older_than_days}"

    assert results(scripted_model, purge, "purge", older_than_days=4) == ("success", "25.0")
    assert "was not run" in results(scripted_model, purge, "purge", older_then_days=4)[1]
    assert "ZeroDivisionError" in results(scripted_model, purge, "purge")[1]


@pytest.mark.parametrize(
    ("returned", "text"),
    [
        ({"status": 200, "content": "body"}, '{"status":200,"content":"body"}'),
        (None, "null"),
        ("", "(empty result)"),
        ("\ud800", "\ufffd"),
        ((n for n in (1, 2)), "[1,2]"),
    ],
)
def test_whatever_a_tool_returns_becomes_text(scripted_model, returned, text):
    def give(agent: str):
        return returned

    assert results(scripted_model, give, "give", agent="just a name") == ("success", text)


def test_two_tools_with_one_name_are_refused(scripted_model):
    def calculator():
        pass

    LLMAgent(source="scripted", tools=["calculator", "calculator", "files", "read_file"])
    with pytest.raises(SetupError, match="Two of the granted tools are called 'calculator'"):
        LLMAgent(source="scripted", tools=["calculator", calculator])
    with pytest.raises(SetupError, match="shipped tool"):
        register_agent_tool(calculator)


def test_what_cannot_be_a_tool_is_refused(scripted_model):
    def opaque(connection: functools.partial):
        pass

    for tool, message in [
        (3, "not a tool"),
        (lambda: 1, "name"),
        (opaque, "cannot fill in"),
        ("no.such:thing", "Cannot import"),
    ]:
        with pytest.raises(SetupError, match=message):
            LLMAgent(source="scripted", tools=[tool])

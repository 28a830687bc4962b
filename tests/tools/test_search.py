import pytest
from model_server import call
from pydantic import Field, create_model

from talkpipe_agents import AgentChat, LLMAgent, register_agent_tool


def filler(count):
    def make(number):
        def tool():
            return number

        tool.__name__, tool.__doc__ = f"widget_{number}", f"Handle widget kind{number}."
        return tool

    return [make(number) for number in range(count)]


def getWeatherForecast(city: str):
    """Tomorrow's rain and sun."""
    return "Sunny."


def convert(amount: float):
    """Change money.

    Args:
        amount: In euros.
    """
    return amount


def offered(server, question, tools, **parameters):
    server.plan("ok")
    LLMAgent("m", "ollama", tools=tools, **parameters).run(question)
    return list(server.requests[-1].tools)


def test_search_starts_above_32_tools_or_when_asked_for(server):
    assert len(offered(server, "widgets", filler(32))) == 32
    assert len(offered(server, "widgets", filler(33))) == 11
    assert len(offered(server, "widgets", filler(33), max_tools_per_search=0)) == 33
    assert offered(server, "kind1", filler(3), max_tools_per_search=2) == [
        "widget_1",
        "search_tools",
    ]


@pytest.mark.parametrize(
    ("question", "best"),
    [
        ("forecasts?", "getWeatherForecast"),
        ("Is it raining?", "getWeatherForecast"),
        ("5 euro", "convert"),
    ],
)
def test_names_descriptions_and_parameters_are_indexed(server, question, best):
    assert offered(server, question, [*filler(40), getWeatherForecast, convert])[0] == best
    assert len(server.requests) == 1


def test_search_tools_finds_more_but_only_what_is_granted(server):
    register_agent_tool(lambda: "secret", "weather_admin")
    server.plan(
        call("search_tools", query="weather"), call("getWeatherForecast", city="Oslo"), "ok", "ok"
    )
    step = LLMAgent("m", "ollama", tools=[*filler(40), getWeatherForecast])
    list(step(["???", "???"]))
    first, second, third, next_item = server.requests
    assert list(first.tools) == list(next_item.tools) == ["search_tools"]
    assert list(second.tools) == ["search_tools", "getWeatherForecast"]
    assert third.results == ["You can now call: getWeatherForecast.", "Sunny."]


def test_a_follow_up_keeps_the_tool_just_used(server):
    server.plan(call("getWeatherForecast", city="Oslo"), "Sunny.", "ok")
    chat = AgentChat("m", "ollama", tools=[*filler(40), getWeatherForecast])
    chat.ask("Weather in Oslo?")
    chat.ask("And Lima?")
    assert "getWeatherForecast" in server.requests[-1].tools


@pytest.mark.real_model
def test_hybrid_search_matches_by_meaning(server):
    tools = [*filler(40), getWeatherForecast, convert]
    assert (
        offered(server, "Will I need an umbrella?", tools, tool_search="hybrid")[0]
        == "getWeatherForecast"
    )


def test_a_long_schema_does_not_hide_a_tools_name(server):
    fields = {f"option_{n}": (str, Field("", description=f"Setting kind{n}")) for n in range(200)}

    def send_parcel(details: create_model("Details", **fields)): ...
    def track(number: int):
        """Find a parcel."""

    tools = [send_parcel, track, *filler(40)]
    assert offered(server, "send a parcel", tools, max_tools_per_search=1)[0] == "send_parcel"


def test_text_without_spaces(server):
    def order():
        """查询订单"""

    assert "order" in offered(server, "查询订单状态", [order, *filler(40)])


def test_the_answer_to_a_clarifying_question_keeps_the_tools(server):
    server.plan("Where?", "Sunny.")
    chat = AgentChat("m", "ollama", tools=[getWeatherForecast, *filler(40)])
    chat.ask("Will it rain?")
    chat.ask("Oslo")
    assert "getWeatherForecast" in server.requests[1].tools

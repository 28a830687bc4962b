"""The steps whose runs are in data/journal-format-1-mixed.db, which commit 2ee678f wrote."""

from collections import Counter

from model_server import Say, call

from talkpipe_agents import LLMAgent, Team, make_script_tool

refunds = Counter()


def refund(order: str):
    """Refund an order."""
    refunds[order] += 1
    return "refunded"


def respond(seen):
    """Calls the first tool on offer, and then answers with its result."""
    question = seen.questions[-1].splitlines()[-1]
    if seen.results or not seen.tools:
        return Say(f"{question}: {''.join(seen.results)}", usage=(990, 10))
    name, schema = next(iter(seen.tools.items()))
    say = call(name, **dict.fromkeys(schema["properties"], question))
    say.reasoning, say.usage = "Let me see.", (990, 10)
    return say


def step(name, source="ollama", **settings):
    settings = {"tools": [refund], "temperature": None, "journal": "run.db", **settings}
    return LLMAgent("m", source, "Be kind.", name=name, **settings)


def lead(**settings):
    clerk = step("clerk", journal=None)
    script = '| llmAgent[source="ollama", model="m", tool_search="keyword", multi_turn=true]'
    panel = Team([step("one", journal=None, tools=[]), str.upper], "Be brief.").as_tool("panel")
    return step("lead", tools=[clerk, panel, make_script_tool("ask", "Asks.", script)], **settings)


def bound():
    schema = {"type": "string"}
    settings = {"field": "q", "bind": {"refund.order": "id"}, "model_params": {"seed": 1}}
    return step("bound", temperature=0, max_tools_per_search=3, output_format=schema, **settings)


def team():
    return Team([step("left"), step("right", tools=[])], "Be brief.", mode="sequential")

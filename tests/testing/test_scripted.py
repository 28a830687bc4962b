import pytest

from talkpipe_agents import LLMAgent, agent_model_sources
from talkpipe_agents.testing import ScriptedModel, ScriptError, scripted_source


def test_a_script_that_runs_out_fails_whatever_on_error_is(scripted_model):
    scripted_model.say("one")
    with pytest.raises(ScriptError, match=r"run out.*'b'"):
        list(LLMAgent(source="scripted", on_error="skip")(["a", "b"]))


def test_a_tool_that_was_not_granted_fails(scripted_model):
    scripted_model.call("calculator", expression="1")
    with pytest.raises(ScriptError, match=r"'calculator'.*not granted.*think"):
        LLMAgent(source="scripted", tools=["think"]).run("q")


def test_a_script_per_prompt_makes_concurrent_runs_testable(scripted_model):
    prompts = [f"item {n}" for n in range(30)]
    for n, prompt in enumerate(prompts):
        scripted_model.when(prompt).call("calculator", expression=f"{n}+0").say(str(n))
    assert scripted_model.remaining == 60
    step = LLMAgent(source="scripted", tools=["calculator"], concurrency=8)
    assert list(step(prompts)) == [str(n) for n in range(30)]
    assert (scripted_model.remaining, len(scripted_model.tool_results)) == (0, 30)


def test_the_source_lasts_only_for_its_block():
    with scripted_source(ScriptedModel().say("hello")):
        assert LLMAgent(source="scripted").run("q").value == "hello"
    assert "scripted" not in agent_model_sources()

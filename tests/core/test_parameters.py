"""Each parameter is declared once, and everything else follows from that."""

import inspect
import json
import pickle

import pytest
from talkpipe.chatterlang.registry import segment_registry

from talkpipe_agents import AgentChat, LLMAgent, SetupError, StopReason, Team
from talkpipe_agents.core.spec import StepParameters

DECLARED = StepParameters.declared.values()


def test_the_signature_has_each_parameter_with_its_description():
    signature = inspect.signature(LLMAgent).parameters
    assert list(signature)[:3] == ["model", "source", "system_prompt"]
    assert [(p.name, p.default, p.annotation.__metadata__) for p in signature.values()] == [
        (p.name, p.default, (p.description,)) for p in DECLARED
    ]
    with pytest.raises(TypeError, match="positional"):
        LLMAgent("m", "ollama", "Be brief.", 0.5)


@pytest.mark.parametrize("declared", list(DECLARED)[3:], ids=lambda declared: declared.name)
def test_chat_and_teams_take_the_parameters_that_apply_to_them(declared):
    setting = {declared.name: declared.default}
    for applies, make in [
        (declared.chat, lambda: AgentChat("m", "ollama", **setting)),
        (declared.team, lambda: Team([str.upper], **setting)),
    ]:
        if applies:
            make()
        else:
            with pytest.raises(SetupError, match=f"Unknown .* parameter '{declared.name}'"):
                make()
    in_scripts = inspect.signature(segment_registry.get("agentTeam")).parameters
    assert (declared.name in in_scripts) == declared.team


def test_a_stop_reason_is_its_string(scripted_model):
    scripted_model.say("ok")
    outcome = LLMAgent(source="scripted").run("q")
    assert outcome.stop_reason is StopReason.END_TURN
    assert (outcome.stop_reason, f"{outcome.stop_reason}") == ("end_turn", "end_turn")
    assert json.dumps(outcome.stop_reason) == '"end_turn"'
    assert b"talkpipe" not in pickle.dumps(outcome.record())

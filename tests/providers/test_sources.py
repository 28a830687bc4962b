"""Choosing a source, and what is particular to each."""

import ssl
import subprocess
import sys

import pytest
import talkpipe
import trustme
from model_server import ModelServer, Say, call
from support import KEY, settings_for
from talkpipe.chatterlang.compiler import CompileError

from talkpipe_agents import (
    AgentError,
    LLMAgent,
    ProviderError,
    agent_model_sources,
    register_agent_model,
)
from talkpipe_agents.testing import ScriptedModel

OLLAMA = settings_for("ollama")
TOO_LONG = Say(status=400, error="the input length exceeds the context length")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("", "No model source is set.*anthropic, .*local, .*ollama"),
        ('source="olama", model="m"', "Did you mean 'ollama'"),
        ('source="ollama"', "No model is set"),
        ('source="anthropic", model="m", temperature=0', "Anthropic's API has no temperature"),
        ("""source="anthropic", model="m", model_params='{"top_p": 1}'""", "has no top_p"),
        ("""source="openai", model="m", model_params='{"tools": []}'""", "cannot set tools"),
        ("""source="openai", model="m", model_params='{oops'""", "model_params.*JSON"),
    ],
)
def test_mistakes_show_when_the_script_compiles(parameters, message):
    with pytest.raises(CompileError, match=message):
        talkpipe.compile(f"| llmAgent[{parameters}]" if parameters else "| llmAgent")


def test_configured_defaults_apply_but_not_to_local(configure):
    configure(
        TALKPIPE_DEFAULT_MODEL_SOURCE="ollama",
        TALKPIPE_DEFAULT_MODEL_NAME="llama3.2",
        TALKPIPE_LLM_TIMEOUT="7",
    )
    spec = LLMAgent().spec
    assert (spec.source, spec.model, spec.timeout) == ("ollama", "llama3.2", 7)
    assert LLMAgent(source="local").spec.model == "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@pytest.mark.parametrize("source", ["openai", "openai_chat", "anthropic", "litellm"])
def test_a_missing_key_says_how_to_add_it(server, monkeypatch, source):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(AgentError, match=r"export [A-Z]+_API_KEY"):
        LLMAgent(**settings_for(source)).run("q")
    assert server.requests == []


@pytest.mark.parametrize("source", ["openai", "anthropic", "litellm"])
def test_a_missing_extra_says_how_to_add_it(source):
    program = (
        f"import sys; sys.modules[{source!r}] = None; from talkpipe_agents import LLMAgent; "
        f"LLMAgent(source={source!r}, model='m').run('q')"
    )
    failure = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"pip install '.[{source}]'" in failure.stderr.splitlines()[-1]


@pytest.mark.parametrize("source", ["openai", "openai_chat", "anthropic"])
def test_the_key_is_sent(server, source):
    server.plan("ok")
    LLMAgent(**settings_for(source)).run("q")
    assert any(KEY in value for value in server.requests[0].headers.values())


def test_a_registered_source_gets_the_settings():
    given = []

    def factory(model, *, temperature, params):
        given.append((model, temperature, params))
        return ScriptedModel().say("one").say("two")

    register_agent_model("mine", factory)
    step = LLMAgent("big", "mine", temperature="0.5", model_params={"seed": 1})
    assert given == []
    assert list(step(["a", "b"])) == ["one", "two"]
    assert given == [("big", 0.5, {"seed": 1})]
    assert "mine" in agent_model_sources()


def test_a_model_that_is_not_pulled(server):
    server.plan(Say(status=404, error="model 'test-model' not found"))
    with pytest.raises(ProviderError, match=rf"{server.url}.*`ollama pull test-model`"):
        LLMAgent(**OLLAMA).run("q")


def test_ollama_parameters_go_to_their_own_levels(server):
    server.plan("ok")
    LLMAgent(**OLLAMA, model_params={"think": False, "keep_alive": "5m", "seed": 3}).run("q")
    body = server.requests[0].body
    assert (body["think"], body["keep_alive"], body["options"]) == (False, "5m", {"seed": 3})
    assert body["truncate"] is False and body["shift"] is False


def test_ollama_window_grows_up_to_the_models_own(server):
    server.window = 20_000
    server.respond = lambda seen: (
        "ok" if seen.body["options"].get("num_ctx", 0) >= int(seen.questions[0]) else TOO_LONG
    )
    step = LLMAgent(**OLLAMA)
    assert step.run("9000").value == "ok"
    assert step.run("30000").stop_reason == "context_overflow"
    windows = [seen.body["options"].get("num_ctx") for seen in server.requests]
    assert windows == [None, 8192, 16384, 16384, 20000]


def test_ollama_window_grows_when_the_reply_fills_it(server):
    server.plan(Say("cut", finish="length", usage=(4000, 96)), Say("whole", usage=(4000, 200)))
    outcome = LLMAgent(**OLLAMA).run("q")
    assert (outcome.value, outcome.output_tokens) == ("whole", 296)


def test_a_window_that_the_user_set_stays(server):
    server.plan(TOO_LONG)
    assert (
        LLMAgent(**OLLAMA, model_params={"num_ctx": 2048}).run("q").stop_reason
        == "context_overflow"
    )


def test_ollama_gets_the_output_schema_only_after_the_tools(server):
    schema = {
        "type": "object",
        "properties": {"n": {"anyOf": [{"$ref": "#/$defs/n"}]}},
        "$defs": {"n": {"const": 2}},
    }
    server.plan(call("calculator", expression="1+1"), "It is two.", '{"n": 2}')
    assert LLMAgent(**OLLAMA, tools=["calculator"], output_format=schema).run("q").value == {"n": 2}
    assert [("format" in seen.body, bool(seen.tools)) for seen in server.requests] == [
        (False, True),
        (False, True),
        (True, False),
    ]
    assert server.requests[2].body["format"]["properties"] == {"n": {"anyOf": [{"const": 2}]}}


def test_a_server_that_cuts_the_prompt_is_found_out(server):
    server.plan(Say("A confident guess.", usage=(2050, 5)))
    assert (
        LLMAgent(**settings_for("openai_chat")).run("word " * 7000).stop_reason
        == "context_overflow"
    )


def test_a_responses_server_that_hides_a_cut_off_is_found_out(server):
    server.plan(Say("The refund is 1", usage=(20, 5)))
    step = LLMAgent(**settings_for("openai"), model_params={"max_tokens": 5})
    assert step.run("q").stop_reason == "truncated"


def test_a_model_without_encrypted_reasoning_still_works(server):
    refusal = Say(status=400, error="Encrypted content is not supported with this model.")
    server.respond = lambda seen: refusal if "include" in seen.body else "ok"
    assert list(LLMAgent(**settings_for("openai"))(["a", "b"])) == ["ok", "ok"]
    assert len(server.requests) == 3


def test_a_proxy_is_used_unless_excepted(server, configure):
    proxy = ModelServer()
    proxy.plan("through the proxy")
    server.plan("direct")
    configure(http_proxy=proxy.url)
    assert LLMAgent(**OLLAMA).run("q").value == "through the proxy"
    configure(no_proxy="127.0.0.1")
    assert LLMAgent(**OLLAMA).run("q").value == "direct"
    proxy.stop()


def test_certificates_are_checked_against_the_users_bundle(point_at, configure, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    secure = ModelServer(context)
    secure.plan("ok")
    point_at(secure.url)
    with pytest.raises(ProviderError, match="CERTIFICATE_VERIFY_FAILED"):
        LLMAgent(**OLLAMA).run("q")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    configure(SSL_CERT_FILE=str(tmp_path / "ca.pem"))
    assert LLMAgent(**OLLAMA).run("q").value == "ok"
    secure.stop()


@pytest.mark.parametrize("source", ["openai", "openai_chat"])
def test_a_server_that_cannot_constrain_output_is_asked_in_words(server, source):
    server.plan("Two.", Say(status=400, error="unknown field"), '{"n": 2}')
    step = LLMAgent(**settings_for(source), output_format={"type": "object"})
    assert step.run("q").value == {"n": 2}
    assert ["json_schema" in str(seen.body) for seen in server.requests] == [False, True, False]


def test_anthropic_thinking_that_lost_its_place_is_dropped(server):
    server.plan(Say(status=400, error="thinking block is bound to a different conversation"), "ok")
    assert LLMAgent(**settings_for("anthropic")).run("q").value == "ok"
    assert "drop_block" in str(server.requests[1].body["thinking"])


def test_the_reported_tokens_of_a_broken_reply_are_counted(server, quick_retries):
    server.plan(Say("cut", finish=None, usage=(100, 0)), Say("ok", usage=(100, 1)))
    assert LLMAgent(**settings_for("openai_chat")).run("q").input_tokens == 200

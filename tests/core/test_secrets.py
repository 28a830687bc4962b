"""Hiding credentials must not change data."""

import pytest
from model_server import Say, call
from support import reading

from talkpipe_agents import AgentError, LLMAgent
from talkpipe_agents.core import secrets

TOKEN = "ghp_Zx81kQ02mmPq77aaLL90"


@pytest.fixture(autouse=True)
def forgotten(monkeypatch):
    """What one test teaches the process must not reach the next."""
    monkeypatch.setattr(secrets, "_secrets", ())
    monkeypatch.setattr(secrets, "_hidden_in_data", ())


@pytest.fixture
def copy_note(server):
    """Has a model read a text and save what it saw. Gives what was saved, and the outcome."""

    def respond(seen):
        steps = [call("load"), call("save", text="".join(seen.results)), "".join(seen.results)]
        return steps[len(seen.results)]

    def run(text, **settings):
        saved = []

        def load():
            return text

        def save(text: str):
            saved.append(text)
            return "."

        step = LLMAgent("m", "openai_chat", tools=[reading(load), save], **settings)
        return saved, step.run("Copy it.")

    server.respond = respond
    return run


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_API_KEY", "anything"),
        ("OPENAI_API_KEY", "not-needed"),
        ("JIRA_ISSUE_KEY", "PLATFORM-10234"),
        ("PRIMARY_KEY", "customer_order_id"),
        ("TEAM_HOCKEY", "Toronto Maple Leafs"),
        ("DB_PASSWORD", "postgres"),
        ("NEXT_PAGE_TOKEN", "c2Vjb25kLXBhZ2U9MTIz"),
    ],
)
def test_ordinary_text_is_left_as_it_is(copy_note, configure, name, value):
    configure(**{name: value})
    text = f"Call us if {value} breaks"
    saved, first = copy_note(text, journal="run.db")
    assert saved == [text] and copy_note(text, journal="run.db")[1].value == first.value
    assert text in first.value


def test_a_write_that_holds_the_placeholder_is_refused(copy_note, configure):
    configure(GITHUB_TOKEN=TOKEN)
    saved, outcome = copy_note(f"token = {TOKEN}")
    read, write = outcome.tool_results
    assert (saved, read.text, outcome.writes) == ([], "token = [secret]", 0)
    assert "would overwrite it" in write.text


def test_even_a_plain_key_stays_out_of_our_errors(server, configure, caplog):
    configure(OPENAI_API_KEY="anything")
    server.respond = lambda seen: Say(status=401, error="Incorrect API key: anything")
    with pytest.raises(AgentError) as raised:
        LLMAgent("m", "openai_chat").run("q")
    assert "[secret]" in str(raised.value) and "anything" not in f"{raised.value}{caplog.text}"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("SHOP_TOKEN", "12345678901234567", "12345678901234567"),
        ("DATABASE_URL", "postgres://u:Zk39xQp17Lm@db/x", "Zk39xQp17Lm"),
    ],
)
def test_a_broken_tools_error_holds_no_credential(scripted_model, configure, name, value, secret):
    def connect():
        raise ConnectionError(f"Cannot use {value}")

    configure(**{name: value})
    scripted_model.call("connect").say("ok")
    error = LLMAgent(source="scripted", tools=[reading(connect)]).run("q").error
    assert "[secret]" in error and secret not in error

"""Which record is which, from one day's file to the next."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import format_1_steps
import pytest
from model_server import Say
from support import DATA, drain

from talkpipe_agents import ApprovalError, BadItemError, ItemError, LLMAgent, register_agent_tool
from talkpipe_agents.cli import main


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def agent(server, refunds):
    """Its model refunds the second word of a question that starts with "refund"."""

    def refund(order: str):
        refunds.append(order)
        return "refunded"

    def respond(seen):
        verb, *rest = seen.questions[0].split()
        if verb == "refund" and not seen.results:
            return Say(calls=[("refund", {"order": rest[0]} if rest else {})], delay=0.005)
        return f"{seen.body['model']}: {''.join(seen.results) or 'noted'}"

    register_agent_tool(refund)
    server.respond = respond
    usual = {"tools": ["refund"], "field": "body", "journal": "run.db"}
    return lambda model="m", **more: LLMAgent(model, "ollama", **{**usual, **more})


@pytest.fixture
def review(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(["review", "run.db", *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


def ticket(number, body):
    return {"id": number, "body": body}


@pytest.mark.parametrize("journal", [None, "run.db"])
def test_a_key_that_comes_twice_in_a_file_is_done_once(agent, refunds, journal):
    step = agent(key="id", concurrency=8, journal=journal)
    assert list(step([ticket(1, "refund a")] * 5)) == ["m: refunded"] * 5
    assert refunds == ["a"]


def test_the_same_key_and_content_give_the_recorded_outcome(agent, server, refunds):
    list(agent(key="id")([ticket(1, "refund a")]))
    again = [ticket(1, "refund a") | {"exported": "today"}, ticket("1", "refund a")]
    again += [ticket(1.0, "refund a"), ticket(" 1.0", "refund a")]
    assert list(agent(key="id")(again)) == ["m: refunded"] * 4
    assert (refunds, len(server.requests)) == (["a"], 2)


@pytest.mark.parametrize("key", [None, "id"])
def test_a_new_record_with_an_old_text_gets_its_own_write(agent, refunds, key):
    settings = {"key": key, "bind": {"refund.order": "order"}}
    list(agent(**settings)([ticket(1, "refund") | {"order": "a"}]))
    list(agent(**settings)([ticket(2, "refund") | {"order": "b"}]))
    assert refunds == ["a", "b"]


def test_with_no_key_a_new_record_with_an_old_text_is_never_taken_for_the_old(agent, refunds):
    list(agent()([ticket(1, "refund a")]))
    with pytest.raises(ApprovalError, match=r"as a repeat.*give the step a `key`"):
        list(agent()([ticket(2, "refund a")]))
    list(agent()([ticket(1, "refund a"), ticket(3, "refund a")]))
    assert refunds == ["a", "a"]


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("edited", ["refund 130.00 ", "refund 130.00 Any news?", "refund 130"])
def test_an_edited_record_waits_as_a_repeat(agent, refunds, review, key, edited):
    list(agent(key=key)([ticket(1, "refund 130.00")]))
    today = [ticket(1, edited), ticket(2, "refund b")]
    assert drain(agent(key=key)(today), ApprovalError)[0] == ["m: refunded"]
    review("--approve-all")
    (waiting,) = review("--json")
    assert (waiting["state"], waiting["key"]) == ("repeat", key and {"id": "1"})
    assert waiting["repeats"]["arguments"] == {"order": "130.00"}
    assert 'earlier call 1: refund {"order":"130.00"} gave refunded' in review()
    assert refunds == ["130.00", "b"]
    review("--approve", waiting["id"])
    assert list(agent(key=key)(today)) == ["m: refunded"] * 2 and len(refunds) == 3


def test_a_denied_repeat_shows_in_the_record(agent, refunds, review):
    step = {"key": "id", "set_as": "answer", "record_as": "run"}
    (first,) = agent(**step)([ticket(1, "refund a")])
    drain(agent(**step)([ticket(1, "refund a please")]), ApprovalError)
    review("--deny", 2)
    (second,) = agent(**step)([ticket(1, "refund a please")])
    assert [(row["run"]["writes"], row["run"]["denied"]) for row in (first, second)] == [
        (1, 0),
        (0, 1),
    ]
    assert refunds == ["a"]


def test_changed_content_that_never_wrote_is_simply_run_again(agent, refunds):
    list(agent(key="id")([ticket(1, "hello")]))
    assert list(agent(key="id")([ticket(1, "refund a")])) == ["m: refunded"]


def test_with_no_journal_a_changed_record_is_not_written_twice(agent, refunds):
    file = [ticket(1, "refund a"), ticket(1, "refund a now")]
    assert "same key" in str(drain(agent(key="id", journal=None)(file), ItemError)[1])
    assert refunds == ["a"]


@pytest.mark.parametrize("key", [None, "id"])
def test_after_a_change_records_that_wrote_keep_their_outcome(agent, refunds, key):
    file = [ticket(1, "refund a"), ticket(2, "hello")]
    list(agent("old", key=key)(file))
    answers = list(agent("new", key=key)([*file, ticket(3, "refund c")]))
    assert (answers, refunds) == (["old: refunded", "new: noted", "new: refunded"], ["a", "c"])


def test_a_key_can_be_added_or_changed_later(agent, server, refunds):
    file = [ticket(1, "refund a"), ticket(2, "refund a"), ticket(3, "hello")]
    for key in (None, "id", ["id", "body"], None):
        assert list(agent(key=key)(file)) == ["m: refunded", "m: refunded", "m: noted"]
    assert (refunds, len(server.requests)) == (["a", "a"], 5)


def test_a_key_can_be_added_to_a_format_1_journal(server):
    shutil.copy(DATA / "journal-format-1-mixed.db", "run.db")
    file = [ticket(number, body) for number, body in enumerate("aba")]
    for order in (file, file[::-1]):
        answers = list(format_1_steps.step("plain", field="body", key="id")(order))
        assert answers == ["a: refunded", "b: refunded", "a: refunded"]
    assert server.requests == []


@pytest.mark.parametrize("record", [{"body": "x"}, ticket(None, "x"), ticket(" ", "x")])
def test_a_record_with_no_key_is_a_bad_item(agent, record):
    with pytest.raises(BadItemError, match="id"):
        agent(key="id").run(record)


@pytest.mark.parametrize(
    "reach",
    [
        lambda name: {"root": name, "tools": ["read_file"]},
        lambda name: {"allow_hosts": [f"{name}.example"], "tools": ["fetch_url"]},
        lambda name: {"deps": name},
        lambda name: {"deps": SimpleNamespace(fingerprint=name)},
    ],
)
def test_another_folder_host_or_deps_is_another_question(agent, server, reach):
    for name in "aba":
        Path(name).mkdir(exist_ok=True)
        agent(**reach(name)).run(ticket(1, "hello"))
    assert len(server.requests) == 2


def test_an_approved_call_whose_record_is_gone_is_told_of(agent, refunds, review, caplog):
    settings = {"key": "id", "approve": "writes"}
    drain(agent(**settings)([ticket(1, "refund a")]), ApprovalError)
    review("--approve-all")
    list(agent(**settings)([ticket(2, "hello")]))
    assert "approved calls have not run" in caplog.text and refunds == []
    assert "is approved, but has not run" in review() and review("--json")[0]["passed_over"]


def test_review_takes_ranges_and_a_tool_and_takes_decisions_back(agent, refunds, review):
    file = [ticket(n, f"refund {n}") for n in range(1, 7)]
    step = {"key": "id", "approve": "writes"}
    drain(agent(**step)(file), ApprovalError)
    assert 'key {"id":"4"}' in review().replace("'", '"').replace(': "', ':"')
    assert review("--tool", "other", "--approve-all", "--json") == []
    assert "Calls of these tools do: refund" in review("--tool", "refnd")
    review("--approve", "1-4", "--deny", "5-6")
    review("--undo", "3-5")
    assert [call["id"] for call in review("--tool", "refund", "--json")] == [3, 4, 5]
    drain(agent(**step)(file), ApprovalError)
    assert refunds == ["1", "2"] and "No call with ID 1" in review("--undo", 1, status=1)


@pytest.mark.parametrize("key", ["", ', key="id"'])
def test_under_chatterlang_serve_a_journal_needs_a_key(agent, refunds, key):
    from fastapi.testclient import TestClient
    from talkpipe.app.chatterlang_serve import ChatterlangServer

    settings = 'source="ollama", model="m", field="body", tools=["refund"], journal="run.db"'
    script = f"| llmAgent[{settings}{key}]"
    if not key:
        with TestClient(ChatterlangServer(script_content=script).app) as client:
            assert "a journal needs `key`" in client.post("/process", json=ticket(1, "hi")).text
        return
    requests = [ticket(n % 8, f"refund {n % 8}") for n in range(32)]
    with TestClient(ChatterlangServer(script_content=script).app) as client:

        def post(request):
            return client.post("/process", json=request).json()["data"]["output"]

        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(post, requests)) == [["m: refunded"]] * 32
    assert sorted(refunds) == list("01234567")


def test_streams_at_once_share_a_journal_by_key(agent, refunds):
    step = agent(key="id")
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: list(step([ticket(n % 8, f"refund {n % 8}")])), range(32))
        assert list(answers) == [["m: refunded"]] * 32
    assert sorted(refunds) == list("01234567")


def test_the_report_has_an_item_that_a_later_version_finished(agent, server, capsys):
    respond = server.respond
    server.respond = lambda seen: Say(status=400) if seen.results else respond(seen)
    assert agent("old").run(ticket(1, "refund a")).failed
    server.respond = respond
    assert agent("new").run(ticket(1, "refund a")).value == "new: refunded"
    assert main(["report", "run.db", "--json"]) == 0
    (step,) = json.loads(capsys.readouterr().out)["steps"]
    assert (step["states"]["answered"], step["cost_usd"]) == (1, None)

"""Many items: order, failures, pacing and budgets."""

import itertools
import json
import os
import random
import threading

import pytest
import talkpipe
from model_server import Say, call
from support import drain
from talkpipe.util.config import get_config

from talkpipe_agents import BudgetError, ItemError, LLMAgent, ProviderError, SetupError

NUMBERS = [str(n) for n in range(200)]


@pytest.fixture(
    scope="module", params=["in process", pytest.param("on Ray", marks=pytest.mark.ray)]
)
def executor(request):
    """One cluster serves the whole module, so its workers are told of each server by the step."""
    if request.param == "in process":
        yield {}
        return
    from talkpipe_agents.batch.cluster.membership import cluster

    cluster.join("local").result()
    yield {"cluster": "local", "workers": 2}
    cluster.leave().result()


class Environment:
    """As `deps`, it sets this test's variables in the worker that unpickles it."""

    def __reduce__(self):
        prefixes = ("TALKPIPE_", "OPENAI_", "ANTHROPIC_")
        variables = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
        return adopt_variables, (variables,)


def adopt_variables(variables):
    os.environ.update(variables)
    get_config(reload=True, path="no-config.toml")


@pytest.fixture
def agent(server, quick_retries, executor):
    server.respond = lambda seen: seen.questions[0]
    return lambda model="m", source="ollama", **parameters: LLMAgent(
        model, source, deps=Environment(), **executor, **parameters
    )


@pytest.mark.parametrize("seed", range(2))
def test_output_keeps_input_order(agent, server, seed):
    chance = random.Random(seed)
    concurrency = chance.randint(2, 20)
    server.respond = lambda seen: Say(seen.questions[0], delay=chance.random() * 0.02)
    assert list(agent(concurrency=concurrency)(NUMBERS)) == NUMBERS
    assert 1 < server.most_in_flight <= concurrency


def test_one_slow_item_idles_no_slot_and_the_buffer_is_bounded(agent, server):
    pulled = []

    def respond(seen):
        if seen.questions == ["0"] and len(server.requests) < 200 and len(pulled) < 64:
            return Say(status=500, headers={"Retry-After": "0.05"})
        return seen.questions[0]

    server.respond = respond
    outputs = agent(concurrency=4, retries=500)(
        pulled.append(n) or str(n) for n in itertools.count()
    )
    assert next(outputs) == "0"
    assert len(pulled) == 64
    outputs.close()


def test_nothing_is_read_ahead_of_a_single_slot(agent):
    items = iter(NUMBERS)
    outputs = agent()(items)
    assert (next(outputs), next(items), next(outputs)) == ("0", "1", "2")
    outputs.close()


def test_closing_the_stream_stops_the_work(agent, server):
    server.respond = lambda seen: Say("ok", delay=0 if seen.questions == ["0"] else 600)
    outputs = agent(concurrency=8)(map(str, itertools.count()))
    assert next(outputs) == "ok"
    outputs.close()
    assert agent().run("0").value == "ok"
    assert len(server.requests) <= 10


def test_sync_tools_scale_with_concurrency(server):
    everyone = threading.Barrier(100)

    def meet():
        return everyone.wait(30) >= 0

    server.respond = lambda seen: seen.results[0] if seen.results else call("meet")
    assert (
        list(LLMAgent("m", "ollama", tools=[meet], concurrency=100)(NUMBERS[:100]))
        == ["true"] * 100
    )


def fail_on(*questions):
    return lambda seen: (
        Say(status=400) if seen.questions[0] in questions else Say(seen.questions[0], delay=0.01)
    )


def test_raise_yields_every_earlier_item_first(agent, server):
    server.respond = fail_on("10")
    yielded, error = drain(agent(concurrency=8, name="triage")(NUMBERS), ItemError)
    assert yielded == NUMBERS[:10]
    assert str(error).startswith("Item 11 of 'triage' failed (bad_request)")
    assert len(server.requests) < 200


def test_an_upstream_error_loses_no_earlier_item(agent):
    def upstream():
        yield from NUMBERS[:5]
        raise OSError("disk")

    assert drain(agent(concurrency=8)(upstream()), OSError)[0] == NUMBERS[:5]


def test_skip_and_keep(agent, server, caplog):
    server.respond = fail_on("b")
    items = [{"q": "a"}, {"q": "b"}, {}, {"q": "d"}]
    assert list(agent(field="q", on_error="skip", concurrency=2)(items)) == ["a", "d"]
    assert "4 items" in caplog.messages[-1] and "2 failed" in caplog.messages[-1]
    kept = agent(field="q", set_as="a", record_as="run", on_error="keep")(items)
    assert [(item["a"], item["run"]["stop_reason"]) for item in kept] == [
        ("a", "end_turn"), (None, "bad_request"), (None, "bad_item"), ("d", "end_turn"),
    ]  # fmt: skip


def test_a_provider_that_fails_every_item_stops_the_run(agent, server):
    server.respond = fail_on(*NUMBERS)
    assert "20 items in a row" in str(drain(agent(on_error="skip")(NUMBERS), ProviderError)[1])


def test_on_limit_fail(agent, server):
    server.respond = lambda seen: call("think", thought="x")
    _, error = drain(agent(tools=["think"], max_turns=2, on_limit="fail")(["a"]), ItemError)
    assert error.outcome.stop_reason == "limit_turns"


def think_once(usage):
    def respond(seen):
        calls = [] if seen.results else [("think", {"thought": "x"})]
        return Say(seen.questions[0], calls, usage=usage, delay=0.01)

    return respond


@pytest.mark.parametrize("budget", [2_500, 301_000])
def test_a_run_stops_within_one_call_of_its_token_budget(agent, server, budget):
    server.respond = think_once((700, 300))
    step = agent(tools=["think"], concurrency=64, budget_tokens=budget, on_error="skip")
    yielded, error = drain(step(map(str, itertools.count())), BudgetError)
    assert len(server.requests) == budget // 1000
    assert yielded == NUMBERS[: budget // 2000]
    assert f"budget_tokens={budget}" in str(error)


def test_a_dollar_budget_with_published_prices(agent, server):
    server.respond = think_once((10_000, 1_000))  # $0.0021 a call
    step = agent("gpt-4o-mini", "openai_chat", tools=["think"], concurrency=64, budget_usd=0.1)
    assert drain(step(NUMBERS), BudgetError)[0] == NUMBERS[:23]
    assert len(server.requests) == 47
    assert step.last_result.cost_usd == pytest.approx(0.0042)


def test_own_prices_and_no_price(agent):
    assert agent(prices='{"input": 1000, "output": 2000}').run("q").cost_usd == pytest.approx(0.04)
    assert agent().run("q").cost_usd is None
    with pytest.raises(SetupError, match="none is known for model 'm'"):
        agent(source="openai", budget_usd=1)


def test_single_runs_share_the_budget(agent):
    step = agent(budget_tokens=70)
    assert [step.run("q").value, step.run("q").value] == ["q", "q"]
    with pytest.raises(BudgetError):
        step.run("q")


def test_progress_as_messages_and_as_a_bar(agent, server, capsys):
    server.respond = fail_on("1")
    messages = []
    list(
        agent(progress=messages.append, on_error="skip", prices={"input": 50, "output": 100})(
            NUMBERS[:4]
        )
    )
    assert "1/4" in messages[0] and all("\n" not in message for message in messages)
    assert messages[-1].endswith("1 failed, 0 capped, 90 tokens, $0.0060")
    list(agent(progress=True)(["a", "b"]))
    shown = capsys.readouterr()
    assert shown.out == "" and "2/2" in shown.err and "2 items in" in shown.err


def test_a_csv_file_to_json_lines(server, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("ticket,body\n1,Help\n2,Thanks\n")
    (tmp_path / "shapes.py").write_text(
        "import pydantic\nclass Triage(pydantic.BaseModel):\n    urgent: bool\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    server.respond = lambda seen: '{"urgent": true}'
    step = 'llmAgent[source="ollama", model="m", set_as="triage", output_format="shapes:Triage"'
    lines = talkpipe.compile(f'INPUT FROM "t.csv" | readcsv | {step}, field="body"] | dumpsJsonl')()
    assert [(row["body"], row["triage"]) for row in map(json.loads, lines)] == [
        ("Help", {"urgent": True}), ("Thanks", {"urgent": True}),
    ]  # fmt: skip


@pytest.mark.parametrize(
    "columns", ["a,b", "id,b", "id,title", "source,content", "id,title,source"]
)
def test_a_rows_prompt_is_its_own_columns(server, tmp_path, columns):
    server.respond = lambda seen: seen.questions[0]
    names = columns.split(",")
    (tmp_path / "t.csv").write_text(f"{columns}\n{','.join(name.upper() for name in names)}\n")
    (prompt,) = LLMAgent("m", "ollama")(talkpipe.compile('INPUT FROM "t.csv" | readcsv')())
    assert json.loads(prompt) == {name: name.upper() for name in names}


def test_after_a_429_no_item_sends_until_the_pause_is_over(agent, server):
    """Item "0" is told to wait. Had "2" not waited too, it would find `paused` still set."""
    paused = threading.Event()

    def respond(seen):
        if len(server.requests) > 2:
            return "early" if paused.is_set() else "ok"
        if seen.questions == ["0"]:
            paused.set()
            threading.Timer(0.6, paused.clear).start()
            return Say(status=429, headers={"Retry-After": "1.2"})
        return Say("ok", delay=0.3)

    server.respond = respond
    assert list(agent(concurrency=2)(NUMBERS[:4])) == ["ok"] * 4

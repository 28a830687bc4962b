"""Items and tool results as data libraries and spreadsheets make them."""

import email
import json
import sqlite3

import numpy as np
import pandas as pd
import pytest
import talkpipe
from pydantic import BaseModel

from talkpipe_agents import BadItemError, LLMAgent, SetupError

LONG = "word " * 40 + "DO NOT REFUND"
STEP = 'llmAgent[source="ollama", model="m"'


class Mood(BaseModel):
    calm: bool


class Order:
    def __init__(self):
        self.number, self._client = 7, object()


@pytest.fixture
def echo(server):
    server.respond = lambda seen: seen.questions[0]
    return lambda **more: LLMAgent("m", "ollama", **more)


def database_rows(columns="? AS name"):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    rows = connection.execute(f"SELECT {columns}", [LONG]).fetchall()
    connection.close()
    return rows


@pytest.mark.parametrize("row", [pd.Series({"name": LONG}, name=0), *database_rows()])
def test_a_row_with_keys_is_a_record(echo, row):
    assert list(echo(field="name", set_as="reply")([row])) == [{"name": LONG, "reply": LONG}]
    assert json.loads(echo().run(row).value) == {"name": LONG}


@pytest.mark.parametrize("missing", [pd.NA, pd.NaT, np.nan])
def test_a_missing_value_is_blank(echo, missing):
    with pytest.raises(BadItemError, match="blank"):
        echo(field="body").run({"body": missing})


@pytest.mark.parametrize(
    ("result", "sent"),
    [
        (pd.DataFrame({"n": range(70), "x": 0.5}), [{"n": n, "x": 0.5} for n in range(70)]),
        (pd.DataFrame({"a": [LONG, None]}, index=["p", "q"]).a, {"p": LONG, "q": None}),
        (pd.DataFrame({"t": [pd.NaT]}, index=["p"]), [{"index": "p", "t": None}]),
        (np.arange(2000), list(range(2000))),
        ({"n": np.int64(3), "ok": np.bool_(False)}, {"n": 3, "ok": False}),
        (database_rows(), [{"name": LONG}]),
        (Order(), {"number": 7}),
        (database_rows("? AS a, x'ff' AS a"), [[["a", LONG], ["a", "\\xff"]]]),
        (pd.DataFrame({"sales": [1]}, index=[2020]), [{"index": 2020, "sales": 1}]),
        (np.array(["2024-01-02"], "datetime64[ns]"), ["2024-01-02T00:00:00.000000000"]),
        (email.message_from_string("To: a\n\nHello"), "To: a\n\nHello"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_reaches_the_model_whole(scripted_model, result, sent):
    def look():
        return result

    scripted_model.call("look").say("ok")
    LLMAgent(source="scripted", tools=[look]).run("q")
    assert json.loads(scripted_model.tool_results[0].text) == sent


def through(script):
    return list(talkpipe.compile(f'INPUT FROM "t.csv" | readcsv | {script}')())


@pytest.mark.parametrize("header", ["body,n", '"body","n"'])
def test_a_csv_file_as_excel_saves_it(echo, tmp_path, header):
    (tmp_path / "t.csv").write_text(f"{header}\r\nHelp,1\r\n", encoding="utf-8-sig")
    (row,) = through(f'{STEP}, field="body", set_as="reply"]')
    assert (row["body"], row["reply"]) == ("Help", "Help")
    assert through(f"{STEP}]") == ['{"body":"Help","n":"1"}']


def test_a_line_number_does_not_pass_for_a_missing_column(echo, tmp_path):
    (tmp_path / "t.csv").write_text("body\nHelp\n")
    with pytest.raises(BadItemError, match="no field 'id'"):
        through(f'{STEP}, field="id"]')


def test_a_row_is_still_a_row_after_a_first_step(server, tmp_path):
    (tmp_path / "t.csv").write_text("body\nHelp\n")
    server.plan("Short.", '{"calm": true}')
    second = f'{STEP}, set_as="mood", output_format="test_fields:Mood"]'
    (line,) = through(f'{STEP}, set_as="summary"] | {second} | dumpsJsonl')
    assert json.loads(line)["mood"] == {"calm": True}
    assert server.requests[1].questions == ['{"body":"Help","summary":"Short."}']


def test_bound_cells_are_read_as_the_tools_types(scripted_model):
    def look(number: int, open_only: bool):
        return [number, open_only]

    agent = LLMAgent(
        source="scripted", tools=[look], bind={"look.number": "n", "look.open_only": "open"}
    )
    scripted_model.call("look").say("ok")
    assert agent.run({"n": "007", "open": "TRUE"}).tool_results[0].text == "[7,true]"
    with pytest.raises(BadItemError, match=r"'seven' for 'look\.number'"):
        agent.run({"n": "seven", "open": "no"})


def test_a_key_to_data_is_no_secret(scripted_model, monkeypatch):
    def table():
        return "customer_orders"

    monkeypatch.setenv("CACHE_KEY", "customer_orders")
    scripted_model.call("table").say("ok")
    outcome = LLMAgent(source="scripted", tools=[table]).run("q")
    assert outcome.tool_results[0].text == "customer_orders"


def test_a_listener_that_would_never_run_is_refused(echo):
    async def listen(event): ...

    with pytest.raises(SetupError, match=r"on_event.*plain function"):
        echo(on_event=listen)

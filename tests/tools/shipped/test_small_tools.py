import asyncio
import datetime
import io
import json
import random
import subprocess
import sys

import pytest

from talkpipe_agents import LLMAgent, ToolError, make_ask_user
from talkpipe_agents.tools.shipped import SHIPPED_NAMES, patterns, shipped_tool
from talkpipe_agents.tools.shipped.dates import days_between
from talkpipe_agents.tools.tool import ToolScope


def test_every_tool_describes_itself_and_only_write_file_writes():
    for name in SHIPPED_NAMES:
        tool = shipped_tool(name)
        assert (tool.name, tool.read_only) == (name, name != "write_file")
        assert all(each["description"] for each in tool.schema["properties"].values())
        assert "scope" not in tool.schema["properties"]


def test_the_table_of_tools_imports_no_tool():
    code = "import sys, talkpipe_agents.tools.shipped; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "regex", "pydantic", "talkpipe"} & set(loaded)


@pytest.mark.parametrize(
    ("zone", "offset"),
    [("", "+00:00"), ("asia/tokyo", "+09:00"), ("Kolkata", "+05:30"), ("UTC-3", "-03:00")],
)
def test_current_time(answer, zone, offset):
    now = answer("current_time", timezone=zone)
    assert now.split()[0].endswith(offset)
    assert days_between(now, now) == 0


def test_an_unknown_timezone_gets_examples(refusal):
    assert "Europe/Paris" in refusal("current_time", timezone="Mars/Olympus")


def test_days_between(answer, refusal):
    assert answer("days_between", start="2024-02-01", end="March 1st, 2024") == "29"
    assert answer("days_between", start="tomorrow", end="25/12/2000").startswith("-")
    assert "2024-01-02 or 2024-02-01" in refusal("days_between", start="01/02/2024", end="today")
    assert "YYYY-MM-DD" in refusal("days_between", start="2023-02-29", end="today")


def test_a_date_is_read_rightly_or_called_ambiguous():
    rng = random.Random(5)
    forms = ["%Y/%m/%d", "%d %B %Y", "%A, %b %d, %Y", "%d.%m.%Y", "%m/%d/%Y", "%Y-%m-%dT23:00Z"]
    for _ in range(500):
        days, form = rng.randrange(40_000), rng.choice(forms)
        date = datetime.date(1950, 1, 1) + datetime.timedelta(days)
        if form in ("%d.%m.%Y", "%m/%d/%Y") and date.month != date.day <= 12:
            with pytest.raises(ToolError, match="could be"):
                days_between("1950-01-01", date.strftime(form))
        else:
            assert days_between("1950-01-01", date.strftime(form)) == days


@pytest.mark.parametrize(
    ("pattern", "found"),
    [(r"\d*", ["1", "22"]), (r"(\w)=", ["é", "b"]), (r"(\w)=(\d+)", [["é", "1"], ["b", "22"]])],
)
def test_regex_extract(answer, pattern, found):
    assert json.loads(answer("regex_extract", pattern=pattern, text="é=1 b=22")) == found


def test_regex_extract_says_what_it_left_out(answer, refusal):
    assert answer("regex_extract", pattern="z", text="a") == "No matches."
    assert "Only the first 500" in answer("regex_extract", pattern="a", text="a" * 501)
    assert "not a valid" in refusal("regex_extract", pattern="[", text="a")


@pytest.mark.parametrize("pattern", ["(a|aa)+$", "((a{9999}){9999}){9999}", "(?R)"])
def test_costly_patterns_are_stopped(refusal, monkeypatch, pattern):
    monkeypatch.setattr(patterns, "MOST_SECONDS", 1)
    assert "too much" in refusal("regex_extract", pattern=pattern, text="a" * 80 + "b")


def test_the_notepad_belongs_to_one_item(scripted_model):
    scripted_model.call("save_note", note="a").call("save_note", note="b")
    scripted_model.call("update_note", number=2, note="word " * 50).call("delete_note", number=1)
    scripted_model.call("summarize_notes").call("delete_note", number=0).say("done")
    agent = LLMAgent(source="scripted", tools=["notepad"])
    agent.run("first")
    summary, mistake = scripted_model.tool_results[-2:]
    assert summary.text == "1 note(s):\n1. " + " ".join(["word"] * 12) + "…"
    assert "from 1 to 1" in mistake.text

    scripted_model.call("read_notes").call("save_note", note="c").call("clear_notes")
    scripted_model.call("read_notes").say("done")
    agent.run("second")
    before, _, _, after = scripted_model.tool_results[-4:]
    assert before.text == after.text == "The notepad is empty."


def test_the_notepad_is_bounded(root, refusal):
    assert "2000 characters" in refusal("save_note", note="x" * 2001)
    full = ToolScope(root, notes=["x"] * 100)
    with pytest.raises(ToolError, match="full"):
        asyncio.run(shipped_tool("save_note").run({"note": "x"}, full))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_ask_user_keeps_the_question_as_text(answer, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", Terminal("blue\n"))
    assert answer("ask_user", question="Colour?\x1b[2J\nApprove?") == "blue"
    shown = capsys.readouterr()
    assert "Colour?\\x1b[2J Approve?" in shown.err
    assert not shown.out
    assert "Nobody" in answer("ask_user", question="And now that input has ended?")


def test_ask_user_does_not_read_piped_input(answer, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("the pipeline's data\n"))
    assert "Nobody" in answer("ask_user", question="Colour?")
    assert sys.stdin.tell() == 0


def test_make_ask_user_takes_a_plain_function(scripted_model):
    scripted_model.call("ask_user", question="colour?").say("done")
    LLMAgent(source="scripted", tools=[make_ask_user(str.upper)]).run("question")
    assert scripted_model.tool_results[0].text == "COLOUR?"


def test_make_ask_user_asks_one_question_at_a_time(root):
    steps = []

    async def ask(question):
        steps.append(question)
        await asyncio.sleep(0)
        steps.append(question)

    async def ask_all():
        tool = make_ask_user(ask)
        await asyncio.gather(*(tool.run({"question": q}, ToolScope(root)) for q in "abc"))

    asyncio.run(ask_all())
    assert "".join(steps) == "aabbcc"


def test_regex_extract_keeps_a_match_whose_group_is_empty(answer):
    assert answer("regex_extract", pattern=r"\d+(\.\d+)?", text="3 and 4.5") == '["",".5"]'

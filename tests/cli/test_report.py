"""`talkpipe-agents report`, on journals that real runs wrote, and its page in a real browser."""

import asyncio
import contextlib
import json
import shutil
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import DATA

from talkpipe_agents import AgentError, ItemError, LLMAgent, ToolError
from talkpipe_agents.cli import main
from talkpipe_agents.cli.report import histogram, wording

PRICES = {"input": 3, "output": 15}
MARKUP = "</script><!--<script><b id=leak>$data ${style} \u2028</b>\x1b[2J"
QUIET_CHROMIUM = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def look_up(order: int) -> str:
    """Find an order."""
    if order == 404:
        raise ToolError("No such order.")
    return f"Order {order} left the depot."


def refund(order: int) -> str:
    """Refund an order."""
    return "Refunded."


def echo(text: str) -> str:
    """Say it back."""
    return text


def run(prompts, **settings):
    settings = {"name": "support", "prices": PRICES, "on_error": "skip", **settings}
    return list(LLMAgent(source="scripted", journal="run.db", **settings)(prompts))


@pytest.fixture
def mixed(scripted_model):
    """Two answers, a cap, a failure and an item that waits."""
    scripted_model.when("Where").call("look_up", order=2**60 + 1).say("On its way.")
    scripted_model.when("Lost").call("look_up", order=404).say("I cannot find it. " * 40)
    scripted_model.when("Loop").call("look_up", order=1).call("look_up", order=2)
    scripted_model.when("Silent").say("").say("")
    scripted_model.when("Money").call("refund", order=7)
    prompts = ["Where is it?", "Lost parcel", "Loop", "Silent", "Money back"]
    with pytest.raises(AgentError, match="wait"):
        run(prompts, tools=[look_up, refund], approve=["refund"], max_turns=2)


@pytest.fixture
def report(capsys):
    def printed(*arguments, status=0):
        capsys.readouterr()
        assert main(["report", "run.db", *arguments]) == status
        return capsys.readouterr()[status]

    return printed


def steps_in(report):
    return json.loads(report("--json"))["steps"]


def test_json_adds_the_run_up(mixed, report):
    (step,) = steps_in(report)

    assert (step["name"], step["source"], step["items"]) == ("support", "scripted", 5)
    assert step["states"] == {"answered": 2, "capped": 1, "failed": 1, "waiting": 1, "started": 0}
    assert step["stop_reasons"]["limit_turns"] == 1
    assert (step["model_calls"], step["tool_calls"]) == (9, 5)
    assert step["cost_usd"] > step["item_cost_usd"]["max"] > step["item_cost_usd"]["median"] > 0
    assert [(t["name"], t["calls"], t["errors"], t["waiting"]) for t in step["tools"]] == [
        ("look_up", 4, 1, 0),
        ("refund", 1, 0, 1),
    ]
    assert [failure["item"] for failure in step["failures"]] == [4]


def test_text_names_totals_failures_and_what_waits(mixed, report):
    text = report()

    assert wording.dollars(steps_in(report)[0]["cost_usd"]) in text
    assert "capped: limit_turns" in text
    assert "Item 4 failed (" in text
    assert "1 call waiting for approval" in text


def test_text_shows_a_few_failures_and_json_all(scripted_model, report):
    for _ in range(10):
        scripted_model.say("")
    with pytest.raises(ItemError, match="All 5 items failed"):
        run(["Silent"] * 5, max_turns=2)

    assert report().count(" failed (") == 3
    assert "and 2 more" in report()
    assert len(steps_in(report)[0]["failures"]) == 5


def test_an_unknown_cost_is_not_zero(scripted_model, report):
    scripted_model.say("One.").say("Two.")
    run(["First"], prices=None)
    assert steps_in(report)[0]["cost_usd"] is None
    assert "unknown" in report()
    assert "$" not in report()

    run(["First", "Second"])
    (step,) = steps_in(report)
    assert step["cost_usd"] is None
    assert f"unknown (at least {wording.dollars(step['known_cost_usd'])})" in report()


def test_each_step_shows_the_version_opened_last(scripted_model, report):
    scripted_model.say("A").say("B").say("C").say("D")
    run(["One"], system_prompt="Old")
    run(["One", "Two"], system_prompt="New")
    run(["One"], name="other")
    other, new = steps_in(report)
    assert (other["older_versions"]["count"], new["items"]) == (0, 2)
    assert "1 older version of this step" in report()

    run(["One"], system_prompt="Old")
    old = steps_in(report)[1]
    assert old["items"] == 1
    assert old["older_versions"]["cost_usd"] == new["cost_usd"]
    assert new["older_versions"]["tokens"] == old["tokens"]


def test_it_reads_a_run_in_progress(scripted_model, command):
    seen = []

    def peek() -> str:
        """Report on this very run."""
        seen.append(command("talkpipe-agents", "report", "run.db", "--json", "-o", "page.html"))
        return "Seen."

    scripted_model.say("First.").call("peek").say("Second.")
    assert run(["One", "Two"], tools=[peek]) == ["First.", "Second."]
    states = json.loads(seen[0].stdout)["steps"][0]["states"]
    assert (states["answered"], states["started"]) == (1, 1)


def test_a_write_that_timed_out_is_in_doubt(scripted_model, report, clock):
    async def stall() -> str:
        """Never finish."""
        clock.advance(61)
        await asyncio.Event().wait()

    scripted_model.call("stall")
    with contextlib.suppress(AgentError):
        run(["One"], tools=[stall])

    assert "1 call in doubt" in report("-o", "page.html")
    assert steps_in(report)[0]["tools"][0]["writes"] == 1


def test_it_changes_nothing_and_its_page_is_private(mixed, report, tmp_path):
    page = tmp_path / "page.html"
    page.write_text("An earlier page.")
    page.chmod(0o644)
    before = Path("run.db").read_bytes(), set(tmp_path.iterdir())

    report("-o", "page.html")

    assert (Path("run.db").read_bytes(), set(tmp_path.iterdir())) == before
    assert stat.S_IMODE(page.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("output", "problem"),
    [
        ("run.db", "belongs to a journal"),
        ("run.db-wal", "belongs to a journal"),
        ("link.html", "belongs to a journal"),
        ("memory.db", "chat memory"),
        (".", "not a regular file"),
        ("missing/page.html", "Cannot write the page"),
    ],
)
def test_a_bad_output_is_refused(output, problem, mixed, report):
    Path("link.html").symlink_to("run.db")
    shutil.copy(DATA / "memory-format-1.db", "memory.db")

    assert problem in report("-o", output, status=1)
    assert steps_in(report)[0]["items"] == 5


def test_a_missing_or_foreign_file_is_refused(report):
    assert "There is no journal" in report(status=1)
    Path("run.db").write_text("Not a database, but long enough to be taken for one. " * 5)
    assert "not a talkpipe-agents journal" in report("-o", "page.html", status=1)
    assert not Path("page.html").exists()


def test_control_codes_do_not_reach_the_terminal(scripted_model, report):
    scripted_model.say("Fine.")
    run(["One"], model=MARKUP)
    assert all(line.isprintable() for line in report().split("\n"))


def test_it_loads_neither_strands_nor_talkpipe(mixed):
    code = (
        "import sys; from talkpipe_agents.cli import main; "
        "assert main(['report', 'run.db', '-o', 'page.html']) == 0; "
        "assert not {'strands', 'talkpipe'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("amount", "shown"),
    [
        (0, "$0.00"),
        (0.5, "$0.50"),
        (0.99999, "$1.00"),
        (1.234e-6, "$0.00000123"),
        (1e3, "$1,000.00"),
    ],
)
def test_dollars(amount, shown):
    assert wording.dollars(amount) == shown


@pytest.mark.parametrize("values", [[0.0], [0.3] * 3, [0.0] * 200 + [5.0], [0.1] * 200 + [1e6]])
def test_a_histogram_counts_every_item_in_a_few_bars(values):
    bars = histogram.bars(values, wording.duration)
    assert sum(bar["count"] for bar in bars) == len(values)
    assert len(bars) < 30


@pytest.fixture
def open_page(report, tmp_path):
    """Opens the journal's page, and fails the test on any script error, CSP report or request."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    path = tmp_path / "page.html"
    problems = []

    with contextlib.ExitStack() as running:

        def opened(**options):
            report("-o", str(path))
            # Started after the run, because Playwright keeps an event loop on this thread.
            playwright = running.enter_context(sync_playwright())
            browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)
            running.callback(browser.close)
            page = browser.new_page(**options)
            page.on("pageerror", lambda error: problems.append(error))
            page.on("console", lambda message: problems.append(message.text))
            page.on("request", lambda sent: sent.url == path.as_uri() or problems.append(sent.url))
            page.goto(path.as_uri())
            return page

        yield opened
    assert problems == []


def listed(page):
    return page.locator(".position").all_inner_texts()


@pytest.mark.browser
def test_the_page_shows_charts_and_opens_items_from_the_keyboard(mixed, open_page):
    page = open_page()
    expect(page.get_by_role("img")).to_have_count(2)
    expect(page.locator("#tools tbody tr").first).to_contain_text("look_up")

    page.keyboard.press("/")
    page.keyboard.type("DEPOT where")
    assert listed(page) == ["#1"]
    for _ in range(6):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    expect(page.locator(".transcript pre")).to_have_text(
        [
            "Where is it?",
            f'{{"order":{2**60 + 1}}}',
            f"Order {2**60 + 1} left the depot.",
            "On its way.",
        ]
    )


@pytest.mark.browser
def test_the_list_filters_and_sorts(mixed, open_page):
    page = open_page()
    page.locator("#order").select_option("Costliest first")
    assert listed(page)[0] == "#2"
    page.get_by_role("button", name="capped: limit_turns").click()
    assert listed(page) == ["#3"]
    page.get_by_role("button", name="refund").click()
    assert listed(page) == ["#5"]
    page.locator("summary").click()
    expect(page.locator(".transcript")).to_contain_text("waiting for approval · review ID")
    page.locator("#search").fill("nowhere")
    expect(page.get_by_role("status")).to_have_text("No item matches.")


@pytest.mark.browser
def test_markup_stays_text(scripted_model, open_page):
    scripted_model.call("echo", text=MARKUP).say(f"{MARKUP}.")
    run([MARKUP], model=MARKUP, tools=[echo])
    page = open_page()
    page.locator("summary").click()

    expect(page.locator("pre")).to_have_count(4)
    prompt, arguments, result, answer = page.locator("pre").all_text_contents()
    assert [prompt, json.loads(arguments)["text"], result, answer[:-1]] == [MARKUP] * 4
    assert page.locator("#leak").count() == 0


@pytest.mark.browser
def test_the_page_switches_steps_and_shows_unknown_costs(scripted_model, open_page):
    scripted_model.say("Priced.").say("Unpriced.")
    run(["One"], name="draft")
    run(["Two"], name="polish", prices=None)
    page = open_page()
    expect(page.locator("#totals")).to_contain_text("$")

    page.locator("#step").select_option("polish")
    expect(page.locator("summary")).to_contain_text("Unpriced.")
    expect(page.locator("#cost")).to_contain_text("Unknown")
    expect(page.locator("main")).not_to_contain_text("$")


@pytest.mark.browser
def test_a_journal_with_no_step(scripted_model, report, open_page):
    scripted_model.say("Gone.")
    run(["One"])
    with contextlib.closing(sqlite3.connect("run.db")) as journal, journal:
        journal.execute("DELETE FROM steps")

    assert report() == wording.NO_STEPS + "\n"
    expect(open_page().locator("h1")).to_have_text(wording.NO_STEPS)


@pytest.mark.browser
def test_a_narrow_dark_page_does_not_scroll_sideways(mixed, open_page):
    page = open_page(viewport={"width": 320, "height": 640}, color_scheme="dark")
    page.locator("summary").nth(1).click()
    expect(page.locator(".transcript")).to_be_visible()
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 320


@pytest.mark.browser
def test_ten_thousand_items_are_paged_and_all_searched(scripted_model, open_page):
    for number in range(1, 10_001):
        scripted_model.when(f"Question {number}?").say(f"Answer {number}.")
    run((f"Question {number}?" for number in range(1, 10_001)), concurrency=32)
    page = open_page()

    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_have_text("51\u2013100 of 10,000")
    assert len(listed(page)) == 50
    for search, found in (("answer 9999.", "#9999"), ("#12", "#12")):
        page.locator("#search").fill(search)
        assert listed(page) == [found]

import asyncio
import sqlite3
import stat
import subprocess
import sys

import pytest
from model_server import Say, call
from support import DATA

from talkpipe_agents import AgentChat, AgentError, LLMAgent, SetupError

OLLAMA = {"source": "ollama", "model": "m"}


def recite(seen):
    return Say("+".join(seen.questions), delay=0.01)


def test_threads_are_separate_and_safe_at_once(server):
    server.respond = recite

    async def talk():
        async with AgentChat(**OLLAMA) as chat:
            return await asyncio.gather(
                *(chat.chat(q, thread_id=q[0]) for q in ("a1", "b1", "a2", "b2"))
            )

    assert asyncio.run(talk()) == ["a1", "b1", "a1+a2", "b1+b2"]


def test_memory_survives_a_kill(server, tmp_path):
    server.plan(call("save_note", note="tea"), "Noted.")
    program = (
        "import os; from talkpipe_agents import AgentChat; "
        "AgentChat('m', 'ollama', tools=['notepad'], memory='chats.db').ask('first', 't'); "
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    server.plan(call("read_notes"), "Tea.")
    with AgentChat(**OLLAMA, tools=["notepad"], memory="chats.db") as chat:
        assert (len(chat.history("t")), chat.messages) == (4, [])
        chat.ask("second", "t")
    assert server.requests[-1].questions == ["first", "second"]
    assert "tea" in server.requests[-1].results[-1]
    assert stat.S_IMODE((tmp_path / "chats.db").stat().st_mode) == 0o600


def test_two_chats_on_one_file_see_each_other(server):
    server.respond = recite
    with (
        AgentChat(**OLLAMA, memory="chats.db") as one,
        AgentChat(**OLLAMA, memory="chats.db") as two,
    ):
        assert [one.ask("a"), two.ask("b"), one.ask("c")] == ["a", "a+b", "a+b+c"]


def test_shed_exchanges_stay_in_the_file_but_are_not_sent_again(server):
    too_long = Say(status=400, error="maximum context length")
    server.respond = lambda seen: too_long if len(seen.questions) > 2 else recite(seen)
    with AgentChat(**OLLAMA, memory="chats.db") as chat:
        assert [chat.ask(q) for q in "abc"][-1] == "b+c"
    server.respond = recite
    with AgentChat(**OLLAMA, memory="chats.db") as chat:
        assert chat.ask("d") == "b+c+d"
    assert sqlite3.connect("chats.db").execute("SELECT count(*) FROM exchanges").fetchone() == (4,)


def test_memory_of_format_1_still_opens(server, tmp_path):
    (tmp_path / "old.db").write_bytes((DATA / "memory-format-1.db").read_bytes())
    server.respond = recite
    with AgentChat(**OLLAMA, memory="old.db") as chat:
        assert chat.ask("And now?", "kept") == "What is 6 * 7?+And now?"
    assert server.requests[0].results == ["42"]


def test_a_file_that_is_not_ours_is_left_alone(server, tmp_path):
    (tmp_path / "notes.txt").write_text("my notes " * 50)
    sqlite3.connect("other.db").execute("CREATE TABLE t (x)")
    for name in ("notes.txt", "other.db"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(SetupError, match="is not a talkpipe-agents chat memory"):
            AgentChat(**OLLAMA, memory=name).ask("q")
        assert (tmp_path / name).read_bytes() == before
    assert server.requests == []


def test_file_tools_leave_the_memory_out(server):
    server.plan(call("list_files"), "ok")
    with AgentChat(**OLLAMA, tools=["files"], memory="chats.db") as chat:
        chat.ask("q")
    assert "chats.db" not in server.requests[1].results[0]


def test_a_provider_failure_raises_and_leaves_the_thread_as_it_was(server):
    server.plan("ok", call("save_note", note="lost"), Say(status=400), call("read_notes"), "ok")
    with AgentChat(**OLLAMA, tools=["notepad"], memory="chats.db") as chat:
        chat.ask("a")
        with pytest.raises(AgentError, match="bad_request"):
            chat.ask("b")
        chat.ask("c")
    assert server.requests[-1].questions == ["a", "c"]
    assert "lost" not in server.requests[-1].results[0]


def test_stream_gives_typed_events_and_on_event_the_same(wire, server):
    heard = []
    server.plan(call("calculator", expression="6*7"), "<think>Easy.</think> It is 42.")
    chat = AgentChat(**wire, tools=["calculator"], max_tools_per_search=1, on_event=heard.append)

    async def listen():
        return [event async for event in chat.stream("calculator, please")]

    events = asyncio.run(listen())
    assert events == heard
    kinds = [event.kind for event in events if event.kind not in ("text", "model_reply")]
    assert kinds == ["tools_found", "tool_call", "tool_result", "reasoning", "outcome"]
    pieces = [event.text for event in events if event.kind == "text"]
    assert len(pieces) > 1 and "".join(pieces) == events[-1].text == "It is 42."


def test_leaving_a_stream_early_cancels_the_turn(server):
    server.plan(Say("abc" * 1000, pace=0.05), "ok")
    chat = AgentChat(**OLLAMA)

    async def leave():
        events = chat.stream("a")
        await anext(events)
        await events.aclose()
        return await chat.chat("b")

    assert asyncio.run(leave()) == "ok"
    assert server.requests[1].questions == ["b"]


def test_a_faulty_listener_costs_no_item(server, caplog):
    server.plan("ok")
    assert LLMAgent(**OLLAMA, on_event=lambda event: 1 / 0).run("q").value == "ok"
    assert "ZeroDivisionError" in caplog.text


def test_opentelemetry_traces_keep_working(server):
    server.plan(call("calculator", expression="1"), "ok")
    program = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
provider, spans = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(export.SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
from talkpipe_agents import LLMAgent
with trace.get_tracer("app").start_as_current_span("app"):
    list(LLMAgent("m", "ollama", name="sums", tools=["calculator"])(["q"]))
done = spans.get_finished_spans()
print([s.name for s in done if "cycle" not in s.name], len({s.context.trace_id for s in done}))
"""
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert shown == "['chat', 'execute_tool calculator', 'chat', 'invoke_agent sums', 'app'] 1\n"

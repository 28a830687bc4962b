"""Each feature that has a target of its own, and each interface at two sizes."""

import itertools
import os
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import task
from benchmarks.processes import call_in_fresh_process
from benchmarks.server import ModelServer
from benchmarks.workloads import PROTOCOLS, WORKLOADS, Workload

_INSTANT = WORKLOADS["instant"]
_ONE_CALL = replace(_INSTANT, turns=1)
_MODEL = {"source": "openai_chat", "model": PROTOCOLS["openai_chat"].model}


def solo(workload: Workload) -> Callable:
    """Makes a function that returns rows into a workload, with its own process and server."""

    def register(measure: Callable) -> Callable:
        def run(options: Namespace) -> Iterator[dict]:
            with ModelServer(workload) as server:
                python, target = [*options.under, sys.executable], f"{__name__}:{measure.__name__}"
                environment = server.client_environment()
                yield {
                    "rows": call_in_fresh_process(python, target, environment, items=options.items)
                }

        measure.run = run
        return measure

    return register


def _agent(workload: Workload, **parameters):
    from talkpipe_agents import LLMAgent

    settings = {"tools": task.TOOLS[:1], "concurrency": workload.in_flight, "progress": False}
    return LLMAgent(**_MODEL | settings | parameters)


def _rate(answers_for: Callable, workload: Workload, items: int, warm_up: int = 0) -> dict:
    """Of one checked stream, less `warm_up` items at each end, where it fills and drains."""
    batch = task.Batch(workload)
    began, cpu = time.perf_counter(), time.process_time()
    for position, answer in enumerate(answers_for(batch.prompts(range(warm_up + items + warm_up)))):
        batch.check(position, answer)
        if position + 1 == warm_up:
            began, cpu = time.perf_counter(), time.process_time()
        if position + 1 == warm_up + items:
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    batch.finish()
    return {
        "items": items,
        "items_per_second": items / seconds,
        "cpu_ms_per_item": 1000 * cpu / items,
    }


@solo(WORKLOADS["throughput"])
def journal(items: int | None) -> list[dict]:
    """Taking turns, so that a drift of the machine's speed hits both alike."""
    work, rows = WORKLOADS["throughput"], []
    _rate(_agent(work), work, work.in_flight)
    for attempt, on in itertools.product(range(3), (False, True)):
        with tempfile.TemporaryDirectory(dir=Path.cwd() / "build") as folder:
            agent = _agent(work, journal=Path(folder, "run.db") if on else None)
            rows.append(
                {"journal": str(on), "run": attempt + 1, **_rate(agent, work, items or 4096)}
            )
    return rows


@solo(_ONE_CALL)
def resume(items: int | None) -> list[dict]:
    with tempfile.TemporaryDirectory(dir=Path.cwd() / "build") as folder:
        return [
            {
                "run": run,
                **_rate(
                    _agent(_ONE_CALL, journal=Path(folder, "run.db"), replay=run == "replay"),
                    _ONE_CALL,
                    items or 100_000,
                ),
            }
            for run in ("first", "resumed", "replay")
        ]


@solo(replace(WORKLOADS["throughput"], in_flight=1))
def team(items: int | None) -> list[dict]:
    from talkpipe_agents import Team

    work, rows = replace(WORKLOADS["throughput"], in_flight=1), []
    for size in (1, 5):
        members = Team([_agent(work) for _ in range(size)])
        rate = _rate(lambda prompts, team=members: map(_agreed, team(prompts)), work, items or 5, 1)
        rows.append({"members": size, "seconds_per_item": 1 / rate["items_per_second"]})
    return rows


def _agreed(answers: dict) -> str:
    (answer,) = set(answers.values())
    return answer


def _busy_tool(seconds: float) -> Callable:
    def look_up_00(ticket: int) -> str:
        """Look up one fact about a support ticket."""
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            sum(range(2000))
        return task.TOOLS[0](ticket)

    return look_up_00


@solo(_INSTANT)
def ray(items: int | None) -> list[dict]:
    """With workers, the CPU figure is the driver's alone."""
    rows = []
    for tool_ms, workers, count in ((20, 0, 800), (20, 2, 1600), (0, 2, 5000)):
        cluster = {"cluster": "local", "workers": workers} if workers else {}
        agent = _agent(_INSTANT, tools=[_busy_tool(tool_ms / 1000)], **cluster)
        rows.append(
            {
                "tool_cpu_ms": tool_ms,
                "workers": workers,
                **_rate(agent, _INSTANT, items or count, 64),
            }
        )
    return rows


@solo(_INSTANT)
def interfaces(items: int | None) -> list[dict]:
    """Time per item should not grow with the number of items, or of tools that are searched."""
    import talkpipe

    from talkpipe_agents import AgentChat, Team, step

    def script(settings: str = "") -> Callable:
        model = ", ".join(f'{name}="{value}"' for name, value in _MODEL.items())
        tools = 'tools=["benchmarks.task:look_up_00"]'
        return talkpipe.compile(f"| llmAgent[{model}, {tools}, concurrency=32{settings}]")

    def chat(**settings) -> Callable:
        def answers(prompts):
            with AgentChat(**_MODEL, tools=task.TOOLS[:1], **settings) as talk:
                yield from (talk.ask(prompt, thread_id=f"{os.urandom(8)}") for prompt in prompts)

        return answers

    def search(prompts):
        return _agent(_INSTANT, tools=[task.TOOLS[0], *catalogue])(prompts)

    catalogue = [_filler(number) for number in range(1000)]
    single = _agent(_INSTANT)
    with tempfile.TemporaryDirectory(dir=Path.cwd() / "build") as folder:
        cases = {
            "Python": _agent(_INSTANT),
            "Python, one at a time": _agent(_INSTANT, concurrency=1),
            "Python, run()": lambda prompts: (single.run(prompt).value for prompt in prompts),
            "Python, streamed events": _agent(_INSTANT, on_event=lambda event: None),
            "Python, 1,000 tools": search,
            "Python, team of two": Team([_agent(_INSTANT), _agent(_INSTANT)], concurrency=32)
            | _agreed,
            "Python, forwarding": _agent(_INSTANT) >> step(len),
            "chatterlang": script(),
            "chatterlang, budget": script(", budget_usd=1000"),
            "chat": chat(),
            "chat, memory": chat(memory=Path(folder, "chats.db")),
        }
        rows = []
        for name, answers_for in cases.items():
            sizes = (items or 200, 10 * (items or 200))
            times = {
                f"ms_per_item_at_{size}": 1000
                / _rate(answers_for, _INSTANT, size, 64)["items_per_second"]
                for size in sizes
            }
            rows.append({"interface": name, **times})
    return rows


def _filler(number: int) -> Callable:
    def tool(order: int) -> str:
        return ""

    tool.__name__, tool.__doc__ = f"widget_{number}", f"Change a widget of kind{number}."
    return tool

import asyncio
import gc
import weakref

from model_server import call

from talkpipe_agents import LLMAgent


class Cycle:
    def __init__(self):
        self.itself = self


def test_a_busy_run_still_frees_garbage_and_gives_the_settings_back(server):
    usual, alive, counts, thresholds = gc.get_threshold(), weakref.WeakSet(), [], set()
    everyone = asyncio.Barrier(80)

    async def litter():
        await everyone.wait()
        alive.add(Cycle())
        counts.append(len(alive))
        thresholds.add(gc.get_threshold())

    server.respond = lambda seen: "ok" if seen.results else call("litter")
    assert len(list(LLMAgent("m", "ollama", tools=[litter], concurrency=80)(["q"] * 800))) == 800
    assert usual not in thresholds and max(counts) <= 480
    assert gc.get_threshold() == usual

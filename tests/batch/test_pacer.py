"""The pacer on a simulated clock, so that nothing here depends on real time."""

import asyncio
import itertools
import random
import selectors

import pytest

from talkpipe_agents.batch.pacer import Pacer


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Jumps to its next timer instead of waiting for it."""

    def __init__(self):
        loop = self
        self.now = 1000.0

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                loop.now += timeout or 0
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now


def start_times(pacer, count, seconds=lambda: 0.3, used=1000, pause_after=None):
    times = []

    async def request(number):
        charged = await pacer.wait(10)
        times.append(asyncio.get_running_loop().time() - 1000)
        await asyncio.sleep(seconds())
        pacer.settle(10, charged, used)
        if number == pause_after:
            pacer.pause(20)

    async def together():
        await asyncio.gather(*map(request, range(count)))

    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        runner.run(together())
    return times


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


@pytest.mark.parametrize("seed", range(10))
def test_requests_are_even_from_the_first(seed):
    chance = random.Random(seed)
    rate = chance.randint(30, 3000)
    times = start_times(Pacer(rate, 0), 50, chance.random)
    assert gaps(times) == pytest.approx([60 / rate] * 49, abs=0.006)


def test_tokens_are_paced_by_what_calls_really_use():
    assert gaps(start_times(Pacer(0, 60_000), 30)) == pytest.approx([1] * 29, abs=0.01)


def test_after_a_429_everyone_waits():
    assert max(gaps(start_times(Pacer(600, 0), 30, pause_after=2))) >= 20

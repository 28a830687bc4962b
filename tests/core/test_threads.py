import asyncio
import random
import threading

import pytest

from talkpipe_agents.core.loop import wait_for
from talkpipe_agents.core.threads import in_thread


@pytest.mark.parametrize("seed", range(10))
def test_no_job_waits_for_another_to_end(seed):
    """The blocking jobs can end only if all of them run at once."""
    chance = random.Random(seed)
    blocks = [chance.random() < 0.2 for _ in range(300)]
    everyone = threading.Barrier(sum(blocks))

    async def all_jobs():
        futures = []
        for number, blocking in enumerate(blocks):
            futures.append(in_thread(lambda n=number, b=blocking: (b and everyone.wait(30), n)[1]))
            if chance.random() < 0.3:
                await asyncio.sleep(0)
        return await asyncio.gather(*futures)

    assert wait_for(all_jobs()) == list(range(300))

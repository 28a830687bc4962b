import random

import pytest

from talkpipe_agents.providers.wire.deltas import add_delta, finished


@pytest.mark.parametrize("seed", range(20))
def test_a_message_cut_anywhere_comes_together_again(seed):
    chance = random.Random(seed)

    def pieces(text):
        cuts = sorted(chance.sample(range(len(text) + 1), chance.randint(0, 4)))
        return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]

    details = [
        {"type": kind, "index": 0, "format": "v1", "text": f"the {kind} part"}
        for kind in ("summary", "encrypted")
    ]
    deltas = [{"role": "assistant", "reasoning": p, "audio": None} for p in pieces("Let me see.")]
    deltas += [{"details": [{**d, "text": p}]} for d in details for p in pieces(d["text"])]
    whole = {}
    for delta in deltas:
        add_delta(whole, delta)
    assert finished(whole) == {"role": "assistant", "reasoning": "Let me see.", "details": details}

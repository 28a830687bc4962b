import random

import pytest

from talkpipe_agents.core.decoding import decode_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
SHORT = ["", "a", "é", "café", "€5", "£100\n", "25°C", "½ cup", "“hi”", "\x1b[31mred", "©®™§¶"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_short_texts_survive(encoding):
    for text in [*SHORT, "a stray \0 in a log", "<meta charset='cp1252'>é", "plain\n" * 5000 + "é"]:
        assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_random_unicode_survives(encoding):
    rng = random.Random(encoding)
    mark = "" if encoding == "utf-8" else "\ufeff"
    for _ in range(300):
        text = "".join(rng.choices("ab 1\néß€°日本я😀→", k=rng.randint(1, 12)))
        assert decode_text((mark + text).encode(encoding)) == text


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0\0\r", bytes(100), bytes(range(256))])
def test_binary_data_is_refused(data):
    with pytest.raises(ValueError, match="not text"):
        decode_text(data)

import selectors
import socket

import pytest

from talkpipe_agents.core.selector import DepthFirstSelector


@pytest.fixture
def readable():
    """A selector, and three sockets in it that have data."""
    pairs = [socket.socketpair() for _ in range(3)]
    with DepthFirstSelector() as selector:
        for ours, theirs in pairs:
            theirs.send(b"x")
            selector.register(ours, selectors.EVENT_READ)
        yield selector, [ours for ours, _ in pairs]
    for pair in pairs:
        for end in pair:
            end.close()


def next_socket(selector):
    ((key, _),) = selector.select(1)
    return key.fileobj


def test_each_ready_socket_has_its_turn_before_any_has_a_second(readable):
    selector, sockets = readable
    assert {next_socket(selector) for _ in sockets} == set(sockets)


def test_a_loop_that_is_always_busy_soon_reads_every_socket(readable):
    selector, sockets = readable
    served = [key.fileobj for _ in range(20) for key, _ in selector.select(0)]
    assert set(served) == set(sockets) and len(served) == len(sockets)


def test_a_socket_that_left_while_it_waited_is_not_served(readable):
    selector, sockets = readable
    first = next_socket(selector)
    for other in set(sockets) - {first}:
        selector.unregister(other)
    served = [key.fileobj for _ in range(3) for key, _ in selector.select(1)]
    assert set(served) == {first}

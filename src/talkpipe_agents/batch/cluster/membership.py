"""Starts or joins a Ray cluster, for as long as any run needs it."""

import atexit
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import ray
from ray._private import ray_constants, worker
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.loop import close_all
from talkpipe_agents.core.text import describe, one_line

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
# Under `uv run`, Ray would give workers a new environment that lacks the extras. It has read the
# variable for that on import, which may have been before us.
if "RAY_ENABLE_UV_RUN_RUNTIME_ENV" not in os.environ:
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False

_OBJECT_STORE_BYTES = 200 * 2**20


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Whoever reaches Ray's ports can run code, and on Linux it opens them to the network.

    It turns an address of 127.0.0.1 into the machine's own. Only this switch stops that, and Ray
    reads it once, on import, which may have been before us.
    """
    variable, was_on = ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, ray_constants.ENABLE_RAY_CLUSTER
    os.environ[variable], ray_constants.ENABLE_RAY_CLUSTER = "0", False
    try:
        yield
    finally:
        os.environ[variable], ray_constants.ENABLE_RAY_CLUSTER = str(int(was_on)), was_on


def _keep_exit_orderly() -> None:
    """A call into Ray while it shuts down aborts the process, with the user's output unwritten."""
    if sys.excepthook is worker.custom_excepthook:  # it would, on an uncaught Ctrl-C
        sys.excepthook = worker.normal_excepthook
    atexit.unregister(close_all)
    atexit.register(close_all)  # the last one registered runs first: before Ray's own


class _Cluster:
    """All on one lasting thread: Ray's processes end when the thread that started them does."""

    def __init__(self) -> None:
        self._requests: SimpleQueue[tuple[Callable[[], None], Future[None]]] = SimpleQueue()
        self._users = 0
        self._ours: str | None = None
        threading.Thread(target=self._serve, name="talkpipe-agents-ray", daemon=True).start()

    def join(self, address: str) -> Future[None]:
        return self._request(lambda: self._join(address))

    def leave(self) -> Future[None]:
        """Call once for every `join`, even one that failed."""
        return self._request(self._leave)

    def cpus(self) -> int:
        return int(ray.cluster_resources().get("CPU", 1))

    def node_for(self, place: int) -> NodeAffinitySchedulingStrategy:
        """Machines in turn, while they have CPUs. Ray's SPREAD may put all workers on one."""
        alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        turns = sorted(
            (turn, node["NodeID"])
            for node in alive
            for turn in range(int(node["Resources"].get("CPU", 0)))
        ) or [(0, node["NodeID"]) for node in alive]
        return NodeAffinitySchedulingStrategy(turns[place % len(turns)][1], soft=True)

    def _request(self, action: Callable[[], None]) -> Future[None]:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        self._requests.put((action, done))
        return done

    def _serve(self) -> None:
        while True:
            action, done = self._requests.get()
            try:
                action()
            except BaseException as error:
                done.set_exception(error)
            else:
                done.set_result(None)

    def _join(self, address: str) -> None:
        self._users += 1
        if ray.is_initialized():
            if self._ours not in (None, address):
                raise SetupError(
                    f"This process already runs on cluster '{self._ours}'. Use that one."
                )
            return
        quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        try:
            if address == "local":
                with _on_loopback():
                    ray.init(
                        "local",
                        include_dashboard=False,
                        object_store_memory=_OBJECT_STORE_BYTES,
                        **quiet,
                    )
            else:
                ray.init(address, **quiet)
        except Exception as error:
            raise SetupError(
                f"Cannot use Ray cluster '{one_line(address)}' ({one_line(describe(error))}). "
                'Start one with `ray start --head`, or use cluster="local".'
            ) from None
        self._ours = address
        _keep_exit_orderly()

    def _leave(self) -> None:
        self._users -= 1
        if self._ours and not self._users:
            self._ours = None
            ray.shutdown()


cluster = _Cluster()

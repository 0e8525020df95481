"""Local worker processes. They are started afresh, never forked, and don't run the caller's script again."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any

import psutil
from joblib.externals import loky

# Chains have a core each. One BLAS thread also keeps the order of its sums the same on every machine.
_ENVIRONMENT = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def available_cores() -> int:
    """Within any limit that a container or a batch system has set."""
    return loky.cpu_count()


class Processes(Executor):
    """Gives each call an idle process, or starts one. The caller limits how many calls run at once.

    Each process is a pool of its own, since a pool that loses one process fails every call that it holds.
    """

    def __init__(self) -> None:
        self._latest: dict[loky.ProcessPoolExecutor, Future] = {}

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        for pool in [pool for pool, future in self._latest.items() if future.done()]:
            try:
                self._latest[pool] = pool.submit(fn, *args, **kwargs)
                return self._latest[pool]
            except loky.BrokenProcessPool:
                pool.shutdown(kill_workers=True)
                del self._latest[pool]
        pool = loky.ProcessPoolExecutor(1, initializer=_settle, initargs=(os.getpid(),), env=_ENVIRONMENT)
        self._latest[pool] = Future()  # So that an interruption while it starts still finds it.
        self._latest[pool] = pool.submit(fn, *args, **kwargs)
        return self._latest[pool]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the processes, and whatever they have started, at once."""
        while self._latest:
            self._latest.popitem()[0].shutdown(kill_workers=True)


def _settle(parent: int) -> None:
    # Ctrl-C is the parent's to act on, and what a plugin prints must stay out of the parent's results.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    os.dup2(2, 1)
    threading.Thread(target=_end_with, args=(psutil.Process(parent),), daemon=True).start()


def _end_with(parent: psutil.Process) -> None:
    """A parent that is killed outright can't end its workers."""
    with suppress(psutil.Error):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)

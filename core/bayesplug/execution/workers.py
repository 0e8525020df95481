"""Running tasks on an executor, and accounting for every one."""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import ExitStack
from typing import Self

from bayesplug.errors import BackendError, SpecError, reason
from bayesplug.execution.processes import Processes, available_cores
from bayesplug.execution.store import Store, unpack
from bayesplug.execution.task import Answer, Result, Task, perform, software_of
from bayesplug.filesystem.temporary import remove_stale_files
from bayesplug.results.display import progress_display
from bayesplug.sampling.progress import Progress

type Scheduler = str | Executor | None

_SECONDS_BETWEEN_LINES = 5
_SECONDS_TO_CONNECT = 10
_QUEUED = 1000
"""The most tasks that wait on another's executor at once, each with a copy of its rows."""


class Workers:
    """Local processes, the Dask cluster at an address, or an Executor, which stays the caller's to shut down.

    Local processes share `cores`: by default the tasks' own `settings.cores`, or else all. Elsewhere each task
    takes `cores`, or its `settings.cores`, or else one.
    """

    def __init__(self, scheduler: Scheduler = None, cores: int | None = None, progress: bool | Progress = True) -> None:
        if not isinstance(scheduler, str | Executor | None):
            raise BackendError(
                f"the scheduler is a {type(scheduler).__name__}. Give a Dask scheduler's address, or a "
                "concurrent.futures.Executor."
            )
        self._scheduler, self._cores = scheduler, cores
        progress = progress_display(progress)
        self._announce = progress.announce

    def __enter__(self) -> Self:
        remove_stale_files()
        self._store, self._closing, self._has_run = Store(), ExitStack(), False
        if self._scheduler is None:
            self._executor: Executor = self._closing.enter_context(Processes())
        else:
            self._executor = self._connect(self._scheduler) if isinstance(self._scheduler, str) else self._scheduler
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._closing.close()
        # A local worker that was killed, as it is on Ctrl-C, could not remove its temporary files.
        remove_stale_files()
        if kind is None:
            self._store.clear()

    def run(self, tasks: Sequence[Task]) -> list[Result]:
        """A result for each task, in order. Only successes are saved, so a resumed run tries a failure again.

        If every task of the block's first run refuses the spec, the fault is the spec's, and that error is raised.
        """
        software = {name: software_of(name) for name in {task.backend for task in tasks}}
        keys = [task.fingerprint(software[task.backend]) for task in tasks]
        results: dict[int, Result] = {}
        waiting = {}
        for i, task in enumerate(tasks):
            try:
                results[i] = Result(task.label, self._store.load(keys[i]), resumed=True)
            except KeyError:
                waiting[i] = task
        resumed = f", of which {len(results):,} are done already" if results else ""
        self._announce(f"Running {len(tasks):,} fit{'s' * (len(tasks) != 1)}{resumed}")
        last, failed, warned = time.monotonic(), 0, False
        refusals: list[SpecError] = []
        for i, answer in self._answers(waiting):
            if not isinstance(answer, bytes):
                results[i], failed = Result(tasks[i].label, failure=str(answer)), failed + 1
                refusals += [answer] if isinstance(answer, SpecError) else []
            else:
                results[i] = Result(tasks[i].label, unpack(answer))
                try:
                    self._store.save(keys[i], answer)
                except OSError as error:
                    if not warned:
                        self._announce(f"If this run is interrupted it can't resume: {error}")
                    warned = True
            if time.monotonic() - last >= _SECONDS_BETWEEN_LINES or len(results) == len(tasks):
                last = time.monotonic()
                self._announce(f"  {len(results):,} of {len(tasks):,} done" + f", {failed:,} failed" * bool(failed))
        if tasks and len(refusals) == len(tasks) and not self._has_run:
            raise refusals[0]
        self._has_run = True
        return [results[i] for i in range(len(tasks))]

    def _answers(self, tasks: dict[int, Task]) -> Iterator[tuple[int, Answer]]:
        """What `perform` says of each task, as they finish."""
        if not tasks:
            return
        cores = self._cores or next(iter(tasks.values())).settings.cores
        if self._scheduler is None:
            cores = min(cores or available_cores(), available_cores())
            at_once = min(cores, len(tasks))
            each = math.ceil(cores / at_once)
        else:
            at_once, each = _QUEUED, cores or 1
        waiting, running = deque(tasks), dict[Future, int]()
        try:
            while waiting or running:
                while waiting and len(running) < at_once:
                    i = waiting.popleft()
                    # A last task that had to wait would otherwise end alone, with cores idle.
                    is_late = self._scheduler is None and not waiting and len(tasks) > at_once
                    parcel = tasks[i].parcel(cores if is_late and cores else each)
                    try:
                        running[self._executor.submit(perform, parcel)] = i
                    except (RuntimeError, OSError) as error:
                        yield i, f"the fit couldn't be started. {reason(error)}"
                # With no time limit, Ctrl-C could go unheard: see `backend.wait_for`.
                for future in wait(running, timeout=0.1, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), _answer(future)
        finally:
            if self._scheduler is not None:
                for future in running:
                    future.cancel()

    def _connect(self, address: str) -> Executor:
        try:
            from distributed import Client
        except ImportError:
            raise BackendError("a scheduler needs Dask. Install it with: pip install 'bayesplug[dask]'") from None
        try:
            client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BackendError(
                f"can't reach a Dask scheduler at {address}: {error}. Give the address that `dask scheduler` prints."
            ) from None
        self._closing.callback(client.close)
        if not client.nthreads():
            self._announce(f"Waiting for a worker to join {address}")
        return client.get_executor(pure=False)


def _answer(future: Future) -> Answer:
    try:
        return future.result()
    except BrokenExecutor:
        return "its worker process ended abruptly. It crashed, ran out of memory or was killed."
    except (Exception, CancelledError) as error:
        return reason(error)

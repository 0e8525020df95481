"""Progress on standard error: bars in a terminal or a notebook, and a few plain lines anywhere else."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bayesplug.results.page import printable
from bayesplug.sampling.progress import Progress

_SECONDS_BETWEEN_LINES = 30

# The samplers import tqdm, which asks a notebook for widgets. Its bars are never shown.
warnings.filterwarnings("ignore", "IProgress not found", module="tqdm")


def progress_display(wanted: bool | Progress) -> Progress:
    """The caller's own, a silent one, or the one that suits standard error."""
    if isinstance(wanted, Progress) or not wanted:
        return wanted or Progress()
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return NotebookLine() if in_notebook else Bars() if sys.stderr.isatty() else Lines()


class Lines(Progress):
    """For a log: a line when a run starts, and then one every half minute."""

    _interval: float = _SECONDS_BETWEEN_LINES

    def announce(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    @contextmanager
    def chains(self, count: int, iterations: int) -> Iterator[Callable[[int, int], None]]:
        finished, last, lock = [0] * count, time.monotonic(), threading.Lock()

        def report(chain: int, done: int) -> None:
            nonlocal last
            with lock:
                finished[chain] = done
                if time.monotonic() - last >= self._interval:
                    last = time.monotonic()
                    self._show(sum(finished) / (count * iterations))

        self.announce(f"Sampling {count} x {iterations:,} iterations")
        yield report

    def _show(self, share: float) -> None:
        self.announce(f"  {share:.0%}")


class NotebookLine(Lines):
    """One bar, redrawn after a carriage return, which every notebook understands with no widget installed."""

    _interval = 0.25

    @contextmanager
    def chains(self, count: int, iterations: int) -> Iterator[Callable[[int, int], None]]:
        try:
            with super().chains(count, iterations) as report:
                yield report
            self._show(1)
        finally:
            print(file=sys.stderr, flush=True)

    def _show(self, share: float) -> None:
        print(f"\r{'█' * int(40 * share):░<40} {share:4.0%}", end="", file=sys.stderr, flush=True)


class Bars(Lines):
    """A bar for each chain, gone once the run ends."""

    @contextmanager
    def chains(self, count: int, iterations: int) -> Iterator[Callable[[int, int], None]]:
        from rich import progress
        from rich.console import Console

        columns = [*progress.Progress.get_default_columns(), progress.TimeElapsedColumn()]
        with progress.Progress(
            *columns, console=Console(stderr=True), transient=True, refresh_per_second=5, redirect_stdout=False
        ) as bars:
            tasks = [bars.add_task(f"Chain {chain + 1}", total=iterations) for chain in range(count)]
            yield lambda chain, done: bars.update(tasks[chain], completed=done)

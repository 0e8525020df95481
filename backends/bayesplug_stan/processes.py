"""Child processes that never outlive the call that started them."""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bayesplug.backend import wait_for


@dataclass(frozen=True)
class Command:
    """`listen` gets each line that the process prints."""

    arguments: Sequence[str | Path]
    folder: Path | None = None
    environment: Mapping[str, str] | None = None
    listen: Callable[[str], None] = lambda line: None


@dataclass(frozen=True)
class Outcome:
    """An exit status, negative for a signal, and the last lines printed."""

    status: int
    lines: tuple[str, ...]

    def describe(self) -> str:
        """The end of a sentence about a process that failed."""
        if self.status < 0:
            return f"was stopped by signal {-self.status} ({signal.strsignal(-self.status)}). Is there enough memory?"
        errors = [line for line in self.lines if "error:" in line][:3]
        return "failed:\n" + "\n".join(f"  {line[:300]}" for line in errors or self.lines[-8:])


type Runner = Callable[[Command], Outcome]


def run_all[T](jobs: Iterable[Callable[[Runner], T]], at_once: int) -> list[T]:
    """Call each job with a function that runs a command. Any exception, Ctrl-C included, kills every process.

    Processes start on worker threads, which KeyboardInterrupt never reaches, so none can go unrecorded.
    """
    running: set[subprocess.Popen[str]] = set()
    lock, stopped = threading.Lock(), threading.Event()

    def runner(command: Command) -> Outcome:
        with lock:
            if stopped.is_set():
                raise CancelledError
            process = _start(command)
            running.add(process)
        lines: deque[str] = deque(maxlen=2000)
        with process:
            try:
                for line in filter(None, map(str.strip, process.stdout or ())):
                    lines.append(line)
                    command.listen(line)
            except BaseException:
                _kill(process)
                raise
            finally:
                with lock:
                    running.remove(process)
        return Outcome(process.returncode, tuple(lines))

    with ThreadPoolExecutor(at_once) as pool:
        try:
            futures = [pool.submit(job, runner) for job in jobs]
            wait_for(futures)
        finally:
            with lock:
                stopped.set()
                for process in running:
                    _kill(process)
    return [future.result() for future in futures]


def run_one(command: Command) -> Outcome:
    return run_all([lambda runner: runner(command)], 1)[0]


def _start(command: Command) -> subprocess.Popen[str]:
    # A process group of its own, so that killing make also kills the compiler.
    return subprocess.Popen(
        command.arguments,
        cwd=command.folder,
        env=command.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        process_group=0,
    )


def _kill(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)

"""The command line: a thin layer over `bayesplug.api`. `app` lists the commands."""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from types import FrameType
from typing import NoReturn, TextIO

from bayesplug.filesystem.temporary import remove_stale_files
from bayesplug.results.destination import Outlet


class _Stopped(KeyboardInterrupt):
    """A signal to stop. Everything that cleans up after Ctrl-C then does so for the other signals too."""


def _through(outlet: Outlet, stream: TextIO) -> TextIO:
    if stream.isatty():
        return stream
    return io.TextIOWrapper(io.BufferedWriter(outlet), stream.encoding, "backslashreplace", line_buffering=True)


def main() -> NoReturn:
    """The process's entry point. It never returns."""
    # Chains have a core each, and starting BLAS's threads alone takes longer than our small matrices do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make hundreds of thousands of lasting objects, which the collector would otherwise search many times.
    gc.set_threshold(200_000, 20, 20)
    # A log on a full disk must not end a fit.
    output, log = (Outlet(stream.fileno(), "w", closefd=False) for stream in (sys.stdout, sys.stderr))
    sys.stdout, sys.stderr = _through(output, sys.stdout), _through(log, sys.stderr)
    received: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        raise _Stopped

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), stop)
    status = 0
    try:
        from bayesplug.cli.app import run

        remove_stale_files()
        status = run(sys.argv[1:], lambda: bool(received))
    except KeyboardInterrupt:
        received.append(signal.SIGINT)
    # A broken pipe is a reader such as `head` that has seen enough.
    if output.failure and not isinstance(output.failure, BrokenPipeError):
        print(f"Error: can't write the output: {output.failure.strerror}. Send it elsewhere.", file=sys.stderr)
        status = 2
    if received:
        print("Stopped.", file=sys.stderr)
    _leave(128 + received[0] if received else status)


def _leave(status: int) -> NoReturn:
    """Exit without taking the samplers' modules apart object by object, which is a large share of a small fit."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)

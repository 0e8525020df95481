"""Temporary files and directories that a later run removes if their process is killed.

Each name holds the id of the process that created it, and a token for the host on which that id is valid. An entry is
stale once that process has ended. Entries of running processes, other hosts and other users are never removed.
"""

import os
import platform
import re
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def reserve_temporary_path(parent: Path, prefix: str = "", suffix: str = "") -> Iterator[Path]:
    """Yield an unused path in `parent`, and afterwards remove whatever is at that path.

    Stale entries of `parent` are removed first. `prefix` is empty or a dot, and `suffix` a file extension.
    """
    remove_stale_files(parent)
    path = parent / f"{prefix}bayesplug-{_get_host_token()}-{os.getpid()}-{secrets.token_hex(6)}{suffix}"
    try:
        yield path
    finally:
        _remove_entry(path)


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new directory that only this user can open, in `parent` or the system's temporary directory.

    It is removed when the block ends or, if the process is killed, by the next run.
    """
    with reserve_temporary_path(parent or Path(tempfile.gettempdir())) as directory:
        directory.mkdir(mode=0o700)
        yield directory


def remove_stale_files(parent: Path | None = None) -> None:
    """Remove what killed processes left in `parent`, which is by default the system's temporary directory."""
    pattern = re.compile(rf"\.?bayesplug-{_get_host_token()}-(\d{{1,9}})-[0-9a-f]{{12}}(\.\w+)?")
    with suppress(OSError):
        directory = parent or Path(tempfile.gettempdir())
        for name in os.listdir(directory):
            match = pattern.fullmatch(name)
            if match and not _is_running(int(match[1])):
                _remove_entry(directory / name)


def _get_host_token() -> str:
    """Return a hash of the host, its PID namespace and the user. Containers can share a host name but not PIDs."""
    namespace = None
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    user_id = os.getuid() if hasattr(os, "getuid") else None
    return f"{zlib.crc32(repr((platform.node(), namespace, user_id)).encode()):08x}"


def _is_running(process_id: int) -> bool:
    if process_id == os.getpid():
        return True
    import psutil

    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def _remove_entry(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()

"""Writing an output file.

It appears whole or not at all, replaces only an earlier output of its kind, and is no more readable than its inputs.
"""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from bayesplug.errors import StorageError
from bayesplug.filesystem.permissions import InputFile, find_required_groups, resolve_path, set_permissions
from bayesplug.filesystem.temporary import reserve_temporary_path

type Where = str | os.PathLike[str]


class Outlet(io.FileIO):
    """A file that notes a failure to write and goes on, for writers that couldn't recover from one."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.failure = error
            return len(content)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return size or 0


@dataclass(frozen=True)
class OutputKind:
    """A kind of output. `description` names it in errors, and `matches` tells whether an existing file is one."""

    description: str
    matches: Callable[[Path], bool]


def check_writable(
    path: Where, kind: OutputKind, input_files: Iterable[InputFile] = (), other_inputs: Iterable[Where | None] = ()
) -> None:
    """Raise StorageError unless an output of `kind` can be written to `path`. Call it before the work starts.

    `input_files` and `other_inputs` are the files that the work reads, with and without patient rows.
    """
    with _translate_errors(path):
        _check_replaceable(path, kind, input_files, other_inputs)
        _get_default_status(resolve_path(path).parent)


@contextmanager
def replacing(path: Where, kind: OutputKind, input_files: Sequence[InputFile] = ()) -> Iterator[BinaryIO]:
    """Yield a private temporary file, which replaces `path` if the block succeeds.

    An existing file must be of `kind`, and not one of `input_files`. The output keeps that file's permissions, or gets
    those of a new file, less any access that `input_files` do not give.
    """
    target = resolve_path(path)
    with _translate_errors(path):
        _check_replaceable(path, kind, input_files)
        template = target.stat() if target.exists() else _get_default_status(target.parent)
        with reserve_temporary_path(target.parent, ".", ".part") as temporary_path:
            # HDF5 can't recover from a write that fails, and then takes the process down with it.
            file = Outlet(temporary_path, "x+", opener=lambda name, flags: os.open(name, flags, 0o600))
            with io.BufferedRandom(file) as buffered:
                yield buffered
                buffered.flush()
                os.fsync(file.fileno())
            if file.failure:
                raise file.failure
            set_permissions(temporary_path, template, find_required_groups(input_files, target))
            temporary_path.replace(target)


def _check_replaceable(
    path: Where, kind: OutputKind, input_files: Iterable[InputFile], other_inputs: Iterable[Where | None] = ()
) -> None:
    target = resolve_path(path)
    if not target.exists():
        return
    if not target.is_file():
        raise StorageError(f"{path} is a folder or a device. Name a file to write.")
    if not os.access(target, os.W_OK):
        raise StorageError(f"{path} is read-only. Choose another name.")
    # A loaded fit may be saved over its own file, and `kind` protects that file from every other output.
    input_paths = [input_file.path for input_file in input_files if not input_file.is_loaded_fit]
    input_paths.extend(resolve_path(other) for other in other_inputs if other)
    if any(os.path.exists(input_path) and target.samefile(input_path) for input_path in input_paths):
        raise StorageError(f"{path} is an input, and would be overwritten. Choose another name.")
    # An empty file, such as one from mktemp, has no contents to lose.
    if target.stat().st_size and not kind.matches(target):
        raise StorageError(
            f"{path} exists and is not {kind.description}, so it was not replaced. Choose another name, or delete it."
        )


def _get_default_status(directory: Path) -> os.stat_result:
    """Return the status of an empty new file in `directory`. It reflects the umask, setgid and any default ACL."""
    with reserve_temporary_path(directory, ".", ".part") as path:
        path.touch(exist_ok=False)
        return path.stat()


@contextmanager
def _translate_errors(path: Where) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise StorageError(f"can't write {path}: {reason}. Choose a folder that exists and has room.") from None
    except MemoryError:
        raise StorageError(f"there is not enough memory to write {path}. Free some, and try again.") from None

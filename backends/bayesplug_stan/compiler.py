"""Compiles Stan source, through a cache of executables."""

import hashlib
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from bayesplug.backend import BackendError, cache_folder, reserve_temporary_path
from bayesplug_stan import toolchain

_SUFFIX = ".exe" if sys.platform == "win32" else ""
# The optimiser now and then writes C++ that doesn't compile. The plain translation is slower, but always does.
_STANC_FLAGS = ("--O1", "--O0")
# Stan compiles the density four times: with and without constants, and with and without the Jacobian. Our programs
# have no ~ statements and no constrained parameters, so all four are the same, and one will do.
_ONE_VARIANT = (b"log_prob_impl<propto__, jacobian__>", b"log_prob_impl<true, true>")


def executable_for(source: str, announce: Callable[[str], None]) -> Path:
    """The compiled program. Comments are left out of it, so that a change in them alone compiles nothing."""
    source = re.sub(r" *//.*", "", source)
    folder = cache_folder("stan").absolute()
    try:
        cmdstan = toolchain.find()
        toolchain.prepare(cmdstan, announce)
        key = hashlib.sha256(repr((source, cmdstan.settings(), _STANC_FLAGS)).encode()).hexdigest()[:32]
        executable = folder / f"{key}{_SUFFIX}"
        if not _is_intact(executable):
            announce("Compiling the Stan program. Later fits of this model will reuse it.")
            folder.mkdir(parents=True, exist_ok=True)
            # The user's CmdStan may have parts of its own still to build, so it takes one program at a time.
            with FileLock(folder / f"{key if cmdstan.prefix else 'cmdstan'}.lock"):
                if not _is_intact(executable):
                    _compile(source, cmdstan, executable)
    except OSError as error:
        raise BackendError(
            f"The Stan program couldn't be compiled: {error}. The cache is in {folder.parent}; "
            "if that is full or read-only, set BAYESPLUG_CACHE to another folder. "
            "If it is damaged, delete its folder cmdstan."
        ) from error
    return executable


def _compile(source: str, cmdstan: toolchain.CmdStan, executable: Path) -> None:
    for flags in _STANC_FLAGS:
        with cmdstan.build_folder() as folder:
            built = Path(folder, f"bayesplug{_SUFFIX}")
            built.with_suffix(".stan").write_text(source)
            outcome = cmdstan.build(header := built.with_suffix(".hpp"), flags)
            if outcome.status == 0:
                header.write_bytes(header.read_bytes().replace(*_ONE_VARIANT))
                outcome = cmdstan.build(built, flags)
            if outcome.status == 0:
                return _store(built, executable)
    advice = f"If that install is damaged, delete {cmdstan.prefix}, and it is made afresh." if cmdstan.prefix else ""
    failure = f"Compiling with the CmdStan in {cmdstan.home} {outcome.describe()}"
    raise BackendError(f"{failure}\nCheck the free disk space and memory. {advice}".rstrip())


def _store(built: Path, executable: Path) -> None:
    with reserve_temporary_path(executable.parent) as partial:
        shutil.copy(built, partial)
        executable.with_suffix(".sha256").write_bytes(_checksum(built))
        partial.replace(executable)


def _is_intact(executable: Path) -> bool:
    try:
        recorded = executable.with_suffix(".sha256").read_bytes()
        return recorded == _checksum(executable) and shutil.which(executable) is not None
    except FileNotFoundError:
        return False


def _checksum(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()

"""Finds the user's CmdStan, or installs one of our own into the cache."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

from filelock import FileLock

from bayesplug.backend import BackendError, cache_folder, create_temporary_directory
from bayesplug_stan.processes import Command, Outcome, run_one

_OLDEST = (2, 37)
_VERSION = "2.39.0"
# Raise this whenever `_SETTINGS` changes, so that old installs are not used.
_REVISION = 1
# Paths are relative to CmdStan's folder, since make can't work with spaces in them. Range checks are switched off by
# the macro, since the make variable of that name would rebuild main.o, which takes a minute and doesn't use them.
_SETTINGS = """
CXX = ../{compiler}
TBB_INC = ../../include
TBB_LIB = ../../lib
LDFLAGS_TBB = -L ../../lib -Xlinker --disable-new-dtags -Xlinker -rpath -Xlinker {libraries}
PRECOMPILED_HEADERS = true
CPPFLAGS += -DSTAN_NO_RANGE_CHECKS
"""
_USERS_FLAGS = {"CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS", "MAKEFLAGS", "O"}
_USE_YOUR_OWN = "Set CMDSTAN to the folder of a CmdStan that you have installed, or choose another backend."


@dataclass(frozen=True)
class CmdStan:
    """`prefix` is the conda environment around our own install, and None for the user's."""

    home: Path
    version: str
    prefix: Path | None = None

    def settings(self) -> str:
        """Everything, besides the source, that decides what a compiled program is."""
        local = self.home / "make" / "local"
        return repr((str(self.home), self.version, local.read_text(errors="replace") if local.exists() else ""))

    def build_folder(self) -> AbstractContextManager[Path]:
        """Inside CmdStan's own folder, make can be given a relative path, which has no space."""
        return create_temporary_directory(self.home if self.prefix or " " in gettempdir() else None)

    def build(self, goal: Path, stanc_flags: str) -> Outcome:
        """Make an executable, or its .hpp, in a `build_folder`, from the .stan file of the same name."""
        from cmdstanpy.utils.cmdstan import make_command

        # On Windows, make_command may put RTools on PATH, so the environment is read after it.
        make = self.prefix / "bin" / "make" if self.prefix else make_command()
        environment = (self.get_run_environment() or dict(os.environ)) | {"TMPDIR": str(goal.parent)}
        if goal.is_relative_to(self.home):
            goal = goal.relative_to(self.home)
        if self.prefix:
            environment = {k: v for k, v in environment.items() if k not in _USERS_FLAGS and not k.startswith("STAN")}
        return run_one(Command([make, f"STANCFLAGS={stanc_flags}", goal.as_posix()], self.home, environment))

    def get_run_environment(self) -> dict[str, str] | None:
        """Return the environment for a compiled program, or None if it needs no variables of its own.

        Windows has no rpath, so it finds tbb.dll only on PATH. STAN_TBB moves that library, as it does in cmdstanpy.
        """
        if sys.platform != "win32":
            return None
        tbb_directory = os.environ.get("STAN_TBB") or self.home / "stan" / "lib" / "stan_math" / "lib" / "tbb"
        return os.environ | {"PATH": f"{tbb_directory}{os.pathsep}{os.environ.get('PATH', '')}"}


def find() -> CmdStan:
    """The CmdStan that CMDSTAN names, else the newest in ~/.cmdstan, else our own, which may need `prepare`."""
    if named := os.environ.get("CMDSTAN"):
        home = Path(named).expanduser().absolute()
        if (version := _version_in(home)) < _OLDEST:
            found = f"holds CmdStan {_dotted(version)}" if version else "holds no CmdStan"
            raise BackendError(
                f"CMDSTAN is set to {home}, which {found}. Point it at CmdStan {_dotted(_OLDEST)} or later, "
                "or unset it, and bayesplug will install its own."
            )
        return CmdStan(home, _dotted(version))
    built = [home for home in Path.home().glob(".cmdstan/cmdstan-*") if any(home.glob("bin/stanc*"))]
    if built and _version_in(home := max(built, key=_version_in)) >= _OLDEST:
        return CmdStan(home, _dotted(_version_in(home)))
    prefix = cache_folder("cmdstan").absolute() / f"{_VERSION}-{_REVISION}"
    return CmdStan(prefix / "bin" / "cmdstan", _VERSION, prefix)


def prepare(cmdstan: CmdStan, announce: Callable[[str], None]) -> None:
    """Install our own CmdStan unless that has been done. An install that didn't finish is started afresh."""
    if cmdstan.prefix is None or (finished := cmdstan.prefix / "finished").exists():
        return
    if sys.platform == "win32":
        raise BackendError(f"bayesplug can't install CmdStan on Windows. {_USE_YOUR_OWN}")
    if sys.platform == "darwin" and run_one(Command(["xcode-select", "--print-path"])).status:
        raise BackendError(
            "Compiling a Stan program on macOS needs Apple's Command Line Tools. Run `xcode-select --install`, "
            "or choose another backend."
        )
    announce(f"Installing CmdStan {cmdstan.version} into {cmdstan.prefix}. This happens once: about a minute and 2 GB.")
    cmdstan.prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{cmdstan.prefix}.lock"):
        if finished.exists():
            return
        shutil.rmtree(cmdstan.prefix, ignore_errors=True)
        try:
            _install(cmdstan, cmdstan.prefix)
        except BaseException:
            shutil.rmtree(cmdstan.prefix, ignore_errors=True)
            raise
        finished.touch()


def _install(cmdstan: CmdStan, prefix: Path) -> None:
    prefix.mkdir()
    outcome = run_one(Command([sys.executable, "-P", "-m", "bayesplug_stan.download", f"cmdstan =={_VERSION}", prefix]))
    if outcome.status:
        raise BackendError(
            f"Downloading CmdStan from conda-forge {outcome.describe()}\n"
            "Check the network and the free disk space, and try again. To use a mirror of conda-forge, set "
            f"BAYESPLUG_CONDA_CHANNEL to its URL. {_USE_YOUR_OWN}"
        )
    compiler = next(prefix.glob("bin/*-clang++" if sys.platform == "darwin" else "bin/*-g++"))
    settings = _SETTINGS.format(compiler=compiler.name, libraries=shlex.quote(str(prefix / "lib")))
    if sys.platform == "darwin":
        settings = settings.replace("-Xlinker --disable-new-dtags ", "")
    with (cmdstan.home / "make" / "local").open("a") as local:
        local.write(settings)
    # This g++ adds the same rpath as `_SETTINGS`, but unquoted, which breaks the link if the path has a space.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.write_bytes(specs.read_bytes().replace(b"-rpath " + os.fsencode(prefix / "lib"), b""))
    # The first build writes the precompiled header, which two builds at once would both try to do.
    with cmdstan.build_folder() as folder:
        Path(folder, "first.stan").write_text("model {}")
        outcome = cmdstan.build(Path(folder, "first"), "")
    if outcome.status:
        raise BackendError(f"Setting up CmdStan in {prefix} {outcome.describe()}\n{_USE_YOUR_OWN}")


def _version_in(home: Path) -> tuple[int, ...]:
    makefile = home / "makefile"
    text = makefile.read_text(errors="replace") if makefile.is_file() else ""
    match = re.search(r"CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))

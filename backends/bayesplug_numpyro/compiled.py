"""Compiled JAX functions, kept in memory and on disk. Loading one needs neither tracing nor NumPyro."""

import contextlib
import gzip
import hashlib
import os
import pickle
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from numpy._core._multiarray_umath import __cpu_features__

from bayesplug.backend import Target, cache_folder, create_temporary_directory, wait_for
from bayesplug_numpyro.configuration import configure_jax, get_cpu_device
from bayesplug_numpyro.source import model_source

# Chains have a core each, so a thread pool within an operation only adds waiting, and a sum's order must not
# depend on the number of cores.
_OPTIONS = {"xla_cpu_multi_thread_eigen": False, "xla_cpu_experimental_ynn_fusion_type": ""}
_MODULES = "kernel", "transitions", "state", "compiled", "configuration"
_LOADED: dict[str, Any] = {}


type Kind = tuple[str, *tuple[bool, ...]]
"""The name of a function in `kernel`, and its arguments after the target."""


def compiled(kind: Kind, target: Target, arguments: tuple[Any, ...], announce: Callable[[str], None]) -> Any:
    """The function of this kind for this target, for arguments of these shapes."""
    path = cache_folder("numpyro") / f"{kind[0]}-{_key(kind, target)}"
    if str(path) not in _LOADED:
        _LOADED[str(path)] = _load(path) or _compile(kind, target, arguments, path, announce)
    return _LOADED[str(path)]


def _key(kind: Kind, target: Target) -> str:
    ours = [Path(__file__).with_name(f"{name}.py").read_text() for name in _MODULES]
    machine = platform.machine(), __cpu_features__, os.environ.get("XLA_FLAGS")
    parts = kind, target.digest(), model_source(target), ours, machine, jax.__version__, version("numpyro")
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _load(path: Path) -> Any:
    try:
        stored = pickle.loads(gzip.decompress(path.read_bytes()))
        # With a CUDA jaxlib the default backend is the GPU, which cannot load a CPU executable.
        return serialize_executable.deserialize_and_load(*stored, backend="cpu", execution_devices=[get_cpu_device()])
    except Exception:
        # Whatever is wrong with an entry, or if there is none, compiling again mends it.
        return None


def _compile(
    kind: Kind, target: Target, arguments: tuple[Any, ...], path: Path, announce: Callable[[str], None]
) -> Any:
    announce("Compiling for NumPyro")
    from bayesplug_numpyro import kernel

    with configure_jax():
        lowered = jax.jit(getattr(kernel, kind[0])(target, *kind[1:])).lower(*arguments)

    def compile_lowered() -> Any:
        with configure_jax():
            return lowered.compile(_OPTIONS)

    # In a thread of its own, since XLA doesn't hear Ctrl-C.
    pool = ThreadPoolExecutor(1)
    compiling = pool.submit(compile_lowered)
    pool.shutdown(wait=False)
    wait_for([compiling])
    function = compiling.result()
    # A cache that is full or read-only costs only time.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with create_temporary_directory(path.parent) as folder:
            # Compressed for the sake of the checksum, since damaged machine code could give wrong draws.
            packed = gzip.compress(pickle.dumps(serialize_executable.serialize(function)), 1)
            (draft := folder / path.name).write_bytes(packed)
            draft.replace(path)
    return function

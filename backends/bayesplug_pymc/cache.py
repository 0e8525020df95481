"""The two C functions that nutpie calls, kept on disk by Numba.

nutpie's own can't be cached, and PyTensor's cache helps only after PyMC has been imported and the graph rewritten.
So each model gets a small file of its own, whose entry in Numba's cache holds all of the machine code.
"""

import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.extending import overload
from numba.types import CPointer, float64, int64, voidptr

from bayesplug.backend import cache_folder, create_temporary_directory
from bayesplug_pymc.checksums import enable_checksums

STARTING, SAMPLING = 1.0, 2.0
"""States of a chain, in the first float of its data. With 0 there the gradient is never touched."""

# nutpie takes its first metric from the reciprocal of the first gradient that it asks for, uses that gradient for
# nothing else, and refuses to start where a gradient is exactly 0. To it a positive status is a divergence.
_FILE = """\
def density_{key}(dimension, point, gradient_out, value_out, data):
    reals, integers = carray(data, {size}, np.float64), carray(data, 2 * {size}, np.int32)
    try:
        value, gradient = model(carray(point, dimension), reals, integers)
    except Exception:
        return -1
    value_out[0], state = value.item(), reals[0]
    finite = np.isfinite(value_out[0])
    for i in range(dimension):
        finite &= np.isfinite(gradient[i])
        gradient_out[i] = 1e-200 if state and gradient[i] == 0 else gradient[i]
    if state == {starting}:
        reals[0] = {sampling}
        for i in range(dimension):
            gradient_out[i] = 1.0
    return 0 if finite else 1


def record_{key}(dimension, size, point, draw, data):
    for i in range(dimension):
        draw[i] = point[i]
    return 0
"""
_DOUBLES = CPointer(float64)


@dataclass(frozen=True)
class Compiled:
    """Numba cfuncs: `density` writes the log density and its gradient, and `record` copies a point to the trace."""

    density: Any
    record: Any


_LOADED: dict[str, Compiled] = {}


def load(key: str, size: int, lower: Callable[[], Any]) -> Compiled:
    """What is stored under `key`, for data of `size` floats. `lower` is called only if that is missing or damaged."""
    if key not in _LOADED:
        folder, lower = cache_folder("pymc") / key, cache(lower)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                _LOADED[key] = _load(folder, key, size, lower)
        except Exception:
            # A damaged entry can fail in any way, and a cache may be full or read-only. A fault in the model recurs.
            shutil.rmtree(folder, ignore_errors=True)
            with create_temporary_directory() as scratch:
                _LOADED[key] = _load(scratch, key, size, lower)
    return _LOADED[key]


def _load(folder: Path, key: str, size: int, lower: Callable[[], Any]) -> Compiled:
    def model(point: Any, reals: Any, integers: Any) -> None:
        """Stands for the lowered function, which Numba asks for only when it has to compile."""

    @overload(model)
    def _(point, reals, integers):  # type: ignore[no-untyped-def]
        lowered = lower()
        return lambda point, reals, integers: lowered(point, reals, integers)

    path, text = folder / "model.py", _FILE.format(key=key, size=size, starting=STARTING, sampling=SAMPLING)
    if not path.exists():
        path.write_text(text)
    made: dict[str, Any] = {"__name__": __name__, "model": model, "np": np, "carray": numba.carray}
    exec(compile(text, path, "exec"), made)
    with enable_checksums(), warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        return Compiled(
            numba.cfunc(int64(int64, _DOUBLES, _DOUBLES, _DOUBLES, voidptr), cache=True)(made[f"density_{key}"]),
            numba.cfunc(int64(int64, int64, _DOUBLES, _DOUBLES, voidptr), cache=True)(made[f"record_{key}"]),
        )

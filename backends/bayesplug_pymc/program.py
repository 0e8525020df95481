"""A compiled target."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesplug.backend import BackendError, Chains, Run
from bayesplug_pymc.cache import Compiled
from bayesplug_pymc.layout import Layout

_DOUBLES = ctypes.POINTER(ctypes.c_double)


@dataclass(frozen=True)
class PyMCProgram:
    compiled: Compiled
    layout: Layout
    dimension: int

    def log_density(self, data: Mapping[str, np.ndarray], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        buffer = self.layout.pack(data)
        points = np.ascontiguousarray(points, float).reshape(len(points), self.dimension)
        values, gradients = np.empty((len(points), 1)), np.empty(points.shape)
        for rows in zip(points, gradients, values, strict=True):
            pointers = (row.ctypes.data_as(_DOUBLES) for row in rows)
            if self.compiled.density.ctypes(self.dimension, *pointers, buffer.ctypes.data) < 0:
                raise BackendError("PyMC's compiled log density failed. Try another backend.")
        return values[:, 0], gradients

    def sample(self, data: Mapping[str, np.ndarray], run: Run) -> Chains:
        from bayesplug_pymc.sampling import sample

        # The compiled function reads and writes by address. This checks the starts' length, as well as their values.
        values, gradients = self.log_density(data, run.starts)
        for chain in np.flatnonzero(~np.isfinite(values + gradients.sum(axis=1))):
            raise BackendError(f"chain {chain + 1} starts where the log density or its gradient is not finite.")
        return sample(self.compiled, self.layout.pack(data), run)

"""Running chains, each in a thread. Compiled code releases the interpreter's lock, so they use every core."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from bayesplug.backend import STATISTICS, Chains, Run, Target, wait_for
from bayesplug_numpyro.compiled import Kind, compiled
from bayesplug_numpyro.configuration import configure_jax
from bayesplug_numpyro.state import STRETCH, Settings, State


def _on_device(data: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return jax.device_put({name: x.astype(np.int32) if x.dtype.kind == "i" else x for name, x in data.items()})


class NumPyroProgram:
    def __init__(self, target: Target, announce: Callable[[str], None]) -> None:
        self._target, self._announce, self._functions = target, announce, dict[Kind, Any]()

    def log_density(self, data: Mapping[str, np.ndarray], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with configure_jax():
            return self._log_density(_on_device(data), points)

    def _log_density(self, arrays: dict[str, Any], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        function = self._compiled(("density",), (points[0], arrays), self._announce)
        values, gradients = zip(*(function(point, arrays) for point in points), strict=True)
        return np.array(values), np.array(gradients)

    def _compiled(self, kind: Kind, arguments: tuple[Any, ...], announce: Callable[[str], None]) -> Any:
        if kind not in self._functions:
            self._functions[kind] = compiled(kind, self._target, arguments, announce)
        return self._functions[kind]

    def sample(self, data: Mapping[str, np.ndarray], run: Run) -> Chains:
        with configure_jax():
            values, gradients = self._log_density(arrays := _on_device(data), run.starts)
            states = [
                State(start, -value, -gradient, np.array([0, seed], np.uint32), _averaging(run.step_size))
                for start, value, gradient, seed in zip(run.starts, values, gradients, run.seeds, strict=True)
            ]
            example = _settings(run, 1, False, np.ones(self._target.dimension))
            kind = "advance", run.length is not None
            advance = self._compiled(kind, (states[0], example, arrays), lambda message: None)
        points = np.empty((len(states), run.draws, self._target.dimension))
        statistics = np.empty((len(states), run.draws, len(STATISTICS)))
        stop = threading.Event()

        def run_chain(number: int) -> None:
            with configure_jax():
                chain = _Chain(lambda *args: advance(*args, arrays), states[number], run, number, stop)
                chain.warm_up()
                chain.take(points[number], statistics[number], adapt=False)

        with ThreadPoolExecutor(run.cores) as pool:
            try:
                wait_for(pool.submit(run_chain, number) for number in range(len(states)))
            finally:
                stop.set()
        by_name: dict[str, np.ndarray] = {
            name: statistics[..., i].astype(kind) for i, (name, kind) in enumerate(STATISTICS.items())
        }
        return Chains(points, by_name, "nuts" if run.length is None else "hmc")


def _averaging(step_size: float) -> np.ndarray:
    return np.array([math.log(step_size), math.log(step_size), 0, 0, math.log(2 * step_size)])


def _settings(run: Run, count: int, adapt: bool, variances: np.ndarray) -> Settings:
    accept, length = np.float64(run.target_accept), np.float64(run.length or 0)
    return Settings(np.int64(count), np.bool_(adapt), variances, accept, np.int64(run.max_tree_depth), length)


class _Chain:
    def __init__(self, advance: Callable[..., Any], state: State, run: Run, number: int, stop: threading.Event) -> None:
        self._advance, self._state, self._run, self._number, self._stop = advance, state, run, number, stop
        self._variances, self._done, self._count = np.ones(len(state.point)), 0, 2

    def warm_up(self) -> None:
        """Stan's scheme: the step size alone, then doubling windows that each set the metric, then the step size."""
        left = self._run.warmup
        if self._run.adapt_metric and left >= 20:
            first, last = min(75, left * 15 // 100), min(100, left * 20 // 100)
            self._adapt(first)
            left, window = left - first - last, 25
            while left and not self._stop.is_set():
                size = window if left >= 3 * window else left
                self._variances = (size * self._adapt(size).var(axis=0, ddof=1) + 5e-3) / (size + 5)
                self._state = self._state._replace(averaging=_averaging(math.exp(self._state.averaging[1])))
                left, window = left - size, 2 * window
            left = last
        self._adapt(left)

    def _adapt(self, count: int) -> np.ndarray:
        points = np.zeros((count, len(self._variances)))
        self.take(points, np.empty((count, len(STATISTICS))), adapt=True)
        return points

    def take(self, points: np.ndarray, statistics: np.ndarray, adapt: bool) -> None:
        """Fill the arrays. The draws don't depend on how the work is cut into stretches."""
        filled = 0
        while filled < len(points) and not self._stop.is_set():
            count, began = min(self._count, len(points) - filled), time.perf_counter()
            state, new, rows = self._advance(self._state, _settings(self._run, count, adapt, self._variances))
            points[filled : filled + count], statistics[filled : filled + count] = (
                np.asarray(new)[:count],
                np.asarray(rows)[:count],
            )
            self._state, filled, self._done = State(*map(np.asarray, state)), filled + count, self._done + count
            self._count = int(np.clip(0.25 * count / (time.perf_counter() - began), 1, STRETCH))
            self._run.progress(self._number, self._done)

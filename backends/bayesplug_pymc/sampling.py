"""NUTS by nutpie. Each chain is a sampler of its own, since one sampler takes one seed and picks its own starts."""

import importlib
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from bayesplug.backend import STATISTICS, BackendError, Chains, Run
from bayesplug_pymc.cache import STARTING, Compiled


def _import_nutpie() -> Any:
    """nutpie imports ArviZ, which takes seconds, for a conversion that isn't used here. It gets it on first use."""
    if "arviz" in sys.modules:
        return importlib.import_module("nutpie")
    deferred = sys.modules["arviz"] = ModuleType("arviz")
    try:
        return importlib.import_module("nutpie")
    finally:
        del sys.modules["arviz"]
        vars(deferred)["__getattr__"] = lambda name: getattr(importlib.import_module("arviz"), name)


nutpie = _import_nutpie()
_COLUMNS = {"lp": "logp", "acceptance_rate": "mean_tree_accept", "tree_depth": "depth"}


@dataclass(frozen=True)
class _Chain(nutpie.compile_pymc.CompiledPyMCModel):  # type: ignore[name-defined]
    adapt_metric: bool = True

    def _make_sampler(self, settings: Any, *args: Any) -> Any:
        if not self.adapt_metric:
            # The last window of warm-up adapts the step size alone. `nutpie.sample` has no keyword for its length.
            values = settings.as_dict()["settings"]
            values["adapt_options"]["step_size_window"] = 1.0
            settings.update_settings(values)
        return super()._make_sampler(settings, *args)


def sample(compiled: Compiled, data: np.ndarray, run: Run) -> Chains:
    chains, dimension = run.starts.shape
    points = np.empty((chains, run.draws, dimension))
    statistics: dict[str, np.ndarray] = {name: np.empty((chains, run.draws), kind) for name, kind in STATISTICS.items()}
    waiting = list(range(chains))
    running: dict[int, Any] = {}
    try:
        while waiting or running:
            while waiting and len(running) < run.cores:
                chain = waiting.pop(0)
                running[chain] = _start(compiled, data, run, chain)
            for chain in list(running):
                try:
                    trace = running[chain].wait(timeout=0.002)
                except TimeoutError:
                    continue
                del running[chain]
                points[chain], columns = _read(trace, run)
                for name, values in columns.items():
                    statistics[name][chain] = values
                run.progress(chain, run.warmup + run.draws)
    except RuntimeError as error:
        raise BackendError(f"nutpie failed in chain {chain + 1}: {error}") from error
    finally:
        for sampler in running.values():
            sampler.cancel()
    return Chains(points, statistics)


def _start(compiled: Compiled, data: np.ndarray, run: Run, chain: int) -> Any:
    start, data = np.array(run.starts[chain], float), data.copy()
    data[0] = STARTING
    model = _Chain(
        compiled_logp_func=compiled.density,
        compiled_expand_func=compiled.record,
        initial_point_func=lambda seed: start,
        user_data=data,
        n_expanded=len(start),
        shape_info=(["point"], [slice(len(start))], [start.shape]),
        _n_dim=len(start),
        _shapes={"point": start.shape},
        adapt_metric=run.adapt_metric,
        **dict.fromkeys(["dims", "_coords", "shared_data", "shared_var_keys", "logp_func", "expand_func"]),
    )
    return nutpie.sample(
        model,
        chains=1,
        cores=1,
        seed=int(run.seeds[chain]),
        tune=max(run.warmup, 1),  # nutpie can't start without warm-up.
        draws=run.draws,
        target_accept=run.target_accept,
        maxdepth=run.max_tree_depth,
        initial_step=run.step_size,
        step_size_adapt_method="dual_average" if run.warmup else repr(float(run.step_size)),
        step_size_jitter=None,
        store_mass_matrix=True,
        blocking=False,  # A blocking call swallows Ctrl-C.
        return_raw_trace=True,
        progress_bar=False,
        progress_callback=lambda states: run.progress(chain, min(states[0].finished_draws, run.warmup + run.draws)),
    )


def _read(trace: Any, run: Run) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    draws, table = (pa.record_batch(batches[0]) for batches in trace.get_arrow_trace())
    warmup = len(table) - run.draws
    columns = {name: table[_COLUMNS.get(name, name)][warmup:].to_numpy(zero_copy_only=False) for name in STATISTICS}
    # nutpie's energy is that of the coordinates which its metric has scaled, so it holds their Jacobian.
    scales = table["mass_matrix_inv"].drop_null()[-1].values.to_numpy()
    columns["energy"] = columns["energy"] - np.log(scales).sum()
    return draws["point"][warmup:].flatten().to_numpy().reshape(run.draws, run.starts.shape[1]), columns

"""ArviZ's groups that follow from the draws and the model. They are computed when read, and are never saved."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from bayesplug.errors import listing
from bayesplug.graph.evaluator import Values, sum_by
from bayesplug.graph.node import ZERO, total
from bayesplug.model.model import Model, Parameter
from bayesplug.model.observation_index import find_first_rows, index_observations
from bayesplug.model.readout import leaves_from
from bayesplug.model.simulation import responses
from bayesplug.results.arrays import SAMPLE, escape

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

type Compute = Callable[[Model, Values, np.random.Generator], np.ndarray]

_BATCH_VALUE_COUNT = 500_000
"""Draws times the model's cost in one batch. It bounds the memory and time that reading a single draw takes."""
_OBSERVATION = "observation"


class _ComputedArray(BackendArray):
    """The values of `compute` at each draw of `fit`, of shape (chains, draws, *`size`).

    Each batch of draws has its own random stream, so a value does not depend on which others are read with it.
    """

    def __init__(self, fit: Fit, compute: Compute, size: tuple[int, ...], stream: int = 0) -> None:
        self._fit = fit
        self._compute = compute
        self._stream = stream
        self.shape = (*fit.shape, *size)
        self.dtype = np.dtype(float)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """It is read-only, and ArviZ's copies of a DataTree should not copy the fit."""
        return self

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        model = self._fit.model
        chains, draws, *columns = (np.arange(size)[part] for size, part in zip(self.shape, key, strict=True))
        positions = np.add.outer(chains * self.shape[1], draws)
        batch_size = max(1, _BATCH_VALUE_COUNT // model.cost)
        batches, offsets = np.divmod(positions.ravel(), batch_size)
        leaves = leaves_from(model, self._fit.groups["posterior"].values)
        selection = columns[0] if columns else np.array(0)
        result = np.empty((positions.size, *selection.shape))
        for batch in np.unique(batches):
            values = {leaf: value[batch * batch_size : (batch + 1) * batch_size] for leaf, value in leaves.items()}
            rng = np.random.default_rng([self._fit.seed, 7, self._stream, batch])
            result[batches == batch] = self._compute(model, values, rng)[offsets[batches == batch]][:, selection]
        return result.reshape(positions.shape + selection.shape)


def convert_limits_to_coordinates(observed_data: xarray.Dataset) -> xarray.Dataset:
    """Return `observed_data` with censoring limits as coordinates, since ArviZ takes each variable for a response."""
    # Each response has its own dimension, whose first variable is the response and whose others are its limits.
    first_names = {variable.dims: name for name, variable in reversed(list(observed_data.data_vars.items()))}
    return observed_data.set_coords([name for name in observed_data.data_vars if name not in first_names.values()])


def build_lazy_groups(fit: Fit, observed_data: xarray.Dataset) -> dict[str, xarray.Dataset]:
    """Return `log_likelihood`, `posterior_predictive` and `log_prior` for `fit`. `observed_data` has a variable for
    each response, and gives the names and row labels. A fit of the prior alone has no `log_likelihood`.

    `constant_data` has the event indicator of each right-censored response, as `arviz.plot_ppc_censored` expects.
    """
    model = fit.model
    observed_data = observed_data.reset_coords(drop=True)
    observed = list(observed_data.data_vars.values())
    predictive = {
        response.name: _create_variable(fit, partial(_simulate_response, index), dict(response.sizes), index)
        for index, response in enumerate(observed)
    }
    # The last member of a joint prior has the terms of all of them.
    prior_indices = {_name_prior(parameter): index for index, parameter in enumerate(model.sampled)}
    log_prior = {
        name: _create_variable(fit, partial(_compute_log_prior, index), {}) for name, index in prior_indices.items()
    }
    groups = {
        "posterior_predictive": xarray.Dataset(predictive, observed_data.coords),
        "log_prior": xarray.Dataset(log_prior),
    }
    if not fit.description.prior_only:
        groups["log_likelihood"] = _build_log_likelihood(fit, observed)
    sample = {name: np.arange(size) for name, size in zip(SAMPLE, fit.shape, strict=True)}
    groups = {name: group.assign_coords(sample) for name, group in groups.items()}
    events = {
        response.name: response.copy(data=block.outcome.exact.astype(int))
        for response, block in zip(observed, model.blocks, strict=True)
        if (block.outcome.exact | np.isinf(block.outcome.upper)).all() and not block.outcome.exact.all()
    }
    return groups | ({"constant_data": xarray.Dataset(events)} if events else {})


def _build_log_likelihood(fit: Fit, observed: list[xarray.DataArray]) -> xarray.Dataset:
    """One variable with an entry for each observation, since `arviz.loo` rejects several variables, and fails on the
    constant log likelihood of a row of weight 0."""
    index = index_observations(fit.model)
    first_rows = find_first_rows(index)
    labels = [response[response.dims[0]].to_numpy() for response in observed]
    if len(observed) == 1:
        name = observed[0].name
        dimension = observed[0].dims[0] if len(first_rows) == len(index) else escape(_OBSERVATION, [str(name)])
        coordinate = labels[0][first_rows]
    else:
        name = "joint"
        dimension = _OBSERVATION
        blocks = zip(fit.model.blocks, labels, strict=True)
        coordinate = np.array([f"{block.observed.name}:{row}" for block, rows in blocks for row in rows])[first_rows]
    variable = _create_variable(fit, partial(_compute_log_likelihood, index), {dimension: len(first_rows)})
    return xarray.Dataset({name: variable}, {dimension: coordinate})


def _name_prior(parameter: Parameter) -> str:
    joint = parameter.prior.joint
    return escape(listing(joint.names) if joint else parameter.node.value, SAMPLE)


def _create_variable(fit: Fit, compute: Compute, sizes: dict[Any, int], stream: int = 0) -> xarray.Variable:
    """The wrappers are those that `xarray.open_dataset` puts around a file's arrays."""
    array = indexing.LazilyIndexedArray(_ComputedArray(fit, compute, tuple(sizes.values()), stream))
    return xarray.Variable((*SAMPLE, *sizes), indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array)))


def _simulate_response(block_index: int, model: Model, values: Values, rng: np.random.Generator) -> np.ndarray:
    return responses(model, model.blocks[block_index], values, rng)


def _compute_log_prior(parameter_index: int, model: Model, values: Values, _: np.random.Generator) -> np.ndarray:
    node = sum((total(term.value) for term in model.sampled[parameter_index].prior.terms), ZERO)
    return model.space.evaluator([node], list(values))(values)[0]


def _compute_log_likelihood(index: np.ndarray, model: Model, values: Values, _: np.random.Generator) -> np.ndarray:
    rows = np.hstack(model.space.evaluator([block.pointwise for block in model.blocks], list(values))(values))
    return sum_by(rows[:, index >= 0], index[index >= 0], index.max() + 1)

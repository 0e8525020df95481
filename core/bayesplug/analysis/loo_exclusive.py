"""Integration over the effects of coarser factors that only one unit informs, such as a left-out site's own effect.

Without the unit, these exclusive effects u follow their prior p(u). Let q(u) approximate their posterior given the
unit's rows and the population parameters, with the finest factor integrated out. Multiplying a leave-out ratio by
q(u) / p(u) preserves its mean for any q, and removes its dependence on u if q is exact (Gelfand and Dey, 1994). For a
held-out unit, u is drawn from q and the density is multiplied by p(u) / q(u).

q is the normal distribution from a second-order expansion of the log likelihood in all effects, so it is exact for a
linear normal model. An inaccurate q adds variance, which Pareto k and the ESS report, and no bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from bayesplug.analysis.loo_factors import FactorPrior, Moments, index_groups
from bayesplug.analysis.loo_units import Units, counted
from bayesplug.graph.evaluator import Values, sum_by
from bayesplug.graph.node import Node
from bayesplug.model.model import Factor, Model
from bayesplug.model.observation_index import find_first_rows
from bayesplug.tuning.algebra import power, times

_STEP_IN_SDS = 0.5
"""The finite-difference step, in posterior sds. A smaller one would miss the curvature of a density with a kink."""
_PRIOR_PROBABILITY = 0.1
"""The prior's weight in the proposal for a held-out unit. It bounds the importance weights by 10 (Hesterberg, 1995)."""
_SIGNS = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])


@dataclass(frozen=True)
class ExclusiveGroups:
    """The `groups` of one coarser factor that lie within a unit. `units` has each one's unit, and `slots` the positions
    of its effects in that unit's vector of exclusive effects, as (groups, effects)."""

    factor: Factor
    groups: np.ndarray
    units: np.ndarray
    slots: np.ndarray


def find_exclusive_groups(model: Model, units: Units) -> list[ExclusiveGroups]:
    """Return, for each factor of `model` but the finest, the groups whose rows are all in one of `units`."""
    slot_counts = np.zeros(len(units), int)
    result = []
    for factor in model.factors[:-1]:
        group_index = index_groups(model, factor)
        rows = counted(model) & (group_index >= 0)
        groups, owners = np.unique([group_index[rows], units.index[rows]], axis=1)
        is_exclusive = (np.bincount(groups)[groups] == 1) & (owners >= 0)
        size = len(factor.effects)
        slots = np.empty((is_exclusive.sum(), size), int)
        for position, unit in enumerate(owners[is_exclusive]):
            slots[position] = slot_counts[unit] + np.arange(size)
            slot_counts[unit] += size
        result.append(ExclusiveGroups(factor, groups[is_exclusive], owners[is_exclusive], slots))
    return result


class _QuadraticLikelihood:
    """Each row's log likelihood to second order in its effects, of which there is one for each of `model.effects`.

    The expansion point is the posterior mean in `moments` minus the centres, so it depends on no sampled effect.
    """

    def __init__(self, model: Model, leaves: Sequence[Node], moments: Sequence[Moments]) -> None:
        self._model = model
        self._moments = moments
        self.priors = [FactorPrior(model, factor, leaves) for factor in model.factors]
        self._likelihood = model.space.evaluator([block.pointwise for block in model.blocks], leaves)
        self._group_indices = [index_groups(model, factor) for factor in model.factors for _ in factor.effects]
        self._steps = _choose_steps(model, moments)
        self._pairs = np.array(list(combinations_with_replacement(range(len(self._steps)), 2)))
        self._offsets = (_SIGNS @ np.diag(self._steps)[self._pairs]).reshape(-1, len(self._steps))

    def compute_derivatives(self, draw: Values) -> tuple[np.ndarray, np.ndarray]:
        """Return the quadratic's gradient at `draw`, as (rows, effects), and its negative Hessian, as (rows, effects,
        effects), with negative eigenvalues set to 0."""
        effects = self._model.effects
        point = dict(draw)
        for factor, prior, (mean, _) in zip(self._model.factors, self.priors, self._moments, strict=True):
            deviations = mean - prior.compute_centres(point)
            point |= {effect.node: deviations[None, :, i] for i, effect in enumerate(factor.effects)}
        shifted = {effect.node: point[effect.node] + self._offsets[:, [i]] for i, effect in enumerate(effects)}
        values = np.hstack(self._likelihood(point | shifted))
        for factor, prior in zip(self._model.factors, self.priors, strict=True):
            if prior.is_tilted:
                # A group's tilt depends on the same effects as each of its rows, so its first row can carry it.
                group_index = np.where(counted(self._model), index_groups(self._model, factor), -1)
                rows = find_first_rows(group_index)
                values[:, rows] += prior.compute_log_tilt(point | shifted)[:, group_index[rows]]
        values = values.T.reshape(-1, len(self._pairs), len(_SIGNS))
        values[~np.isfinite(values).all(axis=(1, 2))] = 0
        first, second = self._pairs.T
        gradient = (values[:, first == second, 0] - values[:, first == second, 1]) / (4 * self._steps)
        curvature = np.empty((len(values), len(effects), len(effects)))
        curvature[:, first, second] = curvature[:, second, first] = -(values @ _SIGNS.prod(axis=1)) / 4
        curvature = power(curvature, 1, least=0) / np.outer(self._steps, self._steps)
        displacements = [
            (draw[effect.node] - point[effect.node])[0, group_index]
            for effect, group_index in zip(effects, self._group_indices, strict=True)
        ]
        return gradient - times(curvature, np.column_stack(displacements)), curvature


def _choose_steps(model: Model, moments: Sequence[Moments]) -> np.ndarray:
    """Effects on one column of one predictor share a step, so that their differences cancel exactly where the
    likelihood depends only on their sum."""
    columns = [effect.name.removesuffix(f" | {factor.level})") for factor in model.factors for effect in factor.effects]
    variances = np.concatenate([np.median(covariance.diagonal(axis1=1, axis2=2), axis=0) for _, covariance in moments])
    return _STEP_IN_SDS * np.sqrt([variances[np.equal(columns, column)].min() for column in columns])


class ExclusiveEffects:
    """The effects of `exclusive_groups`, as one vector for each of `units`, padded with standard normal entries.

    `values` are draws given the `fitted` rows, and `moments` has each factor's moments given every row.
    """

    def __init__(
        self,
        model: Model,
        values: Values,
        units: Units,
        fitted: np.ndarray,
        moments: Sequence[Moments],
        exclusive_groups: Sequence[ExclusiveGroups],
    ) -> None:
        self._values = values
        self._fitted = fitted
        self._exclusive_groups = exclusive_groups
        self._finest = model.factors[-1]
        self._likelihood = _QuadraticLikelihood(model, list(values), moments)
        self._shape = max(map(len, values.values())), len(units)
        self._owners = np.unique(np.concatenate([part.units for part in exclusive_groups]))
        self._slot_count = 1 + max(part.slots.max(initial=0) for part in exclusive_groups)
        self._rows = np.flatnonzero(np.isin(units.index, self._owners))
        self._row_owners = np.searchsorted(self._owners, units.index[self._rows])
        self._finest_index = np.maximum(index_groups(model, self._finest), 0)
        cells, self._row_cells = np.unique(
            [self._row_owners, self._finest_index[self._rows]], axis=1, return_inverse=True
        )
        self._cell_owners, self._cell_groups = cells
        row_slots = []
        for part in exclusive_groups:
            # An effect that is not exclusive gets one further slot, which is discarded. Index -1 takes the extra row.
            slots = np.full((len(part.factor.labels) + 1, len(part.factor.effects)), self._slot_count)
            slots[part.groups] = part.slots
            row_slots.append(slots[index_groups(model, part.factor)[self._rows]])
        self._row_slots = np.hstack(row_slots)

    def compute_log_ratios(self) -> np.ndarray:
        """For fitted units, return log q(u) - log p(u) at each draw's own effects, as (draws, units)."""
        log_ratios = np.zeros(self._shape)
        for index in range(self._shape[0]):
            effects, prior, proposal = self._approximate_posterior(index)
            log_ratios[index, self._owners] = proposal.compute_log_density(effects) - prior.compute_log_density(effects)
        return log_ratios - self._sum_log_tilts(self._values)

    def resample_effects(self, rng: np.random.Generator) -> tuple[Values, np.ndarray]:
        """For held-out units, return the draws with exclusive effects from the proposal, drawn with `rng`, and the log
        importance weights as (draws, units)."""
        resampled = {leaf: value.copy() for leaf, value in self._values.items()}
        log_weights = np.zeros(self._shape)
        for index in range(self._shape[0]):
            _, prior, proposal = self._approximate_posterior(index)
            from_prior = rng.random((len(self._owners), 1)) < _PRIOR_PROBABILITY
            effects = np.where(from_prior, prior.draw_sample(rng), proposal.draw_sample(rng))
            log_ratio = proposal.compute_log_density(effects) - prior.compute_log_density(effects)
            log_mixture = np.logaddexp(np.log(_PRIOR_PROBABILITY), np.log1p(-_PRIOR_PROBABILITY) + log_ratio)
            log_weights[index, self._owners] = -log_mixture
            for part in self._exclusive_groups:
                owners = np.searchsorted(self._owners, part.units)
                for effect, slots in zip(part.factor.effects, part.slots.T, strict=True):
                    resampled[effect.node][index, part.groups] = effects[owners, slots]
        return resampled, log_weights + self._sum_log_tilts(resampled)

    def _sum_log_tilts(self, values: Values) -> np.ndarray:
        """Return what a selection adds to the log prior of each unit's exclusive effects, as (draws or 1, units)."""
        total = np.zeros((1, self._shape[1]))
        for part, prior in zip(self._exclusive_groups, self._likelihood.priors[:-1], strict=True):
            total = total + sum_by(prior.compute_log_tilt(values)[:, part.groups], part.units, self._shape[1])
        return total

    def _approximate_posterior(self, index: int) -> tuple[np.ndarray, "_Normal", "_Normal"]:
        """Return the exclusive effects of the draw at `index`, their prior p, and q."""
        draw = {leaf: value[index : index + 1] for leaf, value in self._values.items()}
        effects = np.zeros((len(self._owners), self._slot_count))
        prior_precision = np.tile(np.eye(self._slot_count), (len(self._owners), 1, 1))
        for part, prior in zip(self._exclusive_groups, self._likelihood.priors[:-1], strict=True):
            owners = np.searchsorted(self._owners, part.units)[:, None]
            effects[owners, part.slots] = _stack_effects(part.factor, draw)[part.groups]
            positions = owners[..., None], part.slots[..., None], part.slots[:, None]
            prior_precision[positions] = prior.compute_precision(draw)[part.groups]
        gradient, curvature = self._marginalise_finest(draw)
        precision = prior_precision + power(curvature, 1, least=0)
        step = np.linalg.solve(precision, (gradient - times(prior_precision, effects))[..., None])[..., 0]
        return effects, _Normal(np.zeros_like(effects), prior_precision), _Normal(effects + step, precision)

    def _marginalise_finest(self, draw: Values) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and negative Hessian of each unit's log likelihood in its exclusive effects, with the
        finest factor integrated out by a Schur complement. A cell is one unit's rows in one finest group."""
        row_gradient, row_curvature = self._likelihood.compute_derivatives(draw)
        size = len(self._finest.effects)
        inner = np.s_[-size:]
        outer = np.s_[:-size]
        rows = self._rows

        group_precision = self._likelihood.priors[-1].compute_precision(draw).copy()
        group_gradient = -times(group_precision, _stack_effects(self._finest, draw))
        np.add.at(group_precision, self._finest_index[self._fitted], row_curvature[self._fitted, inner, inner])
        np.add.at(group_gradient, self._finest_index[self._fitted], row_gradient[self._fitted, inner])
        cell_precision = group_precision[self._cell_groups]
        cell_gradient = group_gradient[self._cell_groups]
        held_out = ~self._fitted[rows]
        np.add.at(cell_precision, self._row_cells[held_out], row_curvature[rows[held_out], inner, inner])
        np.add.at(cell_gradient, self._row_cells[held_out], row_gradient[rows[held_out], inner])

        width = self._slot_count + 1
        owners = self._row_owners[:, None]
        slots = self._row_slots
        gradient = np.zeros((len(self._owners), width))
        curvature = np.zeros((len(self._owners), width, width))
        coupling = np.zeros((len(self._cell_groups), width, size))
        np.add.at(gradient, (owners, slots), row_gradient[rows, outer])
        np.add.at(curvature, (owners[..., None], slots[..., None], slots[:, None]), row_curvature[rows, outer, outer])
        np.add.at(coupling, (self._row_cells[:, None], slots), row_curvature[rows, outer, inner])

        regression = coupling @ np.linalg.inv(cell_precision)
        np.subtract.at(gradient, self._cell_owners, times(regression, cell_gradient))
        np.subtract.at(curvature, self._cell_owners, regression @ coupling.mT)
        return gradient[:, :-1], curvature[:, :-1, :-1]


def _stack_effects(factor: Factor, draw: Values) -> np.ndarray:
    return np.column_stack([draw[effect.node][0] for effect in factor.effects])


class _Normal:
    """A multivariate normal distribution for each unit. Log densities omit the constant."""

    def __init__(self, mean: np.ndarray, precision: np.ndarray) -> None:
        self._mean = mean
        self._cholesky = np.linalg.cholesky(precision)

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        standardised = times(self._cholesky.mT, points - self._mean)
        return (np.log(self._cholesky.diagonal(axis1=1, axis2=2)) - standardised**2 / 2).sum(axis=1)

    def draw_sample(self, rng: np.random.Generator) -> np.ndarray:
        return self._mean + np.linalg.solve(self._cholesky.mT, rng.standard_normal((*self._mean.shape, 1)))[..., 0]

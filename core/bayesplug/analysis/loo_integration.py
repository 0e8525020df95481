"""Each unit's likelihood with the effects of the finest factor integrated out.

Given all else, groups are independent. A cell is the rows that one unit has in one group, and Z is the likelihood of
some of a group's rows, integrated over its effects. A unit's ratio is the product, over its cells, of
Z(fitted rows, without or with the cell) / Z(fitted rows).

Both come from one set of points, drawn afresh for each posterior draw from a mixture of Student t distributions: the
group's posterior, its prior, and the posteriors without (or with) the cells that move it most. The posterior draw's
own effects stand in for one of the points. That makes the mean ratio unbiased however few the points (Andrieu, Doucet
and Holenstein, 2010), so the integration's error is noise among the ratios, which Pareto k and the ESS then judge.

loo_exclusive.py extends this to the groups of coarser factors that lie within one unit.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import special

from bayesplug.analysis.loo_exclusive import ExclusiveEffects, find_exclusive_groups
from bayesplug.analysis.loo_factors import FactorPrior, Moments, index_groups, moments_of
from bayesplug.analysis.loo_smoothing import log_sum
from bayesplug.analysis.loo_units import Units
from bayesplug.graph.evaluator import Values, sum_by
from bayesplug.model.model import Model
from bayesplug.tuning.algebra import power

_TAIL = 5
"""Degrees of freedom of the proposals."""
_HARDEST = 4
_ROUNDS = 4
_DRAWS_A_ROUND = 24
_IMPOSSIBLE = -1e8
"""A log likelihood in place of -inf, which could not be taken away again."""


class _Component:
    """For each group, a location and a Cholesky factor. It supplies `shares` times as many points as the least.
    Points are (effects, points, groups), so that each operation runs along the groups."""

    def __init__(self, mean: np.ndarray, root: np.ndarray, shares: int = 1) -> None:
        self.shares, self.log_determinant = shares, np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        self._mean, self._root = mean.T.copy(), root.transpose(1, 2, 0).copy()

    def place(self, standard: np.ndarray) -> np.ndarray:
        return self._mean[:, None] + np.einsum("ijg,jsg->isg", self._root, standard)

    def distance(self, points: np.ndarray) -> np.ndarray:
        """Squared, after Mahalanobis."""
        standard = points - self._mean[:, None]
        for i, row in enumerate(self._root):
            for j in range(i):
                standard[i] -= row[j] * standard[j]
            standard[i] *= 1 / row[i]
        return np.einsum("isg,isg->sg", standard, standard)


def thinned(values: Values, draws: int) -> Values:
    total = max(map(len, values.values()))
    chosen = np.linspace(0, total - 1, min(draws, total)).astype(int)
    return {leaf: x[chosen] for leaf, x in values.items()}


class Integration:
    """`values` are draws given the `fitted` rows. The units are all among those, and are left out, or else all
    outside them, and are put back. `whole` has each factor's moments given every row."""

    def __init__(
        self,
        model: Model,
        values: Values,
        units: Units,
        fitted: np.ndarray,
        whole: Sequence[Moments],
        seed: int,
        cores: int,
    ) -> None:
        factor, space = model.factors[-1], model.space
        inside = units.index >= 0
        self._sign = -1 if fitted[inside].any() else 1
        self._log_weights = None
        exclusive_groups = find_exclusive_groups(model, units)
        if any(len(part.groups) for part in exclusive_groups):
            exclusive = ExclusiveEffects(model, values, units, fitted, whole, exclusive_groups)
            if self._sign < 0:
                self._log_weights = exclusive.compute_log_ratios()
            else:
                values, self._log_weights = exclusive.resample_effects(np.random.default_rng([seed, 6]))
        self._values, self._seed, self._cores, self._units = values, seed, cores, len(units)
        self.draws, self._leaves = max(map(len, values.values())), [effect.node for effect in factor.effects]
        self._shape = groups, size = len(factor.labels), len(self._leaves)
        self._likelihood = space.evaluator([block.pointwise for block in model.blocks], list(values))
        self._prior = FactorPrior(model, factor, list(values))
        self._each = max(2 * size, int(np.clip(20_000 / model.cost, 5, 24)))

        # Rows that no effect reaches are a constant in any group's integral, so the first will do.
        group_of = np.maximum(index_groups(model, factor), 0)
        cells, cell_of = np.unique(units.index[inside] * groups + group_of[inside], return_inverse=True)
        self._unit, self._group = np.divmod(cells, groups)
        self._by_cell, self._by_group = _summer(inside, cell_of, len(cells)), _summer(fitted, group_of[fitted], groups)
        # With no rows, Z is exactly 1.
        rows = np.bincount(group_of[fitted], minlength=groups)
        self._empty, self._emptied = rows == 0, rows[self._group] + self._sign * np.bincount(cell_of) == 0

        self._posterior = mean, covariance = moments_of(model, factor, values)
        root = _root(covariance)
        self._proposal = [_Component(mean, root, 3)]
        if self._emptied.all():
            self._proposal += [_Component(mean, 0.7 * root, 2), _Component(mean, 1.6 * root, 2)]
        else:
            self._adapt(whole[-1])

    def log_ratios(self) -> Iterator[np.ndarray]:
        """As (1, units) for each draw. It leaves in `ess` the mean effective number of points in an integral, for
        each unit's worst cell."""

        def ratios(draw: int) -> tuple[np.ndarray, np.ndarray]:
            _, base, changed = self._weigh(draw, _ROUNDS)
            log_base, log_changed = log_sum(base), changed.max(axis=0)
            changed -= log_changed
            weights, plain = np.exp(changed, out=changed), np.exp(base - log_base)
            total = weights.sum(axis=0)
            ess = np.where(self._emptied, 1 / _squares(plain)[self._group], total**2 / _squares(weights))
            log_changed = np.where(self._emptied, 0, log_changed + np.log(total))
            return log_changed - np.where(self._empty, 0, log_base)[self._group], ess

        mean_ess = 0.0
        for draw, (log_ratio, ess) in enumerate(self._map(ratios, range(self.draws))):
            mean_ess = mean_ess + ess / self.draws
            by_unit = sum_by(log_ratio[None], self._unit, self._units)
            yield by_unit if self._log_weights is None else by_unit + self._log_weights[draw]
        self.ess = np.full(self._units, np.inf)
        np.minimum.at(self.ess, self._unit, mean_ess)

    def _adapt(self, whole: Moments) -> None:
        """Move each cell's component to its weighted points. Weights are normalised within each draw, so that a far
        target is approached by steps, and no single point takes over."""
        (centre, spread), base = self._posterior, self._proposal
        precision = power(spread, -1)[self._group]
        self._proposal = [*base, _Component(whole[0], _root(whole[1]) * (2 if self._sign < 0 else 1), _HARDEST)]
        for stage in range(_ROUNDS):

            def moments(draw: int, stage: int = stage) -> Moments:
                points, _, changed = self._weigh(draw, stage)
                offsets = (points.T - centre[:, None])[self._group]
                weights = special.softmax(changed, axis=0).T[:, None, :]
                return (weights @ offsets)[:, 0], (offsets.mT * weights) @ offsets

            first, second = np.zeros(precision.shape[:2]), np.zeros(precision.shape)
            for one, two in self._map(moments, np.linspace(0, self.draws - 1, _DRAWS_A_ROUND).astype(int).tolist()):
                first, second = first + one / _DRAWS_A_ROUND, second + two / _DRAWS_A_ROUND
            root = _root(0.85 * (second - first[:, :, None] * first[:, None, :]) + 0.15 * whole[1][self._group])
            distance = np.where(self._emptied, -1, np.einsum("cij,cij->c", precision, second))
            order = np.lexsort((-distance, self._group))
            count = np.bincount(self._group, minlength=len(centre))
            self._proposal, most = list(base), int(count.max())
            for rank in range(min(_HARDEST, most)):
                # A group with few cells has them again, and one with none has its posterior.
                cell = order[np.minimum(count.cumsum() - count + rank % np.maximum(count, 1), len(order) - 1)]
                some = (count > 0)[:, None]
                mean, scale = centre + some * first[cell], np.where(some[..., None], root[cell], _root(spread))
                self._proposal.append(_Component(mean, scale, max(1, _HARDEST // most)))

    def _weigh(self, draw: int, stage: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points, and log weights that sum to Z: of the fitted rows by group, and of the changed rows by cell."""
        rng, (groups, size) = np.random.default_rng([self._seed, 4, stage, draw]), self._shape
        given = {leaf: x[draw : draw + 1] for leaf, x in self._values.items()}
        centres = self._prior.compute_centres(given)
        prior = _Component(centres, self._prior.compute_cholesky(given))
        mixture = [*self._proposal, prior]
        counts = np.array([self._each * component.shares for component in mixture])
        points = rng.standard_normal((size, counts.sum() + 1, groups))
        points *= np.sqrt(_TAIL / rng.chisquare(_TAIL, points.shape[1:]))
        for component, part in zip(mixture, np.split(points, counts.cumsum(), axis=1), strict=False):
            part[:] = component.place(part)
        points[:, -1] = centres.T + np.vstack([given[leaf] for leaf in self._leaves])

        # The mixture's density, in units of the prior's scale. The prior comes last, and leaves its distance.
        density, at_own = np.zeros(points.shape[1:]), []
        for count, component in zip(counts, mixture, strict=True):
            distance = component.distance(points)
            part = (_TAIL + distance) ** (-(_TAIL + size) / 2)
            part *= count * np.exp(prior.log_determinant - component.log_determinant)
            density += part
            at_own.append(density[-1].copy())
        constant = special.gammaln(_TAIL / 2) - special.gammaln((_TAIL + size) / 2)
        base = constant - (size * np.log(2) + _TAIL * np.log(_TAIL)) / 2 - distance / 2 - np.log(density)
        # The draw's own effects take the place of a point of a component that they might have come from.
        source = (np.stack(at_own) < rng.random(groups) * at_own[-1]).sum(axis=0)
        base[np.where(self._empty, -1, counts.cumsum()[source] - 1), np.arange(groups)] = -np.inf

        effects = points - centres.T[:, None]
        at_points = {**given, **dict(zip(self._leaves, effects, strict=True))}
        if self._prior.is_tilted:
            log_tilt = self._prior.compute_log_tilt(at_points)
            base += np.where(np.isfinite(log_tilt), log_tilt, _IMPOSSIBLE)
        found = self._likelihood(at_points)
        rows = np.hstack(found) if len(found) > 1 else found[0]
        rows[~((rows > _IMPOSSIBLE) & (rows < np.inf))] = _IMPOSSIBLE
        base += self._by_group(rows)
        changed, change = base.take(self._group, axis=1), np.add if self._sign > 0 else np.subtract
        return points, base, change(changed, self._by_cell(rows), out=changed)

    def _map[T](self, work: Callable[[int], T], draws: Sequence[int]) -> Iterator[T]:
        """Threads pay only on large arrays. Each draw has its own random stream, so they change no result."""
        with ThreadPoolExecutor(self._cores if self._shape[0] * self._each > 1000 else 1) as pool:
            for start in range(0, len(draws), 32):
                yield from pool.map(work, draws[start : start + 32])


def _summer(used: np.ndarray, index: np.ndarray, size: int) -> Callable[[np.ndarray], np.ndarray]:
    """Sums the used columns that have each index."""
    if np.array_equal(index, np.arange(len(used))) and size == len(used):
        return lambda rows: rows
    return lambda rows: sum_by(rows if used.all() else rows[:, used], index, size)


def _root(covariance: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(covariance + np.eye(covariance.shape[1]) * (1e-6 * covariance + 1e-30))


def _squares(weights: np.ndarray) -> np.ndarray:
    return np.einsum("sc,sc->c", weights, weights)

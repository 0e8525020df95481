"""The density that a spec states, part by part, from arrays of numbers and none of the terms that core builds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from bayesplug.conformance.references import reference_for, reference_values
from bayesplug.graph.evaluator import Values, sum_by
from bayesplug.graph.node import Node
from bayesplug.model.density import Density
from bayesplug.model.distribution import Distribution
from bayesplug.model.hazard import Hazard
from bayesplug.model.marginalisation import compute_rule
from bayesplug.model.model import Block, Factor, JointNormal, Model, Outcome, Parameter, Selection


def derivative(function: Callable[[float], np.ndarray]) -> np.ndarray:
    """At 0, by five-point differences in steps of 1."""
    return (8 * (function(1) - function(-1)) - (function(2) - function(-2))) / 12


class Stated:
    """Each method gives log densities with a row for each point of `values`. A family's density is that of its
    reference, such as SciPy's, wherever it has one."""

    def __init__(self, model: Model, values: Values) -> None:
        self._model, self._values = model, values

    def at(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        return self._model.space.evaluator(nodes, list(self._values))(self._values)

    def prior(self, parameter: Parameter) -> np.ndarray:
        prior, y = parameter.prior, self._values[parameter.node]
        if prior.joint:
            return self._joint_prior(parameter, prior.joint)
        ends = [
            self.at([end])[0] if end else np.full((1, 1), open_end)
            for end, open_end in ((prior.lower, -np.inf), (prior.upper, np.inf))
        ]
        result = np.zeros(y.shape)
        if prior.link:
            x = Node("parameter", value="x")
            evaluator = self._model.space.evaluator([prior.link.inverse(self._model.space, x)], [x])

            def inverse(linked: np.ndarray) -> np.ndarray:
                return evaluator({x: linked.reshape(-1, 1)})[0].reshape(linked.shape)

            result = np.log(derivative(lambda k: inverse(self._values[parameter.node] + 2e-3 * k)) / 2e-3)
            y, ends = inverse(y), [inverse(end) for end in ends]
        if prior.density is None:
            return result
        distribution = self._distribution(prior.density, None)
        result = result + self._log_density(prior.density, distribution, y)
        least, most = distribution.limits
        is_cut = (ends[0] > least).any() or (ends[1] < most).any()
        return result - distribution.log_between(*ends) if is_cut else result

    def _joint_prior(self, parameter: Parameter, joint: JointNormal) -> np.ndarray:
        """The last member has the density of all."""
        if parameter.names[-1] != joint.names[-1]:
            return np.zeros((len(self._values[parameter.node]), 1))
        members = np.hstack([self._values[each.node] for each in self._model.sampled if each.prior.joint is joint])
        standard = np.linalg.solve(joint.root, (members - joint.mean).T)
        return (-0.5 * (standard**2 + np.log(2 * np.pi)).sum(axis=0) - np.linalg.slogdet(joint.root)[1])[:, None]

    def effects(self, factor: Factor) -> np.ndarray:
        """The multivariate normal density of each group's effects, from their sds and correlations."""
        effects = np.stack([self._values[effect.node] for effect in factor.effects], axis=-1)
        lift = self._model.space.lift
        root = self._compute_root(factor)
        sds = np.stack(np.broadcast_arrays(*self.at([lift(e.sd, factor.level) for e in factor.effects])), axis=-1)
        unit = root / np.linalg.norm(root, axis=-1, keepdims=True)
        standard = np.linalg.solve(unit, (effects / sds)[..., None])[..., 0]
        return -(standard**2 / 2 + np.log(sds * np.sqrt(2 * np.pi))).sum(axis=-1) - np.linalg.slogdet(unit)[1]

    def likelihood(self, block: Block) -> np.ndarray:
        """A column for each row of the table."""
        if block.hazard:
            return self._by_hazard(block.hazard.on(self._model.space.copy()), block.outcome)
        outcome, distribution = block.outcome, self._distribution(block.density, block.level)
        rows = self._log_density(block.density, distribution, outcome.values[None])
        if not outcome.exact.all():
            rows = np.where(outcome.exact, rows, distribution.log_between(outcome.lower, outcome.upper))
        if np.isfinite([outcome.floor, outcome.ceiling]).any():
            rows = rows - distribution.log_between(outcome.floor, outcome.ceiling)
        return rows if outcome.weights is None else np.where(outcome.weights > 0, outcome.weights * rows, 0)

    def compute_selection(self, selection: Selection) -> np.ndarray:
        """Return log P(entry | effects) minus the log of its mean over the effects, with a column for each group.

        The rule is the model's own, since its error is judged at the posterior. The covariance is factorised here.
        """
        space = self._model.space
        point_count = max(map(len, self._values.values()))
        factors = {factor.level: factor for factor in self._model.factors}
        roots = [self._compute_marginal_root(factors[effects.level], effects.leaves) for effects in selection.nested]
        points, weights, tail_mass = compute_rule(selection.order)

        def sum_to(logs: np.ndarray, fine: str, coarse: str) -> np.ndarray:
            return sum_by(logs, space.index(fine, coarse), space.sizes[coarse])

        def compute_log_probability(values: Values, level: str) -> np.ndarray:
            blocks = [block for block in self._model.blocks if block.observed.name in selection.entries]
            entered = [replace(block, outcome=selection.entries[block.observed.name]) for block in blocks]
            stated = Stated(self._model, values)
            return np.sum([sum_to(stated.likelihood(block), block.level, level) for block in entered], axis=0)

        def integrate(values: Values, depth: int) -> np.ndarray:
            effects = selection.nested[depth]
            mean = np.full((point_count, space.sizes[effects.level]), tail_mass)
            for index in map(list, product(range(selection.order), repeat=len(effects.leaves))):
                at_node = {
                    **values,
                    **dict(zip(effects.leaves, np.moveaxis(roots[depth] @ points[index], -1, 0), strict=True)),
                }
                if effects is selection.nested[-1]:
                    logs = compute_log_probability(at_node, effects.level)
                else:
                    logs = sum_to(integrate(at_node, depth + 1), selection.nested[depth + 1].level, effects.level)
                mean += weights[index].prod() * np.exp(logs)
            return np.log(mean)

        with np.errstate(all="ignore"):
            return compute_log_probability(self._values, selection.unit) - integrate(self._values, 0)

    def _compute_marginal_root(self, factor: Factor, leaves: Sequence[Node]) -> np.ndarray:
        """The Cholesky factor of the covariance of the effects in `leaves`, as (points, groups, size, size)."""
        rows = self._compute_root(factor)[..., [effect.node in leaves for effect in factor.effects], :]
        return np.linalg.cholesky(rows @ rows.mT)

    def _compute_root(self, factor: Factor) -> np.ndarray:
        size = len(factor.effects)
        root = np.zeros((*self._values[factor.effects[0].node].shape, size, size))
        for i, row in enumerate(factor.cholesky):
            for j, entry in enumerate(self.at([self._model.space.lift(node, factor.level) for node in row])):
                root[..., i, j] = entry
        return root

    def _by_hazard(self, hazard: Hazard, outcome: Outcome) -> np.ndarray:
        """On the model's own nodes, since their error is judged at the posterior, and is large at a wild point."""
        size, entry = len(outcome.lower), np.maximum(outcome.floor, 0)
        everyone, last = np.arange(size), np.maximum(outcome.lower, entry)

        def log_hazard(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
            density, node = hazard.at("stated times", rows, times)
            nodes = [density.space.lift(arg, node.level) for arg in density.args.values()]
            *args, own = density.space.evaluator([*nodes, node], list(self._values))(self._values)
            distribution = Distribution(density.family, dict(zip(density.args, args, strict=True)))
            log_survival = distribution.log_survival(times[None])
            # Far into the tail the difference has no digits left.
            return np.where(
                log_survival > -1e3, self._log_density(density, distribution, times[None]) - log_survival, own
            )

        def integral(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
            rule = hazard.rule(everyone, starts, np.where(np.isfinite(ends), ends, starts))
            found = (
                sum_by(rule.weights * np.exp(log_hazard(rule.spans, rule.times)), rule.spans, size)
                if len(rule.spans)
                else 0
            )
            return np.where(np.isfinite(ends), found, np.inf)

        with np.errstate(all="ignore"):
            ending = np.log(-np.expm1(-integral(last, outcome.upper)))
            rows = np.where(outcome.exact, log_hazard(everyone, outcome.values), ending) - integral(entry, last)
            rows = rows - np.log(-np.expm1(-integral(entry, outcome.ceiling)))
            return rows if outcome.weights is None else np.where(outcome.weights > 0, outcome.weights * rows, 0)

    def _distribution(self, density: Density, level: str | None) -> Distribution:
        args = self.at([self._model.space.lift(node, level) for node in density.args.values()])
        return Distribution(density.family, dict(zip(density.args, args, strict=True)))

    def _log_density(self, density: Density, distribution: Distribution, y: np.ndarray) -> np.ndarray:
        reference = reference_for(density.family.name, density.family.cuts) if density.registered else None
        theirs = reference_values(reference, "log_density", y, distribution.args)
        return np.where(np.isnan(theirs), distribution.log_density(y), theirs)

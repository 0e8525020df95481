"""Rejecting a model whose likelihood contains a parameter and yet, for these rows, doesn't depend on it."""

import numpy as np

from bayesplug.errors import DataError, listing
from bayesplug.graph.evaluator import Values
from bayesplug.graph.gradient import gradient
from bayesplug.graph.node import Node, leaves, ordered
from bayesplug.model.model import Model, Parameter
from bayesplug.tuning.coordinates import get_likelihood_terms, split
from bayesplug.tuning.inits import Inits
from bayesplug.tuning.modes import draw_candidates
from bayesplug.tuning.rewrite import Change, rewrite, unconstrain
from bayesplug.tuning.standardise import non_centred

_MAX_COST = 3_000_000
"""Test points times rows, for a parameter whose gradient was 0 at the first point."""
_MIN_POINT_COUNT = 12


def reject_uninformed_parameters(model: Model) -> None:
    """Raise DataError if the likelihood of `model` is constant in one of the population parameters that it contains.

    A parameter is informed if the gradient or the value of the likelihood responds to it at any of several points
    spread over the priors. Group effects are non-centred, so that their sds count as part of the likelihood.
    """
    if model.resolved.prior_only or not model.sampled:
        return
    likelihood = _Likelihood(model)
    rng = np.random.default_rng(0)
    population = unconstrain(model.sampled)
    names = [(parameter, index) for parameter in model.sampled for index in range(len(parameter.names))]
    first_point = likelihood.complete(population, rng.uniform(-0.01, 0.01, (1, len(names))), rng)
    suspects = [(p, index) for p, index in names if p.node in likelihood.parameters]
    suspects = likelihood.select_zero_gradients(suspects, first_point)
    suspects = [suspect for suspect in suspects if not likelihood.has_zero_column(*suspect)]
    if not suspects:
        return
    hints = Inits(model, model.resolved.spec.sampler.chains).hints()
    candidates = draw_candidates(model, population, hints, rng)[: max(_MIN_POINT_COUNT, _MAX_COST // model.cost)]
    values = likelihood.complete(population, candidates, rng)
    suspects = likelihood.select_zero_gradients(suspects, values)
    uninformed = [(p, index) for p, index in suspects if likelihood.is_constant_in(p, index, values)]
    # A parameter in the prior of an informed one is informed through it.
    informed = [p for p in model.sampled if sum(other is p for other, _ in uninformed) < len(p.names)]
    hyperparameters = {leaf for p in informed for leaf in _get_prior_inputs(p) if leaf is not p.node}
    if reported := [p.names[index] for p, index in uninformed if p.node not in hyperparameters]:
        raise DataError(
            f"no row informs {listing(reported, 8)}: the likelihood is the same for every value. Look for a column "
            "that is 0 in every row used, such as a dose or a weight, and for a condition or an interval that no row "
            "meets. Correct the data, remove the parameter, or fix it with a number under priors.",
            ("structure",),
        )


def _get_prior_inputs(parameter: Parameter) -> list[Node]:
    prior = parameter.prior
    if prior.joint:
        # The terms of a joint prior hold its other members, which are no hyperparameters.
        return []
    bounds = [bound for bound in (prior.lower, prior.upper) if bound]
    return leaves([*bounds, *(term.value for term in prior.terms)], "parameter")


class _Likelihood:
    """The log likelihood as a function of the population parameters and of standard normal group effects."""

    def __init__(self, model: Model) -> None:
        self._model = model
        changes = [non_centred(factor) for factor in model.factors]
        self._effects = [leaf for change in changes for leaf in change.new]
        self._terms = rewrite([term.value for term in get_likelihood_terms(model, quick=True)], changes)
        self._natural = [parameter.node for parameter in model.sampled]
        inputs = [*self._natural, *self._effects]
        self._evaluate = model.space.evaluator(self._terms, inputs)
        self._differentiate = model.space.evaluator(gradient(self._terms, self._natural, model.space.sizes), inputs)
        self.parameters = set(leaves(self._terms, "parameter"))

    def complete(self, population: Change, points: np.ndarray, rng: np.random.Generator) -> Values:
        """The population parameters at the unconstrained `points`, with small random effects."""
        space = self._model.space
        free = split(points, list(population.new), space.sizes)
        natural = space.evaluator(rewrite(self._natural, [population]), list(free))(free)
        effects = {z: rng.normal(0, 0.1, (len(points), space.sizes[z.level or ""])) for z in self._effects}
        return dict(zip(self._natural, natural, strict=True)) | effects

    def select_zero_gradients(
        self, elements: list[tuple[Parameter, int]], values: Values
    ) -> list[tuple[Parameter, int]]:
        """Those of `elements` whose partial derivative is 0 or not finite at every point of `values`."""
        gradients = dict(zip(self._natural, self._differentiate(values), strict=True))
        is_nonzero = {leaf: (np.isfinite(x) & (x != 0)).any(axis=0) for leaf, x in gradients.items()}
        return [(parameter, index) for parameter, index in elements if not is_nonzero[parameter.node][index]]

    def is_constant_in(self, parameter: Parameter, index: int, values: Values) -> bool:
        """Whether every finite term stays the same when this element takes its value from another point. A step
        function has a gradient of 0 and yet fails this test."""
        changed = values[parameter.node].copy()
        changed[:, index] = np.roll(changed[:, index], 1)
        before = np.hstack(self._evaluate(values))
        after = np.hstack(self._evaluate({**values, parameter.node: changed}))
        is_finite = np.isfinite(before).all(axis=1) | np.isfinite(after).all(axis=1)
        return bool(is_finite.any() and (before == after)[is_finite].all())

    def has_zero_column(self, parameter: Parameter, index: int) -> bool:
        """Whether it is the coefficient of a design column of zeros. The rank check allows one only if the user gave
        it a prior by name."""
        if parameter.role != "coefficient" or parameter.names[index].endswith(".Intercept"):
            return False
        space = self._model.space
        uses = [
            node
            for node in ordered(self._terms)
            if node.op in ("multiply", "dot") and any(_holds(arg, parameter.node) for arg in node.args)
        ]
        if not uses or not all(sum(arg.varies for arg in node.args) == 1 for node in uses):
            return False
        [partial] = gradient([node * node for node in uses], [parameter.node], space.sizes)
        rng = np.random.default_rng(0)
        values = {p.node: rng.uniform(1, 2, (1, len(p.names))) for p in self._model.sampled}
        return bool(space.evaluator([partial], list(values))(values)[0][0, index] == 0)


def _holds(node: Node, leaf: Node) -> bool:
    return node is leaf or (node.op == "concat" and leaf in node.args)

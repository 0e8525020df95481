"""Layer 1 for one model: every backend computes the density that the spec states."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesplug.backend import Engine, Target
from bayesplug.conformance.check import Check
from bayesplug.conformance.density_of_core import check_coordinates, check_table, check_terms
from bayesplug.conformance.functions import check_functions
from bayesplug.errors import listing
from bayesplug.graph.evaluator import Evaluator
from bayesplug.graph.node import leaves
from bayesplug.model.model import Model
from bayesplug.registry.registry import default_registry
from bayesplug.sampling.session import require_support
from bayesplug.spec.source import located
from bayesplug.tuning.coordinates import Coordinates, split
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.search import Tuning, tune

TOLERANCE = 1e-8
_SPREADS = (1, 1, 1, 1, 1, 2, 2, 2, 4, 4)
"""How far out each point lies, in posterior sds. Those at 1 are the bulk."""
_BULK = _SPREADS.count(1)


@dataclass(frozen=True)
class DensityReport:
    """`natives` has, for each prior and each part of the likelihood, the backends that computed it with a
    distribution of their own, and so checked core's formula for it."""

    checks: tuple[Check, ...]
    natives: Mapping[str, tuple[str, ...]]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def check_density(model: Model, backends: Sequence[str], seed: int) -> DensityReport:
    """Check core against the spec, and each backend against core, at the same random points.

    The tuned model is the program that a fit compiles anyway. The plain one is compiled as well unless the backend
    has passed on the tuned one with all the same native distributions.
    """
    settings, engines = (
        model.resolved.spec.sampler,
        {name: default_registry().backend(name).load() for name in backends},
    )
    with located(model.resolved.spec):
        tuning = tune(model, settings.chains, seed, settings.tune_geometry)
    tuned = tuning.coordinates
    plain = Coordinates(model) if tuned.geometry else tuned
    with np.errstate(all="ignore"):
        points = _points(tuning, np.random.default_rng([seed, 3]))
        plain_points = plain.points(values := tuned.values(points))
        checks = [_functions(), *check_table(model), *check_terms(model, {x: v[:_BULK] for x, v in values.items()})]
        checks.append(check_coordinates("plain", plain, plain_points[:_BULK]))
        if tuned is not plain:
            checks.append(check_coordinates("tuned", tuned, points[:_BULK]))
    for name, engine in engines.items():
        own = [] if tuned is plain else list(_compare("tuned", name, engine, tuned.target, points))
        is_new = not set(_natives(engine, plain.target)) <= set(_natives(engine, tuned.target))
        if is_new or not own or not all(check.passed for check in own):
            own[:0] = _compare("plain", name, engine, plain.target, plain_points)
        checks += own
    natives = {name: _natives(engine, plain.target) for name, engine in engines.items()}
    labels = [term.label for term in plain.target.terms if term.value.varies and not term.label.startswith("Jacobian")]
    return DensityReport(tuple(checks), {x: tuple(name for name in natives if x in natives[name]) for x in labels})


def _functions() -> Check:
    """What depends on the data alone is computed by the evaluator only, so no backend would contradict it."""
    failed = [f"{check.subject} {check.detail}" for check in check_functions() if not check.passed]
    return Check("density", "functions", None, not failed, listing(failed, 3) or "each matches independent values")


def _natives(engine: Engine, target: Target) -> list[str]:
    return [term.label for term in target.terms if term.call and engine.is_native(term.call)]


def _points(tuning: Tuning, rng: np.random.Generator) -> np.ndarray:
    """A point where the density collapses is drawn in towards a chain's start, until it no longer does."""
    objective, count = Objective.of(tuning.coordinates.target), len(_SPREADS)
    starts = np.resize(tuning.starts, (count, tuning.starts.shape[1]))
    spreads = np.array(_SPREADS)[:, None]
    points = spreads * rng.standard_normal(starts.shape)
    if tuning.coordinates.geometry is None:
        points = starts + points / 10
    floor = objective.value(starts) - 10 * spreads[:, 0] ** 2 * (10 + starts.shape[1])
    for _ in range(30):
        values, gradients = objective.value_and_gradient(points)
        if not (lost := ~((values > floor) & np.isfinite(values + gradients.sum(axis=1)))).any():
            break
        points[lost] = (points[lost] + starts[lost]) / 2
    return points


def _compare(form: str, backend: str, engine: Engine, target: Target, points: np.ndarray) -> Iterator[Check]:
    """Errors are relative to the size of what was added up, since terms of both signs may nearly cancel."""
    require_support(backend, engine, target)
    expected, expected_slopes = Objective.of(target).value_and_gradient(points)
    # A far point may round to a bound on its way to other coordinates.
    usable = np.isfinite(expected + expected_slopes.sum(axis=1))
    if not usable.any():
        yield Check("density", f"log density of the {form} model", None, False, "it is not finite at any point tried")
        return
    points, expected, expected_slopes = points[usable], expected[usable], expected_slopes[usable]
    found, slopes = engine.compile(target).log_density(target.data, points)
    terms = Evaluator([term.value for term in target.terms], target.parameters, target.data, target.sizes)
    size = sum(np.abs(part).sum(axis=1) for part in terms(split(points, target.parameters, target.sizes)))
    errors = np.nan_to_num(np.abs(found - expected) / np.maximum(size, 1), nan=np.inf)
    scale = np.maximum(np.abs(expected_slopes).max(axis=0), np.abs(expected_slopes).max(axis=1, keepdims=True) / 100)
    slope_errors = np.nan_to_num(np.abs(slopes - expected_slopes) / np.maximum(scale, 1), nan=np.inf)
    blame = _blame(target, slope_errors > TOLERANCE) if form == "plain" else ""
    for what, worst in (("log density", errors.max()), ("gradient", slope_errors.max())):
        passed = bool(worst <= TOLERANCE)
        detail = f"{'matches' if passed else 'differs from'} core's at {len(points)} points, by {worst:.1g} relative"
        yield Check("density", f"{what} of the {form} model", backend, passed, detail + blame * (not passed))


def _blame(target: Target, wrong: np.ndarray) -> str:
    """The parameters whose gradient is wrong, and the narrowest terms that hold them all."""
    parameters = [node for node, where in target.slices.items() if wrong[:, where].any()]
    if not parameters:
        return ". The gradient is right, so look to a constant or to a step"
    used = [(term.label, set(leaves([term.value], "parameter"))) for term in target.terms]
    covering = {name: len(own) for name, own in used if own >= set(parameters) and not name.startswith("Jacobian")}
    narrowest = [name for name, count in covering.items() if count == min(covering.values())]
    terms = f"; look to the term {' or '.join(narrowest)}" if narrowest else ""
    return f". The gradient is wrong in {listing(node.value for node in parameters)}{terms}"

"""What each group's rows say of its effects, found by importance sampling around its mode."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesplug.backend import Term
from bayesplug.graph.evaluator import Values
from bayesplug.graph.gradient import gradient
from bayesplug.graph.node import ZERO, Node
from bayesplug.graph.workspace import Workspace
from bayesplug.model.model import Factor
from bayesplug.tuning.algebra import power, quadratic, times
from bayesplug.tuning.mixture import Component, Mixture, component_of
from bayesplug.tuning.newton import Peaks, Problems, maximise
from bayesplug.tuning.rewrite import within
from bayesplug.tuning.standardise import Summary, prior_precision


@dataclass(frozen=True)
class Particles:
    """Weighted draws of each group's effects: `points` is (draws, groups, size) and `weights` (draws, groups).
    `log_evidence` is each group's log likelihood with its effects integrated out."""

    points: np.ndarray
    weights: np.ndarray
    log_evidence: np.ndarray

    def expect(self, first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
        if second is None:
            return np.einsum("sg,sgi->gi", self.weights, first)
        return (self.weights[..., None] * first).transpose(1, 2, 0) @ second.transpose(1, 0, 2)

    def resample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        groups = self.weights.shape[1]
        shares = rng.permuted((np.arange(count)[:, None] + rng.random(groups)) / count, axis=0)
        cumulative = np.cumsum(self.weights, axis=0)
        chosen = np.stack([(cumulative < share).sum(axis=0) for share in shares])
        return self.points[np.minimum(chosen, len(self.points) - 1), np.arange(groups)]


@dataclass(frozen=True)
class Shape:
    """Each group's posterior for u, its effects plus their centres.

    Under `summary` it is Gaussian, with `mean` and precision `root @ root.T`. In the frame that makes that standard,
    `walls` has a unit vector along each effect, towards its shorter tail, the least Gaussian effect first.
    `roughness` is 0 if every group is Gaussian, and nears 1 as the slope of their log density ceases to be linear.
    """

    summary: Summary
    particles: Particles
    mean: np.ndarray
    root: np.ndarray
    walls: np.ndarray
    roughness: float


class GroupPosteriors:
    """The groups of one factor, each given the values of everything else. Each call starts from the last."""

    def __init__(self, factor: Factor, terms: Sequence[Term], given: Sequence[Node], space: Workspace) -> None:
        self._leaves = [effect.node for effect in factor.effects]
        self._shape = space.sizes[factor.level], len(self._leaves)
        own = [term.value for term in within(terms, factor.level, space)]
        likelihood, inputs = sum((space.sum_to(node, factor.level) for node in own), ZERO), [*self._leaves, *given]
        self._value = space.evaluator([likelihood], inputs)
        self._gradient = space.evaluator([likelihood, *gradient(own, self._leaves, space.sizes)], inputs)
        self._precision = space.evaluator([entry for row in prior_precision(factor) for entry in row], given)
        self._centres = space.evaluator([space.lift(effect.centre, factor.level) for effect in factor.effects], given)
        self._peaks: Peaks | None = None
        self._summary: Summary | None = None
        self._visited: Component | None = None
        self.modes: list[Component] = []
        """Those that the last call found, the most massive first."""

    def summarise(self, given: Values, draws: int, rng: np.random.Generator, restarts: int | None = None) -> Shape:
        """With `restarts`, look for other modes: far along each effect, and from that many random points."""
        groups, size = self._shape
        prior = self._prior(given)
        centres = np.stack([np.broadcast_to(x[0], groups) for x in self._centres(given)], axis=1)
        with np.errstate(all="ignore"):
            problems = self._problems(given, prior)
            peaks = self._climb(problems, prior, centres)
            found = [peaks] if restarts is None else _explore(problems, peaks, prior, restarts, rng)
            self.modes = [(mode.points, _bounded(mode.roots, prior)) for mode in found]
            proposals, at_mode = self.modes[::-1], self.modes[0][1]
            if self._summary is not None:
                covariance = np.linalg.inv(self._summary.precision + prior)
                mean = times(covariance, self._summary.linear - times(self._summary.precision, centres))
                proposals.append((mean, power(covariance, 0.5)))
            if self._visited is not None:
                proposals.append((self._visited[0] - centres, _bounded(self._visited[1], prior)))
            # Where the likelihood levels off, the posterior has the prior's tail.
            centre, root = proposals[-1]
            wide = _bounded(3 * root, prior)
            proposals += [(centre, _bounded(1.7 * root, prior)), (centre - times(wide @ wide.mT @ prior, centre), wide)]
            effects = Mixture(proposals).balanced(draws, rng)
            log_proposal = Mixture(proposals).log_density(effects)
            likelihood, slopes = self._likelihood_and_slopes(effects, given)
            log_prior = (np.linalg.slogdet(prior)[1] - size * np.log(2 * np.pi) - quadratic(prior, effects)) / 2
            usable = np.isfinite(likelihood) & (np.abs(slopes) < 1e100).all(axis=2)
            log_weights = np.where(usable, likelihood + log_prior - log_proposal, -1e300)
            weights = special.softmax(log_weights, axis=0)
            particles = Particles(effects, weights, special.logsumexp(log_weights, axis=0) - np.log(len(effects)))
            slopes[~usable | (weights < 1e-12)] = 0
            shape = _match(particles, slopes, prior, centres, at_mode)
        self._summary = shape.summary
        return shape

    def begin_at(self, totals: np.ndarray) -> None:
        """Start from a sampler's draws of each group's effects plus centres: (draws, groups, size)."""
        self._visited = component_of(totals)
        self._peaks = Peaks(np.median(totals, axis=0), np.empty(0), self._visited[1])

    def tilt(
        self, particles: Particles, given: Values, nearby: Sequence[Values], rng: np.random.Generator
    ) -> np.ndarray:
        """How much each group's mean slope differs at each of the `nearby` values: (groups, effects, nearby)."""
        effects, tilt = particles.resample(8, rng), np.zeros((*self._shape, len(nearby)))
        if not nearby:
            return tilt
        with np.errstate(all="ignore"):
            here = self._likelihood_and_slopes(effects, given)[1]
            # The posterior's own slope has mean 0, so whatever part of a change follows it is noise.
            scores = here - times(self._prior(given), effects)
            for j, values in enumerate(nearby):
                change = self._likelihood_and_slopes(effects, values)[1] - here
                follows = np.nanmedian((change * scores).sum(axis=0) / (scores**2).sum(axis=0), axis=0)
                tilt[..., j] = (change - follows * scores).mean(axis=0)
        return np.nan_to_num(tilt, posinf=0, neginf=0)

    def _prior(self, given: Values) -> np.ndarray:
        groups, size = self._shape
        return np.stack([np.broadcast_to(x[0], groups) for x in self._precision(given)], axis=1).reshape(-1, size, size)

    def _problems(self, given: Values, prior: np.ndarray) -> Problems:
        def whole(points: np.ndarray, active: np.ndarray) -> np.ndarray:
            filled = np.zeros((len(points), *self._shape))
            filled[:, active] = points
            return filled

        def value(points: np.ndarray, active: np.ndarray) -> np.ndarray:
            likelihood = self._value(self._values(whole(points, active), given))[0]
            return (
                np.broadcast_to(likelihood, (len(points), len(prior)))[:, active] - quadratic(prior[active], points) / 2
            )

        def value_and_gradient(points: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            likelihood, slopes = self._likelihood_and_slopes(whole(points, active), given)
            return likelihood[:, active] - quadratic(prior[active], points) / 2, slopes[:, active] - times(
                prior[active], points
            )

        return Problems(value, value_and_gradient)

    def _climb(self, problems: Problems, prior: np.ndarray, centres: np.ndarray) -> Peaks:
        start, roots = np.zeros(self._shape), 0.3 * power(prior, -0.5)
        if self._peaks is not None:
            last = self._peaks.points - centres
            heights = problems.value(np.stack([start, last]), np.arange(len(start)))
            keep = ~(heights[0] > heights[1]) & np.isfinite(heights[1])
            start[keep], roots[keep] = last[keep], self._peaks.roots[keep]
        peaks = maximise(problems, start, roots, 15 if self._peaks is None else 4, 0.05)
        self._peaks = Peaks(peaks.points + centres, peaks.values, _bounded(peaks.roots, prior))
        return peaks

    def _likelihood_and_slopes(self, effects: np.ndarray, given: Values) -> tuple[np.ndarray, np.ndarray]:
        likelihood, *slopes = self._gradient(self._values(effects, given))
        return np.broadcast_to(likelihood, effects.shape[:2]), np.stack(slopes, axis=2)

    def _values(self, effects: np.ndarray, given: Values) -> Values:
        return {**given, **{leaf: effects[..., i] for i, leaf in enumerate(self._leaves)}}


def _explore(
    problems: Problems, peaks: Peaks, prior: np.ndarray, restarts: int, rng: np.random.Generator
) -> list[Peaks]:
    """Each group's two most massive modes, the larger first. A group with one mode has it twice."""
    found, sds = [peaks], np.sqrt(np.linalg.inv(prior).diagonal(axis1=1, axis2=2))
    for effect, side in itertools.product(range(min(sds.shape[1], 6)), (-2.5, 2.5)):
        start = peaks.points.copy()
        start[:, effect] = side * sds[:, effect]
        found.append(maximise(problems, start, peaks.roots, 10, 0.05))
    for _ in range(restarts):
        found.append(maximise(problems, 1.7 * sds * rng.standard_normal(sds.shape), peaks.roots, 25, 0.05))
    points, values, roots = (np.stack([getattr(x, part) for x in found]) for part in ("points", "values", "roots"))
    masses = values + np.stack([np.linalg.slogdet(_bounded(root, prior))[1] for root in roots])
    masses, each = np.nan_to_num(masses, nan=-np.inf, neginf=-np.inf), np.arange(len(prior))
    # Away from a mode the curvature says little of the mass, so only heights near the best are candidates.
    masses[values < values.max(axis=0) - 6] = -np.inf
    first = masses.argmax(axis=0)
    apart = (times(np.linalg.inv(_bounded(roots[first, each], prior)), points - points[first, each]) ** 2).sum(
        axis=2
    ) > 4
    second = np.where((apart & np.isfinite(masses)).any(axis=0), np.where(apart, masses, -np.inf).argmax(axis=0), first)
    return [Peaks(points[which, each], values[which, each], roots[which, each]) for which in (first, second)]


def _match(
    particles: Particles, slopes: np.ndarray, prior: np.ndarray, centres: np.ndarray, at_mode: np.ndarray
) -> Shape:
    """The summary that gives each group the particles' mean and covariance."""
    size, count = prior.shape[1], 1 / (particles.weights**2).sum(axis=0)[:, None, None]
    mean, mean_slope = particles.expect(particles.points), particles.expect(slopes)
    offsets, slopes = particles.points - mean, slopes - mean_slope
    # Where few particles carry the weight, the curvature at the mode makes up for them.
    own, guess = particles.expect(offsets, offsets), at_mode @ at_mode.mT
    covariance = (count * own + 2 * guess) / (count + 1)
    # Regressing the likelihood's slope on the effects estimates the same precision (by Stein's lemma), and does
    # so without noise where the likelihood is Gaussian. It is trusted as far as it fits.
    regressed = -particles.expect(slopes, offsets) @ np.linalg.inv(own + 1e-9 * guess)
    residuals = slopes + times(regressed, offsets)
    noise = particles.expect(residuals, residuals)
    misfit = np.einsum("gij,gji->g", covariance, noise) / size
    trust = 1 / (1 + np.einsum("gii,gii->gi", covariance, noise)) * (count[..., 0] > 2 * size + 2)
    # Row i of the regression has the noise of slope i, so each pair of effects is judged by its better half.
    share = (trust[:, :, None] + 1e-9) / (trust[:, :, None] + trust[:, None, :] + 2e-9)
    paired = np.maximum(trust[:, :, None], trust[:, None, :])
    regressed = share * regressed + (share * regressed).mT
    precision = paired * regressed + (1 - paired) * (np.linalg.inv(covariance) - prior)
    root = np.linalg.cholesky(prior)
    inverse = np.linalg.inv(root)
    precision = root @ power(inverse @ precision @ inverse.mT, 1, least=0) @ root.mT
    pull = trust * mean_slope + (1 - trust) * times(prior, mean)
    linear = pull + times(precision, mean + centres)
    root = np.linalg.cholesky(precision + prior)
    errors = times(np.linalg.inv(root), residuals)
    axes = np.linalg.inv(root).mT
    axes /= np.linalg.norm(axes, axis=2, keepdims=True)
    walls = axes[:, np.argsort(-np.minimum(particles.expect(times(axes, errors) ** 2), 1).mean(axis=0))]
    skews = particles.expect(times(walls @ root.mT, offsets) ** 3)
    middle = centres + np.linalg.solve(precision + prior, (linear - times(precision, centres))[..., None])[..., 0]
    walls = walls * np.where(skews > 0, -1, 1)[..., None]
    return Shape(
        Summary(precision, linear, np.empty(0), np.empty(0)),
        particles,
        middle,
        root,
        walls,
        float(np.minimum(misfit, 1).mean()),
    )


def _bounded(roots: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Roots of covariances that are no wider than the prior, and not degenerate."""
    root = np.linalg.cholesky(prior)
    standard = root.mT @ roots
    return np.linalg.solve(root.mT, power(standard @ standard.mT, 0.5, least=1e-14, most=1))

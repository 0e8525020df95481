"""Importance-sampling EM: from a guess at the population parameters to the bulk of a hierarchical posterior."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import Node, ordered
from bayesplug.model.model import Model
from bayesplug.tuning.ascent import Ascent, averaged_step
from bayesplug.tuning.bending import Bender
from bayesplug.tuning.coordinates import Geometry, join, model_terms, split
from bayesplug.tuning.mixture import Mixture
from bayesplug.tuning.modes import has_scale_free_prior
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.rewrite import Change, rewrite, rewrite_terms
from bayesplug.tuning.standardise import Standardised, Summary, find_levers
from bayesplug.tuning.summaries import GroupPosteriors, Particles, Shape

_ROUNDS = 30
_STEPS = 150
_MOST_DENSE = 120
_ROUGH = 0.1
"""Bends pay for themselves once the groups' log densities are, on average, this far from quadratic."""
_MOST_BENT_EFFECTS = 6
_MOST_BENDINGS = 4
_REFINED_DRAWS = 1000
_NEGLIGIBLE_SD = 0.1
"""In standard errors of one group's effect. A smaller sd adds under 1% to the variance of a group's estimate."""

type _Sampler = Callable[[int], dict[Node, np.ndarray]]
"""Gives that many draws of some standardised effects."""


@dataclass(frozen=True)
class Basin:
    """A region of the posterior: its geometry, its log mass up to a constant, and a few points of the model's
    leaves that are typical of it. If groups are bent, `regions` has draws from where their effects may lie.
    `unbent_geometry` has Gaussian summaries only."""

    geometry: Geometry
    unbent_geometry: Geometry
    log_mass: float
    examples: dict[Node, np.ndarray]
    regions: Sequence[Values] = ()


class Hierarchy:
    """Alternates between summarising each factor, finest first, and a step for the population parameters."""

    def __init__(
        self, model: Model, population: Change, point: np.ndarray, root: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._model, self._population, self._rng, self._space = model, population, rng, model.space.copy()
        self._natural = [parameter.node for parameter in model.sampled]
        self._to_natural = self._space.evaluator(rewrite(self._natural, [population]), list(population.new))
        self._roles = np.array([p.role for p in model.sampled for _ in p.names], dtype=str)
        self._is_sd = self._roles == "sd"
        self._point, self._root = point[None], root
        self._terms, self._copies = model_terms(model, quick=True), int(np.clip(16_000 // model.cost, 3, 48))
        self._levers = {factor.level: find_levers(factor, model.sampled, population) for factor in model.factors}
        self._forms = [Standardised(f, self._space, list(self._levers[f.level].values())) for f in model.factors]
        self._values = self._naturals(self._point)
        for form in self._forms:
            for leaf in [*form.change.old, *form.change.new, *form.entries]:
                self._values[leaf] = np.zeros((1, len(form.factor.labels) if leaf.level else 1))
        self._groups = [self._group_posteriors(i) for i in range(len(self._forms))]
        self._prepare()

    def climb(self, held: int = 0, raised: Collection[Node] = ()) -> Geometry:
        """Find the bulk, with a Gaussian summary of each group. For the first `held` rounds no sd may fall. The sds
        in `raised`, and those whose priors give no scale, start from the scale of the data."""
        # With no effects the sds had only their priors to go by, and those are wide.
        self._point = self._point - self._is_sd * (not held)
        self._values |= self._naturals(self._point)
        scale_free = [p.node for p in self._model.sampled if p.role == "sd" and has_scale_free_prior(p)]
        self._start_sds_from_data({*raised, *scale_free})
        size, calm, fall = len(self._root), 0, 0.2
        # Steps by scores are the surer from afar, and Newton's the quicker nearby.
        far = len(self._forms) == 1 and len(self._forms[0].factor.labels) >= 12 * size
        for number in range(-held, _ROUNDS):
            self._summarise(24 + 4 * self._copies)
            before, copies = self._point[0], max(self._copies, 8 if far else 4)
            distance = self._round(copies, far, fall * (number >= 0))
            if number < 0:
                continue
            # An sd that falls before the means are right takes away the groups' pull on them, and may never recover.
            moves = (self._point[0] - before) / np.linalg.norm(self._root, axis=1)
            if number > 6 or (number and np.abs(moves[~self._is_sd]).max(initial=0) < 3):
                fall = 0.5
            # One short step may only mean that the curvature was misjudged, so it takes two in a row.
            calm = calm + 1 if distance <= (0.6 + 8 / copies) * size and not far else 0
            far = far and distance > 15 * size
            if calm == 2:
                break
        roughness = max(shape.roughness for shape in self._shapes)
        # Only a likelihood that is exactly Gaussian is sure to have no second mode.
        self._summarise(120 + 4 * self._copies if roughness > _ROUGH else 64, 0 if roughness > 1e-6 else None)
        self._round(max(self._copies, 8))
        return Geometry(tuple(self._summaries), self._point[0], self._root)

    @property
    def may_be_trapped(self) -> bool:
        """Whether an sd has fallen to about 0 in a model that is far from linear. Another effect may have taken over
        its part too early, which makes a mode that no step leaves."""
        vague = np.linalg.norm(self._root, axis=1)[self._is_sd] > 0.5
        return bool(vague.any() and self._shapes[-1].roughness > _ROUGH)

    def log_mass(self) -> float:
        """Laplace's approximation over the population parameters, with the coarsest factor integrated out."""
        priors = rewrite_terms([term for p in self._model.sampled for term in p.prior.terms], [self._population])
        log_prior = Objective(priors, list(self._population.new), self._space.data, self._space.sizes).value(
            self._point
        )
        return float(self._shapes[0].particles.log_evidence.sum() + log_prior[0] + np.linalg.slogdet(self._root)[1])

    def refine_mass(self) -> None:
        """Reduce the Monte Carlo error of `log_mass`, a sum over the groups, by summarising from more draws."""
        self._summarise(_REFINED_DRAWS, 0)

    def finish(self, examples: int, bend: bool) -> Basin:
        """After `climb`: bend the finest factor if that is allowed and would pay, and settle the geometry."""
        log_mass, size = self.log_mass(), len(self._forms[-1].factor.effects)
        regions = []
        unbent_geometry = Geometry(tuple(self._summaries), self._point[0], self._root)
        if bend and self._shapes[-1].roughness > _ROUGH and size <= _MOST_BENT_EFFECTS:
            regions = self._bend_and_climb(max(1, size - 1))
        standard = self._standard(max(self._copies, examples))
        values = self._to_model(self._values | standard | self._free(self._point))
        typical = {leaf: x[:examples] for leaf, x in zip(self._model.leaves, values, strict=True)}
        geometry = self._geometry(standard)
        return Basin(geometry, unbent_geometry if regions else geometry, log_mass, typical, regions)

    def bend_to(self, visited: Values, bends: int) -> tuple[Summary, list[Values]]:
        """In place of `climb` and `finish`: the finest factor's summary, from a sampler's draws of the leaves. Also
        gives regions where the groups' effects may lie, which the sampler may have missed."""
        factor = self._forms[-1].factor
        totals = [self._space.apply("add", effect.node, effect.centre) for effect in factor.effects]
        self._groups[-1].begin_at(np.stack(self._space.evaluator(totals, list(visited))(visited), axis=2))
        self._values |= {effect.node: visited[effect.node].mean(axis=0)[None] for effect in self._model.effects}
        self._summarise(48)
        self._summarise(300, restarts=12)
        regions = self._regions(count := len(visited[factor.effects[0].node]) // 3)
        both = {
            leaf: np.vstack([x, np.broadcast_to(regions[0][leaf], (count, x.shape[1]))]) for leaf, x in visited.items()
        }
        self._bend(bends, 3 * _STEPS, both)
        return self._summaries[-1], regions

    def find_negligible_sds(self) -> list[Node]:
        """After `climb`, the sds so small that the likelihood is flat in them, which may hide a mode further up."""
        standard_errors = self._compute_standard_errors()
        return [
            leaf
            for leaf, standard_error in standard_errors.items()
            if self._values[leaf].min() < _NEGLIGIBLE_SD * standard_error < np.inf
        ]

    def _compute_standard_errors(self) -> dict[Node, float]:
        """For each sd parameter, the standard error with which a typical group's rows measure its effect."""
        sds = {parameter.node for parameter in self._model.sampled if parameter.role == "sd"}
        standard_errors: dict[Node, float] = {}
        for form, summary in zip(self._forms, self._summaries, strict=True):
            for effect, precision in zip(form.factor.effects, summary.precision.mean(axis=0).diagonal(), strict=True):
                standard_errors |= dict.fromkeys(filter(sds.__contains__, ordered([effect.sd])), precision**-0.5)
        return standard_errors

    def _start_sds_from_data(self, leaves: Collection[Node]) -> None:
        """Set each sd in `leaves` to twice its standard error. From much lower the climb would follow the prior."""
        if not leaves:
            return
        self._summarise(24 + 4 * self._copies)
        values = self._naturals(self._point)
        for leaf, standard_error in self._compute_standard_errors().items():
            if leaf in leaves:
                values[leaf] = np.full_like(values[leaf], 2 * standard_error)
        free = self._space.evaluator(list(self._population.new.values()), self._natural)(values)
        point = np.hstack(free)
        self._point = np.where(np.isfinite(point), point, self._point)
        self._values |= self._naturals(self._point)

    def _bend_and_climb(self, bends: int) -> list[Values]:
        """A Gaussian proposal misses the arms of a curved ridge, which biases the climb. So a further step has the
        bends as its proposal, and if that is long they are fitted again. Gives the regions."""
        gaussian, size = self._forms[-1], len(self._root)
        for attempt in range(_MOST_BENDINGS):
            if attempt:
                self._forms[-1] = gaussian
                self._summarise(120 + 4 * self._copies, 0)
            regions = self._regions(64)
            self._bend(bends, _STEPS)
            self._sample_bent()
            if self._round(max(self._copies, 8)) < max(8 + size, len(gaussian.factor.labels) / 40):
                break
        return regions

    def _regions(self, count: int) -> list[Values]:
        """Draws of the model's leaves, from each of the finest groups' posteriors and then from its two main modes."""
        drawn = [self._shapes[-1].particles.resample(count, self._rng)]
        drawn += [Mixture([mode]).balanced(64, self._rng) for mode in self._groups[-1].modes]
        centre = {leaf: self._values[leaf] for leaf in self._model.leaves}
        return [centre | _by_leaf(self._forms[-1].change.old, points) for points in drawn]

    def _prepare(self) -> None:
        changes = [*(form.change for form in reversed(self._forms)), self._population]
        leaves, finest = list(self._population.new), self._forms[-1].factor.level
        self._tuned = rewrite_terms(self._terms, changes)
        self._ascent = Ascent(self._tuned, leaves, list(self._values), finest, self._roles, self._space)
        self._to_model = self._space.evaluator(rewrite(self._model.leaves, changes), [*leaves, *self._values])

    def _group_posteriors(self, position: int) -> GroupPosteriors:
        """A factor's rows speak through the factors that are nested in it, whose effects adjust as its own change."""
        factor = self._forms[position].factor
        inner = [
            form.change for form in self._forms[:position:-1] if self._space.refines(form.factor.level, factor.level)
        ]
        given = [leaf for leaf in self._values if leaf not in self._forms[position].change.old]
        return GroupPosteriors(factor, rewrite_terms(self._terms, inner), given, self._space)

    def _free(self, points: np.ndarray) -> dict[Node, np.ndarray]:
        return split(points, list(self._population.new), self._space.sizes)

    def _naturals(self, points: np.ndarray) -> dict[Node, np.ndarray]:
        return dict(zip(self._natural, self._to_natural(self._free(points)), strict=True))

    def _summarise(self, draws: int, restarts: int | None = None) -> None:
        self._shapes: list[Shape] = []
        self._samplers: list[_Sampler] = []
        for form, groups in zip(reversed(self._forms), reversed(self._groups), strict=True):
            shape = groups.summarise(self._values, draws, self._rng, restarts)
            levers = list(self._levers[form.factor.level])
            steps = 1e-3 * np.linalg.norm(self._root, axis=1)[levers]
            moved = self._point + steps[:, None] * np.eye(len(self._root))[levers]
            tilt = groups.tilt(
                shape.particles, self._values, [self._values | self._naturals(x[None]) for x in moved], self._rng
            )
            shape = replace(shape, summary=replace(shape.summary, tilt=tilt / steps, origin=self._point[:, levers]))
            mean = shape.particles.expect(shape.particles.points)
            self._values |= form.values(shape.summary) | _by_leaf(form.change.old, mean[None])
            self._shapes.insert(0, shape)
            self._samplers.insert(0, self._sampler(form, shape.particles, dict(self._values)))
        self._summaries = [shape.summary for shape in self._shapes]

    def _sampler(self, form: Standardised, particles: Particles, values: dict[Node, np.ndarray]) -> _Sampler:
        def sample(count: int) -> dict[Node, np.ndarray]:
            given = values | _by_leaf(form.change.old, particles.resample(count, self._rng))
            found = self._space.evaluator(list(form.change.new.values()), list(given))(given)
            return dict(zip(form.change.new, found, strict=True))

        return sample

    def _standard(self, count: int) -> dict[Node, np.ndarray]:
        return {leaf: x for sampler in self._samplers for leaf, x in sampler(count).items()}

    def _bend(self, bends: int, steps: int, visited: Values | None = None) -> None:
        factor = self._forms[-1].factor
        form = self._forms[-1] = Standardised(factor, self._space, list(self._levers[factor.level].values()), bends)
        # One group should see the population move by a good part of its own spread, however many groups pin it down.
        spread = max(1, 0.18 * len(factor.labels) ** 0.5) * self._root

        def surroundings(count: int) -> Values:
            moves = self._rng.standard_normal((count, len(spread))) @ spread.T if count else 0
            return self._values | self._naturals(self._point + moves)

        draws = int(np.clip(2 * self._copies, 6, 24))
        bender = Bender(form, self._terms, self._shapes[-1], self._space, surroundings, self._rng)
        self._summaries[-1] = bender.fit(draws, steps, visited)
        self._values |= form.values(self._summaries[-1])
        self._prepare()

    def _sample_bent(self) -> None:
        """Once bent, the finest factor's own coordinates are a good proposal."""
        leaves = list(self._forms[-1].change.new)
        z = 1.1 * self._rng.standard_normal((24 + 2 * self._copies, len(self._forms[-1].factor.labels), len(leaves)))
        others = {
            leaf: x.mean(axis=0, keepdims=True) for sampler in self._samplers[:-1] for leaf, x in sampler(16).items()
        }
        heights = self._ascent.heights(self._point[0], self._values | others | _by_leaf(leaves, z))
        log_weights = np.where(np.isfinite(heights), heights + (z**2).sum(axis=2) / (2 * 1.1**2), -1e300)
        particles = Particles(z, special.softmax(log_weights, axis=0), np.empty(0))
        self._samplers[-1] = lambda count: _by_leaf(leaves, particles.resample(count, self._rng))

    def _round(self, copies: int, by_scores: bool = False, fall: float = 0.7) -> float:
        """One step for the population parameters. Gives the squared distance, in sds, that it aimed for."""
        if not self._natural:
            return 0
        standard, ascend = self._standard(copies), self._ascent.by_scores if by_scores else self._ascent.by_newton
        step = ascend(self._point[0], self._root, self._values, standard, fall)
        self._point, self._root = step.point[None], step.root
        values = self._to_model(self._values | standard | self._free(self._point))
        means = (x.mean(axis=0, keepdims=True) for x in values)
        self._values |= zip(self._model.leaves, means, strict=True)
        return step.distance

    def _geometry(self, standard: dict[Node, np.ndarray]) -> Geometry:
        """Crossed factors leave ridges between their effects, so the small ones are scaled with the population."""
        geometry, leaves = Geometry(tuple(self._summaries), self._point[0], self._root), list(self._population.new)
        for form in self._forms[:-1]:
            mean, known = join(standard, list(form.change.new)).mean(axis=0), len(geometry.centre)
            if known + len(mean) > _MOST_DENSE:
                break
            root = np.eye(known + len(mean))
            root[:known, :known] = geometry.root
            geometry = Geometry(geometry.summaries, np.concatenate([geometry.centre, mean]), root, geometry.dense + 1)
            leaves += form.change.new
        if not geometry.dense:
            return geometry
        rest = {leaf: x[:4] for leaf, x in standard.items() if leaf not in leaves}
        given, root = [leaf for leaf in self._values if leaf not in leaves], geometry.root
        objective = Objective(self._tuned, leaves, self._space.data, self._space.sizes, given)
        for _ in range(2):
            root = averaged_step(objective, self._values, rest, geometry.centre, root).roots[0]
        # At a single point the curvature in an sd or a correlation can be anything, so those keep their scales.
        spreads = np.flatnonzero(np.isin(self._roles, ("sd", "correlation")))
        others, covariance = np.setdiff1d(np.arange(len(root)), spreads), np.zeros_like(root)
        inverse = np.linalg.inv(root)[:, others]
        covariance[np.ix_(others, others)] = np.linalg.inv(inverse.T @ inverse)
        covariance[np.ix_(spreads, spreads)] = geometry.root[spreads] @ geometry.root[spreads].T
        return replace(geometry, root=np.linalg.cholesky(covariance))


def _by_leaf(leaves: Iterable[Node], points: np.ndarray) -> dict[Node, np.ndarray]:
    return {leaf: points[..., i] for i, leaf in enumerate(leaves)}

"""One patient's effects, given what is known at their landmark, by importance sampling.

Write Z(known) for the likelihood of what is known, with the patient's effects integrated out. The posterior given the
other patients and that much of this one weights each of the fit's draws by Z(known) / Z(fitted). The divisor takes out
all that the fit saw of the patient, and is 1 for a new one. The draw's own effects stand in for one of its points,
which makes its reciprocal unbiased. So the number of points bears on the noise alone.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from bayesplug.analysis.dynamic_patients import Evidence, Joint, Patient
from bayesplug.analysis.patient_paths import PathDistribution, Paths, integrate_paths
from bayesplug.analysis.prediction import distribution_at
from bayesplug.analysis.sample import Sample
from bayesplug.errors import DataError
from bayesplug.graph.node import ZERO, Node, substitute, total
from bayesplug.model.auxiliary import join_auxiliary
from bayesplug.model.build import make_sheets
from bayesplug.model.course import Course
from bayesplug.model.density import Density
from bayesplug.model.hazard import Hazard, likelihood_of
from bayesplug.model.likelihood import family_at
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.scope import Scope

_TAIL = 5
_POINTS = (24, 192)
"""For each draw: at first, and if the weights then prove uneven."""
_ROUNDS, _DRAWS_A_ROUND, _KEPT_A_ROUND = 30, 40, 60


class _Compiled:
    """The fitted structure on one patient's rows."""

    def __init__(self, joint: Joint, evidence: Evidence, sample: Sample) -> None:
        model, self._size = joint.model, sample.size
        structure = model.scope.structure.afresh(model.space, model.learned)
        self.space = space = structure.space
        sheets = make_sheets(space, structure, {name: rows for name, (rows, _) in evidence.items()}, "own")
        self.scopes, likelihood = {name: Scope(structure, sheet) for name, sheet in sheets.items()}, ZERO
        for name, (_, outcome) in evidence.items():
            if name in joint.clocks:
                sheets[name].clocks = frozenset([joint.clocks[name]])
            self.density(joint, self.scopes[name], name)
            if outcome is not None:
                terms = likelihood_of(joint.blocks[name].observed, self.scopes[name], outcome).quick_terms
                likelihood = sum((total(term.value) for term in terms), likelihood)

        compiled, factor = structure.groups.effects, joint.factor
        everyone = {effect.node for effect in model.effects}
        self.given = {leaf: value for leaf, value in sample.values.items() if leaf not in everyone}
        labels = {level: own for sheet in sheets.values() for level, own in sheet.groups.items()}
        for other in (other for other in model.factors if other is not factor and other.level in labels):
            if (places := pd.Index(other.labels).get_indexer(pd.Index(labels[other.level]))).min() < 0:
                raise DataError(
                    f"the fit has no {other.level} {labels[other.level][places.argmin()]}. Give one that it has."
                )
            self.given |= {effect.node: sample.values[effect.node][:, places] for effect in other.effects}
        rows = {e: row for e, row in zip(factor.effects, factor.cholesky, strict=True) if e.name in compiled}
        self.leaves = [effect.node for effect in rows]
        self._likelihood = space.evaluator([likelihood], [*self.leaves, *self.given])
        self._centres = self._of([compiled[effect.name].centre for effect in rows])
        wide = np.zeros((sample.size, len(rows), len(factor.effects)))
        for i, (effect, row) in enumerate(rows.items()):
            own = substitute(row, {effect.sd: compiled[effect.name].sd})
            wide[:, i, : len(row)] = self._of([own[entry] for entry in row])
        self._prior = np.linalg.cholesky(wide @ wide.mT)

    @staticmethod
    def density(joint: Joint, scope: Scope, name: str) -> Density:
        observed = joint.blocks[name].observed
        return family_at(observed, scope, ResponseReader(observed, scope.sheet).trials())

    def _of(self, nodes: list[Node]) -> np.ndarray:
        found = self.space.evaluator(nodes, list(self.given))(self.given)
        return np.hstack([np.broadcast_to(x, (self._size, 1)) for x in found])

    def values(self, draws: np.ndarray, effects: np.ndarray) -> dict[Node, np.ndarray]:
        own = {leaf: effects[:, [i]] for i, leaf in enumerate(self.leaves)}
        return {leaf: value[draws] for leaf, value in self.given.items()} | own

    def adapted(self, rng: np.random.Generator) -> "_Proposal":
        """From the prior towards the posterior, by steps short enough that many points keep some weight."""
        proposal, settled = _Proposal(self._centres.mean(axis=0), self._prior.mean(axis=0)), 0
        for _ in range(_ROUNDS):
            draws = rng.integers(self._size, size=_DRAWS_A_ROUND)
            effects, logs = self.weigh(proposal, draws, _POINTS[0], rng)
            points = (effects + self._centres[draws, None]).reshape(-1, len(self.leaves))
            power = 1.0
            while _effective(weights := special.softmax(power * logs.ravel())) < _KEPT_A_ROUND and power > 1e-12:
                power /= 2
            offsets = points - weights @ points
            covariance = (offsets.T * weights) @ offsets + 1e-4 * proposal.root @ proposal.root.T
            proposal = _Proposal(weights @ points, np.linalg.cholesky(covariance))
            if (settled := settled + (power == 1)) == 2:
                break
        return proposal

    def weigh(
        self,
        proposal: "_Proposal",
        draws: np.ndarray,
        count: int,
        rng: np.random.Generator,
        own: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Effects, as (draws, points, effects), and log weights whose mean is Z. Points come from a mixture of Student
        t distributions: the proposal, the same twice as wide, and the prior."""
        size, shares = len(self.leaves), np.array([0.6, 0.25, 0.15])
        means = np.stack([proposal.mean - self._centres[draws]] * 2 + [np.zeros((len(draws), size))])
        roots = np.stack(np.broadcast_arrays(proposal.root, 2 * proposal.root, self._prior[draws]))
        noise = rng.standard_normal((len(draws), count, size)) / np.sqrt(
            rng.chisquare(_TAIL, (len(draws), count, 1)) / _TAIL
        )
        source = rng.choice(len(shares), (1, len(draws), count, 1), p=shares)
        effects = np.take_along_axis(means[:, :, None] + noise @ roots.mT, source, axis=0)[0]
        if own is not None:
            effects[:, 0] = own
        distances = (((effects - means[:, :, None]) @ np.linalg.inv(roots).mT) ** 2).sum(axis=3)
        volumes = np.linalg.slogdet(roots)[1][..., None]
        heights = -(_TAIL + size) / 2 * np.log1p(distances / _TAIL) - volumes
        logs = -distances[2] / 2 - volumes[2] - special.logsumexp(heights, 0, shares[:, None, None])
        likelihood = self._likelihood(self.values(np.repeat(draws, count), effects.reshape(-1, size)))[0]
        logs = logs + likelihood.reshape(logs.shape)
        return effects, np.where(np.isfinite(logs), logs, -1e300)


@dataclass(frozen=True)
class _Proposal:
    """For effects plus their centres, which depend far less on the population than effects do."""

    mean: np.ndarray
    root: np.ndarray


class Outlook:
    """Equally weighted draws of the population and of one patient's effects. They are worth `effective` draws."""

    def __init__(self, joint: Joint, patient: Patient, sample: Sample) -> None:
        self._sample = sample
        self._joint, self._patient, self._known = joint, patient, _Compiled(joint, patient.known, sample)
        rng, draws = sample.stream("dynamic", patient.label), np.arange(sample.size)
        proposal, seen = self._known.adapted(rng), _Compiled(joint, patient.fitted, sample) if patient.fitted else None
        for count in _POINTS:
            effects, logs = self._known.weigh(proposal, draws, count, rng)
            if (ratios := special.logsumexp(logs, axis=1)).max() < -1e299:
                raise DataError(
                    f"the rows of {joint.factor.level} {patient.label} are impossible under the fit. Check them."
                )
            if seen:
                place = joint.factor.labels.index(patient.label)
                own = np.column_stack([sample.values[leaf][:, place] for leaf in seen.leaves])
                ratios -= special.logsumexp(seen.weigh(seen.adapted(rng), draws, count, rng, own)[1], axis=1)
            self.effective = _effective(weights := special.softmax(ratios))
            if self.effective > 0.3 * sample.size:
                break
        chosen = np.searchsorted(weights.cumsum(), (draws + rng.random()) / sample.size).clip(max=sample.size - 1)
        points = (logs[chosen] + rng.gumbel(size=(sample.size, count))).argmax(axis=1)
        self._values = self._known.values(chosen, effects[chosen, points])

    def survival(self, times: np.ndarray) -> np.ndarray:
        """S(t) / S(landmark), as (draws, times)."""
        joint, observed, landmark = self._joint, self._joint.block.observed, self._patient.landmark
        times = np.r_[landmark, np.maximum(times, landmark)]
        ahead, starts = self._patient.ahead, self._patient.starts
        paths = Paths(np.arange(len(ahead)), starts, np.r_[starts[1:], np.inf], np.ones(len(ahead)))
        compiled = self._known
        if not ahead.frame.equals(self._patient.known[observed.name][0].frame):
            compiled = _Compiled(joint, self._patient.known | {observed.name: (ahead, None)}, self._sample)
        scope = compiled.scopes[observed.name]
        density = compiled.density(joint, scope, observed.name)
        if hazard := Hazard.of(observed, scope, density):
            logs = -integrate_paths(Course(hazard, self._values, paths.rows, joint.scale), paths, times)[0][:, 0]
        else:
            path = PathDistribution(distribution_at(observed.family, self._at(density, scope.sheet.level)), paths)
            logs = np.hstack([path.log_survival(time) for time in times])
        return np.exp(logs[:, 1:] - logs[:, :1])

    def mean(self, response: str, times: np.ndarray) -> np.ndarray:
        """That of a measured response, with any other columns as they were when it was last measured."""
        if (scope := self._known.scopes.get(response)) is None:
            raise DataError(f"{self._joint.factor.level} {self._patient.label} has no row of {response}. Give one.")
        last = scope.sheet.numbers(self._joint.clocks[response]).argmax()
        sheet = scope.sheet.at_times("times ahead", np.full(len(times), last), times)
        inputs = join_auxiliary(scope.sheet.rows).iloc[np.full(len(times), last)]
        clock = self._joint.clocks[response]
        frame = self._joint.relations[response].update_dependents(
            inputs.assign(**{clock: times}), [clock], self._joint.needed(response)
        )
        sheet.rows = replace(sheet.rows, frame=frame[[name for name in sheet.rows.frame if name in frame]])
        ahead = Scope(scope.structure, sheet)
        density = self._known.density(self._joint, ahead, response)
        found = distribution_at(density.family, self._at(density, ahead.sheet.level)).mean()
        return np.broadcast_to(found, (len(found), len(times)))

    def _at(self, density: Density, level: str | None) -> list[np.ndarray]:
        nodes = [density.space.lift(node, level) for node in density.args.values()]
        return density.space.evaluator(nodes, list(self._values))(self._values)


def _effective(weights: np.ndarray) -> float:
    return float(1 / (weights**2).sum())

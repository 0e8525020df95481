"""Whether several posteriors are the same, within a tolerance. docs/validation.md gives the rules and the reasons."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
from scipy import special

from bayesplug.conformance.posterior_sources import Draws, Estimate, Summaries, estimate
from bayesplug.errors import DataError, SpecError, listing
from bayesplug.results.fit import Fit
from bayesplug.sampling import diagnostics

type Verdict = Literal["agree", "disagree", "inconclusive"]
type Statistic = Literal["mean", "sd", "lower tail", "upper tail", "group mean"]
type Source = Draws | Summaries

FALSE_ALARM = 0.0025
"""The chance, at most, that one call says disagree of correct draws. A validation looks up to four times."""
CONFIDENCE = 0.95
TAIL = 0.05
HEAVY_KURTOSIS = 8
CLIPPED = 0.025


@dataclass(frozen=True)
class Tolerance:
    """How far two posteriors may differ: in a population mean, in posterior sds, and in an sd, as a fraction."""

    mean: float = 0.25
    sd: float = 0.2

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise SpecError(f"the tolerance for the {name} is {value}. Give a positive number, such as 0.2.")
        if self.sd > 2:
            raise SpecError(f"the tolerance for the sd is {self.sd:.0%}. Give a fraction of at most 2, such as 0.2.")

    def of(self, statistic: Statistic) -> float:
        """On the scale of `Difference.value`. That of a tail is what the other two would each do to a normal
        posterior's tail, added in quadrature."""
        z, log_sd = float(special.ndtri(1 - TAIL)), math.log1p(self.sd)
        tail = math.exp(-z * z / 2) / math.sqrt(2 * math.pi) * math.hypot(self.mean, z * log_sd)
        return {"mean": self.mean, "sd": log_sd, "group mean": 2 * self.mean}.get(statistic, tail)


@dataclass(frozen=True)
class Difference:
    """The first posterior less the second: in posterior sds for a mean, in logs for an sd, and in probability for a
    tail. `errors` has each one's Monte Carlo error. `clipped` marks a heavy-tailed parameter, and `within` a
    difference that is shown to be within the tolerance, whether or not the chains diverged."""

    name: str
    statistic: Statistic
    pair: tuple[str, str]
    value: float
    errors: tuple[float, float]
    ess: float
    rounding: float = 0.0
    clipped: bool = False
    tolerance: float = math.nan
    verdict: Verdict = "inconclusive"
    within: bool = False

    @property
    def mcse(self) -> float:
        return math.hypot(*self.errors)

    def describe(self) -> str:
        first, second = self.pair if self.value > 0 else reversed(self.pair)
        size, error = abs(self.value), self.mcse
        if not math.isfinite(size + error):
            return f"its {self.statistic} can't be compared between {first} and {second}"
        if self.statistic == "sd":
            amount = f"{math.expm1(size):.0%} (± {error:.0%}) wider"
        elif self.statistic.endswith("tail"):
            amount = f"{size:.3f} (± {error:.3f}) more probable"
        else:
            amount = f"{size:.2f} (± {error:.2f}) sd higher"
        rounded = ", from rounded numbers" * (self.rounding > self.tolerance / 4)
        return f"its {self.statistic} is {amount} in {first} than in {second}{rounded}"


@dataclass(frozen=True)
class Disagreement:
    """`odd_one_out` is the only posterior that is in every disagreeing pair, if there is just one such."""

    name: str
    backends: tuple[str, ...]
    odd_one_out: str | None
    worst: Difference

    def describe(self) -> str:
        who = f"{self.odd_one_out} is the odd one out" if self.odd_one_out else f"{' and '.join(self.backends)} differ"
        return f"{self.name}: {who}; {self.worst.describe()}."


@dataclass(frozen=True)
class Comparison:
    """`problems` has, for each posterior that isn't sound, the reasons."""

    differences: tuple[Difference, ...]
    problems: Mapping[str, tuple[str, ...]]
    tolerance: Tolerance

    @property
    def verdict(self) -> Verdict:
        return overall(difference.verdict for difference in self.differences)

    @property
    def disagreements(self) -> list[Disagreement]:
        """One for each quantity, the gravest first."""
        by_name: dict[str, list[Difference]] = {}
        for difference in sorted(self.with_verdict("disagree"), key=lambda d: -abs(d.value) / d.tolerance):
            by_name.setdefault(difference.name, []).append(difference)
        found = []
        for name, differences in by_name.items():
            pairs = [set(difference.pair) for difference in differences]
            common = set.intersection(*pairs)
            odd = common.pop() if len(common) == 1 else None
            found.append(Disagreement(name, tuple(sorted(set.union(*pairs))), odd, differences[0]))
        return found

    @property
    def reasons(self) -> list[str]:
        """Why the verdict isn't agree, in sentences."""
        if disagreements := self.disagreements:
            return [disagreement.describe() for disagreement in disagreements]
        unsound = [
            f"{name} has not converged. {' '.join(problems)}{self._likeness(name)}"
            for name, problems in self.problems.items()
        ]
        undecided = [d for d in self.with_verdict("inconclusive") if not set(d.pair) & set(self.problems)]
        return unsound + list({d.name: f"{d.name} is undecided: {d.describe()}." for d in undecided}.values())

    def _likeness(self, name: str) -> str:
        """Whether what kept a fit from converging has moved its posterior, as far as a converged one shows."""
        own = [d for d in self.differences if name in d.pair and set(d.pair) - set(self.problems)]
        others = sorted({other for d in own for other in d.pair} - {name})
        if own and all(d.within for d in own):
            return f" All the same, its posterior is within the tolerance of that from {' and '.join(others)}."
        return ""

    def with_verdict(self, verdict: Verdict) -> list[Difference]:
        return [difference for difference in self.differences if difference.verdict == verdict]


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """Agreement needs something to have been compared, and all of it to agree."""
    found = set(verdicts)
    return "disagree" if "disagree" in found else "agree" if found == {"agree"} else "inconclusive"


def compare_posteriors(
    posteriors: Mapping[str, Fit | Source | Mapping[str, np.ndarray]],
    tolerance: Tolerance | None = None,
    reference: str | None = None,
) -> Comparison:
    """Compare every pair of independent posteriors, given by name.

    Plain draws have shape (chains, draws) for a population parameter, and (chains, draws, groups) for effects on the
    link scale. All must have the same quantities, except that the one named by `reference` may have fewer.
    """
    tolerance = tolerance or Tolerance()
    with np.errstate(all="ignore"):
        sources = {name: _source(posterior) for name, posterior in posteriors.items()}
        names = {name: {*source.population, *source.effects} for name, source in sources.items()}
        for name, own in names.items():
            if name != reference and (lacking := set().union(*names.values()) - own):
                raise DataError(f"{name} has no draws of {listing(sorted(lacking))}. Compare fits of one model.")
        found = [d for a, b in combinations(sources, 2) for d in _differences((a, b), sources[a], sources[b])]
        differences = tuple(_judged(d, sources, tolerance, len(found)) for d in found)
    return Comparison(differences, {name: s.problems for name, s in sources.items() if s.problems}, tolerance)


def _source(posterior: Fit | Source | Mapping[str, np.ndarray]) -> Source:
    if isinstance(posterior, Draws | Summaries):
        return posterior
    return Draws.of_fit(posterior) if isinstance(posterior, Fit) else Draws.of_arrays(posterior)


def _judged(difference: Difference, sources: Mapping[str, Source], tolerance: Tolerance, count: int) -> Difference:
    """Agreement is two one-sided tests, which need no correction since all must pass. Disagreement is a test of no
    difference with Bonferroni's correction, and an estimate beyond the tolerance."""
    limit, size, error = tolerance.of(difference.statistic), abs(difference.value), difference.mcse
    # The error is itself an estimate, about as good as one from batches of ten effective draws.
    within, beyond = special.stdtrit(max(difference.ess / 10, 1), [CONFIDENCE, 1 - FALSE_ALARM / count / 2]) * error
    pair = [sources[name] for name in difference.pair]
    verdict: Verdict = "inconclusive"
    is_within = bool(size + difference.rounding + within < limit)
    if is_within and not any(source.problems for source in pair):
        verdict = "agree"
    elif size - difference.rounding > np.maximum(limit, beyond) and all(source.mixed for source in pair):
        verdict = "disagree"
    return replace(difference, tolerance=limit, verdict=verdict, within=is_within and all(x.mixed for x in pair))


def _differences(pair: tuple[str, str], first: Source, second: Source) -> Iterator[Difference]:
    for name in filter(second.population.__contains__, first.population):
        yield from _of_parameter(name, pair, first.population[name], second.population[name])
    for name in filter(second.effects.__contains__, first.effects):
        yield _of_means(name, "group mean", pair, first.effects[name], second.effects[name])


def _of_parameter(
    name: str, pair: tuple[str, str], first: np.ndarray | Estimate, second: np.ndarray | Estimate
) -> list[Difference]:
    tails, clipped = [], False
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        pooled = np.concatenate([first.ravel(), second.ravel()])
        floor, low, high, ceiling = np.quantile(pooled, [CLIPPED, TAIL, 1 - TAIL, 1 - CLIPPED])
        tails = [
            _of_tails(name, "lower tail", pair, first < low, second < low),
            _of_tails(name, "upper tail", pair, first > high, second > high),
        ]
        # A few extreme draws decide such an sd, which may not even exist. Both must be so: one alone is a difference.
        if clipped := bool(min(_kurtosis(first), _kurtosis(second)) > HEAVY_KURTOSIS and floor < ceiling):
            first, second = first.clip(floor, ceiling), second.clip(floor, ceiling)
    a, b = (estimate(x) if isinstance(x, np.ndarray) else x for x in (first, second))
    # A table says nothing of the posterior's shape, on which the error of its sd depends. It is taken as the other's.
    errors = [x.sd_error if x.sd_error >= 0 else y.sd_error * np.sqrt(y.ess / x.ess) for x, y in ((a, b), (b, a))]
    rounding = sum(-np.log1p(-np.divide(x.sd_rounding, x.sd)) for x in (a, b))
    ratio = float(np.log(a.sd) - np.log(b.sd))
    sds = Difference(name, "sd", pair, ratio, (float(errors[0]), float(errors[1])), min(a.ess, b.ess), float(rounding))
    return [*(replace(d, clipped=clipped) for d in (_of_means(name, "mean", pair, a, b), sds)), *tails]


def _of_means(name: str, statistic: Statistic, pair: tuple[str, str], a: Estimate, b: Estimate) -> Difference:
    # A table's sd may have been rounded to nothing.
    sds = np.array([x.sd if x.sd > 2 * x.sd_rounding else other.sd for x, other in ((a, b), (b, a))])
    scale = np.sqrt(np.mean(sds**2))
    first, second = (sds / scale / np.sqrt([a.ess, b.ess])).tolist()
    value, rounding = float((a.mean - b.mean) / scale), float((a.mean_rounding + b.mean_rounding) / scale)
    return Difference(name, statistic, pair, value, (first, second), min(a.ess, b.ess), rounding)


def _of_tails(name: str, statistic: Statistic, pair: tuple[str, str], a: np.ndarray, b: np.ndarray) -> Difference:
    """The errors use the pooled probability, since a run that never reaches the tail would claim to have none."""
    pooled = (a.sum() + b.sum()) / (a.size + b.size)
    sizes = [float(diagnostics.ess_mean(beyond[None])[0]) for beyond in (a, b)]
    first, second = (math.sqrt(pooled * (1 - pooled) / size) for size in sizes)
    return Difference(name, statistic, pair, float(a.mean() - b.mean()), (first, second), min(sizes))


def _kurtosis(draws: np.ndarray) -> float:
    return float(np.mean(((draws - draws.mean()) / draws.std()) ** 4))

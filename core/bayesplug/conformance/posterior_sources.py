"""What can be compared: a posterior's draws, or a table of its means and sds."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from bayesplug.errors import DataError
from bayesplug.results.fit import Fit
from bayesplug.sampling import diagnostics
from bayesplug.sampling.soundness import GROUP_R_HAT, LEAST_ESS, POPULATION_R_HAT

_AT_ONCE = 64


@dataclass(frozen=True)
class Estimate:
    """A posterior's mean and sd. `ess` is the mean's, `sd_error` is the Monte Carlo error of log(sd), and each
    `rounding` is how far the printed number may lie from the true one."""

    mean: float
    sd: float
    ess: float
    sd_error: float = np.nan
    mean_rounding: float = 0.0
    sd_rounding: float = 0.0


@dataclass(frozen=True)
class Summaries:
    """A posterior known only by a table. `problems` are what the table's own diagnostics show."""

    population: Mapping[str, Estimate]
    effects: Mapping[str, Estimate] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    mixed: bool = True


@dataclass(frozen=True)
class Draws:
    """A (chains, draws) array for each population parameter, and for each group's effect on the link scale.

    With `problems`, a posterior can't agree. Unless it is `mixed`, its Monte Carlo errors mean nothing, and so it
    can't disagree either.
    """

    population: Mapping[str, np.ndarray]
    effect_draws: Mapping[str, np.ndarray]
    problems: tuple[str, ...]
    mixed: bool

    @classmethod
    def of_fit(cls, fit: Fit) -> Self:
        kinds = {name: kind for name, kind in fit.record.kinds.items() if kind in ("parameter", "effect")}
        labels = {name: fit.labels(name) for name, kind in kinds.items() if kind == "effect"}
        return cls.of_run({name: fit[name] for name in kinds}, labels, fit.problems)

    @classmethod
    def of_run(
        cls,
        draws: Mapping[str, np.ndarray],
        labels: Mapping[str, Sequence[str]],
        problems: Sequence[str],
        derived: Collection[str] = (),
    ) -> Self:
        """Draws whose soundness has been judged already. The group effects are those with `labels`."""
        population = {name: values for name, values in draws.items() if name not in labels}
        mixed = _diagnose({name: x for name, x in population.items() if name not in derived}, {})[1]
        return cls(
            population, _by_label({name: (draws[name], labels[name]) for name in labels}), tuple(problems), mixed
        )

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, np.ndarray], effects: Collection[str] = (), divergences: int = 0) -> Self:
        """Group effects are the arrays named in `effects`, and those of shape (chains, draws, groups)."""
        given = {name: np.asarray(values, float) for name, values in arrays.items()}
        shapes = {values.shape[:2] for values in given.values()}
        if len(shapes) != 1 or any(x.ndim not in (2, 3) or x.shape[1] < 4 for x in given.values()):
            raise DataError(
                f"draws need one shape, (chains, draws), with at least 4 draws a chain, but found {sorted(shapes)}."
            )
        population = {name: x for name, x in given.items() if x.ndim == 2 and name not in effects}
        groups = {name: x for name, x in given.items() if x.ndim == 2 and name in effects}
        groups |= _by_label({name: (x, list(map(str, range(x.shape[2])))) for name, x in given.items() if x.ndim == 3})
        problems, mixed = _diagnose(population, groups)
        return cls(
            population, groups, (*[f"{divergences:,} transitions diverged."] * bool(divergences), *problems), mixed
        )

    @cached_property
    def effects(self) -> dict[str, Estimate]:
        found: list[Estimate] = []
        for part in _stacks(self.effect_draws):
            found += map(Estimate, part.mean(axis=(1, 2)), part.std(axis=(1, 2), ddof=1), diagnostics.ess_mean(part))
        return dict(zip(self.effect_draws, found, strict=True))


def estimate(draws: np.ndarray) -> Estimate:
    """The error of log(sd) is half the relative error of the mean squared deviation, so it assumes no shape."""
    squares = (draws - draws.mean()) ** 2
    ess, of_squares = diagnostics.ess_mean(np.stack([draws, squares]))
    return Estimate(draws.mean(), draws.std(ddof=1), ess, squares.std(ddof=1) / squares.mean() / of_squares**0.5 / 2)


def is_mixed(r_hat: float, ess: float) -> bool:
    return bool(r_hat <= GROUP_R_HAT and ess >= LEAST_ESS / 4)


def _by_label(arrays: Mapping[str, tuple[np.ndarray, Sequence[str]]]) -> dict[str, np.ndarray]:
    return {f"{name}[{label}]": x[..., i] for name, (x, labels) in arrays.items() for i, label in enumerate(labels)}


def _stacks(draws: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    arrays = list(draws.values())
    return map(np.stack, (arrays[i : i + _AT_ONCE] for i in range(0, len(arrays), _AT_ONCE)))


def _diagnose(population: Mapping[str, np.ndarray], effects: Mapping[str, np.ndarray]) -> tuple[list[str], bool]:
    """The problems, by the rule for a sound fit, and whether the population parameters have mixed at all."""
    problems, mixed = [], True
    for draws, limit in ((population, POPULATION_R_HAT), (effects, GROUP_R_HAT)):
        if not draws:
            continue
        r_hats = np.nan_to_num(np.concatenate(list(map(diagnostics.r_hat, _stacks(draws)))), nan=np.inf, posinf=np.inf)
        if r_hats.max() > limit:
            problems.append(f"{list(draws)[r_hats.argmax()]} has R-hat {r_hats.max():.3f}, above {limit}.")
        if draws is population:
            least = [np.minimum(diagnostics.ess_bulk(part), diagnostics.ess_tail(part)) for part in _stacks(draws)]
            if (sizes := np.nan_to_num(np.concatenate(least))).min() < LEAST_ESS:
                problems.append(f"{list(draws)[sizes.argmin()]} has ESS {int(sizes.min())}, below {LEAST_ESS}.")
            mixed = is_mixed(r_hats.max(), sizes.min())
    return problems, mixed

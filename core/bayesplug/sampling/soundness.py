"""The rule that says whether a fit can be trusted."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bayesplug.model.model import Model
from bayesplug.sampling import diagnostics

POPULATION_R_HAT = 1.01
GROUP_R_HAT = 1.05
"""Looser, because among thousands of effects a few pass 1.01 by chance."""
LEAST_ESS = 400


@dataclass(frozen=True)
class Soundness:
    """The worst of each diagnostic, and in `problems` a sentence for each that breaks the rule."""

    divergences: int
    r_hat: float
    group_r_hat: float
    ess: float
    problems: tuple[str, ...]

    @property
    def sound(self) -> bool:
        return not self.problems

    @property
    def is_stuck(self) -> bool:
        """Whether the chains mix so poorly that more draws alone are unlikely to help."""
        return self.ess < LEAST_ESS / 4 or self.r_hat > 1.05


def judge(model: Model, draws: Mapping[str, np.ndarray], diverging: np.ndarray, cores: int = 1) -> Soundness:
    problems, r_hat, group_r_hat, ess = [], 1.0, 1.0, np.inf
    if divergences := int(diverging.sum()):
        problems.append(f"{divergences:,} of {diverging.size:,} transitions diverged.")
    if names := [quantity.name for quantity in model.quantities if quantity.kind == "parameter"]:
        population = np.stack([draws[name] for name in names])
        r_hats = np.nan_to_num(diagnostics.r_hat(population), nan=np.inf, posinf=np.inf)
        if (r_hat := float(r_hats.max())) > POPULATION_R_HAT:
            problems.append(f"{names[r_hats.argmax()]} has R-hat {r_hat:.3f}, above {POPULATION_R_HAT}.")
        for kind, sizes in (("bulk", diagnostics.ess_bulk(population)), ("tail", diagnostics.ess_tail(population))):
            ess = min(ess, (sizes := np.nan_to_num(sizes)).min())
            if sizes.min() < LEAST_ESS:
                problems.append(f"{names[sizes.argmin()]} has {kind} ESS {int(sizes.min())}, below {LEAST_ESS}.")
    if effects := [quantity for quantity in model.quantities if quantity.kind == "effect"]:
        parts = [part for e in effects for part in np.array_split(draws[e.name].transpose(2, 0, 1), cores)]
        with ThreadPoolExecutor(cores) as pool:
            r_hats = np.nan_to_num(np.concatenate(list(pool.map(_screened_r_hat, parts))), nan=np.inf, posinf=np.inf)
        if (group_r_hat := float(r_hats.max())) > GROUP_R_HAT:
            worst = [f"{effect.name}[{label}]" for effect in effects for label in effect.labels][r_hats.argmax()]
            problems.append(f"{worst} has R-hat {group_r_hat:.3f}, above {GROUP_R_HAT}.")
    return Soundness(divergences, r_hat, group_r_hat, float(ess), tuple(problems))


def _screened_r_hat(draws: np.ndarray) -> np.ndarray:
    """From 250 draws of each chain, which add about 0.004 of noise, and from all of them wherever it may matter."""
    found = diagnostics.r_hat(draws[..., :: max(1, draws.shape[2] // 250)])
    doubtful = ~(found < 1.02)
    found[doubtful] = diagnostics.r_hat(draws[doubtful])
    return found

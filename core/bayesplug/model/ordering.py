"""The prior of an ordered vector: independent draws, sorted. It is stated for each element given the one before."""

from dataclasses import dataclass, replace

from bayesplug.errors import SpecError
from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace
from bayesplug.model.density import Density
from bayesplug.model.priors import Truncated
from bayesplug.spec.family import Family


@dataclass(frozen=True)
class Rank:
    """An element is the least of `remaining` draws from its prior, all of them above `previous`."""

    previous: Node | None
    remaining: int

    def applied(self, prior: Truncated, space: Workspace) -> Truncated:
        if prior.density and self.remaining > 1:
            if "upper" in prior.cuts or not prior.density.family.has_tails:
                raise SpecError(
                    "the prior of an ordered vector needs tail probabilities and no upper=. Choose another."
                )
            least = _least_of(prior.density.family, self.remaining)
            prior = replace(prior, density=Density(least, prior.density.args, space, registered=False))
        if self.previous is None:
            return prior
        lower = space.apply("max", prior.ends["lower"], self.previous) if "lower" in prior.ends else self.previous
        return replace(prior, ends=prior.ends | {"lower": lower}, cuts=prior.cuts | {"lower": lower})


def _least_of(family: Family, count: int) -> Family:
    """The least of n draws has survival S^n and density n f S^(n - 1)."""
    survival = family.log_survival or f"log1m_exp({family.log_cdf})"
    if family.cumulative_hazard:
        survival = f"-({family.cumulative_hazard})"
    density = family.log_density or f"{family.log_hazard} + ({survival})"
    return Family(
        name=f"least_{family.name}",
        parameters=family.parameters,
        support=family.support or ("positive" if family.log_hazard else "real"),
        lower=family.lower,
        upper=family.upper,
        log_density=f"log({count}) + ({density}) + {count - 1} * ({survival})",
        log_survival=f"{count} * ({survival})",
    )

"""A family of distributions, as data."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, FiniteFloat, ValidationInfo, field_validator, model_validator

from bayesplug.errors import SpecError
from bayesplug.spec.strict import Expression, Strict

type SupportName = Literal["real", "positive", "nonnegative", "unit", "count", "binary"]


@dataclass(frozen=True)
class Support:
    """The values that a response or a parameter can take. `closed` says whether the ends are among them."""

    lower: float
    upper: float
    words: str
    closed: bool = False
    discrete: bool = False


SUPPORTS: dict[str, Support] = {
    "real": Support(-math.inf, math.inf, "a finite number"),
    "positive": Support(0, math.inf, "above 0"),
    "nonnegative": Support(0, math.inf, "0 or more", closed=True),
    "unit": Support(0, 1, "between 0 and 1"),
    "count": Support(0, math.inf, "a whole number, 0 or more", closed=True, discrete=True),
    "binary": Support(0, 1, "0 or 1", closed=True, discrete=True),
}

MAX_CUTS = 30

# Nothing says what a parameter's units are, so these allow for 1, for the response's and for their inverse.
_SIZE = "abs(mean(y)) + spread(y)"
_ANY_POSITIVE = f"lognormal(0, 2.5 + 2 * max(abs(log({_SIZE})), abs(log(spread(y)))))"
_PRIORS_BY_SUPPORT = {
    "real": f"student_t(3, 0, 2.5 * max({_SIZE}, 1 / spread(y)))",
    "positive": _ANY_POSITIVE,
    "nonnegative": _ANY_POSITIVE,
    "unit": "beta(1, 1)",
}


class Cuts(Strict):
    """Places on the response's scale, at each of which some parameters have a value of their own."""

    between: Literal["categories", "times"]
    parameters: list[str] = Field(min_length=1)
    """Those that have a value for each cut. They stand within sum(...) in the family's expressions."""
    ordered: bool = False
    """Whether their values increase."""
    anchor: str | None = None
    """A parameter whose level can't be told from theirs. It, or its intercept, is fixed at 0."""
    at: list[FiniteFloat] = Field([], max_length=MAX_CUTS)
    """The times, or the category below each cut. The rows settle them, unless times are given."""
    categories: list[str] = Field(default_factory=list)
    """Filled in from the rows."""
    labels: list[str] = Field(default_factory=list)
    """Filled in from the rows."""

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if self.between == "times" and not all(a < b for a, b in pairwise([0, *self.at])):
            raise ValueError("the times must be above 0, and increase")
        return self

    @property
    def places(self) -> list[float]:
        """`at`, or an example while that is not settled."""
        return self.at or ([1, 2, 3] if self.between == "categories" else [0.3, 0.7, 1.9])

    def elements(self, name: str) -> list[str]:
        """The scalars that a parameter stands for. By default each has the number of the piece after its cut."""
        if name not in self.parameters:
            return [name]
        return [f"{name}[{label}]" for label in self.labels or range(2, len(self.places) + 2)]


class Family(Strict):
    """A distribution of `y`, written in the expression language. It serves as a likelihood and as a prior.

    Give either `log_density`, or `log_hazard` and `cumulative_hazard`. Censoring and truncation need a
    hazard, `log_survival` or `log_cdf`; give both of the last two where that keeps the far tails accurate.
    """

    name: str = Field(pattern=r"^[^\W\d]\w*$")
    description: str = ""
    parameters: dict[str, SupportName]
    """Each parameter's support, in the order in which a prior takes them."""
    cuts: Cuts | None = None
    """For a family with vector parameters."""
    support: SupportName | None = None
    """The support of y. By default positive for a family given by its hazard, else real."""
    lower: Expression | None = None
    """A lower limit of y that depends on the parameters."""
    upper: Expression | None = None
    """An upper limit of y that depends on the parameters, or on `trials`."""
    log_density: Expression | None = None
    log_survival: Expression | None = None
    """log P(Y > y)."""
    log_cdf: Expression | None = None
    """log P(Y <= y)."""
    log_hazard: Expression | None = None
    cumulative_hazard: Expression | None = None
    quantile: Expression | None = None
    """The value below which a share `u` of the distribution lies. Without it, draws are made numerically."""
    mean: Expression | None = None
    priors: dict[str, Expression] = Field(default_factory=dict, validate_default=True)
    """Default priors. They may use summaries of the response, such as median(y). The rest get wide ones, by support."""
    centres: dict[str, Expression] = Field(default_factory=dict)
    """Where the default prior of a parameter's linear predictor is centred. By default, at its prior's median."""

    @field_validator("priors")
    @classmethod
    def _complete_priors(cls, given: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        supports = info.data.get("parameters", {})
        return {name: _PRIORS_BY_SUPPORT[x] for name, x in supports.items() if x in _PRIORS_BY_SUPPORT} | given

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if (self.log_hazard is None) != (self.cumulative_hazard is None):
            raise ValueError("log_hazard and cumulative_hazard go together")
        if (self.log_density is None) == (self.log_hazard is None):
            raise ValueError("give either log_density, or log_hazard and cumulative_hazard")
        if reserved := {"y", "u", "trials"} & self.parameters.keys():
            raise ValueError(f"a parameter can't be called {reserved.pop()}, which has its own meaning here")
        for key, given in (("priors", self.priors), ("centres", self.centres)):
            if unknown := given.keys() - self.parameters.keys():
                raise ValueError(f"{key} has {unknown.pop()}, which is not among the parameters")
        if self.cuts and (unknown := {*self.cuts.parameters, *filter(None, [self.cuts.anchor])} - {*self.parameters}):
            raise ValueError(f"cuts has {unknown.pop()}, which is not among the parameters")
        return self

    def cut(self, at: Sequence[float], categories: Sequence[str] = ()) -> Self:
        """The family with these cuts, and with a scalar parameter for each element of its vectors."""
        assert self.cuts is not None
        labels = [f"{low}|{high}".translate(str.maketrans("[]`", "()'")) for low, high in pairwise(categories)]
        labels = labels or [str(piece) for piece in range(2, len(at) + 2)]
        cuts = self.cuts.model_copy(update={"at": list(at), "categories": list(categories), "labels": labels})
        unrolled = {
            key: {element: value for name, value in getattr(self, key).items() for element in cuts.elements(name)}
            for key in ("parameters", "priors")
        }
        return self.model_copy(update={"cuts": cuts, **unrolled})

    @property
    def values(self) -> Support:
        """The support of y."""
        return SUPPORTS[self.support or ("positive" if self.log_hazard else "real")]

    @property
    def has_tails(self) -> bool:
        """Whether it gives its tail probabilities, in any form."""
        return any([self.log_hazard, self.log_survival, self.log_cdf])

    @property
    def arguments(self) -> list[str]:
        """The parameters, after `trials` if the family uses it."""
        return ["trials"] * bool(re.search(r"\btrials\b", self.log_density or "")) + list(self.parameters)


def family_called(text: str, find: Callable[[str], Family]) -> Family:
    """The family that `normal` or `piecewise_exponential(6, 12)` stands for."""
    if (call := re.fullmatch(r"(\w+)\s*\((.*)\)\s*", text)) is None:
        return find(text)
    family = find(call[1])
    if family.cuts is None or family.cuts.between != "times":
        raise SpecError(f"write {family.name} with no brackets. Its parameters go under structure or priors.")
    try:
        cuts = Cuts.model_validate(family.cuts.model_dump() | {"at": [float(time) for time in call[2].split(",")]})
    except ValueError:
        raise SpecError(f"{family.name} takes 1 to {MAX_CUTS} increasing times above 0, as in (6, 12).") from None
    return family.model_copy(update={"cuts": cuts})

"""All of a tumour growth model but its curve. Treatment starts at time 0, and rates are per unit of `time`."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, FiniteFloat

from bayesplug import Spec, Strict
from bayesplug_models.time_units import DAYS_IN, TimeUnit

COLUMNS = ("id", "time", "sld")
_DEFINES_SIGMA = re.compile(r"\s*(\w+\s*\(\s*)?(tumour\.)?sigma\b")


class Options(Strict):
    time_unit: TimeUnit | None = None
    """The unit of the column time. The size ratio at 12 weeks is reported only if this is given."""
    error: Literal["proportional", "additive"] = "proportional"
    """Whether the sd of a measurement is tau times the size, or a constant sigma."""
    detection_limit: FiniteFloat | None = Field(None, gt=0)
    """A size under this, such as 0, is only known to be under it. Proportional error needs one if any size is 0."""


@dataclass(frozen=True)
class Curve:
    """`ratio` is the size over `b0` at the time `{t}`, and `turning_point` is where its slope after time 0 is 0.

    `b0` and the `rates` are log-normal over patients, and the `fractions` are logit-normal.
    """

    ratio: str
    turning_point: str
    rates: tuple[str, ...]
    fractions: tuple[str, ...] = ()

    def size(self, time: str) -> str:
        return f"b0 * {self.ratio.format(t=time)}"

    @property
    def time_to_growth(self) -> str:
        return f"max({self.turning_point}, 0)"

    @property
    def links(self) -> dict[str, str]:
        return dict.fromkeys(("b0", *self.rates), "log") | dict.fromkeys(self.fractions, "logit")

    def spec(self, options: Options) -> dict[str, Any]:
        proportional = options.error == "proportional"
        return {
            "response": _response(options.detection_limit),
            "family": "normal",
            "structure": [
                f"mu = {self.size('time')}",
                *(["sigma = tau * mu"] if proportional else []),
                *(f"{link}({name}) ~ 1 + (1 | id)" for name, link in self.links.items()),
            ],
            "priors": {
                "b0": "lognormal(log(mean(sld)), 1)",
                # A rate that a trial can see changes the size about e-fold during its follow-up, in any unit of time.
                **dict.fromkeys(self.rates, "lognormal(-log(max(abs(time))), 1.5)"),
                # Near 1, a tiny fraction that grows very fast can mimic the data, and makes a second mode.
                **dict.fromkeys(self.fractions, "beta(3, 3)"),
                # A heavier tail would let a few draws of exp(sd^2 / 2) swamp the population means of a small trial.
                **{f"sd({name} | id)": "half_normal(1.5)" for name in self.links},
                **({"tau": "half_normal(0.5)"} if proportional else {"sigma": "half_student_t(3, spread(sld))"}),
            },
            "derived": self._derived(options),
        }

    def adapt(self, options: Options, given: Spec, table: Any) -> dict[str, Any]:
        if table is not None and table.has("sld") and given.response is None:
            check_sizes(options, given, table)
        return self.spec(options)

    def _derived(self, options: Options) -> dict[str, str]:
        lognormal = ("b0", *self.rates)
        derived = {
            **{f"theta_{name}": f"typical({name}) * exp(sd({name} | id)^2 / 2)" for name in lognormal},
            **{f"cv_{name}": f"sqrt(expm1(sd({name} | id)^2))" for name in lognormal},
            **{f"median_{name}": f"typical({name})" for name in self.fractions},
            "time_to_growth": self.time_to_growth,
        }
        if options.time_unit:
            derived["size_ratio_12_weeks"] = self.ratio.format(t=84 / DAYS_IN[options.time_unit])
        return derived


def check_sizes(options: Options, given: Spec, table: Any) -> None:
    """Under proportional error a size of 0 lies 1 / tau sds from any curve, so it would inflate tau for everyone."""
    rows = table.select({name: "number" for name in ("time", "sld") if table.has(name)})
    sizes, limit = rows.frame["sld"], options.detection_limit
    if limit is not None and sizes.max() < limit:
        raise ValueError(f"every size is under the detection_limit of {limit:g}. Give it in the unit of sld.")
    own_error = (
        given.family
        or {"sigma", "tumour.sigma"} & given.priors.keys()
        or any(map(_DEFINES_SIGMA.match, given.structure))
    )
    if options.error == "proportional" and limit is None and not own_error and sizes.min() <= 0:
        raise ValueError(
            f"sld is 0 or less in {rows.where(sizes <= 0)}, which proportional error can't describe. Set the option "
            "detection_limit to the smallest size that can be measured, or the option error to additive."
        )


def _response(limit: float | None) -> str | dict[str, str]:
    if limit is None:
        return "sld"
    return {"lower": f"ifelse(sld < {limit}, -inf, sld)", "upper": f"max(sld, {limit})"}

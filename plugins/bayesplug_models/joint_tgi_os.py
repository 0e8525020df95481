"""Tumour growth and survival in one fit: log h(t) = log h0(t) + x b + the sum of a coefficient times each link."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from bayesplug import RegistryModel, Spec
from bayesplug_models import claret_bruno, generalised_stein_fojo, stein_fojo, tumour

_CURVES = {module.MODEL.name: module.CURVE for module in (stein_fojo, generalised_stein_fojo, claret_bruno)}
_FOLLOW_UP = "mean(survival.time)"
_BASELINES = {
    "exponential": ("exponential", {}),
    "weibull": ("weibull_ph", {"shape": "lognormal(0, 1)"}),
    "log_logistic": ("log_logistic_ph", {"shape": "lognormal(0, 1)", "scale": f"lognormal(log({_FOLLOW_UP}), 1.5)"}),
}
# For each link: its expression, a large change in it, and how far from 0 it lies in units of that change.
_LINKS = {
    "size": ("tumour.mu", "mean(tumour.sld)", "1"),
    "slope": ("slope(tumour.mu)", f"(mean(tumour.sld) / {_FOLLOW_UP})", "1"),
    "time_to_growth": ("{time_to_growth}", _FOLLOW_UP, "1"),
    "log_kg": ("log(kg)", "1", f"(1 + abs(log({_FOLLOW_UP})))"),
    "log_ks": ("log(ks)", "1", f"(1 + abs(log({_FOLLOW_UP})))"),
}
_DEFINES_RATE = re.compile(r"\s*(\w+\s*\(\s*)?survival\.rate\b")

type Link = Literal["size", "slope", "time_to_growth", "log_kg", "log_ks"]


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class Options(tumour.Options):
    curve: Literal["stein_fojo", "generalised_stein_fojo", "claret_bruno"] = "stein_fojo"
    """The tumour's size over time."""
    baseline: Literal["exponential", "weibull", "log_logistic"] = "weibull"
    """The shape of the hazard over time, before the links."""
    links: Annotated[list[Link], BeforeValidator(_as_list, list[Link] | Link)] = Field(["log_kg"])
    """What the hazard follows: any of size, slope, time_to_growth, log_kg and log_ks."""

    @model_validator(mode="after")
    def _check_links(self) -> Self:
        if "log_ks" in self.links and "ks" not in _CURVES[self.curve].rates:
            raise ValueError(f"{self.curve} has no ks. Leave out log_ks, or write a line `association = ...`")
        return self


def spec(options: Options) -> dict[str, Any]:
    curve, (family, shapes) = _CURVES[options.curve], _BASELINES[options.baseline]
    sizes, links = curve.spec(options), {name: link for name, link in _LINKS.items() if name in options.links}
    association = " + ".join(f"link_{name} * {expression}" for name, (expression, _, _) in links.items())
    # rate is the hazard at time 1 with every link at 0, so its prior allows for all that lies between.
    reach = [f"2 * abs(log({_FOLLOW_UP}))"] * bool(shapes) + [f"2 * {far}" for _, _, far in links.values()]
    return {
        "responses": {
            "tumour": {"response": sizes["response"], "family": sizes["family"]},
            "survival": {"response": {"value": "time", "event": "event", "clock": "time"}, "family": family},
        },
        "structure": [
            *sizes["structure"],
            "tumour.mu = mu",
            "tumour.sigma = sigma",
            "log(rate) ~ 1",
            f"association = {association.format(time_to_growth=curve.time_to_growth) or 0}",
            "survival.rate = rate * exp(association)",
            *(f"survival.{name} = {name}" for name in shapes),
        ],
        "priors": {
            **sizes["priors"],
            "rate": f"lognormal(-log({_FOLLOW_UP}), {' + '.join(['2.5', *reach])})",
            **shapes,
            **{
                f"link_{name}": f"normal(0, 2 / {change})".replace(" / 1)", ")")
                for name, (_, change, _) in links.items()
            },
        },
        "derived": sizes["derived"],
        "bounds": {name: {"lower": "0"} for name in ("sigma", *shapes)},
    }


def adapt(options: Options, given: Spec, tables: Mapping[str, Any] | None) -> dict[str, Any]:
    sizes, own = (tables or {}).get("tumour"), given.responses.get("tumour")
    if sizes is not None and sizes.has("sld") and not (own and own.response):
        tumour.check_sizes(options, given.model_copy(update={"family": own and own.family}), sizes)
    for line in filter(_DEFINES_RATE.match, given.structure):
        if options.links and not re.search(r"\bassociation\b", line):
            raise ValueError(
                f"the line `{line}` would replace the links. Put covariates in `log(rate) ~ ...`, and a link of your "
                "own in `association = ...`; or set the option links to []."
            )
    if options.links and "survival.rate" in given.priors:
        raise ValueError("a prior for survival.rate would replace the links. Give it to rate.Intercept instead.")
    return spec(options)


def example() -> dict[str, Any]:
    from bayesplug_models.joint_trials import joint_trial

    trial, years = joint_trial(patients=60, links={"link_log_kg": 0.8}), {"time": "day / 365.25"}
    return {
        "model": "joint_tgi_os",
        "options": {"time_unit": "years", "links": ["log_kg"]},
        "responses": {
            "tumour": {"data": {"values": trial.tumour, "derive": years}},
            "survival": {"data": {"values": trial.survival, "derive": years}},
        },
        "structure": ["log(kg) ~ 1 + arm + (1 | id)", "log(rate) ~ 1 + ecog"],
    }


MODEL = RegistryModel(
    name="joint_tgi_os",
    description="Tumour size and survival in one fit. Tables: tumour (id, time, sld) and survival (id, time, event).",
    options=Options,
    spec=spec,
    example=example,
    columns=(*(f"tumour.{name}" for name in tumour.COLUMNS), "survival.id", "survival.time", "survival.event"),
    adapt=adapt,
)

"""Weibull proportional hazards: the cumulative hazard is rate * time^shape, so exp(coefficient) is a hazard ratio."""

from typing import Any

from bayesplug import RegistryModel, Strict


class Options(Strict):
    """None. Covariates go in a line `log(rate) ~ ...`."""


def spec(options: Options) -> dict[str, Any]:
    # The family's own priors already suit the unit of time, whichever column holds it.
    return {
        "response": {"value": "time", "event": "event"},
        "family": "weibull_ph",
        "structure": ["log(rate) ~ 1"],
        "derived": {
            "median_survival": "(log(2) / rate)^(1 / shape)",
            "mean_survival": "rate^(-1 / shape) * exp(lgamma(1 + 1 / shape))",
        },
    }


def example() -> dict[str, Any]:
    from bayesplug_models.trials import survival

    return {
        "model": "weibull_ph",
        "data": {"values": survival(patients=120).columns},
        "structure": ["log(rate) ~ 1 + arm + ecog + age + sex"],
    }


MODEL = RegistryModel(
    name="weibull_ph",
    description="Time to an event, with a Weibull baseline and proportional hazards. Columns: time, event.",
    options=Options,
    spec=spec,
    example=example,
    columns=("time", "event"),
)

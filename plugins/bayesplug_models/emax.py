"""Emax exposure-response. `e0` is the response to placebo, and exposure `ec50` gives half of the effect `emax`."""

from typing import Any

from bayesplug import RegistryModel, Spec, Strict


class Options(Strict):
    sigmoid: bool = False
    """Estimate the Hill coefficient `hill`, the steepness of the curve. Otherwise it is 1."""
    binary: bool = False
    """The response is 0 or 1, and the curve is the log odds of a 1."""


def spec(options: Options) -> dict[str, Any]:
    mean_log_exposure = "mean(ifelse(exposure == 0, 0, log(exposure))) / mean(exposure != 0)"
    priors = {"ec50": f"lognormal({mean_log_exposure}, 1.5)"}
    effect, ec90 = "emax * exposure / (ec50 + exposure)", "9 * ec50"
    if options.sigmoid:
        # This is x^h / (ec50^h + x^h), in a form that can't overflow.
        effect = "emax * ifelse(exposure == 0, 0, logistic(hill * (log(exposure) - log(ec50))))"
        ec90, priors["hill"] = "9^(1 / hill) * ec50", "lognormal(0, 0.75)"
    if options.binary:
        pooled_log_odds = "logit(min(max(mean(response), 0.0001), 0.9999))"
        return {
            "response": "response",
            "family": "bernoulli",
            "structure": [f"p = logistic(e0 + {effect})"],
            "priors": {"e0": f"normal({pooled_log_odds}, 2.5)", "emax": "normal(0, 5)", **priors},
            "derived": {"ec90": ec90, "p_placebo": "logistic(e0)", "p_plateau": "logistic(e0 + emax)"},
        }
    return {
        "response": "response",
        "family": "normal",
        "structure": [f"mu = e0 + {effect}"],
        "priors": {
            "e0": "normal(mean(response), 5 * spread(response))",
            "emax": "normal(0, 10 * spread(response))",
            **priors,
            "sigma": "half_student_t(3, spread(response))",
        },
        "derived": {"ec90": ec90},
    }


def adapt(options: Options, given: Spec, table: Any) -> dict[str, Any]:
    if table is not None and table.has("exposure"):
        rows = table.select({"exposure": "number"})
        if (negative := rows.frame["exposure"] < 0).any():
            advice = "Give the dose or concentration itself, not its logarithm, and 0 for placebo."
            raise ValueError(f"exposure is negative in {rows.where(negative)}. {advice}")
    return spec(options)


def example() -> dict[str, Any]:
    from bayesplug_models.trials import exposure_response

    return {
        "model": "emax",
        "data": {"values": exposure_response(patients=60).columns},
        "structure": ["e0 ~ 1 + baseline"],
    }


MODEL = RegistryModel(
    name="emax",
    description="A response that saturates as exposure rises. Columns: exposure, response.",
    options=Options,
    spec=spec,
    example=example,
    columns=("exposure", "response"),
    adapt=adapt,
)

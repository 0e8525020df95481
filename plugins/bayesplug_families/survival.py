"""Families of event times. They are written as hazards, since log(1 - cdf) underflows for late censoring times."""

from bayesplug import Family

_SHAPE_PRIOR = "lognormal(0, 1.5)"
# The rarer events are, the further the scale lies beyond the follow-up, by a factor that depends on the shape.
_SCALE_PRIOR = "lognormal(-log(event_rate), 2.5 * (1 - log(event_share)))"
_RATE_PRIOR = "lognormal(log(event_rate), 2.5)"
# A Weibull's shape is about its mean over its sd. Censoring at one time inflates that ratio without limit.
_ROUGH_SHAPE = "min(max(mean(y) / spread(y), 1), 10)"

EXPONENTIAL = Family(
    name="exponential",
    description="Exponential: a constant hazard, rate.",
    parameters={"rate": "positive"},
    support="nonnegative",
    log_hazard="log(rate)",
    cumulative_hazard="rate * y",
    quantile="-log1m(u) / rate",
    mean="1 / rate",
    priors={"rate": _RATE_PRIOR},
)

WEIBULL = Family(
    name="weibull",
    description="Weibull in accelerated failure time form: covariates on log(scale) stretch time.",
    parameters={"shape": "positive", "scale": "positive"},
    log_hazard="log(shape) - log(y) + shape * (log(y) - log(scale))",
    cumulative_hazard="exp(shape * (log(y) - log(scale)))",
    quantile="scale * (-log1m(u))^(1 / shape)",
    mean="scale * exp(lgamma(1 + 1 / shape))",
    priors={"shape": _SHAPE_PRIOR, "scale": _SCALE_PRIOR},
)

WEIBULL_PH = Family(
    name="weibull_ph",
    description="Weibull proportional hazards: cumulative hazard rate * y^shape.",
    parameters={"rate": "positive", "shape": "positive"},
    log_hazard="log(rate) + log(shape) + (shape - 1) * log(y)",
    cumulative_hazard="exp(log(rate) + shape * log(y))",
    quantile="(-log1m(u) / rate)^(1 / shape)",
    mean="rate^(-1 / shape) * exp(lgamma(1 + 1 / shape))",
    # rate is per unit of time^shape, so the further the times are from 1, the more an unknown shape moves it.
    priors={
        "rate": f"lognormal(log(event_rate), 2.5 + 2 * {_ROUGH_SHAPE} * abs(log(mean(y))))",
        "shape": _SHAPE_PRIOR,
    },
)

LOG_LOGISTIC = Family(
    name="log_logistic",
    description="Log-logistic, with median scale. The hazard rises and then falls if shape is above 1.",
    parameters={"shape": "positive", "scale": "positive"},
    log_hazard="log(shape) - log(y) - log1p_exp(-shape * (log(y) - log(scale)))",
    cumulative_hazard="log1p_exp(shape * (log(y) - log(scale)))",
    quantile="scale * exp(logit(u) / shape)",
    mean="ifelse(shape > 1, scale * pi / shape / sin(pi / shape), inf)",
    priors={"shape": _SHAPE_PRIOR, "scale": _SCALE_PRIOR},
)

# The log-logistic's own cumulative hazard is multiplied by this.
_MULTIPLE = "exp(log(rate) + shape * log(scale))"

LOG_LOGISTIC_PH = Family(
    name="log_logistic_ph",
    description="Proportional hazards on a log-logistic baseline: weibull_ph's hazard over 1 + (y / scale)^shape.",
    parameters={"rate": "positive", "shape": "positive", "scale": "positive"},
    log_hazard="log(rate) + log(shape) + (shape - 1) * log(y) - log1p_exp(shape * (log(y) - log(scale)))",
    cumulative_hazard=f"{_MULTIPLE} * log1p_exp(shape * (log(y) - log(scale)))",
    quantile=f"scale * expm1(-log1m(u) / {_MULTIPLE})^(1 / shape)",
    mean=f"ifelse(shape * {_MULTIPLE} > 1, scale * exp(lgamma({_MULTIPLE} - 1 / shape) + lgamma(1 + 1 / shape)"
    f" - lgamma({_MULTIPLE})), inf)",
    priors={**WEIBULL_PH.priors, "scale": "lognormal(log(mean(y)), 1.5)"},
)

GOMPERTZ = Family(
    name="gompertz",
    description="Gompertz proportional hazards: hazard rate * exp(growth * y).",
    parameters={"rate": "positive", "growth": "positive"},
    support="nonnegative",
    log_hazard="log(rate) + growth * y",
    cumulative_hazard="rate * expm1(growth * y) / growth",
    quantile="log1p(-growth * log1m(u) / rate) / growth",
    priors={"rate": "lognormal(log(event_rate), 5)", "growth": "half_student_t(3, 2.5 / spread(y))"},
)

# The cumulative hazard at a cut, and at the quantile u, in units of rate.
_AT_CUT, _AT_U = "(first_cut + before(ratio * (next_cut - cut)))", "(-log1m(u) / rate)"

PIECEWISE_EXPONENTIAL = Family.model_validate(
    {
        "name": "piecewise_exponential",
        "description": "A hazard of rate up to the first cut time, and of rate * ratio[k] in interval k after it.",
        "parameters": {"rate": "positive", "ratio": "positive"},
        "cuts": {"between": "times", "parameters": ["ratio"]},
        "support": "nonnegative",
        "log_hazard": "log(rate) + sum((y > cut and y <= next_cut) * log(ratio))",
        "cumulative_hazard": "rate * (min(y, first_cut) + sum(ratio * max(min(y, next_cut) - cut, 0)))",
        "quantile": f"min({_AT_U}, first_cut) + sum(min(max({_AT_U} - {_AT_CUT}, 0) / ratio, next_cut - cut))",
        "mean": "-(expm1(-rate * first_cut)"
        f" + sum(exp(-rate * {_AT_CUT}) * expm1(-rate * ratio * (next_cut - cut)) / ratio)) / rate",
        "priors": {"rate": _RATE_PRIOR, "ratio": "lognormal(0, 2.5)"},
    }
)

FAMILIES = [EXPONENTIAL, WEIBULL, WEIBULL_PH, LOG_LOGISTIC, LOG_LOGISTIC_PH, GOMPERTZ, PIECEWISE_EXPONENTIAL]

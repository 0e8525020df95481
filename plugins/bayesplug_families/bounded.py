"""Continuous families on an interval."""

from bayesplug import Family

BETA = Family(
    name="beta",
    description="Beta on (0, 1), with mean a / (a + b).",
    parameters={"a": "positive", "b": "positive"},
    support="unit",
    log_density="lgamma(a + b) - lgamma(a) - lgamma(b) + (a - 1) * log(y) + (b - 1) * log1m(y)",
    log_cdf="log_beta_inc(a, b, y)",
    log_survival="log_beta_inc(b, a, 1 - y)",
    mean="a / (a + b)",
    priors={"a": "lognormal(1, 2.5)", "b": "lognormal(1, 2.5)"},
)

UNIFORM = Family(
    name="uniform",
    description="Uniform between lower and upper.",
    parameters={"lower": "real", "upper": "real"},
    lower="lower",
    upper="upper",
    log_density="ifelse(y >= lower and y <= upper, -log(upper - lower), -inf)",
    log_cdf="log(min(y, upper) - lower) - log(upper - lower)",
    log_survival="log(upper - max(y, lower)) - log(upper - lower)",
    quantile="lower + u * (upper - lower)",
    mean="(lower + upper) / 2",
    priors={"lower": "normal(min(y), spread(y), upper=min(y))", "upper": "normal(max(y), spread(y), lower=max(y))"},
)

FAMILIES = [BETA, UNIFORM]

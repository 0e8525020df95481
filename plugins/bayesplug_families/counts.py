"""Families of whole numbers."""

from bayesplug import Family

_MEAN_PRIOR = "lognormal(log(event_rate), 2.5)"

BERNOULLI = Family(
    name="bernoulli",
    description="1 with probability p, else 0.",
    parameters={"p": "unit"},
    support="binary",
    log_density="ifelse(y, log(p), log1m(p))",
    log_cdf="ifelse(y < 1, log1m(p), 0)",
    log_survival="ifelse(y < 1, log(p), -inf)",
    quantile="u > 1 - p",
    mean="p",
    priors={"p": "beta(1, 1)"},
    centres={"p": "event_rate"},
)

BINOMIAL = Family(
    name="binomial",
    description="Successes, each with probability p, in the response's number of trials.",
    parameters={"p": "unit"},
    support="count",
    upper="trials",
    log_density="lgamma(trials + 1) - lgamma(y + 1) - lgamma(trials - y + 1)"
    " + ifelse(y > 0, y * log(p), 0) + ifelse(y < trials, (trials - y) * log1m(p), 0)",
    log_cdf="ifelse(y < trials, log_beta_inc(trials - y, y + 1, 1 - p), 0)",
    log_survival="ifelse(y < trials, log_beta_inc(y + 1, trials - y, p), -inf)",
    mean="trials * p",
    priors={"p": "beta(1, 1)"},
    centres={"p": "event_rate"},
)

POISSON = Family(
    name="poisson",
    description="Poisson, with mean mu.",
    parameters={"mu": "positive"},
    support="count",
    log_density="ifelse(y > 0, y * log(mu), 0) - mu - lgamma(y + 1)",
    log_cdf="log_gamma_q(y + 1, mu)",
    log_survival="log_gamma_p(y + 1, mu)",
    mean="mu",
    priors={"mu": _MEAN_PRIOR},
)

NEGATIVE_BINOMIAL = Family(
    name="negative_binomial",
    description="Negative binomial, with mean mu and variance mu + mu^2 / phi.",
    parameters={"mu": "positive", "phi": "positive"},
    support="count",
    log_density="lgamma(y + phi) - lgamma(phi) - lgamma(y + 1)"
    " + y * (log(mu) - log(phi)) - (y + phi) * log1p(mu / phi)",
    log_cdf="log_beta_inc(phi, y + 1, phi / (mu + phi))",
    log_survival="log_beta_inc(y + 1, phi, mu / (mu + phi))",
    mean="mu",
    priors={"mu": _MEAN_PRIOR, "phi": "lognormal(1, 2)"},
)

FAMILIES = [BERNOULLI, BINOMIAL, POISSON, NEGATIVE_BINOMIAL]

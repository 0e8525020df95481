"""Families of positive values that are given by their density."""

from bayesplug import Family

_Z = "((log(y) - mu) / sigma)"

LOGNORMAL = Family(
    name="lognormal",
    description="Log-normal. mu and sigma are the mean and sd of log(y).",
    parameters={"mu": "real", "sigma": "positive"},
    support="positive",
    log_density=f"-0.5 * {_Z}^2 - log(sigma) - (log(y) + log(2 * pi) / 2)",
    log_cdf=f"log_Phi({_Z})",
    log_survival=f"log_Phi(-{_Z})",
    quantile="exp(mu + sigma * inv_Phi(u))",
    mean="exp(mu + sigma^2 / 2)",
    priors={
        "mu": "student_t(3, -log(event_rate), 2.5 * max(1 - log(event_share), known(sigma)))",
        "sigma": "half_student_t(3, 2.5)",
    },
)

GAMMA = Family(
    name="gamma",
    description="Gamma, with mean shape / rate.",
    parameters={"shape": "positive", "rate": "positive"},
    support="positive",
    log_density="shape * log(rate) - lgamma(shape) + (shape - 1) * log(y) - rate * y",
    log_cdf="log_gamma_p(shape, rate * y)",
    log_survival="log_gamma_q(shape, rate * y)",
    mean="shape / rate",
    priors={
        "shape": "lognormal(2 * log(mean(y) / spread(y)), 2.5 - 2 * log(event_share))",
        "rate": "lognormal(log(mean(y) / spread(y)^2), 3.5 - 2 * log(event_share))",
    },
)

INV_GAMMA = Family(
    name="inv_gamma",
    description="Inverse gamma: 1 / y is gamma with this shape, and with scale as its rate.",
    parameters={"shape": "positive", "scale": "positive"},
    support="positive",
    log_density="shape * log(scale) - lgamma(shape) - (shape + 1) * log(y) - scale / y",
    log_cdf="log_gamma_q(shape, scale / y)",
    log_survival="log_gamma_p(shape, scale / y)",
    mean="ifelse(shape > 1, scale / (shape - 1), inf)",
    priors={"shape": "lognormal(1, 2.5)", "scale": "lognormal(1 + log(median(y)), 3.5)"},
)

FAMILIES = [LOGNORMAL, GAMMA, INV_GAMMA]

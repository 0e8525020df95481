"""Families on the whole line, with location `mu` and scale `sigma`, and their positive halves."""

from bayesplug import Family

_Z = "((y - mu) / sigma)"
# Censoring at a limit hides most of the spread, and a few rows may agree far better than their known errors.
_SPREAD = "spread(y) / event_share"
_PRIORS = {
    "mu": f"student_t(3, median(y), 2.5 * max({_SPREAD}, known(sigma)))",
    "sigma": f"half_student_t(3, {_SPREAD})",
}


def _t_density(z: str, scale: str) -> str:
    return f"lgamma((nu + 1) / 2) - lgamma(nu / 2) - log(nu * pi) / 2 - log({scale}) - (nu + 1) / 2 * log1p({z}^2 / nu)"


def _t_both_tails(z: str) -> str:
    """log P(|T| > |z|)."""
    return f"log_beta_inc(nu / 2, 0.5, nu / (nu + {z}^2))"


def _symmetric_tail(beyond: str, log_tail: str) -> str:
    """A tail probability of a symmetric family, from the log of the smaller tail."""
    return f"ifelse({beyond}, {log_tail}, log1m_exp({log_tail}))"


def _t_tail(z: str) -> str:
    """log P(T > z). Near 0 the incomplete beta has an infinite slope, so the series about 0 stands in."""
    height = "exp(lgamma((nu + 1) / 2) - lgamma(nu / 2)) / sqrt(nu * pi)"
    series = f"log(0.5 - {height} * {z} * (1 - (nu + 1) / (6 * nu) * {z}^2))"
    return f"ifelse(abs({z}) < 0.001, {series}, {_symmetric_tail(f'{z} > 0', f'{_t_both_tails(z)} - log(2)')})"


NORMAL = Family(
    name="normal",
    description="Normal, with mean mu and sd sigma.",
    parameters={"mu": "real", "sigma": "positive"},
    log_density=f"-0.5 * {_Z}^2 - (log(sigma) + log(2 * pi) / 2)",
    log_cdf=f"log_Phi({_Z})",
    log_survival=f"log_Phi(-{_Z})",
    quantile="mu + sigma * inv_Phi(u)",
    mean="mu",
    priors=_PRIORS,
)

STUDENT_T = Family(
    name="student_t",
    description="Student's t with nu degrees of freedom, for data with outliers.",
    parameters={"nu": "positive", "mu": "real", "sigma": "positive"},
    log_density=_t_density(_Z, "sigma"),
    log_cdf=_t_tail("((mu - y) / sigma)"),
    log_survival=_t_tail(_Z),
    mean="mu",
    priors=_PRIORS | {"nu": "gamma(2, 0.1, lower=1)"},
)

CAUCHY = Family(
    name="cauchy",
    description="Cauchy, with median mu and scale sigma. It has no mean.",
    parameters={"mu": "real", "sigma": "positive"},
    log_density=f"-log1p({_Z}^2) - log(pi * sigma)",
    log_cdf=f"ifelse({_Z} < -1, log(atan(-1 / {_Z}) / pi), log(0.5 + atan({_Z}) / pi))",
    log_survival=f"ifelse({_Z} > 1, log(atan(1 / {_Z}) / pi), log(0.5 - atan({_Z}) / pi))",
    quantile="mu + sigma * tan(pi * (u - 0.5))",
    priors=_PRIORS,
)

LOGISTIC = Family(
    name="logistic",
    description="Logistic, with mean mu and scale sigma.",
    parameters={"mu": "real", "sigma": "positive"},
    log_density=f"-log1p_exp({_Z}) - log1p_exp(-{_Z}) - log(sigma)",
    log_cdf=f"-log1p_exp(-{_Z})",
    log_survival=f"-log1p_exp({_Z})",
    quantile="mu + sigma * logit(u)",
    mean="mu",
    priors=_PRIORS,
)

DOUBLE_EXPONENTIAL = Family(
    name="double_exponential",
    description="Laplace, with mean mu and scale sigma.",
    parameters={"mu": "real", "sigma": "positive"},
    log_density=f"-abs({_Z}) - log(2 * sigma)",
    log_cdf=_symmetric_tail("y < mu", f"-abs({_Z}) - log(2)"),
    log_survival=_symmetric_tail("y > mu", f"-abs({_Z}) - log(2)"),
    quantile="mu + sigma * ifelse(u < 0.5, log(2 * u), -log(2 - 2 * u))",
    mean="mu",
    priors=_PRIORS,
)

SKEW_NORMAL = Family(
    name="skew_normal",
    description="Skew normal, with location mu, scale sigma and slant alpha, as in Stan. mu is not its mean.",
    parameters={"mu": "real", "sigma": "positive", "alpha": "real"},
    log_density=f"log_Phi(alpha * {_Z}) - 0.5 * {_Z}^2 - (log(sigma) + log(pi / 2) / 2)",
    mean="mu + sigma * alpha * sqrt(2 / pi / (1 + alpha^2))",
    priors=_PRIORS | {"alpha": "normal(0, 4)"},
)

_HALF_PRIORS = {"scale": f"half_student_t(3, 2.5 * {_SPREAD})"}

HALF_NORMAL = Family(
    name="half_normal",
    description="The positive half of a normal with mean 0 and sd scale.",
    parameters={"scale": "positive"},
    support="nonnegative",
    log_density="-0.5 * (y / scale)^2 - (log(scale) + log(pi / 2) / 2)",
    log_survival="log(2) + log_Phi(-y / scale)",
    quantile="-scale * inv_Phi((1 - u) / 2)",
    mean="scale * sqrt(2 / pi)",
    priors=_HALF_PRIORS,
)

HALF_STUDENT_T = Family(
    name="half_student_t",
    description="The positive half of a Student t centred on 0.",
    parameters={"nu": "positive", "scale": "positive"},
    support="nonnegative",
    log_density=f"log(2) + {_t_density('(y / scale)', 'scale')}",
    log_survival=_t_both_tails("(y / scale)"),
    mean="ifelse(nu > 1, 2 * scale * sqrt(nu / pi) * exp(lgamma((nu + 1) / 2) - lgamma(nu / 2)) / (nu - 1), inf)",
    priors=_HALF_PRIORS | {"nu": "gamma(2, 0.1, lower=1)"},
)

HALF_CAUCHY = Family(
    name="half_cauchy",
    description="The positive half of a Cauchy centred on 0.",
    parameters={"scale": "positive"},
    support="nonnegative",
    log_density="-log1p((y / scale)^2) - log(pi * scale / 2)",
    log_cdf="log(2 * atan(y / scale) / pi)",
    log_survival="log(2 * atan(scale / y) / pi)",
    quantile="scale * tan(pi * u / 2)",
    priors=_HALF_PRIORS,
)

FAMILIES = [
    NORMAL,
    STUDENT_T,
    CAUCHY,
    LOGISTIC,
    DOUBLE_EXPONENTIAL,
    SKEW_NORMAL,
    HALF_NORMAL,
    HALF_STUDENT_T,
    HALF_CAUCHY,
]

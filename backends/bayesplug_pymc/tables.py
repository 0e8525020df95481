"""How each operation, and each family that PyMC has, is written in a PyMC program."""

from bayesplug.backend import Call, Node

FUNCTIONS = {
    "take": "{0}[{1}]",
    "scatter": "pt.zeros({size})[{1}].inc({0})",
    "dot": "pt.dot({0}, {1})",
    "sum": "pt.sum({0})",
    "largest": "{0}[pt.argmax({0})]",
    "slice": "{0}[{span}]",
    "concat": "pt.concatenate([pt.atleast_1d(piece) for piece in [{0}]])",
    "power": "pt.pow({0}, {1})",
    "square": "pt.square({0})",
    "sqrt": "pt.sqrt({0})",
    "less": 'pt.lt({0}, {1}).astype("float64")',
    "less_equal": 'pt.le({0}, {1}).astype("float64")',
    "equal": 'pt.eq({0}, {1}).astype("float64")',
    "not_equal": 'pt.neq({0}, {1}).astype("float64")',
    "step": 'pt.ge({0}, 0).astype("float64")',
    "floor": "pt.floor({0})",
    "ifelse": "pt.switch(pt.neq({0}, 0), {1}, {2})",
    "abs": "pt.abs({0})",
    "min": "pt.minimum({0}, {1})",
    "max": "pt.maximum({0}, {1})",
    "exp": "pt.exp({0})",
    "expm1": "pt.expm1({0})",
    "log": "pt.log({0})",
    "log1p": "pt.log1p({0})",
    "log1m": "pt.log1p(-{0})",
    "log1p_exp": "pt.softplus({0})",
    "log1m_exp": "pt.log1mexp({0})",
    "log_sum_exp": "pt.logaddexp({0}, {1})",
    "logistic": "pt.sigmoid({0})",
    # Past 40 these two are constant in float64, and the cap keeps their gradients at 0 rather than 0 * inf.
    "inv_cloglog": "(-pt.expm1(-pt.exp(pt.minimum({0}, 40.0))))",
    "log_Phi": "pm.logcdf(pm.Normal.dist(), pt.minimum({0}, 40.0))",
    "Phi": "(0.5 * pt.erfc(-{0} / np.sqrt(2)))",
    "inv_Phi": "(-np.sqrt(2) * pt.erfcinv(2 * {0}))",
    "sin": "pt.sin({0})",
    "cos": "pt.cos({0})",
    "tanh": "pt.tanh({0})",
    "atan": "pt.arctan({0})",
    "lgamma": "pt.gammaln({0})",
    "log_gamma_p": "log_gamma_p({0}, {1})",
    "log_gamma_q": "log_gamma_q({0}, {1})",
    "log_beta_inc": "log_beta_inc({0}, {1}, {2})",
}
INCOMPLETE = ("log_gamma_p", "log_gamma_q", "log_beta_inc")
"""The functions that incomplete.py defines."""

_DISTRIBUTIONS = {
    "normal": "pm.Normal.dist(mu={mu}, sigma={sigma})",
    "student_t": "pm.StudentT.dist(nu={nu}, mu={mu}, sigma={sigma})",
    "cauchy": "pm.Cauchy.dist(alpha={mu}, beta={sigma})",
    "lognormal": "pm.LogNormal.dist(mu={mu}, sigma={sigma})",
    "skew_normal": "pm.SkewNormal.dist(mu={mu}, sigma={sigma}, alpha={alpha})",
    "logistic": "pm.Logistic.dist(mu={mu}, s={sigma})",
    "double_exponential": "pm.Laplace.dist(mu={mu}, b={sigma})",
    "gamma": "pm.Gamma.dist(alpha={shape}, beta={rate})",
    "inv_gamma": "pm.InverseGamma.dist(alpha={shape}, beta={scale})",
    "exponential": "pm.Exponential.dist(lam={rate})",
    "weibull": "pm.Weibull.dist(alpha={shape}, beta={scale})",
    "beta": "pm.Beta.dist(alpha={a}, beta={b})",
    "uniform": "pm.Uniform.dist(lower={lower}, upper={upper})",
    "half_normal": "pm.HalfNormal.dist(sigma={scale})",
    "half_student_t": "pm.HalfStudentT.dist(nu={nu}, sigma={scale})",
    "half_cauchy": "pm.HalfCauchy.dist(beta={scale})",
    "bernoulli": "pm.Bernoulli.dist(p={p})",
    "binomial": 'pm.Binomial.dist(n=pt.cast({trials}, "int64"), p={p})',
    "poisson": "pm.Poisson.dist(mu={mu})",
    "negative_binomial": "pm.NegativeBinomial.dist(mu={mu}, alpha={phi})",
}
# PyMC's other tail functions take the logarithm of a probability that underflows, or of one minus it.
_KINDS = {
    "log_density": ("pm.logp", set(_DISTRIBUTIONS)),
    "log_cdf": ("pm.logcdf", {"normal", "lognormal", "logistic", "exponential", "weibull"}),
    "log_survival": ("pm.logccdf", {"normal", "lognormal"}),
}


def native(call: Call) -> tuple[str, dict[str, Node]] | None:
    """A format string for the call and the nodes for its fields, unless core's own formula is more accurate."""
    function, families = _KINDS[call.kind]
    if call.family not in families:
        return None
    if call.family == "beta" and any(shape.varies for shape in call.args.values()):
        return None  # PyMC's gradient in a shape is wrong where that shape is exactly 1.
    distribution, nodes = _DISTRIBUTIONS[call.family], {**call.args, "y": call.y}
    if p := nodes.get("p"):
        if p.op in ("Phi", "inv_cloglog"):
            return None
        if p.op == "logistic":
            distribution, nodes["p"] = distribution.replace("p={p}", "logit_p={p}"), p.args[0]
    return f"{function}({distribution}, {{y}})", nodes

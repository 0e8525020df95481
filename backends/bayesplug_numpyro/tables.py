"""How JAX and NumPyro spell core's functions and families."""

from bayesplug.backend import Call, Node

TEMPLATES = {
    "take": "{0}.at[{1}].get(mode='promise_in_bounds', wrap_negative_indices=False)",
    "scatter": "jax.ops.segment_sum({0}, {1}, {size}, mode='promise_in_bounds')",
    "dot": "jnp.dot({0}, {1})",
    "sum": "jnp.sum({0})",
    "largest": "jnp.max({0})",
    "slice": "{0}[{span}]",
    "concat": "jnp.hstack([{0}])",
    "power": "jnp.power({0}, {1})",
    "square": "jnp.square({0})",
    "sqrt": "jnp.sqrt({0})",
    "less": "jnp.where({0} < {1}, 1.0, 0.0)",
    "less_equal": "jnp.where({0} <= {1}, 1.0, 0.0)",
    "equal": "jnp.where({0} == {1}, 1.0, 0.0)",
    "not_equal": "jnp.where({0} != {1}, 1.0, 0.0)",
    "step": "jnp.where({0} >= 0, 1.0, 0.0)",
    "floor": "jnp.floor({0})",
    "ifelse": "jnp.where({0}, {1}, {2})",
    "abs": "jnp.abs({0})",
    "min": "jnp.minimum({0}, {1})",
    "max": "jnp.maximum({0}, {1})",
    "exp": "jnp.exp({0})",
    "expm1": "jnp.expm1({0})",
    "log": "jnp.log({0})",
    "log1p": "jnp.log1p({0})",
    "log1m": "jnp.log1p(-{0})",
    "log1p_exp": "jax.nn.softplus({0})",
    "log1m_exp": "jax.nn.log1mexp(-{0})",
    "log_sum_exp": "jnp.logaddexp({0}, {1})",
    "logistic": "jax.nn.sigmoid({0})",
    "inv_cloglog": "jnp.negative(jnp.expm1(-jnp.exp({0})))",
    "Phi": "special.ndtr({0})",
    "log_Phi": "special.log_ndtr({0}, series_order=8)",
    "inv_Phi": "special.ndtri({0})",
    "sin": "jnp.sin({0})",
    "cos": "jnp.cos({0})",
    "tanh": "jnp.tanh({0})",
    "atan": "jnp.arctan({0})",
    "lgamma": "special.gammaln({0})",
    "log_gamma_p": "log_gamma_p({0}, {1})",
    "log_gamma_q": "log_gamma_q({0}, {1})",
    "log_beta_inc": "log_beta_inc({0}, {1}, {2})",
}
INCOMPLETE = ("log_gamma_p", "log_gamma_q", "log_beta_inc")
"""The functions that incomplete.py defines."""

DISTRIBUTIONS = {
    "normal": "dist.Normal({mu}, {sigma})",
    "student_t": "dist.StudentT({nu}, {mu}, {sigma})",
    "cauchy": "dist.Cauchy({mu}, {sigma})",
    "logistic": "dist.Logistic({mu}, {sigma})",
    "double_exponential": "dist.Laplace({mu}, {sigma})",
    "half_normal": "dist.HalfNormal({scale})",
    "half_student_t": "dist.FoldedDistribution(dist.StudentT({nu}, 0.0, {scale}))",
    "half_cauchy": "dist.HalfCauchy({scale})",
    "lognormal": "dist.LogNormal({mu}, {sigma})",
    "gamma": "dist.Gamma({shape}, {rate})",
    "inv_gamma": "dist.InverseGamma({shape}, {scale})",
    "exponential": "dist.Exponential({rate})",
    "weibull": "dist.Weibull({scale}, {shape})",
    "beta": "dist.Beta({a}, {b})",
    "bernoulli": "dist.BernoulliLogits({logit})",
    "binomial": "dist.BinomialLogits({logit}, {trials})",
    "poisson": "dist.Poisson({mu})",
    "negative_binomial": "dist.NegativeBinomial2({mu}, {phi})",
}


def native_arguments(call: Call) -> dict[str, Node] | None:
    """The nodes for the fields of the call's entry in DISTRIBUTIONS, or None if NumPyro has nothing as accurate.

    NumPyro clips tail probabilities, and probabilities near 0 and 1, so only log densities and logits will do.
    """
    if call.kind != "log_density" or call.family not in DISTRIBUTIONS:
        return None
    args = dict(call.args)
    if p := args.pop("p", None):
        return args | {"logit": p.args[0]} if p.op == "logistic" else None
    return args

"""Families of ordered categories."""

from bayesplug import Family

_ABOVE, _BELOW = "sum((y == cut) * cutpoint)", "sum((y == cut + 1) * cutpoint)"

ORDERED_LOGISTIC = Family.model_validate(
    {
        "name": "ordered_logistic",
        "description": "Proportional odds: P(Y <= k) is logistic(cutpoint[k] - mu).",
        "parameters": {"mu": "real", "cutpoint": "real"},
        "cuts": {"between": "categories", "parameters": ["cutpoint"], "ordered": True, "anchor": "mu"},
        "support": "count",
        "lower": "first_cut",
        "upper": "last_cut + 1",
        # logistic(a) - logistic(b) = logistic(a) logistic(-b) (1 - exp(b - a)), in which nothing cancels.
        "log_density": f"-(y <= last_cut) * log1p_exp(mu - {_ABOVE}) - (y > first_cut) * log1p_exp({_BELOW} - mu)"
        f" + ifelse(y > first_cut and y <= last_cut, log1m_exp({_BELOW} - {_ABOVE}), 0)",
        "log_cdf": f"ifelse(y < first_cut, -inf, -(y <= last_cut) * log1p_exp(mu - {_ABOVE}))",
        "log_survival": f"ifelse(y > last_cut, -inf, -(y >= first_cut) * log1p_exp({_ABOVE} - mu))",
        "quantile": "first_cut + sum(cutpoint < mu + logit(u))",
        "mean": "first_cut + sum(logistic(mu - cutpoint))",
        "priors": {"mu": "normal(0, 2.5)", "cutpoint": "normal(anchor_mean, 10)"},
    }
)

FAMILIES = [ORDERED_LOGISTIC]

"""Simulated regressions with default priors, each with statsmodels' maximum likelihood estimates.

Each case gives a spec, a table, and the estimate and standard error of each coefficient by our name for it.
"""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import special

ROW_COUNT = 600
CASES = {}


def make_covariates(rng, row_count=ROW_COUNT):
    return pd.DataFrame(
        {
            "arm": rng.choice(["A", "B"], row_count),
            "dose": rng.choice(["high", "low", "mid"], row_count),
            "site": rng.choice([f"S{index:02}" for index in range(12)], row_count),
            "year": rng.integers(2008, 2025, row_count).astype(float),
            "height": rng.normal(170, 9, row_count),
            "platelets": rng.normal(2.5e11, 6e10, row_count),
            "molar": rng.lognormal(np.log(3e-9), 0.5, row_count),
            "days": rng.uniform(30, 3000, row_count),
            "z": rng.normal(size=row_count),
        }
    )


def convert_name(name, prefix):
    """Our name for a column of a patsy design."""
    name = re.sub(r"\[T\.", "[", name).replace(" ** ", "^")
    return f"{prefix}.{name}"


def collect_estimates(result, prefix):
    return {
        convert_name(name, prefix): (result.params[name], result.bse[name])
        for name in result.params.index
        if not re.search(r"^alpha$|/| Var$| Cov$", name)
    }


def standardise(column):
    return (column - column.mean()) / column.std()


def compute_signal(table, formula):
    """A linear predictor of about unit sd that lies in the span of the formula."""
    import patsy

    design = np.asarray(patsy.dmatrix(formula.replace("^", " ** "), table))
    basis, _ = np.linalg.qr(design / np.linalg.norm(design, axis=0))
    return standardise(basis @ np.cos(1 + 2 * np.arange(design.shape[1])))


def make_glm_case(family, link, formula, level=0.0, strength=0.7, row_count=ROW_COUNT, seed=0):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    rng = np.random.default_rng([seed, *formula.encode(), *family.encode()])
    table = make_covariates(rng, row_count)
    has_offset = "offset" in formula
    fixed = formula.removesuffix(" + offset(log(days))")
    offset = np.log(table.days) if has_offset else None
    eta = level + strength * compute_signal(table, fixed) + (offset if has_offset else 0)
    theirs = "y ~ " + fixed.replace("^", " ** ")
    links = {"logit": sm.families.links.Logit, "probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog}
    spec = {"response": "y", "family": family}
    parameter = "mu"
    further_statements = []
    match family:
        case "normal":
            table["y"] = eta + rng.normal(0, strength, row_count)
            # A cubic in the year is too ill-conditioned for statsmodels unless its columns have one norm.
            design = smf.ols(theirs, table).data.orig_exog
            norms = np.linalg.norm(design, axis=0)
            scaled = sm.OLS(table.y, design / norms).fit()
            result = SimpleNamespace(params=scaled.params / norms, bse=scaled.bse / norms)
        case "lognormal":
            table["y"] = np.exp(eta + rng.normal(0, 0.5, row_count))
            result = smf.ols(theirs.replace("y ~", "np.log(y) ~"), table).fit(method="qr")
        case "bernoulli":
            parameter = "p"
            table["y"] = rng.binomial(1, links[link]().inverse(eta))
            result = smf.glm(theirs, table, family=sm.families.Binomial(links[link]())).fit(wls_method="qr")
        case "binomial":
            parameter = "p"
            table["n"] = rng.integers(200, 5000, row_count)
            table["y"] = rng.binomial(table.n, special.expit(eta))
            table["failures"] = table.n - table.y
            spec["response"] = {"value": "y", "trials": "n"}
            model = smf.glm(theirs.replace("y ~", "y + failures ~"), table, family=sm.families.Binomial())
            result = model.fit(wls_method="qr")
        case "poisson":
            table["y"] = rng.poisson(np.exp(eta))
            result = smf.glm(theirs, table, family=sm.families.Poisson(), offset=offset).fit(wls_method="qr")
        case "negative_binomial":
            table["y"] = rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, row_count))
            result = smf.negativebinomial(theirs, table, offset=offset).fit(method="newton", maxiter=200, disp=0)
        case "gamma":
            table["y"] = np.exp(eta) * rng.gamma(6, 1 / 6, row_count)
            further_statements = ["rate = shape / mu"]
            result = smf.glm(theirs, table, family=sm.families.Gamma(sm.families.links.Log())).fit(wls_method="qr")
        case "exponential":
            # The likelihood is that of a Poisson count of events, with the time at risk as exposure.
            parameter = "rate"
            times = rng.exponential(np.exp(-eta))
            table["time"] = np.minimum(times, table.days)
            table["y"] = (times <= table.days).astype(int)
            spec["response"] = {"value": "time", "event": "y"}
            result = smf.glm(theirs, table, family=sm.families.Poisson(), exposure=table.time).fit(wls_method="qr")
        case "ordered_logistic":
            from statsmodels.miscmodels.ordinal_model import OrderedModel

            table["y"] = np.digitize(eta + rng.logistic(size=row_count), np.linspace(-3, 3, 7))
            # Centring leaves the slopes as they are, and lets statsmodels' numerical Hessian work.
            centred = table.assign(year=table.year - 2016, height=table.height - 170)
            result = OrderedModel.from_formula(theirs, centred, distr="logit").fit(method="bfgs", maxiter=500, disp=0)
    left = parameter if link == "identity" else f"{link}({parameter})"
    spec["structure"] = [f"{left} ~ {formula}", *further_statements]
    return spec, table, collect_estimates(result, parameter)


def make_known_error_case(row_count, seed=0):
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"year": 2010.0 + np.arange(row_count), "se": rng.uniform(20, 40, row_count)})
    # The estimates agree far better than their standard errors say.
    table["y"] = 100 + rng.normal(size=row_count)
    result = smf.wls("y ~ year", table, weights=table.se**-2).fit(cov_type="fixed scale")
    spec = {"response": "y", "family": "normal", "structure": ["mu ~ year", "sigma = se"]}
    return spec, table, collect_estimates(result, "mu")


def make_weighted_case(seed=0):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    table = pd.DataFrame({"arm": list("AABB"), "y": [0, 1, 0, 1], "count": [2_000_000, 40 + seed, 1_000_000, 55]})
    result = smf.glm("y ~ arm", table, family=sm.families.Binomial(), freq_weights=table["count"]).fit()
    spec = {"response": {"value": "y", "weights": "count"}, "family": "bernoulli", "structure": ["logit(p) ~ arm"]}
    return spec, table, collect_estimates(result, "p")


def make_mixed_case(effects, seed=0):
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(80), 6)
    table = pd.DataFrame({"id": ids, "arm": np.where(ids % 2, "B", "A"), "year": np.tile(2018.0 + np.arange(6), 80)})
    slopes = 0.5 + 0.3 * (table.arm == "B") + ("year" in effects) * rng.normal(0, 0.6, 80)[ids]
    table["y"] = 50 + rng.normal(0, 2, 80)[ids] + slopes * (table.year - 2020) + rng.normal(size=len(ids))
    # Centring the random slope gives the same model, and one that statsmodels can fit.
    random_formula = effects.replace("year", "I(year - 2020)")
    result = smf.mixedlm("y ~ arm * year", table, groups="id", re_formula=random_formula).fit(reml=False)
    estimates = collect_estimates(result, "mu")
    return {"response": "y", "family": "normal", "structure": [f"mu ~ arm * year + ({effects} | id)"]}, table, estimates


_GLMS = [
    ("normal", "identity", "year", 50, 3),
    ("normal", "identity", "year + I(year^2)", 50, 3),
    ("normal", "identity", "year + I(year^2) + I(year^3)", 50, 3),
    ("normal", "identity", "arm * height", 1e9, 1e5),
    ("normal", "identity", "platelets + molar", 0, 1e-6),
    ("normal", "identity", "height * year", -4, 1),
    ("normal", "identity", "0 + site + arm", 120, 10),
    ("normal", "identity", "0 + arm:dose", 120, 10),
    ("lognormal", "identity", "dose * year", 9, 2),
    ("lognormal", "identity", "molar + arm", -20, 1),
    ("bernoulli", "logit", "arm * height", 0, 1),
    ("bernoulli", "logit", "year + I(year^2)", 0.5, 1),
    ("bernoulli", "logit", "dose * year", -0.5, 0.8),
    ("bernoulli", "logit", "platelets * molar", 0, 0.8),
    ("bernoulli", "logit", "height", 0, 4),
    ("bernoulli", "logit", "arm + height", -6, 0.7, 20_000),
    ("bernoulli", "logit", "0 + dose + z", -5, 0.5, 12_000),
    ("bernoulli", "probit", "arm * year", -0.3, 0.7),
    ("bernoulli", "cloglog", "height + I(height^2)", -1, 0.7),
    ("binomial", "logit", "0 + site + arm", -7, 0.5),
    ("binomial", "logit", "arm * year", -10, 0.5),
    ("binomial", "logit", "dose + height", 9, 0.5),
    ("poisson", "log", "arm * height", 1, 0.7),
    ("poisson", "log", "year + I(year^2)", 12, 2),
    ("poisson", "log", "0 + site + arm + offset(log(days))", -7, 0.5),
    ("poisson", "log", "arm + year + offset(log(days))", -9.5, 0.5),
    ("poisson", "log", "molar * arm", -1, 0.7),
    ("negative_binomial", "log", "arm * height", 2, 0.7),
    ("negative_binomial", "log", "dose + offset(log(days))", -6, 0.7),
    ("gamma", "log", "arm * year", 14, 1),
    ("gamma", "log", "platelets + dose", -15, 1),
    ("exponential", "log", "arm * height", -7, 0.7),
    ("exponential", "log", "0 + dose + year", -12, 0.5, 12_000),
    ("ordered_logistic", "identity", "arm + year", 0, 1.5),
    ("ordered_logistic", "identity", "dose + height", 0, 3),
]
for _arguments in _GLMS:
    CASES[f"{_arguments[0]} {_arguments[1]}: {_arguments[2]}"] = lambda seed, a=_arguments: make_glm_case(*a, seed=seed)
CASES["known errors"] = lambda seed: make_known_error_case(4, seed)
CASES["frequency weights"] = make_weighted_case
CASES["random intercept"] = lambda seed: make_mixed_case("1", seed)
CASES["random slope"] = lambda seed: make_mixed_case("1 + year", seed)

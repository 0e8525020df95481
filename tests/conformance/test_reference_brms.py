"""References from brms and CmdStan. The names follow brms's R/rename_pars.R and the `rename` of its R/misc.R."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.conformance.reference import read_reference
from bayesplug.errors import DataError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.gamma(3, size=48),
        "log_size": RNG.normal(size=48),
        "count": RNG.poisson(3, 48),
        "cured": RNG.integers(0, 2, 48),
        "grade": np.tile([1, 2, 3], 16),
        "x": RNG.normal(size=48),
        "arm": np.repeat(["A", "Low-dose", "X + 5 mg/kg"], 16),
        "site": np.repeat([f"St {index}" for index in range(6)], 8),
        "id": np.tile([1, 2, 3, 4], 12),
    }
)


def build_model(response, family, *structure, **keys):
    return model_of({"response": response, "family": family, "structure": list(structure), **keys}, TABLE)


def read_columns(tmp_path, model, names, rename=None):
    pd.DataFrame(np.random.default_rng(1).normal(size=(40, len(names))), columns=list(names)).to_csv(
        tmp_path / "brms.csv", index=False
    )
    return read_reference(tmp_path / "brms.csv", model, rename)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (("y", "student_t", "mu ~ x"), {"b_Intercept": "mu.Intercept", "b_x": "mu.x", "nu": "nu"}),
        (("y", "student_t", "mu ~ 1", "log(nu) ~ x"), {"b_Intercept": "mu.Intercept", "b_nu_x": "nu.x"}),
        (("y", "normal"), {"b_Intercept": "mu", "sigma": "sigma"}),
        (("y", "gamma", "log(mu) ~ x", "rate = shape / mu"), {"b_x": "mu.x", "shape": "shape"}),
        (("cured", "bernoulli", "logit(p) ~ x"), {"b_Intercept": "p.Intercept", "b_x": "p.x"}),
        (("count", "negative_binomial", "log(mu) ~ x"), {"b_x": "mu.x", "shape": "phi"}),
        (("count", "negative_binomial", "log(mu) ~ x", "log(phi) ~ x"), {"b_x": "mu.x", "b_shape_x": "phi.x"}),
        (
            ("grade", "ordered_logistic", "mu ~ x"),
            {"b_Intercept[1]": "cutpoint[1|2]", "b_Intercept[2]": "cutpoint[2|3]", "b_x": "mu.x"},
        ),
        (
            ("y", "normal", "mu ~ arm + x + x:arm + I(x^2) + I(x > 0)"),
            {
                "b_armLowMdose": "mu.arm[Low-dose]",
                "b_armXP5mgDkg": "mu.arm[X + 5 mg/kg]",
                "b_armLowMdose:x": "mu.x:arm[Low-dose]",
                "b_IxE2": "mu.I(x^2)",
                "b_Ix>0TRUE": "mu.I(x > 0)",
            },
        ),
        (
            ("y", "normal", "mu ~ 1 + (1 + I(x^2) | site) + (1 | site:id)"),
            {
                "sd_site__IxE2": "sd(mu.I(x^2) | site)",
                "cor_site__Intercept__IxE2": "cor(mu, mu.I(x^2) | site)",
                "r_site[St.0,IxE2]": "effect(mu.I(x^2) | site)[St 0]",
                "sd_site:id__Intercept": "sd(mu | site:id)",
                "r_site:id[St.0_1,Intercept]": "effect(mu | site:id)[St 0:1]",
            },
        ),
        (
            ("y", "normal", "mu ~ 1 + (1 | gr(site, by=arm))"),
            {
                "sd_site__Intercept:armA": "sd(mu | site)[A]",
                "sd_site__Intercept:armLow-dose": "sd(mu | site)[Low-dose]",
            },
        ),
        (
            ("y", "normal", "mu ~ 1", "log(sigma) ~ x + (1 | id)"),
            {
                "b_sigma_x": "sigma.x",
                "sd_id__sigma_Intercept": "sd(sigma | id)",
                "r_id__sigma[2,Intercept]": "effect(sigma | id)[2]",
            },
        ),
    ],
)
def test_brms_names_are_matched(tmp_path, spec, expected):
    assert read_columns(tmp_path, build_model(*spec), expected).matched == expected


def test_multivariate_names_carry_the_response(tmp_path):
    responses = {name: {"response": column, "family": "normal"} for name, column in {"a": "y", "b": "log_size"}.items()}
    spec = {"responses": responses, "structure": ["a.mu ~ x", "b.mu ~ x", "log(b.sigma) ~ x"]}
    expected = {"b_y_x": "a.mu.x", "b_logsize_x": "b.mu.x", "sigma_y": "a.sigma", "b_sigma_logsize_x": "b.sigma.x"}
    assert read_columns(tmp_path, model_of(spec, {"a": TABLE, "b": TABLE}), expected).matched == expected


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        # brms's coefficients are those of the mean, which have the opposite sign.
        (("y", "weibull_ph", "log(rate) ~ x"), ["b_Intercept", "b_x", "shape"]),
        (("y", "normal", "mu ~ poly(x, 2)"), ["b_Intercept", "b_polyx21", "b_polyx22", "sigma"]),
        (("y", "normal", "mu ~ x"), ["b_Intercept", "b_x", "b_armLowMdose", "sigma"]),
        (("y", "normal", "mu ~ x"), ["b_Intercept", "sigma"]),
        (("y", "normal", "mu ~ x"), ["beta.1", "beta.2", "sigma"]),
    ],
)
def test_unmatched_coefficients_rule_out_agreement(tmp_path, spec, names):
    assert "--rename" in read_columns(tmp_path, build_model(*spec), names).mismatch


@pytest.mark.parametrize(
    ("structure", "names"),
    [
        (["mu ~ x"], ["b_Intercept", "b_x", "sigma", "Intercept", "prior_b", "lprior", "lp__"]),
        (["mu ~ x"], ["mu.Intercept", "mu.x", "sigma", "log_lik.1"]),
        (["mu ~ x"], ["mu.x"]),
        (["mu ~ x + (1 | id)"], ["b_Intercept", "b_x", "Intercept"]),
        (["mu ~ x", "log(sigma) ~ 1"], ["b_Intercept", "b_x", "sigma"]),
    ],
)
def test_subset_or_further_quantities_allow_agreement(tmp_path, structure, names):
    assert read_columns(tmp_path, build_model("y", "normal", *structure), names).mismatch is None


@pytest.mark.slow
@pytest.mark.parametrize(("slope_name", "expected"), [("b_x", "agree"), ("b_marker", "inconclusive")])
def test_verdict_needs_the_coefficients_to_be_matched(tmp_path, monkeypatch, slope_name, expected):
    monkeypatch.chdir(tmp_path)
    design = np.column_stack([np.ones(48), TABLE["x"]])
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 25)
    draws = stats.multivariate_normal(covariance @ design.T @ TABLE["y"], covariance).rvs(8000, random_state=0)
    pd.DataFrame(draws, columns=["b_Intercept", slope_name]).to_csv("brms.csv", index=False)
    spec = {
        "response": "y",
        "family": "normal",
        "structure": ["mu ~ x"],
        "priors": {"mu.*": "normal(0, 5)", "sigma": 1},
    }
    result = bp.validate(spec, TABLE, ["numpyro"], density=False, reference="brms.csv", progress=False)
    assert result.verdict == expected
    assert any("b_marker" in reason for reason in result.reasons) == (expected == "inconclusive")


def test_summary_row_of_a_quantity_named_total_is_read(tmp_path):
    (tmp_path / "summary.csv").write_text("variable,mean,sd\nb_Intercept,1.5,0.25\nb_x,0.5,0.25\ntotal,2.0,0.5\n")
    model = build_model("y", "normal", "mu ~ x", derived={"total": "mu.Intercept + mu.x"})
    estimates = read_reference(tmp_path / "summary.csv", model).posterior.population
    assert {name: estimate.mean for name, estimate in estimates.items()} == {
        "mu.Intercept": 1.5,
        "mu.x": 0.5,
        "total": 2,
    }


# CmdStan

SIGMA = np.random.default_rng(2).normal(2, 0.1, 50)


def read_stan_csv(tmp_path, comments, header, rows):
    lines = [*(f"# {comment}" for comment in comments), header, *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "output.csv").write_text("\n".join(lines))
    return read_reference(tmp_path / "output.csv", build_model("y", "normal"))


@pytest.mark.parametrize(
    ("method", "columns"),
    [
        ("pathfinder", "lp_approx__,lp__,path__"),
        ("optimize", "lp__"),
        ("variational", "lp__,log_p__,log_g__"),
        ("laplace", "log_p__,log_q__"),
        (None, "lp_approx__,lp__"),
        (None, "lp__,log_p__,log_g__"),
    ],
)
def test_output_of_other_stan_methods_is_rejected(tmp_path, method, columns):
    comments = ["stan_version_major = 2", "model = m", f"method = {method}"] if method else []
    rows = [[*[-1] * len(columns.split(",")), value] for value in SIGMA]
    with pytest.raises(DataError, match=f"output of .*{method or 'an approximation'}.*needs MCMC draws"):
        read_stan_csv(tmp_path, comments, f"{columns},sigma", rows)


def test_approximate_fit_is_rejected(tmp_path):
    fit = bp.fit({"response": "y", "family": "normal"}, TABLE, method="approximate")
    with pytest.raises(DataError, match="an approximate fit"):
        read_reference(fit.save(tmp_path / "fit.nc"), fit.model)


@pytest.mark.parametrize(
    ("settings", "warmup_step_sizes"),
    [
        (["num_warmup = 9", "save_warmup = true", "thin = 2", "engaged = false"], [0.5] * 5),
        (["num_warmup = 1000 (Default)", "save_warmup = false (Default)"], []),
        (["num_warmup = 1000 (Default)", "save_warmup = 1", "algorithm = fixed_param"], []),
        (None, [4, 1.3, 0.2, 0.61]),
    ],
)
def test_saved_warmup_is_skipped_without_the_comment_that_ends_it(tmp_path, settings, warmup_step_sizes):
    comments = ["stan_version_major = 2", "method = sample (Default)", *settings] if settings else []
    rows = [*([-1, step_size, 99] for step_size in warmup_step_sizes), *([-1, 0.5, value] for value in SIGMA)]
    reference = read_stan_csv(tmp_path, comments, "lp__,stepsize__,sigma", rows)
    assert reference.posterior.population["sigma"] == pytest.approx(SIGMA[None])

"""With default priors, well-determined coefficients agree with statsmodels' maximum likelihood estimates."""

import pytest
from regressions import CASES

import bayesplug as bp

QUICK_CASES = [
    "bernoulli logit: arm * height",
    "binomial logit: 0 + site + arm",
    "normal identity: year + I(year^2)",
    "poisson log: arm + year + offset(log(days))",
    "known errors",
    "random slope",
]


def check_estimates(name, method):
    spec, table, expected = CASES[name](0)
    fit = bp.fit(spec, table, progress=False, method=method)
    for coefficient, (estimate, standard_error) in expected.items():
        assert fit[coefficient].mean() == pytest.approx(estimate, abs=0.25 * standard_error)
        assert fit[coefficient].std() == pytest.approx(standard_error, rel=0.2)
    return fit


@pytest.mark.parametrize("name", QUICK_CASES)
def test_approximate_fit_matches_maximum_likelihood(name):
    assert check_estimates(name, "approximate").approximate


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_sampled_fit_matches_maximum_likelihood(name):
    assert check_estimates(name, "auto").converged

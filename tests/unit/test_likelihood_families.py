import numpy as np
import pytest
from scipy import special, stats

from bayesplug import Family
from bayesplug.model.coherence import check_family
from bayesplug.model.distribution import Distribution
from bayesplug.registry.registry import default_registry

CASES = {
    "normal": ((1, 2), stats.norm(1, 2)),
    "student_t": ((4, 1, 2), stats.t(4, 1, 2)),
    "cauchy": ((1, 2), stats.cauchy(1, 2)),
    "logistic": ((1, 2), stats.logistic(1, 2)),
    "double_exponential": ((1, 2), stats.laplace(1, 2)),
    "skew_normal": ((1, 2, -3), stats.skewnorm(-3, 1, 2)),
    "half_normal": ((2,), stats.halfnorm(0, 2)),
    "half_student_t": ((2, 3), stats.truncate(stats.make_distribution(stats.t)(df=2) * 3, lb=0)),
    "half_cauchy": ((2,), stats.halfcauchy(0, 2)),
    "lognormal": ((1, 0.5), stats.lognorm(0.5, scale=np.e)),
    "gamma": ((0.7, 4), stats.gamma(0.7, scale=0.25)),
    "inv_gamma": ((3, 2), stats.invgamma(3, scale=2)),
    "beta": ((0.6, 3), stats.beta(0.6, 3)),
    "uniform": ((-1, 3), stats.uniform(-1, 4)),
    "exponential": ((2,), stats.expon(scale=0.5)),
    "weibull": ((1.5, 2), stats.weibull_min(1.5, scale=2)),
    "weibull_ph": ((0.5, 1.5), stats.weibull_min(1.5, scale=2 ** (1 / 1.5))),
    "log_logistic_ph": ((0.5, 3, 2), stats.burr12(3, 4, scale=2)),
    "log_logistic": ((3, 2), stats.fisk(3, scale=2)),
    "gompertz": ((0.5, 2), stats.gompertz(0.25, scale=0.5)),
    "bernoulli": ((0.3,), stats.bernoulli(0.3)),
    "binomial": ((12, 0.3), stats.binom(12, 0.3)),
    "poisson": ((140,), stats.poisson(140)),
    "negative_binomial": ((6, 2), stats.nbinom(2, 0.25)),
}
SHARES = np.array([1e-4, 0.2, 0.4999, 0.5001, 0.9, 0.9999])


def distribution(name, *args, bare=False):
    family = default_registry().family(name)
    if bare:
        density = family.log_density or f"{family.log_hazard} - ({family.cumulative_hazard})"
        kept = {"name", "parameters", "lower", "upper"}
        support = family.support or ("positive" if family.log_hazard else "real")
        family = Family(**family.model_dump(include=kept), support=support, log_density=density)
    return Distribution(family, dict(zip(family.arguments, args, strict=True)))


@pytest.mark.parametrize("bare", [False, True], ids=["as given", "from its density alone"])
@pytest.mark.parametrize("name", CASES)
def test_each_family_matches_scipy(name, bare):
    args, reference = CASES[name]
    ours = distribution(name, *args, bare=bare)
    y = getattr(reference, "ppf", None) or reference.icdf
    y = y(SHARES)
    log_density = reference.logpmf if ours.family.values.discrete else reference.logpdf
    assert ours.log_density(y) == pytest.approx(log_density(y), rel=1e-9)
    assert np.exp(ours.log_cdf(y)) == pytest.approx(reference.cdf(y), rel=1e-8)
    assert np.exp(ours.log_survival(y)) == pytest.approx(1 - reference.cdf(y), rel=1e-8)
    assert ours.quantile(SHARES) == pytest.approx(y, rel=1e-6)
    assert ours.mean() == pytest.approx(reference.mean(), rel=1e-7, nan_ok=True)


@pytest.mark.parametrize("name", CASES)
def test_no_built_in_family_would_be_refused_in_a_spec(name):
    assert check_family(default_registry().family(name)) is None


def test_densities_have_their_known_values():
    assert distribution("weibull_ph", 0.5, 1.5).log_density(2) == pytest.approx(-1.355322, abs=1e-6)
    assert distribution("weibull_ph", 0.5, 1.5).log_survival(2) == pytest.approx(-1.414214, abs=1e-6)
    assert distribution("gamma", 2, 4).log_density(1) == pytest.approx(-1.227411, abs=1e-6)
    assert distribution("inv_gamma", 3, 2).log_density(1) == pytest.approx(-0.613706, abs=1e-6)
    assert (distribution("poisson", 2).log_density([-1, 0.5]) == -np.inf).all()
    assert distribution("exponential", 2).log_density(-1) == -np.inf


def test_a_bare_density_is_integrated_at_any_place_and_scale_and_far_into_its_tail():
    mu, sigma = np.array([0, 1e6, -3e4, 1e-9, 5]), np.array([1, 0.1, 1e8, 1e-12, 1e-4])
    normal, z = distribution("normal", mu, sigma, bare=True), np.array([[-40], [-1], [0.3], [40]])
    assert normal.log_survival(mu + sigma * z) == pytest.approx(np.tile(special.log_ndtr(-z), 5), rel=1e-7, abs=1e-8)
    assert (normal.quantile(0.9) - mu) / sigma == pytest.approx(special.ndtri(0.9), rel=1e-6)
    median = normal.quantile(0.5, lower=mu + 30 * sigma)
    assert (median - mu) / sigma == pytest.approx(stats.truncnorm(30, np.inf).median(), rel=1e-8)


def test_a_second_peak_is_found():
    mixture = "log_sum_exp(-y^2 / 2, -(y - gap)^2 / 2) - log(8 * pi) / 2"
    gaps = np.linspace(5, 300, 60)
    ours = Distribution(Family(name="two", parameters={"gap": "real"}, log_density=mixture), {"gap": gaps})
    assert ours.mean() == pytest.approx(gaps / 2)
    inflated = "log_sum_exp(log(y == 0), y * log(mu) - mu - lgamma(y + 1)) - log(2)"
    ours = Distribution(
        Family(name="zip", parameters={"mu": "positive"}, support="count", log_density=inflated), {"mu": 900}
    )
    assert ours.mean() == pytest.approx(450)
    assert ours.quantile([0.4, 0.95]).tolist() == [0, stats.poisson(900).ppf(0.9)]


@pytest.mark.parametrize("bare", [False, True])
def test_truncated_draws_follow_each_rows_own_distribution(bare):
    rng, mu = np.random.default_rng(1), np.linspace(-3, 3, 1100)
    draws = distribution("normal", mu, 2, bare=bare).draw(rng, (2, 1100), lower=0, upper=4)
    assert stats.kstest(stats.truncnorm(-mu / 2, (4 - mu) / 2, mu, 2).cdf(draws).ravel(), "uniform").pvalue > 0.001
    counts = distribution("poisson", 1.5, bare=bare).draw(rng, (2000,), lower=0)
    assert counts.min() == 1
    assert counts.mean() == pytest.approx(1.5 / -np.expm1(-1.5), abs=0.1)
    assert (distribution("bernoulli", 0.1, bare=bare).draw(rng, (20,), lower=0) == 1).all()


def test_the_mean_is_infinite_if_some_never_have_the_event():
    hazard = {"log_hazard": "log(2) + growth * y", "cumulative_hazard": "2 * expm1(growth * y) / growth"}
    means = Distribution(Family(name="own", parameters={"growth": "real"}, **hazard), {"growth": [-1, 0.5]}).mean()
    assert means == pytest.approx([np.inf, stats.gompertz(4, scale=2).mean()])


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("gamma", lambda a, b: stats.gamma(a, scale=1 / b)),
        ("inv_gamma", lambda a, b: stats.invgamma(a, scale=b)),
        ("beta", stats.beta),
        ("student_t", lambda a, b, c: stats.t(a, b, c)),
    ],
)
def test_draws_with_no_formula_are_the_quantiles_of_their_uniform_numbers(name, exact):
    family = default_registry().family(name)
    args = np.geomspace(0.3, 3000, 5)[np.random.default_rng(0).integers(5, size=(len(family.parameters), 60))]
    drawn = Distribution(family, dict(zip(family.parameters, args, strict=True))).draw(
        np.random.default_rng(1), (50, 60)
    )
    shares = np.random.default_rng(1).uniform(np.finfo(float).epsneg, 1, (50, 60))
    assert drawn == pytest.approx(exact(*args).ppf(shares), rel=1e-7)

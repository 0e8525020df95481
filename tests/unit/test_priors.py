import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesplug.api import model_of
from bayesplug.graph.node import ZERO, total
from bayesplug.model.prior_draws import population_at
from bayesplug.model.readout import leaves_from
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.objective import Objective


def table(seed=0, size=24):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.gamma(2, 3 + 40 * seed, size),
            "age": rng.normal(60, 8, size),
            "race": rng.permutation(np.resize(["ASIAN", "OTHER", "WHITE"], size)),
            "id": np.arange(size) // 4,
            "event": np.resize([1, 0, 1], size),
        }
    )


def build(priors, *structure, family="normal", data=None, **spec):
    spec = {"response": "y", "family": family, "structure": list(structure), "priors": priors, **spec}
    return model_of(spec, table() if data is None else data)


def shown(model):
    return {name: parameter.prior.text for parameter in model.parameters for name in parameter.names}


def log_prior(model, name, at):
    """The prior terms of the parameter that holds `name`."""
    parameter = next(parameter for parameter in model.parameters if name in parameter.names)
    draws = {name: np.full(1, at.get(name, 0.5), float) for name in shown(model)}
    node = sum((total(term.value) for term in parameter.prior.terms), ZERO)
    return model.space.evaluator([node], model.leaves)(leaves_from(model, draws))[0].item()


def test_the_most_specific_key_wins_and_a_coefficient_wildcard_covers_no_sd():
    priors = {"mu.*": "normal(0, 1)", "mu.race": "normal(0, 2)", "mu.race[ WHITE ]": "normal(0, 3)", "sigma": 2}
    priors |= {"sd(*)": "exponential(4)", "sd(mu.age|id)": "normal(0, 5)", "sd(mu.race | id)": "exponential(6)"}
    assert shown(build(priors, "mu ~ age + race + (age + race || id)")) == {
        "mu.Intercept": "normal(0, 1)",
        "mu.age": "normal(0, 1)",
        "mu.race[OTHER]": "normal(0, 2)",
        "mu.race[WHITE]": "normal(0, 3)",
        "sd(mu | id)": "exponential(4)",
        "sd(mu.age | id)": "normal(0, 5, lower=0)",
        "sd(mu.race[OTHER] | id)": "exponential(6)",
        "sd(mu.race[WHITE] | id)": "exponential(6)",
        "sigma": "2",
    }


@pytest.mark.parametrize(
    ("prior", "expected"),
    {
        "normal(0, 3)": -1.379959,
        "normal(0, 3, lower=0)": -1.379959,
        "normal(0, sigma=3, lower=-5)": -1.379959,
        "normal(2, 3, lower=0.5, upper=4)": stats.truncnorm(-0.5, 2 / 3, 2, 3).logpdf(1),
        "normal(-40, 1)": stats.truncnorm(40, np.inf, -40).logpdf(1),
        "uniform(-3, 4)": np.log(1 / 4),
        "gamma(2, 4, upper=2)": -1.227411 - stats.gamma(2, scale=0.25).logcdf(2),
        "skew_normal(1, 2, -3)": stats.skewnorm(-3, 1, 2).logpdf(1) - stats.skewnorm(-3, 1, 2).logsf(0),
        "logistic(0, 2)": stats.halflogistic(0, 2).logpdf(1),
        "normal(m, 3)": stats.truncnorm(-0.5 / 3, np.inf, 0.5, 3).logpdf(1),
        "normal(0, 3, lower=m)": stats.truncnorm(0.5 / 3, np.inf, 0, 3).logpdf(1),
        "uniform(m - 1, m + 2)": np.log(1 / 2.5),
        "student_t(3, 0, m)": np.log(2) + stats.t(3, 0, 0.5).logpdf(1),
        "exponential(1 / sd(y))": stats.expon(scale=table().y.std()).logpdf(1),
        "flat(upper=3)": 0,
    }.items(),
)
def test_a_prior_is_renormalised_within_its_bounds_and_its_role(prior, expected):
    model = build({"sigma": prior, "m": "lognormal(-1, 0.1)"}, "mu = m")
    assert log_prior(model, "sigma", {"sigma": 1}) == pytest.approx(expected, abs=1e-6)
    objective, point = Objective.of(Coordinates(model).target), np.array([[-0.7, 0.1]])
    steps = 1e-6 * np.eye(2)
    slopes = (objective.value(point + steps) - objective.value(point - steps)) / 2e-6
    assert objective.value_and_gradient(point)[1][0] == pytest.approx(slopes, rel=1e-5)


def test_each_coefficient_of_a_vector_is_renormalised():
    model = build({"mu.race": "normal(1, 2, lower=0)"}, "mu ~ race")
    expected = stats.truncnorm(-0.5, np.inf, 1, 2).logpdf([0.2, 3]).sum()
    assert log_prior(model, "mu.race[WHITE]", {"mu.race[OTHER]": 0.2, "mu.race[WHITE]": 3}) == pytest.approx(expected)


@pytest.mark.parametrize("key", ["exp(rate.Intercept)", "exp (rate.Intercept)", "exp( `rate.Intercept` )"])
def test_a_prior_on_an_inverse_link_has_its_jacobian_and_beats_the_wildcard(key):
    model = build({key: "gamma(0.7, 1)", "rate.*": "normal(0, 20)"}, "log(rate) ~ age", family="weibull_ph")
    assert log_prior(model, "rate.Intercept", {"rate.Intercept": -2}) == pytest.approx(stats.loggamma(0.7).logpdf(-2))
    assert shown(model)["rate.age"] == "normal(0, 20)"


@pytest.mark.parametrize(
    ("link", "key", "inverse"),
    [("logit", "inv_logit", stats.logistic), ("probit", "Phi", stats.norm), ("cloglog", "inv_cloglog", stats.gumbel_l)],
)
def test_a_prior_on_a_probability_has_its_jacobian(link, key, inverse):
    model = build({f"{key}(p.Intercept)": "beta(2, 3)"}, f"{link}(p) ~ 1", family="bernoulli", response="event")
    expected = stats.beta(2, 3).logpdf(inverse.cdf(0.5)) + inverse.logpdf(0.5)
    assert log_prior(model, "p.Intercept", {}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("key", "prior", "quantile"),
    [
        ("rate.Intercept", "normal(0, 1)", special.ndtri),
        ("rate.Intercept", "skew_normal(0, 1, 4)", stats.skewnorm(4).ppf),
        ("exp(rate.Intercept)", "normal(0, 1)", lambda share: np.log(stats.halfnorm.ppf(share))),
        ("exp(rate.Intercept)", "exponential(1, lower=2)", lambda share: np.log(2 + stats.expon.ppf(share))),
    ],
)
def test_the_intercept_is_drawn_from_its_own_prior_beside_an_uncentred_covariate(key, prior, quantile):
    model, shares = build({key: prior}, "log(rate) ~ age", family="exponential"), np.array([[0.01], [0.5], [0.9]])
    assert population_at(model, lambda _: shares)[model.leaves[0]] == pytest.approx(quantile(shares), abs=1e-7)


def test_a_number_fixes_a_parameter():
    model = build({"exp(rate.Intercept)": 2, "shape": "log(3)"}, "log(rate) ~ age", family="weibull_ph")
    assert [parameter.names for parameter in model.sampled] == [("rate.age",)]
    found = model.space.evaluator([model.blocks[0].pointwise], model.leaves)({model.leaves[0]: np.zeros((1, 1))})
    assert found[0][0] == pytest.approx(stats.weibull_min(np.log(3), scale=2 ** (-1 / np.log(3))).logpdf(table().y))


def test_default_priors_follow_the_units_of_the_data():
    def scales(data):
        model = build({}, "mu ~ age", data=data)
        return [model.space.value(parameter.prior.density.args["sigma"])[0] for parameter in model.parameters[:2]]

    intercept, slope = scales(table())
    rescaled = table().assign(y=table().y * 1000, age=table().age * 10)
    assert scales(rescaled) == pytest.approx([1000 * intercept, 100 * slope], rel=0.06)


def test_the_likelihood_is_left_out_of_a_prior_only_model():
    model = build({"mu": "normal(1, 2)", "sigma": "lognormal(0, 1)"}, prior_only=True)
    found = Objective.of(Coordinates(model).target).value(np.array([[0.3, -0.2]]))
    assert found == pytest.approx(stats.norm(1, 2).logpdf(0.3) + stats.norm.logpdf(-0.2))


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("mu.*", "normal(0, 1)", "normal(log(2), 7)"),
        ("mu.age", "0", "1"),
        ("mu.age", "normal(0, 1, lower=-1)", "normal(0, 1, lower=0)"),
        ("mu.age", "normal(2 * sigma, sigma / 2)", "normal(1 * sigma, sigma / 3)"),
        ("sigma", "normal(0, 1)", "normal(2, 3)"),
        ("sigma", "uniform(0, 1)", "uniform(2, 30)"),
        ("sigma", "skew_normal(0, 1, 2)", "skew_normal(1, 2, 0)"),
        ("sd(*)", "half_student_t(3, 1)", "half_student_t(1, 2)"),
        ("cor(*)", "lkj(1)", "lkj(4)"),
    ],
)
def test_new_numbers_in_a_prior_need_no_new_program(key, first, second):
    targets = [Coordinates(build({key: x}, "mu ~ age + race + (age | id)")).target for x in (first, second)]
    assert targets[0].digest() == targets[1].digest()
    point = np.full((1, targets[0].dimension), 0.1)
    assert Objective.of(targets[0]).value(point) != Objective.of(targets[1]).value(point)


@pytest.mark.parametrize(
    ("family", "response", "line"),
    [
        ("normal", "y", "mu ~ age * race + (age | id)"),
        ("lognormal", "y", "mu ~ bs(age, df=5) + (1 | id)"),
        ("weibull_ph", {"value": "y", "event": "event"}, "log(rate) ~ 0 + race + scale(age)"),
        ("normal", "y", "mu = median(y) * (age / mean(age))^sigma"),
    ],
)
def test_new_data_of_the_same_dimensions_need_no_new_program(family, response, line):
    models = [build({}, line, family=family, response=response, data=table(seed)) for seed in range(4)]
    assert len({Coordinates(model).target.digest() for model in models}) == 1

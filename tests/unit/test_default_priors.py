"""Default priors are the same distribution of the predictor, however its covariates and rows are written."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, special, stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.errors import DataError, SpecError
from bayesplug.graph.node import ZERO, total
from bayesplug.model.build import build
from bayesplug.model.prior_draws import effects_given, population_at
from bayesplug.model.readout import leaves_from, read_out
from bayesplug.tuning.search import tune

ROW_COUNT = 60


def make_table(seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": np.arange(ROW_COUNT) // 5,
            "arm": rng.permutation(np.resize(["A", "A", "B", "C"], ROW_COUNT)),
            "x": rng.normal(size=ROW_COUNT),
            "z": rng.normal(size=ROW_COUNT),
            "y": rng.integers(0, 2, ROW_COUNT),
        }
    )
    return table.assign(
        year=2020 + 3 * table.x, molar=1e-9 * table.z, other=table.arm.map({"A": "z", "B": "b", "C": "a"})
    )


def make_model(statement, table=None, family="bernoulli", response="y", **keys):
    spec = {"response": response, "family": family, "structure": np.atleast_1d(statement).tolist(), **keys}
    return model_of(spec, make_table() if table is None else table)


def get_prior_texts(model):
    return {name: parameter.prior.text for parameter in model.parameters for name in parameter.names}


def draw_prior(model, count=50, seed=1):
    rng = np.random.default_rng(seed)
    values = population_at(model, lambda parameter: rng.uniform(0.1, 0.9, (count, len(parameter.names))))
    return values | effects_given(model, values, rng)


def evaluate_predictor(model, values, name="p"):
    """The argument of the inverse link, in each row."""
    node = model.space.lift(model.scope.name(name, None).args[0], model.blocks[0].level)
    return model.space.evaluator([node], list(values))(values)[0]


def compute_predictor_moments(model):
    """The prior mean and covariance of the predictor over the rows, from its value at 0 and 1 sds of each draw."""
    sizes = [len(parameter.names) for parameter in model.sampled]
    shares = special.ndtr(np.vstack([np.zeros(sum(sizes)), np.eye(sum(sizes))]))
    by_leaf = dict(zip((p.node for p in model.sampled), np.split(shares, np.cumsum(sizes), axis=1), strict=False))
    predictors = evaluate_predictor(model, population_at(model, lambda parameter: by_leaf[parameter.node]))
    deviations = predictors[1:] - predictors[0]
    return predictors[0], deviations.T @ deviations


def evaluate_log_prior(model, values):
    node = sum((total(term.value) for parameter in model.sampled for term in parameter.prior.terms), ZERO)
    return model.space.evaluator([node], list(values))(values)[0][:, 0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x", "year"),
        ("x + z", "molar + year"),
        ("arm * x", "other * year"),
        ("arm * x", "0 + other + other:year"),
        ("x * z", "year * molar"),
        ("poly(x, 2)", "year + I(year^2)"),
        ("scale(poly(x, 2))", "scale(year) + I(scale(year)^2)"),
        ("center(poly(scale(x), 2))", "x + I(center(x)^2)"),
        ("ns(x, df=3)", "ns(year, df=3)"),
        ("arm", "0 + arm"),
    ],
)
def test_predictor_prior_is_invariant_to_coding(first, second):
    mean, covariance = compute_predictor_moments(make_model(f"logit(p) ~ {first}"))
    other_mean, other_covariance = compute_predictor_moments(make_model(f"logit(p) ~ {second}"))
    assert other_mean == pytest.approx(mean, abs=1e-5)
    assert other_covariance == pytest.approx(covariance, abs=1e-4)


def test_joint_prior_is_a_g_prior_with_its_own_scale_for_the_mean():
    table = make_table()
    model = make_model("logit(p) ~ x * z", table)
    design = np.column_stack([np.ones(ROW_COUNT), table.x, table.z, table.x * table.z])
    precision = np.cov(design.T, bias=True) / 5**2 + np.outer(design.mean(axis=0), design.mean(axis=0)) / 2.5**2
    pooled = special.logit((table.y.sum() + 0.5) / (ROW_COUNT + 1))
    expected = stats.multivariate_normal([round(pooled, 2), 0, 0, 0], np.linalg.inv(precision))
    values = draw_prior(model)
    points = np.hstack([values[parameter.node] for parameter in model.sampled])
    assert evaluate_log_prior(model, values) == pytest.approx(expected.logpdf(points))


def test_default_prior_marginalises_coefficients_with_priors_of_their_own():
    table = make_table()
    texts = get_prior_texts(make_model("logit(p) ~ year", table, priors={"p.year": "normal(0, 1)"}))
    sd = float(texts["p.Intercept"].rstrip(")").split(",")[1])
    assert sd == pytest.approx(np.hypot(2.5, 5 * table.year.mean() / table.year.std(ddof=0)), rel=1e-3)


def test_binomial_weighted_and_bernoulli_rows_have_one_prior():
    cells = pd.DataFrame({"arm": ["A", "B", "C"], "events": [2, 5, 1], "n": [900, 300, 40]})
    weighted = pd.DataFrame({"arm": list("AABBCC"), "y": [1, 0] * 3, "n": [2, 898, 5, 295, 1, 39]})
    models = [
        make_model("logit(p) ~ arm", cells, "binomial", {"value": "events", "trials": "n"}),
        make_model("logit(p) ~ arm", weighted, response={"value": "y", "weights": "n"}),
        make_model("logit(p) ~ arm", weighted.loc[weighted.index.repeat(weighted.n)]),
    ]
    texts = [get_prior_texts(model) for model in models]
    assert texts[0] == texts[1] == texts[2]
    assert compute_predictor_moments(models[0])[0] == pytest.approx(special.logit(8.5 / 1241), abs=0.005)


def test_rate_prior_is_centred_on_events_per_exposure():
    table = pd.DataFrame({"y": [0, 3, 4], "time": [10, 1e4, 1e6], "event": [0, 1, 0]})
    counts = get_prior_texts(make_model("log(mu) ~ 1 + offset(log(time))", table, "poisson"))
    times = get_prior_texts(make_model("log(rate) ~ 1", table, "exponential", {"value": "time", "event": "event"}))
    assert counts["mu.Intercept"] == f"normal({np.log(7.5 / table.time.sum()):.4g}, 2.5)"
    assert times["rate.Intercept"] == f"normal({np.log(1.5 / table.time.sum()):.4g}, 2.5)"


@pytest.mark.parametrize(
    ("structure", "priors", "expected"),
    [
        (["sigma = se"], {}, 20),
        (["sigma = sqrt(se^2 + tau^2)"], {"tau": "half_normal(0.01)"}, 20),
        (["log(sigma) ~ 1 + offset(log(se))"], {}, 20),
        ([], {"sigma": 15}, 15),
        ([], {"sigma": "normal(15, 1)"}, 14),
        (["sigma = tau * mu"], {"tau": "half_normal(1)"}, 0.035),
    ],
)
def test_location_prior_allows_for_known_errors(structure, priors, expected):
    table = pd.DataFrame({"y": [3.03, 2.96], "se": 20})
    model = make_model(structure, table, "normal", priors=priors)
    scale = next(p.prior.density.args["sigma"] for p in model.sampled if p.names == ("mu",))
    assert model.space.value(scale)[0] == pytest.approx(2.5 * expected, rel=1e-3)


def test_location_prior_allows_for_censoring():
    rng = np.random.default_rng(0)
    y = rng.normal(100, 10, 2000)
    table = pd.DataFrame({"y": np.minimum(y, 85), "event": y < 85})
    model = make_model([], table, "normal", {"value": "y", "event": "event"})
    assert model.space.value(model.sampled[0].prior.density.args["sigma"])[0] > 100 - 85


@pytest.mark.parametrize(
    "effects", ["(1 + {x} | id)", "(1 + {x} + I({x}^2) | id)", "(1 + {x} |tag| id) + (0 + z |tag| id)"]
)
def test_random_slope_prior_is_invariant_to_a_shift(effects):
    centred, shifted = (make_model(f"logit(p) ~ {x} + {effects.format(x=x)}") for x in ("x", "year"))
    expected = evaluate_predictor(centred, draw_prior(centred))
    assert evaluate_predictor(shifted, draw_prior(shifted)) == pytest.approx(expected, abs=1e-5)


def test_reported_effects_have_the_reported_covariance():
    model = make_model("logit(p) ~ 1 + (1 + year |tag| id) + (0 + z |tag| id)")
    rng = np.random.default_rng(0)
    population = {leaf: np.repeat(x[:1], 4000, axis=0) for leaf, x in draw_prior(model).items() if leaf.level != "id"}
    draws = read_out(model, model.quantities, population | effects_given(model, population, rng), 1, rng)
    names = ["p", "p.year", "p.z"]
    effects = np.array([draws[f"effect({name} | id)"].ravel() for name in names])
    assert effects.std(axis=1) == pytest.approx([draws[f"sd({name} | id)"][0, 0] for name in names], rel=0.02)
    correlations = np.corrcoef(effects)
    for i, j in ((0, 1), (0, 2), (1, 2)):
        reported = draws[f"cor({names[i]}, {names[j]} | id)"][0, 0]
        assert np.arctanh(correlations[i, j]) == pytest.approx(np.arctanh(reported), abs=0.02)


def test_reported_effects_give_the_predictor_and_the_leaves_back():
    table = make_table()
    model = make_model("logit(p) ~ 1 + (1 + year + z | id)", table)
    values = draw_prior(model)
    draws = read_out(model, model.quantities, values, 1, np.random.default_rng(0))
    expected = draws["p.Intercept"][0, :, None] + draws["effect(p | id)"][0][:, table.id]
    for name in ("year", "z"):
        expected = expected + draws[f"effect(p.{name} | id)"][0][:, table.id] * table[name].to_numpy()
    assert evaluate_predictor(model, values) == pytest.approx(expected)
    for leaf, restored in leaves_from(model, draws).items():
        assert restored == pytest.approx(values[leaf], rel=1e-6, abs=1e-7)


def test_inits_name_the_reported_sds_and_correlations():
    inits = {"sd(mu | id)": 0.7, "sd(mu.u | id)": 0.2, "cor(mu, mu.u | id)": -0.5}
    model = make_model("mu ~ u + (1 + u | id)", make_table().eval("u = 3 + x"), "normal", "z", inits=inits)
    tuning = tune(model, 2, 1)
    starts = read_out(model, model.quantities, tuning.coordinates.values(tuning.starts), 2, np.random.default_rng(0))
    assert {name: starts[name][1, 0] for name in inits} == pytest.approx(inits)


@pytest.mark.parametrize(
    "priors", [{"sd(*)": "half_normal(1)"}, {"cor(*)": "lkj(3)"}, {"sigma": "half_normal(sd(mu | id))"}]
)
def test_stated_priors_apply_to_the_reported_effects(priors):
    model = make_model("mu ~ 1 + (1 + year | id)", family="normal", priors=priors)
    assert not model.factors[0].correlations[0].bases


def test_random_powers_too_far_from_0_are_rejected():
    with pytest.raises(DataError, match="Centre them"):
        make_model("logit(p) ~ 1 + (1 + u + I(u^2) | id)", make_table().eval("u = 20000 + x"))


def test_rebuilt_model_keeps_its_default_scales():
    model = make_model("mu ~ x + (1 + x | id)", family="normal", response="z")
    rows = model.blocks[0].rows
    rows.frame["z"] *= 1000
    rebuilt = build(model.resolved, {"": rows}, dict(model.learned))
    defaults = [(p.names, p.prior.exact_text) for p in model.parameters if p.prior.origin == "default"]
    assert [(p.names, p.prior.exact_text) for p in rebuilt.parameters if p.prior.origin == "default"] == defaults


@pytest.mark.parametrize("key", ["sd(mu | id)^2", "sd(*)^2", "square(sd(mu|id))", "sigma^2", "tau ** 2"])
def test_prior_on_a_square_has_its_jacobian(key):
    structure = ["mu ~ 0 + (1 | id)", *["sigma = tau"] * key.startswith("tau")]
    fixed = {"sigma": 1} if "sd" in key else {"sd(*)": 1}
    model = make_model(structure, family="normal", response="z", priors={key: "inv_gamma(3, 2)", **fixed})
    sds = np.array([0.3, 1.1, 4.0])
    expected = stats.invgamma(3, scale=2).logpdf(sds**2) + np.log(2 * sds)
    assert evaluate_log_prior(model, {model.sampled[0].node: sds[:, None]}) == pytest.approx(expected)
    median = population_at(model, lambda _: np.full((1, 1), 0.5))[model.sampled[0].node].item()
    assert median == pytest.approx(np.sqrt(stats.invgamma(3, scale=2).median()))


def test_priors_on_an_sd_and_its_square_conflict():
    with pytest.raises(SpecError, match="same parameter"):
        make_model("logit(p) ~ (1 | id)", priors={"sd(p | id)": "half_normal(1)", "sd(p | id)^2": "gamma(1, 1)"})


@pytest.mark.parametrize(
    ("counts", "knots"),
    [([20, 6, 14, 12, 14, 6, 6, 6, 6], [0, 1, 4, 96]), ([80, 2, 2, 1, 1, 1, 1, 1, 1], [0, 5 / 3, 40 / 3, 96])],
)
def test_natural_spline_has_knots_at_quantiles_of_rows_unless_they_coincide(counts, knots):
    time = np.repeat([0, 0.5, 1, 2, 4, 8, 24, 48, 96], counts)
    model = make_model("logit(p) ~ ns(time, df=3)", pd.DataFrame({"time": time, "y": np.arange(90) % 2}))
    curves = evaluate_predictor(model, draw_prior(model)).T
    splines = interpolate.CubicSpline(knots, np.eye(4), bc_type="natural")(time)
    assert splines @ np.linalg.lstsq(splines, curves)[0] == pytest.approx(curves)


def test_segmented_model_is_independent_of_sampler_settings():
    table = make_table().assign(y=lambda frame: frame.z)
    tuned, plain = (bp.check({"model": "segmented", "sampler": {"tune_geometry": x}}, table) for x in (True, False))
    assert tuned == plain

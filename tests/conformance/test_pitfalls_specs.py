"""Specs and settings that other tools have got wrong. test_backends_alike.py has inits and target_accept."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.backend import BackendError
from bayesplug.errors import DataError, SpecError

BACKENDS = ["numpyro", "pymc", "stan"]
Y = [31.0, 45.0, 38.0, 52.0, 41.0]
# The form of test_backends_alike.py, whose compiled programs serve here.
CONJUGATE = {"data": {"values": {"y": Y}}, "response": "y", "family": "normal"}
CONJUGATE |= {"priors": {"mu": "normal(30, 10)", "sigma": 8}}
AGES = {"data": {"values": {"y": Y, "age": [52, 57, 60, 63, 68]}}, "response": "y", "family": "normal"}
AGES |= {"structure": ["mu ~ age"]}


def fit(spec, data=None, backend="numpyro"):
    return bp.fit(spec, data, backend, progress=False)


@pytest.fixture
def never_compiling(request, monkeypatch):
    engine = bp.backends()[request.param].load()
    monkeypatch.setattr(type(engine), "compile", lambda *_: pytest.fail("the backend was asked to compile"))
    return request.param, engine


@pytest.mark.parametrize(
    ("change", "nearest"),
    [
        ({"structure": ["mu ~ agee"]}, "age"),
        ({"structure": ["mu ~ age", "log(sigmaa) ~ age"]}, "sigma"),
        ({"priors": {"mu.agee": "normal(0, 1)"}}, "mu.age"),
        ({"inits": {"sigmaa": 1}}, "sigma"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(change, nearest):
    with pytest.raises((SpecError, DataError), match=rf"Did you mean {nearest}\?"):
        bp.check(AGES | change)


def test_the_intercepts_prior_is_on_the_intercept_itself():
    priors = {"mu.Intercept": "normal(0, 1)", "mu.age": "normal(0, 1)", "sigma": 1}
    row = fit(AGES | {"priors": priors, "prior_only": True}).summary().loc["mu.Intercept"]
    assert abs(row["mean"]) < 4 * row["mcse_mean"]
    assert row["sd"] == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_result_is_reused_after_a_change(backend):
    changes = [
        {},
        {"data": {"values": {"y": [*Y[:-1], 42.0]}}},
        {"priors": {"mu": "normal(31, 10)", "sigma": 8}},
        {"inits": {"mu": 35}},
        {"sampler": {"seed": 2}},
        {"sampler": {"target_accept": 0.7}},
    ]
    fits = [fit(CONJUGATE | change, backend=backend) for change in changes]
    assert len({result.fingerprint for result in fits}) == len(changes)
    assert len({np.asarray(result["mu"]).tobytes() for result in fits}) == len(changes)


@pytest.mark.parametrize("never_compiling", BACKENDS, indirect=True)
@pytest.mark.parametrize(("family", "wrong"), [("poisson", 2.5), ("weibull_ph", -1), ("bernoulli", 2)])
def test_an_impossible_response_is_refused_by_row(never_compiling, family, wrong):
    with pytest.raises(DataError, match=r"row 3\b"):
        fit({"data": {"values": {"y": [1, 1, wrong, 1]}}, "response": "y", "family": family}, None, never_compiling[0])


@pytest.mark.parametrize("never_compiling", BACKENDS, indirect=True)
def test_a_backend_that_cannot_differentiate_says_so_and_names_one_that_can(never_compiling, monkeypatch):
    backend, engine = never_compiling
    monkeypatch.setattr(type(engine), "lacks", lambda _, node: "no slope" if node.op == "log_gamma_q" else None)
    spec = {"data": {"values": {"t": Y, "e": [1, 1, 1, 0, 1]}}, "response": {"value": "t", "event": "e"}}
    others = " or ".join(name for name in BACKENDS if name != backend)
    with pytest.raises(BackendError, match=f"no slope. Use the backend .*{others}"):
        fit(spec | {"family": "gamma"}, backend=backend)


def trial(unit=1.0):
    """Gompertz times with rate 0.3, growth 0.6 and a log hazard ratio of -0.5, followed for 3 years."""
    x, rng = np.arange(300) % 2, np.random.default_rng(0)
    t = stats.gompertz(0.3 * np.exp(-0.5 * x) / 0.6, scale=1 / 0.6).rvs(random_state=rng)
    return pd.DataFrame({"t": np.minimum(t, 3) * unit, "died": (t < 3).astype(int), "x": x})


SURVIVAL = {"response": {"value": "t", "event": "died"}, "structure": ["log(rate) ~ x"]}


def assert_recovers(result, truth):
    assert result.converged
    for name, value in truth.items():
        row = result.summary().loc[name]
        assert abs(row["mean"] - value) < 3.5 * row["sd"], name


def test_weibull_ph_written_out_in_five_lines_has_the_built_in_posterior(tmp_path):
    (path := tmp_path / "spec.yaml").write_text("""\
family:
  name: my_weibull
  parameters: {rate: positive, shape: positive}
  log_hazard: log(rate) + log(shape) + (shape - 1) * log(y)
  cumulative_hazard: rate * y^shape
response: {value: t, event: died}
structure: [log(rate) ~ x]
priors: {rate.*: "normal(0, 2)", shape: "gamma(2, 1)"}
""")
    built_in = SURVIVAL | {"family": "weibull_ph", "priors": {"rate.*": "normal(0, 2)", "shape": "gamma(2, 1)"}}
    ours, theirs = (fit(spec, trial()).summary() for spec in (path, built_in))
    assert list(ours.index) == list(theirs.index)
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours["mcse_mean"], theirs["mcse_mean"])).all()
    assert ours["sd"].to_numpy() == pytest.approx(theirs["sd"].to_numpy(), rel=0.1)


@pytest.mark.parametrize("unit", [1, 365.25])
def test_a_family_that_is_written_out_needs_no_priors(unit):
    family = {"name": "gompertz_ph", "parameters": {"rate": "positive", "growth": "positive"}}
    family |= {"log_hazard": "log(rate) + growth * y", "cumulative_hazard": "rate * expm1(growth * y) / growth"}
    truth = {"rate.Intercept": np.log(0.3 / unit), "rate.x": -0.5, "growth": 0.6 / unit}
    assert_recovers(fit(SURVIVAL | {"family": family}, trial(unit)), truth)


def test_a_piecewise_hazard_recovers_the_hazard_ratio_and_survives_saving(tmp_path):
    result = fit(SURVIVAL | {"family": "piecewise_exponential"}, trial(365.25))
    assert_recovers(result, {"rate.x": -0.5})
    result.save(tmp_path / "fit.nc")
    assert bp.load(tmp_path / "fit.nc").model.blocks[0].density.family == result.model.blocks[0].density.family


def test_an_ordinal_model_recovers_its_cutpoints_far_from_0():
    rng, cutpoints = np.random.default_rng(0), [5, 6, 7.5]
    age = rng.normal(60, 10, 400)
    table = pd.DataFrame({"age": age, "y": np.searchsorted(cutpoints, rng.logistic(0.1 * age))})
    result = fit({"response": "y", "family": "ordered_logistic", "structure": ["mu ~ age"]}, table)
    assert_recovers(result, {"mu.age": 0.1} | {f"cutpoint[{i}|{i + 1}]": x for i, x in enumerate(cutpoints)})


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gamma", "beta"])
def test_regression_on_the_mean_needs_no_priors(family):
    rng = np.random.default_rng(0)
    odds = np.exp(0.5 * (x := rng.normal(size=200)) - 1)
    y, lines, truth = rng.gamma(4, 1e4 * odds / 4), ["log(mu) ~ x", "rate = shape / mu"], {"shape": 4}
    if family == "beta":
        y, truth = rng.beta(20 * odds / (1 + odds), 20 / (1 + odds)), {"phi.Intercept": np.log(20)}
        lines = ["logit(mu) ~ x", "log(phi) ~ 1", "a = mu * phi", "b = (1 - mu) * phi"]
    result = fit({"response": "y", "family": family, "structure": lines}, pd.DataFrame({"x": x, "y": y}))
    assert_recovers(result, truth | {"mu.x": 0.5})

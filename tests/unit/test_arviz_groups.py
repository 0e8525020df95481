"""The groups of `fit.draws` that ArviZ needs, against SciPy."""

import pickle
from dataclasses import replace
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.results import lazy_groups

FIXTURES = Path(__file__).parents[1] / "fixtures"
# ArviZ's own use of xarray, and its advice on the 40 draws of the format 1 files.
pytestmark = pytest.mark.filterwarnings("ignore:DataTree.ds", "ignore:Estimated shape", "ignore:num_samples")


def simulate_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    time = rng.weibull(1.5, 40) * np.exp(0.5 * x)
    return pd.DataFrame(
        {"x": x, "time": np.minimum(time, 1.5), "event": 1 * (time < 1.5), "y": x + rng.normal(size=40)}
    )


TABLE = simulate_table()
SURVIVAL = {"response": {"value": "time", "event": "event"}, "family": "weibull"}
PRIORS = {"shape": "gamma(3, 2)", "scale.Intercept": "normal(0, 2)", "scale.x": "normal(0, 1, lower=0)"}


def fit_spec(spec, data=TABLE):
    return bp.fit(spec | {"sampler": {"draws": 250}}, data, method="approximate")


@pytest.fixture(scope="module")
def censored():
    return fit_spec(SURVIVAL | {"structure": ["log(scale) ~ x"], "priors": PRIORS})


@pytest.fixture(scope="module")
def joint():
    responses = {"marker": {"response": "y", "family": "normal"}, "survival": SURVIVAL}
    spec = {"responses": responses, "structure": ["marker.mu ~ x", "log(survival.scale) ~ x"]}
    return fit_spec(spec, {"marker": TABLE[:30], "survival": TABLE})


@pytest.fixture(params=["censored", "joint", "loaded", "grouped_format_1.nc", "joint_format_1.nc"])
def any_fit(request, tmp_path):
    if request.param == "loaded":
        return bp.load(request.getfixturevalue("censored").save(tmp_path / "fit.nc"))
    return (
        bp.load(FIXTURES / request.param) if request.param.endswith(".nc") else request.getfixturevalue(request.param)
    )


def compute_predictor(fit, name):
    return fit[f"{name}.Intercept"][..., None] + fit[f"{name}.x"][..., None] * TABLE["x"].to_numpy()


def create_weibull(fit, prefix=""):
    return stats.weibull_min(fit[f"{prefix}shape"][..., None], scale=np.exp(compute_predictor(fit, f"{prefix}scale")))


def compute_survival_log_likelihood(fit, prefix=""):
    weibull = create_weibull(fit, prefix)
    return np.where(TABLE["event"], weibull.logpdf(TABLE["time"]), weibull.logsf(TABLE["time"]))


def test_arviz_functions_accept_the_draws(any_fit):
    assert az.loo(any_fit.draws).n_data_points == any_fit.rows
    assert np.isfinite(az.psense_summary(any_fit.draws)[["prior", "likelihood"]].to_numpy()).all()
    plots = az.plot_ppc_dist(any_fit.draws, backend="matplotlib")
    assert set(plots.viz["observed_dist"].data_vars) == set(any_fit.draws["posterior_predictive"].data_vars)
    plt.close("all")


def test_censored_log_likelihood_matches_scipy(censored):
    assert censored.draws["log_likelihood"]["time"].to_numpy() == pytest.approx(
        compute_survival_log_likelihood(censored)
    )
    assert az.loo(censored.draws, reff=1).elpd == pytest.approx(censored.loo().elpd, abs=1e-3)
    assert censored.draws["constant_data"]["time"].to_numpy().tolist() == TABLE["event"].tolist()
    assert np.array_equal(np.isinf(censored.draws["observed_data"]["time.upper"]), TABLE["event"] == 0)


def test_joint_log_likelihood_has_the_rows_of_every_response(joint):
    marker = stats.norm(compute_predictor(joint, "marker.mu"), joint["marker.sigma"][..., None]).logpdf(TABLE["y"])
    expected = np.dstack([marker[..., :30], compute_survival_log_likelihood(joint, "survival.")])
    variable = joint.draws["log_likelihood"]["joint"]
    assert variable.to_numpy() == pytest.approx(expected)
    assert variable.sel(observation="survival:1").to_numpy() == pytest.approx(expected[..., 30])


def test_log_likelihood_joins_start_stop_rows_and_omits_rows_of_weight_zero():
    table = pd.DataFrame({"start": [0, 1, 0, 0], "stop": [1, 3, 2, 5], "event": [0, 1, 1, 0], "weight": [1, 1, 2, 0]})
    response = {"value": "stop", "event": "event", "entry": "start", "weights": "weight"}
    fit = fit_spec({"response": response, "family": "exponential"}, table)
    expected = stats.expon(scale=1 / fit["rate"][..., None]).logpdf([3, 2]) * [1, 2]
    assert fit.draws["log_likelihood"]["stop"].to_numpy() == pytest.approx(expected)
    assert az.loo(fit.draws).n_data_points == 2


def test_log_prior_matches_scipy_and_gives_the_fits_own_sensitivity(censored):
    priors = {"shape": stats.gamma(3, scale=0.5), "scale.Intercept": stats.norm(0, 2), "scale.x": stats.halfnorm()}
    assert set(censored.draws["log_prior"].data_vars) == set(priors)
    for name, prior in priors.items():
        assert censored.draws["log_prior"][name].to_numpy() == pytest.approx(prior.logpdf(censored[name]))
    expected = censored.sensitivity().set_index("name")[["prior", "likelihood"]]
    summary = az.psense_summary(censored.draws, round_to=8).loc[expected.index, expected.columns]
    assert summary.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-6)


def test_posterior_predictive_is_uncensored_and_follows_each_draws_distribution(joint):
    predictive = joint.draws["posterior_predictive"]
    marker = stats.norm(compute_predictor(joint, "marker.mu")[..., :30], joint["marker.sigma"][..., None])
    first = marker.cdf(predictive["marker.y"])
    second = create_weibull(joint, "survival.").cdf(predictive["survival.time"])
    assert stats.kstest(first.ravel(), "uniform").pvalue > 0.001
    assert stats.kstest(second.ravel(), "uniform").pvalue > 0.001
    assert stats.pearsonr(first.ravel(), second.ravel()[: first.size]).pvalue > 0.001


def test_only_the_requested_batches_are_computed_and_values_do_not_depend_on_the_request(censored, monkeypatch):
    batch_sizes = []
    simulate = lazy_groups.responses

    def record_batch(*arguments):
        batch_sizes.append(len(values := simulate(*arguments)))
        return values

    monkeypatch.setattr(lazy_groups, "responses", record_batch)
    monkeypatch.setattr(lazy_groups, "_BATCH_VALUE_COUNT", 40 * 60)
    draws = bp.Fit(censored.record, censored.groups, censored.tables).draws
    assert "posterior_predictive" in repr(draws.copy(deep=True))
    assert az.summary(draws).shape[0] == 3
    assert not batch_sizes
    variable = draws["posterior_predictive"]["time"]
    part = variable[2, [7, 3], 5:9].to_numpy()
    assert batch_sizes == [60]
    scalar = variable[3, 249, 0].item()
    assert np.array_equal(part, variable.to_numpy()[2, [7, 3], 5:9])
    assert scalar == variable.to_numpy()[3, 249, 0]


def test_to_netcdf_and_pickle_keep_the_groups_and_the_saved_fit_omits_them(joint, tmp_path):
    draws = bp.Fit(joint.record, joint.groups, joint.tables).draws
    unpickled = pickle.loads(pickle.dumps(draws))
    draws.to_netcdf(tmp_path / "draws.nc")
    with az.from_netcdf(tmp_path / "draws.nc") as written, az.from_netcdf(joint.save(tmp_path / "fit.nc")) as saved:
        for name in ("log_likelihood", "posterior_predictive", "log_prior"):
            assert written[name].to_dataset().equals(joint.draws[name].to_dataset())
            assert unpickled[name].to_dataset().equals(joint.draws[name].to_dataset())
            assert name not in saved.children


def test_stored_groups_remain_when_the_model_cannot_be_built(censored):
    spec = censored.record.resolved["spec"] | {"structure": ["log(scale) ~ unknown_function(x)"]}
    record = replace(censored.record, resolved=censored.record.resolved | {"spec": spec})
    with pytest.warns(UserWarning, match="model can't be built"):
        draws = bp.Fit(record, censored.groups, censored.tables).draws
    assert np.array_equal(draws["posterior"]["shape"], censored["shape"])
    assert "log_likelihood" not in draws.children


def test_draws_from_the_prior_have_no_log_likelihood():
    fit = fit_spec(SURVIVAL | {"structure": ["log(scale) ~ x"], "priors": PRIORS, "prior_only": True})
    assert set(fit.draws.children) & {"log_likelihood", "log_prior"} == {"log_prior"}


def test_default_coefficient_priors_are_one_multivariate_normal():
    fit = fit_spec({"response": "y", "family": "normal", "structure": ["mu ~ I(x + 100)"]})
    joint = fit.model.sampled[0].prior.joint
    prior = stats.multivariate_normal(joint.mean, joint.root @ joint.root.T)
    log_prior = fit.draws["log_prior"]
    assert set(log_prior.data_vars) == {", ".join(joint.names), "sigma"}
    expected = prior.logpdf(np.dstack([fit[name] for name in joint.names]))
    assert log_prior[", ".join(joint.names)].to_numpy() == pytest.approx(expected)

"""joint_tgi_os: its links and baselines against SciPy, its priors in any unit, and recovery of simulated trials."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.errors import BayesplugError
from bayesplug.model.readout import leaves_from
from bayesplug.tuning.search import tune
from bayesplug_models.joint_trials import joint_trial

LINKS = {"size": 0.01, "slope": 0.004, "time_to_growth": -0.6, "log_kg": 0.5, "log_ks": -0.3}
STRUCTURE = ["log(kg) ~ 1 + arm + (1 | id)", "log(rate) ~ 1 + ecog"]
RATES = {"b0": 40, "ks": 2.0, "kg": 0.5, "p": 2.0, "c": 1.5}
CURVES = {
    "stein_fojo": lambda t: 40 * (np.exp(-2 * t) + np.exp(0.5 * t) - 1),
    "generalised_stein_fojo": lambda t: 40 * (0.5 * np.exp(-2 * t) + 0.5 * np.exp(0.5 * t)),
    "claret_bruno": lambda t: 40 * np.exp(0.5 * t - 2 / 1.5 * (1 - np.exp(-1.5 * t))),
}
BASELINES = {
    "exponential": lambda t: 1,
    "weibull": lambda t: 0.7 * t**-0.3,
    "log_logistic": lambda t: 1.2**0.7 * stats.fisk(0.7, scale=1.2).pdf(t) / stats.fisk(0.7, scale=1.2).sf(t),
}


def tables(trial, per_year=1):
    frames = {"tumour": pd.DataFrame(trial.tumour), "survival": pd.DataFrame(trial.survival)}
    return {name: frame.assign(time=frame.day / 365.25 * per_year) for name, frame in frames.items()}


def joint(links, **keys):
    return {"model": "joint_tgi_os", "options": {"links": links}, "structure": STRUCTURE} | keys


def pointwise(model, draws):
    values = leaves_from(model, {name: np.array([[x]], float) for name, x in draws.items()})
    return [x[0] for x in model.space.evaluator([block.pointwise for block in model.blocks], model.leaves)(values)]


@pytest.mark.parametrize(("curve", "baseline"), list(zip(CURVES, BASELINES, strict=True)))
def test_all_links_together_give_the_hazard_of_each_curve_and_baseline(curve, baseline):
    links = {name: x for name, x in LINKS.items() if (name, curve) != ("log_ks", "claret_bruno")}
    data = tables(joint_trial(4, {}))
    model = model_of(
        {"model": "joint_tgi_os", "options": {"curve": curve, "baseline": baseline, "links": list(links)}}, data
    )
    draws = {q.name: np.zeros(4) if q.kind == "effect" else 1 for q in model.quantities}
    draws |= {f"{name}.Intercept": np.log(x) for name, x in RATES.items()} | {f"link_{k}": x for k, x in links.items()}
    found = pointwise(model, draws | {"phi.Intercept": 0, "rate.Intercept": -1, "shape": 0.7, "scale": 1.2})[1]
    size = CURVES[curve]
    lowest = optimize.minimize_scalar(size, bounds=(0, 5), options={"xatol": 1e-8}).x

    def hazard(t):
        slope = size(t + 1e-20j).imag / 1e-20
        linked = {"size": size(t), "slope": slope, "time_to_growth": lowest, "log_kg": np.log(0.5), "log_ks": np.log(2)}
        return BASELINES[baseline](t) * np.exp(-1 + sum(x * linked[name] for name, x in links.items()))

    rows = data["survival"].itertuples()
    exact = [row.event * np.log(hazard(row.time)) - integrate.quad(hazard, 0, row.time)[0] for row in rows]
    assert found == pytest.approx(exact, abs=1e-5)


def test_links_that_are_constant_over_time_need_no_quadrature():
    data = tables(joint_trial(6, {}))
    assert model_of(joint(["log_kg", "log_ks", "time_to_growth"]), data).blocks[1].hazard is None
    assert model_of(joint("slope"), data).blocks[1].hazard.order == 15


def separate_and_joined(link):
    priors = {"shape": "lognormal(0, 1)", "rate.*": "normal(0, 2)"}
    tumour = {"model": "stein_fojo", "structure": STRUCTURE[:1]}
    survival = {"model": "weibull_ph", "structure": STRUCTURE[1:], "priors": priors}
    return {"tumour": tumour, "survival": survival}, joint(link, priors=priors | {f"link_{link}": 0})


@pytest.mark.parametrize("link", ["log_kg", "size"])
def test_with_the_link_at_zero_the_priors_and_likelihood_are_those_of_the_two_separate_models(link):
    data, (parts, spec) = tables(trial := joint_trial(12, {})), separate_and_joined(link)
    whole, apart = model_of(spec, data), [model_of(part, data[name]) for name, part in parts.items()]
    priors = [{p.names: p.prior.exact_text for model in models for p in model.sampled} for models in ([whole], apart)]
    assert priors[0] == priors[1]
    draws = trial.truth | {effect.name: np.random.default_rng(0).normal(0, 0.3, 12) for effect in whole.effects}
    for found, model in zip(pointwise(whole, draws), apart, strict=True):
        assert found == pytest.approx(pointwise(model, draws)[0], abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("link", ["log_kg", "size"])
def test_with_the_link_at_zero_the_posterior_is_that_of_the_two_separate_fits(link):
    data, (parts, spec) = tables(joint_trial(60, {"link_log_kg": 0.8})), separate_and_joined(link)
    whole = bp.fit(spec, data, progress=False)
    for name, part in parts.items():
        apart = bp.fit(part, data[name], seed=2, progress=False)
        theirs = apart.summary(list(apart.priors.index))
        ours = whole.summary(list(theirs.index))
        assert (abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours["mcse_mean"], theirs["mcse_mean"])).all()
        assert ours["sd"].tolist() == pytest.approx(theirs["sd"].tolist(), rel=0.12)


@pytest.mark.parametrize(("link", "value"), [("log_kg", 1.5), ("size", 0.02)])
def test_tuning_puts_the_survival_part_in_each_patients_summary(link, value):
    """Given the same sizes, a death points to faster growth than survival to the same time does."""
    data = tables(joint_trial(20, {}))
    twins = {
        "tumour": pd.DataFrame({"id": [21, 22], "arm": "A", "time": 0, "sld": 40}),
        "survival": pd.DataFrame({"id": [21, 22], "arm": "A", "ecog": 0, "time": 1, "event": [0, 1]}),
    }
    data = {
        name: pd.concat([frame.drop(columns="day"), twins[name]], ignore_index=True) for name, frame in data.items()
    }
    model = model_of(joint(link, priors={f"link_{link}": value}), data)
    coordinates = tune(model, 1, 1).coordinates
    effect = next(effect for effect in model.effects if effect.name == "effect(kg | id)")
    alive, dead = coordinates.values(np.zeros((1, coordinates.target.dimension)))[effect.node][0, -2:]
    assert dead - alive > 0.05


def test_the_priors_of_the_links_follow_the_units_of_time_and_size():
    trial = joint_trial(10, {})
    years, days = tables(trial), tables(trial, 365.25)
    days["tumour"]["sld"] /= 10
    before, after = (
        {
            p.names[0]: float(p.exact_text[:-1].split(",")[-1])
            for p in bp.check(joint(list(LINKS)), data).priors
            if "link" in p.names[0]
        }
        for data in (years, days)
    )
    ratios = {"size": 10, "slope": 3652.5, "time_to_growth": 1 / 365.25, "log_kg": 1, "log_ks": 1}
    assert after == pytest.approx({f"link_{name}": before[f"link_{name}"] * ratio for name, ratio in ratios.items()})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"structure": ["log(survival.rate) ~ ecog"]}, "would replace the links"),
        ({"priors": {"survival.rate": "lognormal(0, 1)"}}, "would replace the links"),
        ({"options": {"curve": "claret_bruno", "links": ["log_ks"]}}, "claret_bruno has no ks"),
        ({"data": {"path": "trial.csv"}}, "each of tumour, survival has its own data"),
        ({"responses": {"survival": {"data": {"columns": {"died": "event"}}}}}, "needs a column event"),
    ],
)
def test_a_spec_that_the_model_cannot_serve_is_refused(keys, message):
    with pytest.raises(BayesplugError, match=message):
        bp.check(joint("log_kg") | keys, tables(joint_trial(6, {})))


def test_an_error_model_of_the_users_own_allows_a_size_of_0():
    frames = tables(joint_trial(6, {}))
    frames["tumour"].loc[1, "sld"] = 0
    spec = joint("log_kg", structure=["tumour.sigma = 1 + tau * tumour.mu"])
    assert bp.check(spec, frames).responses[0].rows == len(frames["tumour"])


def assert_recovered(fit, truth, link):
    assert fit.converged, fit.problems
    for name, value in truth.items():
        assert fit[name].mean() == pytest.approx(value, abs=3.5 * fit[name].std()), name
    assert fit[link].std() < truth[link] / 3


@pytest.mark.slow
def test_the_spec_recovers_a_link_that_is_constant_over_time():
    fit = bp.fit(Path(__file__).parents[2] / "specs" / "joint_tgi_os.yaml", progress=False)
    assert_recovered(fit, joint_trial(1, {"link_log_kg": 0.8}).truth, "link_log_kg")


@pytest.mark.slow
@pytest.mark.parametrize(("link", "value", "per_year"), [("size", 0.02, 1), ("slope", 0.02, 365.25)])
def test_a_link_that_varies_with_time_is_recovered_in_years_and_in_days(link, value, per_year):
    trial, shift = joint_trial(150, {f"link_{link}": value}), np.log(per_year)
    truth = trial.truth | {name: trial.truth[name] - shift for name in ("ks.Intercept", "kg.Intercept")}
    truth |= {"rate.Intercept": truth["rate.Intercept"] - truth["shape"] * shift, f"link_{link}": value * per_year}
    assert_recovered(bp.fit(joint(link), tables(trial, per_year), progress=False), truth, f"link_{link}")

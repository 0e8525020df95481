"""A hazard that uses a marker's effects, sds or coefficients by name needs none of the marker's columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.analysis.prediction_graph import NewScope
from bayesplug.api import model_of
from bayesplug.errors import DataError
from bayesplug.model.readout import leaves_from

PATIENT_COUNT = 40


def simulate_tables():
    rng = np.random.default_rng(1)
    ids = np.array([f"P{index:02}" for index in range(PATIENT_COUNT)])
    arm = np.resize(["A", "B"], PATIENT_COUNT)
    effect = rng.normal(size=PATIENT_COUNT) * np.where(arm == "A", 0.5, 1.5)
    marker = pd.DataFrame({"id": ids.repeat(4), "arm": arm.repeat(4), "time": np.tile(np.arange(4.0), PATIENT_COUNT)})
    marker["y"] = effect.repeat(4) + 0.3 * marker.time + rng.normal(0, 0.5, len(marker))
    survival = pd.DataFrame({"id": ids, "stop": 3 + rng.exponential(5 * np.exp(-0.5 * effect)), "event": 1})
    return {"m": marker, "s": survival[::-1]}


def make_spec(marker, hazard, **response):
    survival = {"response": {"value": "stop", "event": "event", **response}, "family": "exponential"}
    responses = {"m": {"response": "y", "family": "normal"}, "s": survival}
    return {
        "responses": responses,
        "structure": [marker, hazard],
        "priors": {"a": "normal(0, 1)", "r": "normal(-2, 1)"},
    }


@pytest.mark.parametrize(
    ("group_term", "name"),
    [
        ("(1 | id)", "effect(m.mu | id)"),
        ("(1 + time | id)", "effect(m.mu.time|id)"),
        ("(1 | gr(id, by=arm))", "effect(m.mu | id)"),
        ("(1 | gr(id, by=arm))", "sd(m.mu | id)"),
        ("(1 | arm/id)", "effect(m.mu | arm:id)"),
        ("(1 | id)", "sd(m.mu | id)"),
        ("(1 | id)", "m.mu.time"),
    ],
)
def test_hazard_has_each_patients_value(group_term, name):
    tables = simulate_tables()
    if "arm/id" in group_term:
        tables["s"] = tables["s"].merge(tables["m"][["id", "arm"]].drop_duplicates())
    model = model_of(make_spec(f"m.mu ~ time + {group_term}", f"s.rate = exp(r + a * {name})"), tables)
    rng = np.random.default_rng(2)
    draws = {q.name: rng.uniform(0.2, 0.8, (1, 1, len(q.labels) or 1)) for q in model.quantities}
    labels = {q.name.replace(" ", ""): (q.name, q.labels) for q in model.quantities}
    patients = tables["s"].id.str[1:].astype(int).to_numpy()
    if name.startswith("effect"):
        canonical, members = labels[name.replace(" ", "")]
        shared = pd.Series(draws[canonical].ravel(), [x[-3:] for x in members])[tables["s"].id].to_numpy()
    elif "by=" in group_term:
        shared = np.where(patients % 2, draws[f"{name}[B]"].item(), draws[f"{name}[A]"].item())
    else:
        shared = draws[name].item()
    expected = stats.expon.logpdf(tables["s"].stop, scale=np.exp(-draws["r"].item() - draws["a"].item() * shared))
    values = leaves_from(model, draws)
    assert model.space.evaluator([model.blocks[1].pointwise], list(values))(values)[0][0] == pytest.approx(expected)
    assert "time" not in model.blocks[1].rows.frame


@pytest.fixture(scope="module", params=["exp(r + a * effect(m.mu | id))", "exp(r + a * effect(m.mu | id) + 1e-9 * t)"])
def fit(request, tmp_path_factory):
    spec = make_spec("m.mu ~ time + (1 | gr(id, by=arm))", f"s.rate = {request.param}", clock="t")
    spec["sampler"] = {"chains": 2, "draws": 500}
    tables = simulate_tables()
    tables["m"] = tables["m"].assign(t=tables["m"].time)
    return bp.load(bp.fit(spec, tables, progress=False).save(tmp_path_factory.mktemp("shared") / "fit.nc"))


def get_draws(fit, *names):
    return [fit[name].reshape(-1, 1) for name in names]


@pytest.mark.slow
def test_survival_of_fitted_patients_uses_their_effects(fit):
    intercept, link = get_draws(fit, "r", "a")
    effects = fit["effect(m.mu | id)"].reshape(-1, PATIENT_COUNT)
    expected = np.exp(-5 * np.exp(intercept + link * effects)).mean()
    assert fit.survival(times=[5])["mean"].item() == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_new_patients_have_their_arms_sd(fit):
    rows = pd.DataFrame({"id": ["new 1", "new 2"], "arm": ["A", "B"], "t": 1.0})
    found = fit.predict(rows, what="effect(m.mu | id)", response="s", groups="new")["sd"]
    expected = [np.sqrt((fit[f"sd(m.mu | id)[{arm}]"] ** 2).mean()) for arm in "AB"]
    assert found.to_numpy() == pytest.approx(expected, rel=0.1)
    with pytest.raises(DataError, match="C"):
        fit.predict(rows.assign(arm="C"), what="effect(m.mu | id)", response="s", groups="new")


def test_slope_effect_is_the_same_on_new_rows():
    model = model_of(
        make_spec("m.mu ~ time + (1 + time | id)", "s.rate = exp(r + a * effect(m.mu | id))"), simulate_tables()
    )
    rng = np.random.default_rng(2)
    draws = {q.name: rng.uniform(0.2, 0.8, (1, 1, len(q.labels) or 1)) for q in model.quantities}
    values = leaves_from(model, draws)
    scope = NewScope(model, model.blocks[1], model.blocks[1].rows)
    for name in ("effect(m.mu | id)", "effect(m.mu.time | id)"):
        assert scope.space.evaluator([scope.name(name, None)], list(values))(values)[0] == pytest.approx(draws[name][0])

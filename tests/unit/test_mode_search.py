"""The search finds every mode with mass, and default priors never choose between equivalent ones."""

import numpy as np
import pandas as pd
import pytest

from bayesplug.api import model_of
from bayesplug.errors import SpecError
from bayesplug.graph.node import total
from bayesplug.tuning.coordinates import get_likelihood_terms
from bayesplug.tuning.linearity import is_generalised_linear
from bayesplug.tuning.search import tune
from bayesplug.tuning.subsample import subsample_terms

COSINOR = "mu = m + a * cos(2 * pi * t / period) + b * sin(2 * pi * t / period)"
COSINOR_PRIORS = {"a": "normal(0, 5)", "b": "normal(0, 5)", "period": "uniform(12, 48)"}
ORAL_DOSE = [
    "mu = 300 / v * ka * (exp(-cl / v * t) - exp(-ka * t)) / (ka - cl / v)",
    "log(cl) ~ 1",
    "log(v) ~ 1",
    "log(ka) ~ 1",
]


def make_model(columns, structure, priors=None, **keys):
    spec = {"response": "y", "family": "normal", "structure": structure, "priors": priors or {}}
    return model_of(spec | keys, pd.DataFrame(columns))


def get_mode_values(tuning, name):
    return [next(x[0, 0] for leaf, x in basin.examples.items() if leaf.value == name) for basin in tuning.basins]


def simulate_oral_dose(row_count):
    rng = np.random.default_rng(0)
    time = rng.uniform(0.1, 24, row_count)
    mean = 10 * 1.5 * (np.exp(-0.1 * time) - np.exp(-1.5 * time)) / 1.4
    return {"t": time, "y": rng.normal(mean, 0.5), "id": np.arange(row_count) % 12}


@pytest.mark.parametrize("seed", range(1, 6))
@pytest.mark.parametrize(("row_count", "duration"), [(6000, 240), (80, 1000)])
def test_period_is_found_for_every_seed(row_count, duration, seed):
    rng = np.random.default_rng(0)
    time = rng.uniform(0, duration, row_count)
    columns = {"t": time, "y": rng.normal(10 + 2 * np.cos(2 * np.pi * time / 24))}
    model = make_model(columns, [COSINOR], COSINOR_PRIORS | {"m": "normal(10, 5)"})
    assert get_mode_values(tune(model, 4, seed), "period") == [pytest.approx(24, abs=0.1)]


def test_period_is_found_with_group_effects():
    rng = np.random.default_rng(0)
    time = rng.uniform(0, 500, 1000)
    group = rng.integers(0, 25, 1000)
    response = rng.normal(rng.normal(10, 2, 25)[group] + np.cos(2 * np.pi * time / 19 + 1))
    model = make_model({"t": time, "g": group, "y": response}, [COSINOR, "m ~ 1 + (1 | g)"], COSINOR_PRIORS)
    assert get_mode_values(tune(model, 4, 1), "period") == [pytest.approx(19, abs=0.1)]


def test_all_relabellings_of_three_exponentials_are_found():
    rng = np.random.default_rng(0)
    time = np.exp(rng.uniform(-4, 3.5, 2000))
    response = rng.normal(5 * np.exp(-8 * time) + 3 * np.exp(-time) + 2 * np.exp(-0.1 * time), 0.05)
    priors = dict.fromkeys(["a", "b", "c", "k1", "k2", "k3"], "lognormal(0, 2)")
    model = make_model(
        {"t": time, "y": response}, ["mu = a * exp(-k1 * t) + b * exp(-k2 * t) + c * exp(-k3 * t)"], priors
    )
    tuning = tune(model, 4, 1)
    assert sorted(get_mode_values(tuning, "k1")) == pytest.approx([0.1, 0.1, 1, 1, 8, 8], rel=0.05)
    assert [rival.share for rival in tuning.rivals] == pytest.approx([1 / 6] * 5, abs=0.01)


@pytest.mark.parametrize("row_count", [120, 6000])
@pytest.mark.parametrize("clearance", ["log(cl) ~ 1", "log(cl) ~ 1 + (1 | id)"])
def test_flip_flop_with_default_priors_names_the_priors_needed(row_count, clearance):
    model = make_model(simulate_oral_dose(row_count), [ORAL_DOSE[0], clearance, *ORAL_DOSE[2:]])
    with pytest.raises(SpecError, match=r"Give (ka|v)\.Intercept, (ka|v)\.Intercept a prior"):
        tune(model, 4, 1)


def test_one_decisive_prior_resolves_flip_flop():
    model = make_model(simulate_oral_dose(120), ORAL_DOSE, {"v.Intercept": "normal(3.5, 0.5)"})
    assert np.exp(get_mode_values(tune(model, 4, 1), "v.Intercept")) == pytest.approx([30], rel=0.1)


def test_sign_symmetry_with_default_prior_is_rejected():
    model = make_model({"y": np.random.default_rng(0).normal(9, 1, 30)}, ["mu = a^2", "a ~ 1"])
    with pytest.raises(SpecError, match=r"Give a\.Intercept a prior"):
        tune(model, 4, 1)


def make_loading_model(structure, priors):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(40), 5)
    columns = {"g": group, "y": rng.normal(rng.normal(0, 2, 40)[group])}
    return make_model(columns, ["mu = loading * u", "u ~ 0 + (1 | g)", *structure], priors | {"sd(*)": 1})


def test_both_signs_of_a_loading_are_found():
    tuning = tune(make_loading_model([], {"loading": "normal(0, 2)"}), 4, 1)
    assert sorted(np.sign(get_mode_values(tuning, "loading"))) == [-1, 1]


def test_loading_with_default_prior_is_rejected():
    with pytest.raises(SpecError, match=r"Give loading\.Intercept a prior"):
        tune(make_loading_model(["loading ~ 1"], {}), 4, 1)


@pytest.mark.parametrize(
    ("structure", "expected"),
    [
        (["mu ~ t + I(t^2) + (1 | id)", "log(sigma) ~ t"], True),
        (["mu = a + t * b / 2", "a ~ 1", "b ~ 1"], True),
        (["mu = a * b", "a ~ 1", "b ~ t"], False),
        (ORAL_DOSE, False),
    ],
)
def test_generalised_linear_models_are_recognised(structure, expected):
    assert is_generalised_linear(make_model(simulate_oral_dose(60), structure)) is expected


def test_subsample_of_all_rows_equals_the_likelihood():
    columns = simulate_oral_dose(60) | {"censored": np.arange(60) % 5 == 0}
    structure = [ORAL_DOSE[0], "log(cl) ~ t + I(t^2) + (1 | id)", *ORAL_DOSE[2:]]
    model = make_model(columns, structure, response={"value": "y", "censored": "censored"})
    rng = np.random.default_rng(0)
    space = model.space.copy()
    terms = get_likelihood_terms(model, quick=True)
    values = {leaf: rng.uniform(0.01, 0.02, (3, space.sizes.get(leaf.level, 1))) for leaf in model.leaves}
    values = {leaf: x * 50 if leaf.value in ("sigma", "v.Intercept") else x for leaf, x in values.items()}
    expected = space.evaluator([total(term.value) for term in terms], model.leaves)(values)
    subsampled = [total(term.value) for term in subsample_terms(terms, 1, space, rng)]
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(space.evaluator(subsampled, model.leaves)(values), expected)

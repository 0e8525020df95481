"""Statements on whole vectors, statements that reach no likelihood, and effects that another response uses."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.errors import SpecError
from bayesplug.model.build import build
from bayesplug.model.readout import leaves_from

PIECEWISE = "piecewise_exponential(0.5, 1)"


def simulate_table(row_count=60):
    rng = np.random.default_rng(1)
    x = rng.normal(size=row_count)
    columns = {"x": x, "y": rng.exponential(np.exp(-0.5 * x)), "k": np.arange(row_count) % 3}
    return pd.DataFrame(columns | {"arm": np.resize(["A", "B"], row_count), "g": np.arange(row_count) // 6})


def build_model(structure, family="normal", response="y", **keys):
    return model_of({"response": response, "family": family, "structure": structure, **keys}, simulate_table())


def compute_pointwise(model, point, block=0):
    values = leaves_from(model, {name: np.reshape(value, (1, 1, -1)) for name, value in point.items()})
    return model.space.evaluator([model.blocks[block].pointwise], list(values))(values)[0][0]


def list_sampled(model):
    return {name for parameter in model.sampled for name in parameter.names}


def test_formula_on_vector_gives_each_element_its_own_coefficients():
    table = simulate_table()
    point = {"rate": 0.7, "ratio[2].Intercept": 0.1, "ratio[2].x": 0.5, "ratio[3].Intercept": -0.3, "ratio[3].x": -1.0}
    hazards = 0.7 * np.column_stack([np.ones(60), np.exp(0.1 + 0.5 * table.x), np.exp(-0.3 - table.x)])
    exposure = np.clip(table.y.to_numpy()[:, None] - [0, 0.5, 1], 0, [0.5, 0.5, np.inf])
    expected = np.log(hazards[np.arange(60), np.digitize(table.y, [0.5, 1])]) - (hazards * exposure).sum(axis=1)
    assert compute_pointwise(build_model(["log(ratio) ~ x"], PIECEWISE), point) == pytest.approx(expected)


def test_definition_of_vector_applies_to_each_element():
    expected = stats.expon.logpdf(simulate_table().y, scale=1 / 0.7)
    assert compute_pointwise(build_model(["ratio = 1"], PIECEWISE), {"rate": 0.7}) == pytest.approx(expected)


def test_element_statement_and_prior_take_precedence_over_the_vectors():
    priors = {"ratio.x": "normal(0, 1)", "ratio[3].x": "normal(0, 3)", "sd(ratio | g)": "exponential(2)"}
    structure = ["log(ratio) ~ x + (1 | g)", "ratio[4] = 1"]
    model = build_model(structure, "piecewise_exponential(0.5, 1, 2)", priors=priors)
    texts = {name: parameter.prior.text for parameter in model.sampled for name in parameter.names}
    assert [texts["ratio[2].x"], texts["ratio[3].x"]] == ["normal(0, 1)", "normal(0, 3)"]
    assert texts["sd(ratio[2] | g)"] == texts["sd(ratio[3] | g)"] == "exponential(2)"
    assert not any("[4]" in name for name in texts)


def test_formula_on_vector_is_fitted_saved_and_predicted(tmp_path):
    part = {"response": "y", "family": PIECEWISE}
    spec = {"responses": {"s": part, "m": {"response": "x", "family": "normal"}}, "structure": ["log(s.ratio) ~ x"]}
    table = simulate_table(400)
    fit = bp.fit(spec, {"s": table, "m": table}, progress=False, method="approximate")
    loaded = bp.load(fit.save(tmp_path / "fit.nc"))
    assert loaded.labels("s.ratio.x") == ["2", "3"]
    assert np.array_equal(loaded["s.ratio.x"][..., 1], fit["s.ratio[3].x"])
    assert loaded["s.ratio.x"].mean(axis=(0, 1)) == pytest.approx([0.5, 0.5], abs=0.25)
    predicted = loaded.predict(grid={"x": [2]}, what="s.ratio[3]")["mean"].item()
    assert predicted == pytest.approx(np.exp(fit["s.ratio[3].Intercept"] + 2 * fit["s.ratio[3].x"]).mean(), rel=0.03)


def test_format_1_fit_keeps_its_parameters():
    model = build_model(["log(ratio) ~ x"], PIECEWISE)
    resolved = type(model.resolved).__base__.model_validate(model.resolved.model_dump(exclude_unset=True))
    old = build(resolved, {"": model.blocks[0].rows}, {"cuts": model.learned["cuts"]})
    assert list_sampled(old) == {"rate", "ratio[2]", "ratio[3]", "ratio.Intercept", "ratio.x"}


@pytest.mark.parametrize(
    ("structure", "keys", "message"),
    [
        (["cutpoint ~ x"], {"family": "ordered_logistic", "response": "k"}, "in order.*statement for mu"),
        (["cutpoint = x"], {"family": "ordered_logistic", "response": "k"}, "in order"),
        (["log(ratio[1]) ~ x"], {"family": PIECEWISE}, r"elements of ratio are ratio\[2\], ratio\[3\]"),
        (["ratio[4] = 2"], {"family": PIECEWISE, "derived": {"d": "rate * ratio[4]"}}, "elements of ratio"),
        (["ratio = 2", "ratio[2] = 1", "ratio[3] = 1"], {"family": PIECEWISE}, "every element of ratio"),
        (["mu ~ x", "mu.x = 0.5"], {"derived": {"d": "2 * mu.x"}}, "number under priors"),
        (["z ~ x"], {"derived": {"d": "z.x"}}, "z reaches no likelihood"),
        (["y ~ x"], {"derived": {"d": "y.x"}}, "It is the response"),
        (["z ~ 1"], {"priors": {"q": "normal(z, 1)"}, "derived": {"d": "q"}}, "z reaches no likelihood"),
        (["mu = 0 * z", "z ~ x"], {}, "z reaches no likelihood"),
        (["mu ~ (1 | g)", "g = x > 0"], {}, "data.derive"),
    ],
)
def test_statement_that_reaches_no_likelihood_is_refused(structure, keys, message):
    with pytest.raises(SpecError, match=message):
        build_model(structure, **keys)


@pytest.mark.parametrize("key", ["mu.x", "sd(mu | g)"])
def test_formula_may_reach_the_likelihood_through_a_prior(key):
    assert "z.Intercept" in list_sampled(build_model(["mu ~ x + (1 | g)", "z ~ 1"], priors={key: "lognormal(z, 1)"}))


@pytest.mark.parametrize("statement", ["log(rate) ~ arm", "rate = 2"])
def test_statement_without_its_responses_prefix_is_refused(statement):
    parts = {"m": {"response": "x", "family": "normal"}, "s": {"response": "y", "family": "exponential"}}
    spec = {"responses": parts, "structure": [statement], "derived": {"mean_time": "1 / rate"}}
    tables = dict.fromkeys(parts, simulate_table())
    with pytest.raises(SpecError, match=r"Did you mean s\.rate"):
        model_of(spec, tables)
    assert "s.rate" in list_sampled(model_of(spec | {"structure": ["rate = 365 * s.rate"]}, tables))

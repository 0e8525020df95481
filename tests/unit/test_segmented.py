import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.errors import DataError
from bayesplug.model.build import build
from bayesplug.model.readout import evaluate
from bayesplug.spec.resolve import Resolved
from bayesplug_models.segmented_search import least_squares_knot

X = np.arange(1.0, 13)
BENT = pd.DataFrame({"x": X, "y": np.interp(X, [1, 7.3, 12], [5, 12, 6])})


def knot_prior(data=BENT, **keys):
    return next(prior for prior in bp.check({"model": "segmented", **keys}, data).priors if prior.names == ["k"])


def least_squares(x, y, k):
    design = np.column_stack([np.ones(len(x)), x, np.maximum(x - k, 0)])
    coefficients = np.linalg.lstsq(design, y)[0]
    return coefficients, ((y - design @ coefficients) ** 2).sum()


@pytest.mark.parametrize("seed", range(8))
def test_no_knot_on_a_fine_grid_beats_the_searched_one(seed):
    random = np.random.RandomState(seed)
    x = random.uniform(0, 10, 25).round(seed % 2)
    y = random.normal(seed % 3 * abs(x - 4), 2)
    best = min(least_squares(x, y, k)[1] for k in np.linspace(x.min(), x.max(), 400))
    assert least_squares(x, y, least_squares_knot(x, y))[1] <= best * (1 + 1e-10)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (2000, 1 / 365.25), (19000, 365.25)])
def test_the_search_finds_an_exact_knot_between_values_in_any_unit(origin, unit):
    prior = knot_prior(BENT.assign(x=origin + unit * X), options={"knot": "searched"})
    assert prior.fixed
    assert (float(prior.exact_text) - origin) / unit == pytest.approx(7.3)


def test_a_searched_knot_is_kept_in_the_resolved_spec_with_its_caveat():
    model = model_of({"model": "segmented", "options": {"knot": "searched"}}, BENT)
    resolved = Resolved.model_validate(model.resolved.model_dump(exclude_unset=True))
    again = build(resolved, {"": model.blocks[0].rows})
    assert [float(p.prior.exact_text) for p in again.parameters if p.names == ("k",)] == pytest.approx([7.3])
    assert "uncertainty is ignored" in model.remarks[0]


@pytest.mark.parametrize(
    ("given", "in_force"),
    [
        ("normal(6, 10)", "normal(6, 10, lower=1, upper=12)"),
        ("normal(6, 10, lower=3)", "normal(6, 10, lower=3, upper=12)"),
        ("normal(6, 10, lower=-inf, upper=inf)", "normal(6, 10)"),
        ("uniform(2, 9)", "uniform(2, 9)"),
        ("sqrt(16)", "4"),
    ],
)
def test_a_users_prior_keeps_the_knot_within_the_data_unless_it_has_bounds_of_its_own(given, in_force):
    assert knot_prior(priors={"k": given}).text == in_force


def test_the_form_that_is_sampled_gives_the_coefficients_their_documented_priors():
    model = model_of({"model": "segmented"}, BENT)
    nodes = {quantity.name: quantity.node for quantity in model.quantities}
    free = ["first_height", "extra_rise_below", "extra_rise_above"]
    terms = [term.value for p in model.sampled if p.names[0] in free for term in p.prior.terms]
    sx, sy = X.std(), BENT.y.std(ddof=0)
    documented = stats.norm([BENT.y.mean(), 0, 0], [5 * sy * (1 + X.mean() / sx), 5 * sy / sx, 5 * sy / sx])
    for knot in (1.2, 5, 11.5):
        # The map is linear for a given knot, so unit steps give its Jacobian.
        points = np.array([3.0, -2, 7]) + np.vstack([np.zeros(3), np.eye(3)])
        values = {nodes[name]: points[:, [i]] for i, name in enumerate(free)} | {nodes["k"]: np.full((4, 1), knot)}
        found = np.hstack(evaluate(model, [nodes["a"], nodes["b1"], nodes["b2"], *terms], values, None))
        jacobian = np.linalg.slogdet(found[1:, :3] - found[0, :3])[1]
        assert found[:, 3:].sum(axis=1) == pytest.approx(documented.logpdf(found[:, :3]).sum(axis=1) + jacobian)


def test_a_predictor_for_the_knot_is_said_to_be_unbounded():
    spec = {"model": "segmented", "structure": ["k ~ 1 + g"]}
    assert "range of x" in bp.check(spec, BENT.assign(g=X % 2)).remarks[0]


@pytest.mark.parametrize(
    ("keys", "data", "message"),
    [
        ({"options": {"knot": 12}}, BENT, "range of x, 1 to 12"),
        ({"priors": {"k": 0}}, BENT, "range of x, 1 to 12"),
        ({"options": {"knot": "searched"}, "priors": {"k": 4}}, BENT, "Keep one"),
        ({"options": {"knot": "searched"}, "response": "log(y)"}, BENT, "plain response"),
        ({"options": {"knot": "searched"}}, BENT[:3], "4 distinct"),
        ({"options": {"knot": "searched"}}, BENT[["x"]], "segmented needs a column y; map one with data.columns"),
        ({}, BENT[["x"]], "segmented needs a column y"),
        ({}, BENT[["y"]], "segmented needs a column x"),
    ],
)
def test_an_impossible_knot_or_table_is_refused(keys, data, message):
    with pytest.raises(DataError, match=message):
        bp.check({"model": "segmented", **keys}, data)


def test_a_column_that_the_users_lines_do_without_is_not_required():
    keys = {"structure": ["mu = a + b1 * dose"], "priors": {"a": "normal(0, 9)", "b1": "normal(0, 9)"}}
    assert bp.check({"model": "segmented", **keys}, BENT.rename(columns={"x": "dose"})).rows == 12


@pytest.mark.slow
def test_a_given_knot_gives_the_least_squares_lines():
    random = np.random.RandomState(1)
    x = random.uniform(0, 10, 200)
    y = random.normal(np.interp(x, [0, 7, 10], [5, 12, 6]), 1)
    fit = bp.fit({"model": "segmented", "options": {"knot": 7}}, pd.DataFrame({"x": x, "y": y}), progress=False)
    for name, value in zip(("a", "b1", "b2"), least_squares(x, y, 7)[0], strict=True):
        assert fit[name].mean() == pytest.approx(value, abs=0.15 * fit[name].std())

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesplug.api import model_of
from bayesplug.errors import DataError, SpecError
from bayesplug.graph.gradient import gradient
from bayesplug.graph.node import ZERO, total
from bayesplug.model.readout import leaves_from

INF = np.inf
FAMILIES = {
    "normal": ({"mu": 2.5, "sigma": 1.5}, stats.norm(2.5, 1.5)),
    "student_t": ({"nu": 4, "mu": 3, "sigma": 1.5}, stats.t(4, 3, 1.5)),
    "gamma": ({"shape": 2, "rate": 0.7}, stats.gamma(2, scale=1 / 0.7)),
    "weibull_ph": ({"rate": 0.25, "shape": 0.8}, stats.weibull_min(0.8, scale=4**1.25)),
    "poisson": ({"mu": 3.2}, stats.poisson(3.2)),
}


def likelihood(family, response, columns, at, **spec):
    """The pointwise values, after checking that every form of the likelihood has their sum and its gradient."""
    model = model_of({"family": family, "response": response, **spec}, pd.DataFrame(columns))
    block, values = model.blocks[0], leaves_from(model, {name: np.full((1, 1), x, float) for name, x in at.items()})
    pointwise = model.space.evaluator([block.pointwise], model.leaves)
    slopes = [
        (pointwise(values | {x: values[x] + 1e-6})[0] - pointwise(values | {x: values[x] - 1e-6})[0]).sum() / 2e-6
        for x in model.leaves
    ]
    for terms in (block.terms, block.quick_terms):
        nodes = [term.value for term in terms]
        outputs = [sum(map(total, nodes), ZERO), *gradient(nodes, model.leaves, model.space.sizes)]
        value, *found = (x.item() for x in model.space.evaluator(outputs, model.leaves)(values))
        assert value == pytest.approx(pointwise(values)[0].sum(), rel=1e-12)
        assert found == pytest.approx(slopes, rel=1e-5, abs=1e-6)
    return pointwise(values)[0][0]


def log_density(reference, y):
    return (reference.logpmf if hasattr(reference.dist, "pmf") else reference.logpdf)(y)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_censoring_truncation_and_weights_combine(family, truncated, weighted):
    at, reference = FAMILIES[family]
    lower, upper = np.array([2, 3, -INF, 2, 0, 4, 3, -INF]), np.array([2, INF, 3, 5, 4, 4, INF, 4])
    least, most = np.array([1, 1, 1, -INF, -INF, 4, -INF, -INF]), np.array([9, 7, INF, 4, INF, INF, INF, 6])
    weights = np.array([2, 2, 0.5, 1, 3, 1, 0, 2])
    columns = {"lo": lower, "hi": upper, "a": least, "b": most, "w": weights}
    response = {"lower": "lo", "upper": "hi", "truncate": {"lower": "a", "upper": "b"} if truncated else None}
    found = likelihood(
        family,
        response | {"weights": "w" if weighted else None},
        {name: np.where(np.isinf(x), np.nan, x) for name, x in columns.items()},
        at,
    )
    floor, ceiling = (least - (family == "poisson"), most) if truncated else (-INF, INF)
    mass = reference.cdf(np.minimum(upper, ceiling)) - reference.cdf(np.maximum(lower, floor))
    exact = lower == upper
    expected = np.where(exact, log_density(reference, np.where(exact, lower, 1)), np.log(np.where(exact, 1, mass)))
    expected -= np.log(reference.cdf(ceiling) - reference.cdf(floor))
    assert found == pytest.approx(expected * (weights if weighted else 1), rel=1e-9)


@pytest.mark.parametrize("status", [{"event": "died"}, {"censored": "cnsr"}, {"event": 'state == "dead"'}])
@pytest.mark.parametrize("family", ["weibull_ph", "gamma"])
def test_delayed_entry_with_right_censoring_and_weights(family, status):
    at, reference = FAMILIES[family]
    t, died, entry, w = np.array([[2, 3, 0, 5, 1], [1, 0, 0, 1, 0], [0, 1, 0, 4, 1], [1, 2, 1, 3, 1]])
    columns = {
        "t": t,
        "died": died,
        "cnsr": [0, 2, 1, 0, 1],
        "t0": entry,
        "w": w,
        "state": np.where(died, "dead", "no"),
    }
    found = likelihood(family, {"value": "t", "entry": "t0", "weights": "w", **status}, columns, at)
    assert found == pytest.approx(
        w * (np.where(died, reference.logpdf(t), reference.logsf(t)) - reference.logsf(entry))
    )


def test_far_tails_are_finite_and_have_gradients():
    response, events = {"value": "y", "event": "e"}, [0, 1]
    found = likelihood("normal", response, {"y": [40, 0], "e": events}, {"mu": 0, "sigma": 1})
    assert found[0] == pytest.approx(-804.608, abs=1e-3)
    found = likelihood("weibull_ph", response, {"y": [100, 1], "e": events}, {"rate": 1, "shape": 1.5})
    assert found[0] == pytest.approx(-1000)


def test_a_zero_truncated_poisson_sums_to_1():
    found = likelihood("poisson", {"value": "y", "truncate": {"lower": 1}}, {"y": range(1, 40)}, {"mu": 1.3})
    assert np.exp(found).sum() == pytest.approx(1)


def test_an_open_end_stays_open_under_an_expression():
    columns, response = {"lo": [np.nan, 2, 1], "hi": [1.5, 2, np.nan]}, {"lower": "log(lo)", "upper": "log(hi)"}
    found = likelihood("normal", response, columns, {"mu": 0.3, "sigma": 1}, data={"missing": "drop"})
    normal = stats.norm(0.3)
    assert found == pytest.approx([normal.logcdf(np.log(1.5)), normal.logpdf(np.log(2)), normal.logsf(0)])


def test_binomial_rows_have_their_own_trials():
    found = likelihood("binomial", {"value": "r", "trials": "n"}, {"r": [0, 3, 5, 0], "n": [4, 7, 5, 0]}, {"p": 0.3})
    assert found == pytest.approx(stats.binom([4, 7, 5, 0], 0.3).logpmf([0, 3, 5, 0]))


def test_identical_rows_each_count():
    assert likelihood("bernoulli", "y", {"y": [1, 1, 1]}, {"p": 0.3}) == pytest.approx(np.log([0.3] * 3))


def test_a_parameter_that_leaves_its_support_has_no_likelihood():
    spec = {"response": "y", "family": "bernoulli", "structure": ["p = q"], "priors": {"q": "exponential(1)"}}
    model = model_of(spec, pd.DataFrame({"y": [1, 1]}))
    found = model.space.evaluator([model.blocks[0].pointwise], model.leaves)({model.leaves[0]: np.array([[1.5]])})
    assert (found[0] == -INF).all()


HAZARD = {
    "name": "gompertz_ph",
    "parameters": {"rate": "positive", "growth": "positive"},
    "log_hazard": "log(rate) + growth * y",
    "cumulative_hazard": "rate * expm1(growth * y) / growth",
}
DENSITY = {
    "name": "own",
    "parameters": {"rate": "positive"},
    "support": "positive",
    "log_density": "log(rate) - rate * y",
}


def test_a_limit_that_depends_on_a_parameter_is_enforced():
    pareto = {"name": "pareto", "parameters": {"m": "positive"}, "lower": "m", "support": "positive"}
    pareto |= {"log_density": "log(2 * m^2 / y^3)", "log_survival": "2 * log(m / y)"}
    response, columns, priors = {"value": "t", "event": "e"}, {"t": [3, 1, 4], "e": [1, 0, 0]}, {"m": "gamma(1, 1)"}
    found = likelihood(pareto, response, columns, {"m": 2}, priors=priors)
    assert found == pytest.approx([stats.pareto(2, scale=2).logpdf(3), 0, stats.pareto(2, scale=2).logsf(4)])
    model = model_of({"response": response, "family": pareto, "priors": priors}, pd.DataFrame(columns))
    found = model.space.evaluator([model.blocks[0].pointwise], model.leaves)({model.leaves[0]: np.array([[3.5]])})
    assert found[0][0, 0] == -INF


def test_a_family_written_in_the_spec_can_be_censored():
    priors, at = {"rate": "gamma(1, 1)", "growth": "gamma(1, 1)"}, {"rate": 0.5, "growth": 2}
    found = likelihood(HAZARD, {"value": "t", "event": "e"}, {"t": [0.5, 1], "e": [1, 0]}, at, priors=priors)
    assert found == pytest.approx(
        [stats.gompertz(0.25, scale=0.5).logpdf(0.5), stats.gompertz(0.25, scale=0.5).logsf(1)]
    )


@pytest.mark.parametrize(
    ("family", "advice"),
    [
        (DENSITY | {"log_density": "-rate * y"}, "integrate to 1"),
        (DENSITY | {"log_density": "log(rate) - rate * abs(y)", "support": "real"}, "integrate to 1"),
        (DENSITY | {"log_survival": "-y / rate"}, "log_survival of own doesn't match"),
        (DENSITY | {"quantile": "-log(u) / rate"}, "quantile of own doesn't match"),
        (DENSITY | {"log_density": "log(rat) - rate * y"}, "Did you mean rate"),
        (DENSITY | {"mean": "1 / rat"}, "Did you mean rate"),
        (DENSITY | {"mean": "rate"}, "mean of own doesn't match"),
        (DENSITY | {"name": "normal"}, "Rename"),
        (HAZARD | {"cumulative_hazard": "rate * expm1(growth * y)"}, "not the integral"),
    ],
)
def test_a_family_that_contradicts_itself_is_refused(family, advice):
    with pytest.raises(SpecError, match=advice) as caught:
        model_of({"response": "y", "family": family, "priors": {"rate": "gamma(1, 1)"}}, pd.DataFrame({"y": [1, 2]}))
    assert caught.value.key[0] == "family"


@pytest.mark.parametrize(
    ("family", "response", "x", "key"),
    [
        ("poisson", "x", [1, 2.5, 3], "value"),
        ("weibull_ph", "x", [1, -1, 3], "value"),
        ("weibull_ph", {"value": "x", "event": "y == 1"}, [1, -1, 3], "value"),
        ("bernoulli", "x", [1, 2, 0], "value"),
        ("binomial", {"value": "x", "trials": "y"}, [1, 3, 3], "value"),
        ("weibull", {"value": "y", "event": "x"}, [1, 2, 0], "event"),
        ("weibull", {"value": "y", "censored": "x"}, [0, -1, 2], "censored"),
        ("weibull", {"value": "y", "entry": "x"}, [0, 2.5, 1], "entry"),
        ("normal", {"value": "y", "weights": "x"}, [1, -1, 1], "weights"),
        ("normal", {"lower": "x", "upper": "y"}, [0, 5, 1], "lower"),
        ("normal", {"lower": "log(x)", "upper": "y"}, [1, -1, 1], "lower"),
        ("normal", {"value": "y", "truncate": {"upper": "x"}}, [1, 1, 5], "upper"),
    ],
)
def test_an_impossible_response_is_refused_by_row(family, response, x, key):
    with pytest.raises(DataError, match=r"row 2\b") as caught:
        model_of({"response": response, "family": family}, pd.DataFrame({"x": x, "y": [1, 2, 3]}))
    assert caught.value.key[-1] == key

"""A hazard that changes with time: its likelihood against SciPy's integrals, `slope`, and the choice of order."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.conformance.density_of_core import check_terms
from bayesplug.errors import SpecError
from bayesplug.model.readout import leaves_from

ROWS = pd.DataFrame(
    {
        "t": [0.02, 0.4, 1.0, 2.5, 6.0, 3.0],
        "died": [1, 0, 1, 1, 0, 1],
        "x": [0.5, -1, 0, 2, 1, 0.3],
        "entered": [0, 0.1, 0.5, 0, 2, 0.001],
        "switched": [1, 0.3, 0.7, 9, 2.5, 0.2],
        "w": [1, 2, 0, 1, 3, 1],
    }
)
TIMED = {"value": "t", "event": "died", "clock": "time"}


def spec_with(structure, at, family="weibull_ph", response=TIMED):
    priors = {name: "normal(0, 1)" for name in at if "." not in name and name not in ("shape", "scale", "sigma")}
    return {"response": response, "family": family, "structure": structure, "priors": priors}


def pointwise(structure, at, rows=ROWS, **keys):
    model = model_of(spec_with(structure, at, **keys), rows)
    values = leaves_from(model, {name: np.array([[x]], float) for name, x in at.items()})
    assert all(check.passed for check in check_terms(model, values))
    return model.space.evaluator([model.blocks[0].pointwise], model.leaves)(values)[0][0]


def cumulative(hazard, row, start, end, corners=()):
    inside = [corner for corner in corners if start < corner < end]
    return integrate.quad(hazard, start, end, (row,), points=inside or None, limit=200)[0]


def expected(hazard, corners=lambda row: ()):
    return [
        row.died * np.log(hazard(row.t, row)) - cumulative(hazard, row, 0, row.t, corners(row))
        for row in ROWS.itertuples()
    ]


@pytest.mark.parametrize("shape", [0.3, 0.5, 1, 3])
def test_the_quadrature_is_within_a_thousandth_of_the_closed_form_weibull(shape):
    found = pointwise(["rate = 0.7 * exp(b * time)"], {"b": 0, "shape": shape})
    weibull = stats.weibull_min(shape, scale=0.7 ** (-1 / shape))
    log_hazard = ROWS.died * (weibull.logpdf(ROWS.t) - weibull.logsf(ROWS.t))
    assert found - log_hazard.to_numpy() == pytest.approx(weibull.logsf(ROWS.t), rel=1e-3)


def test_a_hazard_that_does_not_use_the_clock_has_the_closed_form():
    assert model_of(spec_with(["log(rate) ~ x"], {}), ROWS).blocks[0].hazard is None


@pytest.mark.parametrize("response", [TIMED, {"value": "t", "event": "died"}])
def test_the_column_of_event_times_runs_within_its_own_hazard(response):
    found = pointwise(["rate = 0.2 * exp(b * t)"], {"b": 0.3}, family="exponential", response=response)
    gompertz = stats.gompertz(0.2 / 0.3, scale=1 / 0.3)
    assert found == pytest.approx(np.where(ROWS.died, gompertz.logpdf(ROWS.t), gompertz.logsf(ROWS.t)), rel=1e-7)


OWN = {"name": "own", "parameters": {"rate": "positive"}, "log_hazard": "log(rate * y)"}
BASELINES = [
    ("log_logistic_ph", {"shape": 2, "scale": 1.5}, lambda t: 2 * t / (1 + (t / 1.5) ** 2)),
    (OWN | {"cumulative_hazard": "rate * y^2 / 2"}, {}, lambda t: t),
    ("piecewise_exponential(0.9)", {"ratio[2]": 3}, lambda t: 3 if t > 0.9 else 1),
]


@pytest.mark.parametrize(("family", "at", "baseline"), BASELINES)
def test_any_family_of_hazards_can_have_a_rate_that_runs(family, at, baseline):
    model_at = {"rate.Intercept": -1, "rate.x:time": 0.2} | at
    model = model_of({"response": TIMED, "family": family, "structure": ["log(rate) ~ x:time"]}, ROWS)
    values = leaves_from(model, {name: np.array([[x]], float) for name, x in model_at.items()})
    found = model.space.evaluator([model.blocks[0].pointwise], model.leaves)(values)[0][0]
    exact = expected(lambda t, row: baseline(t) * np.exp(0.2 * row.x * t - 1), lambda row: [0.9])
    assert found == pytest.approx(exact, rel=1e-4)


def test_a_family_with_no_hazard_of_its_own_has_its_density_over_its_survival():
    found = pointwise(["mu = b * time"], {"b": 0.1, "sigma": 1.2}, family="lognormal")
    at = lambda t: stats.lognorm(1.2, scale=np.exp(0.1 * t))  # noqa: E731
    assert found == pytest.approx(expected(lambda t, row: at(t).pdf(t) / at(t).sf(t)), rel=1e-3)


@pytest.mark.parametrize(
    ("line", "at"),
    [
        ("rate = exp(b * (time > switched))", {"b": 1.5}),
        ("rate = exp(b * step(2 * time - 2 * switched))", {"b": 1.5}),
        ("log(rate) ~ 0 + I(time > switched)", {"rate.I(time > switched)": 1.5}),
    ],
)
def test_a_jump_at_each_rows_own_time_is_integrated_exactly(line, at):
    exact = expected(lambda t, row: np.exp(1.5 * (t > row.switched)), lambda row: [row.switched])
    assert pointwise([line], at, family="exponential") == pytest.approx(exact, rel=1e-9)


def test_entry_intervals_truncation_and_weights_follow_from_the_cumulative_hazard():
    rows = ROWS.assign(low=[None, 0.4, 1, 2.5, 6, 2], high=[0.5, None, 1, 2.5, None, 3], top=[2, 9, 9, 4, None, 3.5])
    response = {"lower": "low", "upper": "high", "entry": "entered", "truncate": {"upper": "top"}, "weights": "w"}
    found = pointwise(
        ["rate = 0.2 * exp(b * time)"], {"b": 0.3}, rows, family="exponential", response=response | {"clock": "time"}
    )
    gompertz = stats.gompertz(0.2 / 0.3, scale=1 / 0.3)
    low, top = rows.low.fillna(0), rows.top.fillna(np.inf)
    mass = np.where(low == rows.high, gompertz.pdf(low), gompertz.sf(low) - gompertz.sf(rows.high.fillna(top)))
    assert found == pytest.approx(rows.w * np.log(mass / (gompertz.sf(rows.entered) - gompertz.sf(top))), rel=1e-6)


@pytest.mark.parametrize(
    ("lines", "at", "slope"),
    [
        (["m = exp(-a * max(time, 0)) + x * time^2"], {"a": 0.8}, lambda t, x: -0.8 * np.exp(-0.8 * t) + 2 * x * t),
        (
            ["m = ifelse(x > 0, a * log1p(time), tanh(time))"],
            {"a": 2},
            lambda t, x: 2 / (1 + t) if x > 0 else np.cosh(t) ** -2,
        ),
        (["m ~ 0 + time + x:I(time^2)"], {"m.time": 0.5, "m.x:I(time^2)": 0.3}, lambda t, x: 0.5 + 0.6 * x * t),
        (["log(m) ~ 0 + time"], {"m.time": 0.2}, lambda t, x: 0.2 * np.exp(0.2 * t)),
    ],
)
def test_slope_is_the_derivative_of_an_equation_or_of_a_formula(lines, at, slope):
    found = pointwise([*lines, "rate = exp(0.1 * slope(m))"], at, family="exponential")
    assert found == pytest.approx(expected(lambda t, row: np.exp(0.1 * slope(t, row.x))), rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"structure": ["rate = exp(slope(x))"]}, "doesn't depend on that"),
        ({"family": "normal", "structure": ["mu ~ time"]}, "a clock needs a family of times"),
        ({"structure": ["rate = exp(time)", "time = 2 * x"]}, "Call the clock something else"),
        ({"response": {"value": "t / 12", "clock": "t"}}, "which the clock would hide"),
        ({"response": TIMED | {"value": "t / 12"}, "structure": ["log(rate) ~ t"]}, "is the time of the event"),
        (
            {"data": {"derive": {"late": "t > 1"}}, "structure": ["log(rate) ~ late"]},
            "derived from the time of the event",
        ),
        (
            {"response": TIMED | {"value": "years"}, "structure": ["log(rate) ~ late"]}
            | {"data": {"derive": {"years": "t / 12", "late": "t > 1"}}},
            "late is derived from the time of the event",
        ),
        (
            {"response": {"value": "t", "event": "died"}, "structure": ["log(rate) ~ x:log_t"]}
            | {"data": {"derive": {"log_t": "log(t)"}}},
            "log_t is derived from the time of the event",
        ),
    ],
)
def test_a_clock_that_cannot_run_is_refused(keys, message):
    with pytest.raises(SpecError, match=message):
        bp.check({"response": TIMED, "family": "weibull_ph"} | keys, ROWS)


def test_the_event_time_may_be_derived_from_a_column_with_an_awkward_name():
    spec = {"response": TIMED, "family": "weibull_ph", "data": {"derive": {"t": "`OS days` / 365"}}}
    assert bp.check(spec, ROWS.rename(columns={"t": "OS days"})).rows == len(ROWS)


def test_a_column_of_event_times_with_an_awkward_name_is_fitted_and_predicted():
    spec = {"response": TIMED | {"value": "time to death"}, "family": "exponential", "structure": ["log(rate) ~ time"]}
    fit = bp.fit(spec, ROWS.rename(columns={"t": "time to death"}), method="approximate", progress=False)
    level, slope = np.exp(fit["rate.Intercept"]), fit["rate.time"]
    found = fit.survival(ROWS[["x"]][:1], times=2)["mean"].item()
    assert found == pytest.approx(np.exp(-level * np.expm1(2 * slope) / slope).mean())


def test_rows_that_are_split_at_their_entry_may_name_their_periods_by_their_times():
    spec = {"response": {"value": "t", "event": "died", "entry": "entered"}, "family": "exponential"}
    spec |= {"data": {"derive": {"late": "t > 1"}}, "structure": ["log(rate) ~ late"]}
    assert model_of(spec, ROWS).blocks[0].hazard is None


def test_a_registry_models_median_for_a_fixed_rate_is_left_out_once_the_rate_runs():
    def reported(term):
        spec = {"model": "weibull_ph", "structure": [f"log(rate) ~ {term} + (1 | id)"]}
        model = model_of(spec, ROWS.assign(time=ROWS.t, event=ROWS.died, id=list("abcdef")))
        return [quantity.name for quantity in model.quantities]

    assert "median_survival" in reported("x")
    assert "median_survival" not in reported("x:time")


def test_the_cost_of_a_running_hazard_counts_its_nodes():
    fixed, running = (model_of(spec_with([f"log(rate) ~ {x}"], {}), ROWS) for x in ("x", "time"))
    assert (fixed.cost, running.cost) == (6, 6 * (15 + 1))


def seasonal_rows(size=120):
    """By thinning: candidates arrive at the greatest rate, and each is an event with the hazard's share of that."""
    random, times = np.random.RandomState(1), []
    for _ in range(size):
        candidates = np.cumsum(random.exponential(1 / (0.15 * np.e), 200))
        times.append(candidates[random.uniform(size=200) < np.exp(np.sin(2 * np.pi * candidates) - 1)][0])
    return pd.DataFrame({"t": np.minimum(times, 12), "died": np.less(times, 12).astype(int)})


def test_the_order_is_raised_when_the_error_matters_and_is_saved_with_the_fit(tmp_path):
    spec = {"response": TIMED, "family": "exponential", "structure": ["log(rate) ~ I(sin(2 * pi * time))"]}
    fit = bp.fit(spec, seasonal_rows(), method="approximate", progress=False)
    order = fit.model.blocks[0].hazard.order
    assert order > 15
    assert f"integrated on {order} nodes" in fit.remarks[-1]
    assert bp.load(fit.save(tmp_path / "fit.nc")).model.blocks[0].hazard.order == order
    for name, truth in (("rate.Intercept", np.log(0.15)), ("rate.I(sin(2 * pi * time))", 1)):
        assert fit[name].mean() == pytest.approx(truth, abs=3.5 * fit[name].std())


def test_an_integral_that_no_order_can_settle_is_a_problem_of_the_fit():
    spec = {"response": TIMED, "family": "exponential", "structure": ["log(rate) ~ offset(3 * sin(900 * time))"]}
    with pytest.warns(bp.ConvergenceWarning, match="255 nodes.*too much"):
        bp.fit(spec, seasonal_rows(40), method="approximate", progress=False)

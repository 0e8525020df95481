"""The counts of events and censored rows, left censoring, and the check of the direction of censoring."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.conformance.density_of_core import check_table, check_terms
from bayesplug.errors import DataError, SpecError
from bayesplug.model.readout import leaves_from
from bayesplug.results.description import Description

TABLE = pd.DataFrame(
    {
        "time": [1.0, 2, 3, 4, 5, 6],
        "CNSR": [0, 1, 1, 2, 0, 0],
        "status": ["dead", "alive", "lost", "alive", "dead", "Died"],
        "early": [1, 0, 0, 0, 0, 0],
        "lo": [1, 2, None, 4, 5, 6],
        "hi": [1, None, 3, 5, 7, 6],
    }
)


def describe(response, family="weibull", table=TABLE):
    return bp.check({"response": response, "family": family}, table)


def simulate_concentrations(limits=0.6, row_count=200):
    true = np.random.default_rng(1).lognormal(0, 1, row_count)
    limits = np.resize(limits, row_count)
    return pd.DataFrame({"conc": np.maximum(true, limits), "flag": (true < limits).astype(int)})


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"censored": "CNSR"}, {"event": {"CNSR = 0": 3}, "right-censored": {"CNSR = 1": 2, "CNSR = 2": 1}}),
        (
            {"event": 'status == "dead"'},
            {
                "event": {"status = dead": 2},
                "right-censored": {"status = Died": 1, "status = alive": 2, "status = lost": 1},
            },
        ),
        ({"event": "time < 3"}, {"event": {"(time < 3) = 1": 2}, "right-censored": {"(time < 3) = 0": 4}}),
        ({}, {"event": {"no key for censoring": 6}}),
        (
            {"censored": "CNSR", "left_censored": "early"},
            {
                "observed": {"CNSR = 0 and early = 0": 2},
                "right-censored": {"CNSR = 1": 2, "CNSR = 2": 1},
                "left-censored": {"early = 1": 1},
            },
        ),
        (
            {"value": None, "lower": "lo", "upper": "hi"},
            {
                "event": {"lo = hi": 2},
                "right-censored": {"no hi": 1},
                "left-censored": {"no lo": 1},
                "interval-censored": {"lo < hi": 2},
            },
        ),
    ],
)
def test_rows_are_counted_by_status_and_value(response, expected):
    assert describe({"value": "time"} | response).responses[0].statuses == expected


def test_check_gives_direction_of_censoring():
    description = describe({"value": "time", "censored": "CNSR"})
    assert "3 rows above the recorded value, with CNSR = 1 (2), CNSR = 2 (1)" in " ".join(str(description).split())
    assert description.format_statuses()[0] == "Events: 3 rows, with CNSR = 0."
    assert describe("time", "normal").format_statuses() == []


def test_description_of_format_1_has_no_statuses():
    saved = asdict(describe({"value": "time", "censored": "CNSR"}))
    del saved["responses"][0]["statuses"]
    assert Description.from_dict(saved).get_statuses() == []


@pytest.mark.parametrize(
    ("family", "point", "reference"),
    [
        ("weibull", {"shape": 1.5, "scale": 3}, stats.weibull_min(1.5, scale=3)),
        ("normal", {"mu": 3, "sigma": 2}, stats.norm(3, 2)),
        ("poisson", {"mu": 3}, stats.poisson(3)),
    ],
)
def test_left_censoring_combines_with_right_censoring_truncation_and_weights(family, point, reference):
    response = {"value": "time", "censored": "CNSR", "left_censored": "time < 2 or time == 5", "weights": "1 + CNSR"}
    model = model_of({"response": response | {"truncate": {"lower": 0.5}}, "family": family}, TABLE)
    values = leaves_from(model, {name: np.full((1, 1), value, float) for name, value in point.items()})
    density = reference.pmf(6) if family == "poisson" else reference.pdf(6)
    below = reference.cdf([1, 5]) - reference.cdf(0.5)
    masses = np.array([below[0], *reference.sf([2, 3, 4]), below[1], density])
    found = model.space.evaluator([model.blocks[0].pointwise], list(values))(values)[0][0]
    assert found == pytest.approx((1 + TABLE.CNSR) * np.log(masses / reference.sf(0.5)))
    assert all(check.passed for check in [*check_table(model), *check_terms(model, values)])


def test_left_censored_fit_matches_maximum_likelihood(tmp_path):
    table = simulate_concentrations()
    spec = {"response": {"value": "conc", "left_censored": "flag"}, "family": "lognormal"}
    fit = bp.load(bp.fit(spec, table, progress=False, method="approximate").save(tmp_path / "fit.nc"))

    def compute_pointwise(mu, sigma):
        reference = stats.lognorm(sigma, scale=np.exp(mu))
        return np.where(table.flag, reference.logcdf(table.conc), reference.logpdf(table.conc))

    best = optimize.minimize(lambda x: -compute_pointwise(*x).sum(), [0, 1], method="Nelder-Mead")
    assert [fit["mu"].mean(), fit["sigma"].mean()] == pytest.approx(best.x, abs=0.02)
    assert fit.loo(progress=False).elpd == pytest.approx(-best.fun - 2, abs=0.6)
    observations = fit.predict(what="observation", summary=False, draws=100)["value"]
    assert (observations < 0.6).mean() == pytest.approx(table.flag.mean(), abs=0.04)
    assert fit.description.get_statuses()[1]["by_value"] == {"flag = 1": table.flag.sum()}


@pytest.mark.parametrize(
    ("response", "error", "message"),
    [
        ({"value": "time", "left_censored": "CNSR"}, DataError, "1 below the limit or 0 otherwise"),
        ({"value": "time", "left_censored": "early", "event": "1 - early"}, DataError, "0 where the row is right"),
        ({"value": "time - 1", "left_censored": "early"}, DataError, "above 0 where it is the limit"),
        ({"lower": "lo", "upper": "hi", "left_censored": "early"}, SpecError, "leave lower blank"),
    ],
)
def test_impossible_left_censoring_is_refused(response, error, message):
    with pytest.raises(error, match=message):
        describe(response)


@pytest.mark.parametrize(
    ("response", "family", "limits"),
    [
        ({"censored": "flag"}, "lognormal", 0.6),
        ({"censored": "flag"}, "lognormal", [0.3, 0.6]),
        ({"censored": "BLQ"}, "weibull", np.linspace(0.1, 2, 200)),
        ({"event": "1 - flag"}, "normal", 0.6),
    ],
)
def test_right_censoring_of_values_below_a_limit_is_refused(response, family, limits):
    table = simulate_concentrations(limits).assign(BLQ=lambda x: x.flag)
    with pytest.raises(DataError, match=r"left_censored: .* If it is above"):
        describe({"value": "conc"} | response, family, table)


def test_ordinary_right_censoring_is_accepted():
    table = simulate_concentrations()
    for response, family in [
        ({"lower": "conc", "upper": "ifelse(flag, inf, conc)"}, "lognormal"),
        ({"value": "conc", "censored": "flag"}, "weibull"),
        ({"value": "1 / conc", "censored": "flag"}, "lognormal"),
    ]:
        assert (
            sum(describe(response, family, table).responses[0].statuses["right-censored"].values()) == table.flag.sum()
        )
    assert describe({"value": "time", "censored": "early"}, "lognormal").responses[0].censored == 1

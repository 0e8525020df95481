from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesplug as bp
from bayesplug.api import model_of, spec_of
from bayesplug.errors import BayesplugError
from bayesplug.model.readout import evaluate
from bayesplug.results.summary import summarise, summary_table
from bayesplug.sampling.diagnostics import ess_mean
from bayesplug_models.accrual_options import Options
from bayesplug_models.accrual_trials import site_enrolment

PLAN = {"target": 350, "planned_duration": 1095, "confidence": 0.5}
OPENED = date(2024, 1, 1)
DATED = PLAN | {"opened": "2024-01-01", "cutoff": "2024-08-26", "time_unit": "days"}  # 239 days
LOG = pd.DataFrame({"date": [str(OPENED + timedelta(day)) for day in range(0, 205, 5)]})  # 41 patients
SITES = {"late": "2025-03-01", "A": "2024-01-01", "empty": "2024-06-01", 7: "2024-01-05", "soon": "2024-10-01"}
SITE_LOG = LOG.assign(site=["A", "7", "A"] * 13 + ["A", "A"])


def accrual(options):
    return {"model": "accrual", "options": options}


def fitted(options, data=None, **keys):
    fit = bp.fit(accrual(options) | keys, data, progress=False)
    assert fit.converged, fit.problems
    return fit


def assert_share(events, exact):
    """Within 4.5 Monte Carlo errors."""
    size = ess_mean(events.astype(float).reshape(1, 4, -1))[0]
    assert events.mean() == pytest.approx(exact, abs=4.5 * np.sqrt(exact * (1 - exact) / size))


def assert_follows(draws, exact):
    for point in exact.ppf([0.05, 0.5, 0.95]):
        assert_share(draws <= point, exact.cdf(point))


@pytest.fixture(scope="module")
def from_dates():
    return fitted(DATED | {"count_by": ["2024-12-31"]}, LOG)


def test_dates_give_the_closed_forms_of_the_rate_the_wait_and_the_count(from_dates):
    shape, rate, days_left = 175 + 41, 547.5 + 239, 366 - 239
    assert_follows(from_dates["rate"], stats.gamma(shape, scale=1 / rate))
    assert_follows(from_dates["remaining_time"], stats.betaprime(309, shape, scale=rate))
    assert_follows(from_dates["enrolled_by[2024-12-31]"], stats.nbinom(shape, rate / (rate + days_left), loc=41))


def test_the_completion_date_is_a_date_on_the_page_and_a_number_in_json(from_dates):
    expected = np.datetime64("2024-08-27") + np.floor(from_dates["remaining_time"]).astype(int)
    assert (from_dates["date(completion)"] == expected.astype(int)).all()
    median = from_dates.as_dict()["parameters"]["date(completion)"]["median"]
    assert median == np.median(expected.astype(int))
    assert str(np.datetime64(int(median), "D")) in str(from_dates)


def test_a_date_beyond_the_calendar_is_still_shown():
    draws = np.random.default_rng(1).uniform(1e7, 1e12, (4, 50))
    assert summary_table(summarise({"date(end)": draws}), 0.95).rows[0][1] == "after 9999"


def test_a_saved_fit_builds_its_model_again_without_the_table(from_dates, tmp_path):
    loaded = bp.load(from_dates.save(tmp_path / "fit.nc"))
    assert loaded.resolved.rows["enrolled"] == [41]
    assert [quantity.name for quantity in loaded.model.quantities] == from_dates.names


def test_the_users_steps_prepare_a_file_that_replaces_the_specs(tmp_path):
    (tmp_path / "log.csv").write_text("RANDDT,ok\n31/01/2024,Y\n01/02/2024,N\n26/08/2024,Y\n,Y\n")
    data = {"path": "absent.csv", "columns": {"date": "RANDDT"}, "where": 'ok == "Y"', "missing": "drop"}
    model = model_of(accrual(DATED) | {"data": data}, tmp_path / "log.csv")
    assert (model.resolved.rows["enrolled"], model.resolved.rows["elapsed"]) == ([2], [239])
    assert "1 dropped (missing date)" in model.remarks[0]


def test_a_wait_with_nobody_enrolled_is_evidence_only_up_to_a_cutoff():
    assert bp.check(accrual(PLAN | {"enrolled": 0, "elapsed": 239})).prior_only
    assert_follows(fitted(DATED | {"enrolled": 0})["rate"], stats.gamma(175, scale=1 / (547.5 + 239)))


def test_the_accelerated_prior_weighs_the_plan_by_the_share_still_to_enrol():
    fit = fitted(DATED | {"prior": "accelerated", "confidence": None, "planned_duration": 3, "time_unit": "years"}, LOG)
    assert_follows(fit["remaining_time"], stats.betaprime(309, 350, scale=3 * 309 / 350 + 239 / 365.25))


@pytest.mark.parametrize(("enrolled", "unit"), [(41, 1), (41, 1 / 365.25), (75, 1), (3, 1)])
def test_the_hedging_prior_agrees_with_quadrature(enrolled, unit):
    planned, elapsed = 1095 * unit, 239 * unit
    fit = fitted(
        {"target": 350, "planned_duration": planned, "prior": "hedging", "enrolled": enrolled, "elapsed": elapsed}
    )

    def expected(function):
        def evidence(p):
            return stats.nbinom.pmf(enrolled, 350 * p, planned * p / (planned * p + elapsed))

        p = np.geomspace(1e-9, 1, 4000)
        return integrate.trapezoid(evidence(p) * function(p), p) / integrate.trapezoid(evidence(p), p)

    for point in np.quantile(fit["remaining_time"], [0.05, 0.5, 0.95]):
        exact = expected(
            lambda p, t=point: stats.betaprime.cdf(t, 350 - enrolled, 350 * p + enrolled, 0, planned * p + elapsed)
        )
        assert_share(fit["remaining_time"] <= point, exact)
    point = np.median(fit["confidence"])
    assert_share(fit["confidence"] <= point, expected(lambda p: p <= point))


def test_the_log_of_the_example_with_sites_is_simulated():
    spec = spec_of(Path(__file__).parents[2] / "specs" / "accrual_sites.yaml")
    options = Options(**spec.options)
    simulated = site_enrolment(options.sites, options.cutoff, rate=0.045, sd=0.5)
    assert pd.read_csv(spec.data.path).to_dict("list") == simulated.columns


def test_sites_forecast_from_their_own_rates_and_opening_dates():
    model = model_of(accrual(DATED | {"target": 71, "sites": SITES, "count_by": ["2024-12-31"]}), SITE_LOG)
    rows = model.resolved.rows
    assert rows["site"] == ["A", "7", "empty", "soon", "late"]
    assert (rows["enrolled"], rows["elapsed"]) == ([28, 13, 0, 0, 0], [239, 235, 87, 0, 0])
    assert rows["wait"] == [0, 0, 0, 35, 186]
    quantities = {quantity.name: quantity for quantity in model.quantities}
    rates = {"A": 0.05, "7": 0.02, "empty": 0.01, "soon": 0.1, "late": 0.4}
    # With an sd of 2, a site's rate is rate * exp(effect - 2).
    effects = np.log([rates[site] for site in quantities["site_rate"].labels]) + 2
    point = {"rate": [1.0], "sd(relative | site)": [2.0], "effect(relative | site)": effects}
    values = {quantities[name].node: np.tile(value, (4000, 1)) for name, value in point.items()}
    nodes = [quantities[name].node for name in ("remaining_time", "enrolled_by[2024-12-31]")]
    remaining, count = evaluate(model, nodes, values, np.random.default_rng(1))

    def expected_in(days):
        return 0.08 * days + 0.1 * max(days - 35, 0) + 0.4 * max(days - 186, 0)

    for days in (150, 186, 200):
        assert_share(remaining <= days, stats.poisson.sf(29, expected_in(days)))
    assert_follows(count, stats.poisson(expected_in(127), loc=41))


@pytest.mark.slow
def test_sites_that_do_not_differ_give_the_gamma_posterior_of_their_total_time():
    fit = fitted(DATED | {"sites": SITES}, SITE_LOG, priors={"sd(relative | site)": 1e-4})
    planned = sum(1095 - (date.fromisoformat(day) - OPENED).days for day in SITES.values())
    assert_follows(fit["rate"], stats.gamma(175 + 41, scale=1 / (planned / 2 + 239 + 235 + 87)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"time_unit": "years", "planned_duration": 3}, {"prior": "hedging", "confidence": None}],
    ids=["days", "years", "hedging"],
)
def test_pooled_sites_recover_their_rates_and_spread(options):
    sites = {f"S{site}": OPENED + timedelta(13 * site) for site in range(30)}
    trial = site_enrolment(sites, date(2024, 8, 26), rate=0.04, sd=0.7)
    fit = fitted(DATED | {"target": 1000, "sites": sites} | options, pd.DataFrame(trial.columns))
    for name, daily in trial.truth.items():
        value = np.log(daily * (365.25 if "time_unit" in options and "rate" in name else 1))
        assert np.log(fit[name]).mean() == pytest.approx(value, abs=3.5 * np.log(fit[name]).std()), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "data"),
    [
        ({"sites": SITES}, SITE_LOG),
        ({"sites": SITES, "cutoff": None}, None),
        ({"sites": {"A": "2024-01-01"}}, LOG.assign(site="A")),
    ],
    ids=["five", "unopened", "one"],
)
def test_few_sites_converge_and_forecast(options, data):
    fit = fitted(DATED | {"count_by": [600]} | options, data)
    assert np.isfinite(fit["date(completion)"]).all()
    assert (fit["enrolled_by[600]"] >= (0 if data is None else 41)).all()


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        (DATED | {"cutoff": None}, LOG, "cutoff, the last day"),
        (DATED | {"opened": None}, LOG, "give opened"),
        (DATED | {"opened": 0}, LOG, "opened"),
        (DATED | {"time_unit": None}, LOG, "give time_unit"),
        (DATED | {"enrolled": 41}, LOG, "not both"),
        (DATED | {"opened": "2024-01-02"}, LOG, "row 1 .* before the trial opened"),
        (DATED | {"cutoff": "2024-07-18"}, LOG, "row 41 .* after cutoff"),
        (DATED | {"target": 41}, LOG, "reached target"),
        (DATED | {"count_by": ["2024-08-26"]}, LOG, "not after"),
        (DATED, None, "give a table"),
        (DATED, LOG.rename(columns={"date": "when"}), "accrual needs a column date"),
        (DATED | {"sites": SITES}, LOG, "needs a column site"),
        (DATED | {"sites": SITES}, LOG.assign(site="Z"), "sites lacks Z"),
        (DATED | {"sites": SITES}, LOG.assign(site="empty"), "before its site opened"),
        (PLAN | {"prior": "hedging"}, None, "its own confidence"),
        (PLAN | {"confidence": None}, None, "give confidence"),
        (PLAN | {"prior": "hedging", "confidence": None}, None, "Until the first"),
    ],
)
def test_a_record_that_cannot_be_right_is_refused(options, data, message):
    with pytest.raises(BayesplugError, match=message):
        bp.check(accrual(options), data)

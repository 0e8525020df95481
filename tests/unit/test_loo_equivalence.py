"""Cross-validation of one model in several spellings, against the closed form of a linear normal model.

With fixed sds the posterior is normal, so fits and refits are given exact independent draws in place of a sampler's.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import bayesplug as bp
from bayesplug.analysis import kfold_refits
from bayesplug.errors import DataError


def simulate_trial():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(32), 3)
    site = patient // 4
    visit = np.tile(np.arange(3), 32)
    y = 0.5 * visit + 2 * rng.normal(size=8)[site] + 0.5 * rng.normal(size=32)[patient] + rng.normal(size=96)
    columns = {
        "country": site // 2,
        "site": site,
        "subject": patient % 4,
        "id": 31 - patient,
        "rater": (patient + visit) % 6,
    }
    table = pd.DataFrame({name: [f"{name}{x:02}" for x in values] for name, values in columns.items()})
    return table.assign(y=y, visit=visit, arm=np.where(site % 2, "B", "A"), high=(y > 0).astype(int))


TRIAL = simulate_trial()
VISIT = TRIAL["visit"].to_numpy()
POPULATION_PRIORS = {"mu.Intercept": "normal(0, 3)", "mu.visit": "normal(0, 2)", "sigma": 1}


def compute_covariance(column, loading):
    labels = TRIAL[column].to_numpy()
    return (labels[:, None] == labels) * np.outer(*[np.broadcast_to(loading, len(labels))] * 2)


POPULATION = 9 + 4 * np.outer(VISIT, VISIT) + np.eye(len(TRIAL))
NESTED = compute_covariance("site", 2) + compute_covariance("id", 0.5)
MODELS = {
    "slash": ("(1 | site/subject)", {"sd(mu | site)": 2, "sd(mu | site:subject)": 0.5}, NESTED),
    "colon": ("(1 | site) + (1 | subject:site)", {"sd(mu | site)": 2, "sd(mu | subject:site)": 0.5}, NESTED),
    "unique ids": ("(1 | id) + (1 | site)", {"sd(mu | site)": 2, "sd(mu | id)": 0.5}, NESTED),
    "three levels": (
        "(1 | country/site/subject)",
        {"sd(mu | country)": 1, "sd(mu | country:site)": 2, "sd(mu | country:site:subject)": 0.5},
        NESTED + compute_covariance("country", 1),
    ),
    "crossed": (
        "(1 | id) + (1 | rater)",
        {"sd(mu | id)": 2, "sd(mu | rater)": 1.5},
        compute_covariance("id", 2) + compute_covariance("rater", 1.5),
    ),
    "site slopes": (
        "(1 + visit || site) + (1 | id)",
        {"sd(mu | site)": 2, "sd(mu.visit | site)": 0.7, "sd(mu | id)": 0.5},
        NESTED + compute_covariance("site", 0.7 * VISIT),
    ),
    "sds by arm": (
        "(1 | gr(site, by=arm)) + (1 | gr(id, by=arm))",
        {"sd(mu | site)[A]": 1.5, "sd(mu | site)[B]": 3, "sd(mu | id)[A]": 1, "sd(mu | id)[B]": 0.3},
        compute_covariance("site", np.where(TRIAL["arm"] == "A", 1.5, 3))
        + compute_covariance("id", np.where(TRIAL["arm"] == "A", 1, 0.3)),
    ),
}


def fit_spec(table, response, family, structure, priors):
    spec = {"response": response, "family": family, "structure": structure, "priors": priors}
    return bp.fit(spec, table, method="approximate", progress=False)


def draw_exact_posterior(model, seed):
    """4 x 250 draws for `mu ~ visit` with uncorrelated group terms, POPULATION_PRIORS and fixed sds."""
    table = pd.concat([block.rows.frame for block in model.blocks])
    weights = np.concatenate([block.outcome.counts for block in model.blocks])
    designs = {"mu.Intercept": np.ones((len(table), 1)), "mu.visit": table[["visit"]].to_numpy()}
    sds = [3, 2]
    for factor in model.factors:
        labels = table[factor.level.split(":")].astype(str).agg(":".join, axis=1).to_numpy()
        for effect in factor.effects:
            loading = designs["mu.visit" if "visit" in effect.name else "mu.Intercept"]
            designs[effect.name] = loading * (labels[:, None] == np.array(factor.labels, object))
            sds += list(model.space.value(effect.sd, factor.level))
    design = np.hstack(list(designs.values()))
    covariance = linalg.inv(design.T * weights @ design + np.diag(np.power(sds, -2.0)))
    mean = covariance @ (design.T * weights) @ table["y"].to_numpy()
    draws = np.random.default_rng(seed).multivariate_normal(mean, covariance, (4, 250))
    parts = np.split(draws, np.cumsum([columns.shape[1] for columns in designs.values()])[:-1], axis=2)
    return {name: part if "effect" in name else part[..., 0] for name, part in zip(designs, parts, strict=True)}


def replace_with_exact_draws(fit):
    posterior = replace(fit.groups["posterior"], values=draw_exact_posterior(fit.model, 0))
    return bp.Fit(fit.record, {**fit.groups, "posterior": posterior}, fit.tables, fit.model)


@cache
def fit_trial(name, shuffle=False):
    terms, sds, _ = MODELS[name]
    table = TRIAL.sample(frac=1, random_state=0).reset_index(drop=True) if shuffle else TRIAL
    return replace_with_exact_draws(fit_spec(table, "y", "normal", [f"mu ~ visit + {terms}"], POPULATION_PRIORS | sds))


def compute_log_evidence(covariance, rows):
    return stats.multivariate_normal(cov=covariance[np.ix_(rows, rows)]).logpdf(TRIAL["y"][rows])


def compute_exact_scores(covariance, unit_index, folds=None):
    """Each unit's log density given the other folds. By default each unit is a fold."""
    folds = np.arange(unit_index.max() + 1) if folds is None else np.asarray(folds)
    scores = []
    for unit, fold in enumerate(folds):
        training = folds[unit_index] != fold
        joint = compute_log_evidence(covariance, training | (unit_index == unit))
        scores.append(joint - compute_log_evidence(covariance, training))
    return np.array(scores)


def index_units(result):
    """Each row's unit, from the labels in `result`."""
    if result.unit == "row":
        return np.arange(len(TRIAL))
    labels = TRIAL[result.unit.split(":")].agg(":".join, axis=1)
    return pd.Index(result.pointwise[result.unit]).get_indexer(labels)


def assert_matches_exact_scores(result, expected):
    scores = result.pointwise
    assert (np.abs(scores["elpd"] - expected) < 4.5 * scores["mcse"]).all()
    assert scores["mcse"].max() < 0.2


@pytest.fixture
def executor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(1) as pool:
        yield pool


@pytest.fixture
def exact_refits(monkeypatch):
    def refit(model, settings):
        return SimpleNamespace(draws=draw_exact_posterior(model, settings.seed), soundness=SimpleNamespace(problems=()))

    monkeypatch.setattr(kfold_refits, "approximate", refit)


@pytest.mark.parametrize(
    ("name", "unit", "unit_count"),
    [
        ("slash", "row", 96),
        ("slash", "site:subject", 32),
        ("slash", "subject", 32),
        ("slash", "site", 8),
        ("colon", "subject", 32),
        ("unique ids", "id", 32),
        ("unique ids", "site", 8),
        ("three levels", "row", 96),
        ("three levels", "subject", 32),
        ("three levels", "site", 8),
        ("three levels", "country", 4),
        ("crossed", "id", 32),
        ("site slopes", "site", 8),
        ("sds by arm", "row", 96),
        ("sds by arm", "site", 8),
    ],
)
def test_loo_matches_closed_form(name, unit, unit_count):
    result = fit_trial(name).loo(unit, draws=400)
    assert len(result.pointwise) == unit_count
    assert_matches_exact_scores(result, compute_exact_scores(POPULATION + MODELS[name][2], index_units(result)))


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("slash", "row"),
        ("slash", "subject"),
        ("site slopes", "site"),
        ("three levels", "country"),
        ("crossed", "rater"),
    ],
)
def test_kfold_matches_closed_form(executor, exact_refits, name, unit):
    result = fit_trial(name).kfold(2, unit, scheduler=executor, progress=False)
    expected = compute_exact_scores(POPULATION + MODELS[name][2], index_units(result), result.pointwise["fold"])
    assert_matches_exact_scores(result, expected)


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["site", "rater"])
def test_loo_integrates_a_left_out_groups_effect_when_its_sd_is_unknown(unit):
    priors = POPULATION_PRIORS | {f"sd(mu | {unit})": "half_normal(2)", "sd(mu | id)": 0.5}
    spec = {"response": "y", "family": "normal", "structure": [f"mu ~ visit + (1 | {unit}) + (1 | id)"]}
    result = bp.fit(spec | {"priors": priors}, TRIAL, progress=False).loo(unit)
    sds = np.linspace(0.02, 8, 200)
    covariances = [POPULATION + compute_covariance("id", 0.5) + compute_covariance(unit, sd) for sd in sds]

    def integrate_sd(rows):
        log_evidences = [compute_log_evidence(covariance, rows) for covariance in covariances]
        return special.logsumexp(log_evidences + stats.halfnorm(scale=2).logpdf(sds))

    unit_index = index_units(result)
    expected = integrate_sd(unit_index >= 0) - np.array([integrate_sd(unit_index != i) for i in np.unique(unit_index)])
    reliable = result.pointwise["reliable"]
    assert reliable.mean() > 0.5
    # The errors take draws as independent, and a chain's are worth about half as much.
    assert (np.abs(result.pointwise["elpd"] - expected) < 4 * np.sqrt(2) * result.pointwise["mcse"])[reliable].all()


@pytest.mark.slow
def test_default_priors_with_correlated_site_effects_match_the_marginal_normal_density():
    """Given the population parameters, a site's rows are multivariate normal. Its score is their harmonic mean."""
    table = TRIAL.assign(year=2020 + VISIT, site=TRIAL["id"].factorize()[0] // 2)
    spec = {"response": "y", "family": "normal", "structure": ["mu ~ year + (1 + year | site) + (1 | id)"]}
    fit = bp.fit(spec, table, progress=False)

    def get_draws(name):
        return fit[name].reshape(-1, 1, 1)

    year = table["year"].to_numpy()[:6]
    intercept_sd = get_draws("sd(mu | site)")
    slope_sd = get_draws("sd(mu.year | site)")
    covariance = intercept_sd**2 + slope_sd**2 * np.outer(year, year) + get_draws("sigma") ** 2 * np.eye(6)
    covariance += get_draws("cor(mu, mu.year | site)") * intercept_sd * slope_sd * np.add.outer(year, year)
    covariance += get_draws("sd(mu | id)") ** 2 * np.kron(np.eye(2), np.ones((3, 3)))
    residuals = table["y"].to_numpy().reshape(16, 6) - get_draws("mu.Intercept") - get_draws("mu.year") * year
    distances = (residuals * np.linalg.solve(covariance, residuals.mT).mT).sum(axis=2)
    log_densities = -(distances + np.linalg.slogdet(2 * np.pi * covariance)[1][:, None]) / 2
    expected = np.log(len(log_densities)) - special.logsumexp(-log_densities, axis=0)
    scores = fit.loo("site", draws=len(log_densities)).pointwise
    assert (np.abs(scores["elpd"] - expected) < 4 * scores["mcse"]).all()
    assert scores["mcse"].max() < 0.2


def test_folds_do_not_depend_on_labels_or_row_order(executor, exact_refits):
    by_id = fit_trial("unique ids", shuffle=True)
    first = fit_trial("slash").kfold(2, "subject", scheduler=executor, progress=False)
    second = by_id.kfold(2, "id", scheduler=executor, progress=False)
    folds = [result.pointwise["fold"].to_numpy()[index_units(result)] for result in (first, second)]
    assert np.array_equal(*folds)
    assert first.elpd == pytest.approx(second.elpd, abs=4 * np.hypot(first.mcse, second.mcse))


@pytest.mark.parametrize("unit", ["subject", "site"])
def test_spellings_of_nested_groups_tie_in_a_comparison(unit):
    table = bp.compare({name: fit_trial(name) for name in ("unique ids", "slash")}, unit=unit)
    assert table["difference"].abs().max() < 4 * np.sqrt(2) * table["mcse"].max()
    assert table["se_difference"].max() < 0.3


def test_unit_that_groups_two_fits_differently_is_rejected():
    crossed = fit_spec(TRIAL, "y", "normal", ["mu ~ visit + (1 | subject)"], POPULATION_PRIORS | {"sd(*)": 1})
    with pytest.raises(DataError, match="into 4 of subject and 32 of site:subject"):
        bp.compare(crossed, fit_trial("slash"), unit="subject")


@pytest.mark.parametrize(
    ("terms", "unit", "unit_count"),
    [("site/visit", "visit", 3), ("id:site", "site", 8), ("site:subject", "site", 8), ("site:subject", "subject", 32)],
)
def test_only_a_repeated_inner_label_stands_for_its_grouping(terms, unit, unit_count):
    fit = fit_spec(TRIAL, "y", "normal", [f"mu ~ visit + (1 | {terms})"], POPULATION_PRIORS | {"sd(*)": 1})
    assert len(fit.loo(unit, method="psis").pointwise) == unit_count


def test_derived_column_ties_with_formula():
    priors = {"mu.*": "normal(0, 2)", "sigma": 2}
    spec = {"response": "y", "family": "normal", "structure": ["mu ~ squared"], "priors": priors}
    derived = bp.fit(spec | {"data": {"derive": {"squared": "visit^2"}}}, TRIAL, method="approximate")
    table = bp.compare(derived, fit_spec(TRIAL, "y", "normal", ["mu ~ I(visit^2)"], priors))
    expected = compute_exact_scores(4 + 4 * np.outer(VISIT**2, VISIT**2) + 4 * np.eye(96), np.arange(96)).sum()
    assert list(table["elpd"]) == pytest.approx([expected] * 2, abs=0.2)


def test_two_responses_score_a_patient_as_one_response_does():
    responses = {name: {"response": "y", "family": "normal"} for name in ("early", "late")}
    structure = [
        "early.mu = mu",
        "late.mu = mu",
        "early.sigma = 1",
        "late.sigma = 1",
        "mu ~ visit + (1 | site/subject)",
    ]
    priors = {"mu.Intercept": "normal(0, 3)", "mu.visit": "normal(0, 2)"} | MODELS["slash"][1]
    tables = {"early": TRIAL[VISIT < 2], "late": TRIAL[VISIT == 2]}
    fit = bp.fit({"responses": responses, "structure": structure, "priors": priors}, tables, method="approximate")
    for unit in ("subject", "site"):
        result = replace_with_exact_draws(fit).loo(unit, draws=400)
        assert_matches_exact_scores(result, compute_exact_scores(POPULATION + NESTED, index_units(result)))


# Start-stop rows


def simulate_follow_ups():
    rng = np.random.default_rng(1)
    time = rng.exponential(2, 60)
    patients = pd.DataFrame({"id": np.arange(60), "stop": np.minimum(time, 4), "event": (time < 4).astype(int)})
    intervals = patients.merge(pd.DataFrame({"start": [0.0, 1, 2, 3]}), how="cross").query("start < stop")
    intervals = intervals.assign(event=intervals["event"] * (intervals["stop"] <= intervals["start"] + 1))
    return patients, intervals.assign(stop=np.minimum(intervals["stop"], intervals["start"] + 1)).reset_index(drop=True)


PATIENTS, INTERVALS = simulate_follow_ups()


def fit_survival(table, structure=(), priors=None):
    response = {"value": "stop", "event": "event"} | ({"entry": "start"} if "start" in table else {})
    return fit_spec(table, response, "exponential", list(structure), priors or {"rate": "gamma(2, 2)"})


def test_start_stop_rows_are_left_out_together():
    shape = 2 + PATIENTS["event"].sum() - PATIENTS["event"]
    rate = 2 + PATIENTS["stop"].sum() - PATIENTS["stop"]
    predictive = stats.lomax(shape, scale=rate)
    expected = np.where(PATIENTS["event"], predictive.logpdf(PATIENTS["stop"]), predictive.logsf(PATIENTS["stop"]))
    result = fit_survival(INTERVALS).loo()
    assert result.pointwise["elpd"].to_numpy() == pytest.approx(expected, abs=0.02)
    assert "start-stop rows" in repr(result)


def test_start_stop_rows_share_their_folds_and_scores_with_single_rows(executor):
    results = [fit_survival(table).kfold(3, scheduler=executor, progress=False) for table in (PATIENTS, INTERVALS)]
    assert results[0].pointwise["fold"].equals(results[1].pointwise["fold"])
    assert results[0].pointwise["elpd"].to_numpy() == pytest.approx(results[1].pointwise["elpd"], abs=0.03)


@pytest.mark.parametrize("reverse", [False, True])
def test_shuffled_start_stop_rows_with_frailty_tie_with_single_rows(reverse):
    structure = ["log(rate) ~ 1 + (1 | id)"]
    priors = {"rate.Intercept": "normal(0, 2)", "sd(*)": 0.3}
    tables = [PATIENTS, INTERVALS.sample(frac=1, random_state=0).reset_index(drop=True)]
    table = bp.compare(*(fit_survival(table, structure, priors) for table in tables[:: -1 if reverse else 1]))
    assert table["difference"].abs().max() < 0.3
    assert table["se_difference"].max() < 0.1


def test_shuffled_start_stop_rows_are_joined_by_an_unused_id_column_after_loading(tmp_path):
    shuffled = fit_survival(INTERVALS.sample(frac=1, random_state=0).reset_index(drop=True))
    result = bp.load(shuffled.save(tmp_path / "fit.nc")).loo()
    expected = fit_survival(PATIENTS).loo().pointwise["elpd"]
    assert np.sort(result.pointwise["elpd"]) == pytest.approx(np.sort(expected), abs=0.03)


def test_entry_times_that_coincide_with_other_patients_exits_are_not_merged():
    rng = np.random.default_rng(2)
    start = rng.integers(0, 6, 200)
    table = pd.DataFrame({"start": start, "stop": start + rng.integers(1, 4, 200), "event": rng.integers(0, 2, 200)})
    assert len(fit_survival(table).loo().pointwise) == 200


# Delayed entry


def simulate_entered_sites():
    rng = np.random.default_rng(3)
    log_rate = -1 + 0.8 * rng.normal(size=(3000, 1, 1)) + 0.6 * rng.normal(size=(3000, 2, 1))
    time = rng.exponential(size=(3000, 2, 2)) / np.exp(log_rate)
    start = rng.uniform(0.5, 2, time.shape)
    entered = np.flatnonzero((time > start).all(axis=(1, 2)))[:6]
    columns = {"site": np.arange(24) // 4, "pair": np.arange(24) // 2, "event": 1}
    return pd.DataFrame(columns | {"start": start[entered].ravel(), "stop": time[entered].ravel()})


ENTERED = simulate_entered_sites()


def integrate_entered_sites(rows, selection_unit):
    """The log density of `rows`, given that all rows have entered, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    weights = weights / weights.sum()
    intercept = np.linspace(-3.5, 1.5, 51)
    rate = np.exp(intercept[:, None, None] + 0.8 * nodes[:, None] + 0.6 * nodes)
    log_density = stats.norm(-1, 0.5).logpdf(intercept)
    for _, site in ENTERED.assign(event=rows, stop=ENTERED["stop"].where(rows, ENTERED["start"])).groupby("site"):
        pairs = site.groupby("pair").sum()
        joint = np.prod([rate**pair.event * np.exp(-rate * pair.stop) @ weights for pair in pairs.itertuples()], axis=0)
        entry = np.prod([np.exp(-rate * pair.start) @ weights for pair in pairs.itertuples()], axis=0)
        if selection_unit == "site":
            log_density += np.log(joint @ weights / (entry @ weights))
        else:
            log_density += np.log(np.divide(joint, entry, out=np.zeros_like(joint), where=entry > 0) @ weights)
    return special.logsumexp(log_density)


@pytest.mark.slow
@pytest.mark.parametrize("selection_unit", ["site", "pair"])
def test_delayed_entry_uses_the_effects_distribution_among_those_who_entered(executor, selection_unit):
    response = {"value": "stop", "event": "event", "entry": "start", "selection_unit": selection_unit}
    spec = {"response": response, "family": "exponential", "structure": ["log(rate) ~ 1 + (1 | site) + (1 | pair)"]}
    priors = {"rate.Intercept": "normal(-1, 0.5)", "sd(rate | site)": 0.8, "sd(rate | pair)": 0.6}
    fit = bp.fit(spec | {"priors": priors}, ENTERED, progress=False)
    results = [fit.loo(unit) for unit in ("row", "pair", "site")]
    for result in [*results, fit.kfold(2, "site", scheduler=executor, progress=False)]:
        scores = result.pointwise
        units = np.arange(24) if result.unit == "row" else ENTERED[result.unit].to_numpy()
        folds = scores["fold"].to_numpy() if "fold" in scores else np.arange(len(scores))
        expected = [
            integrate_entered_sites((folds[units] != fold) | (units == unit), selection_unit)
            - integrate_entered_sites(folds[units] != fold, selection_unit)
            for unit, fold in enumerate(folds)
        ]
        assert (np.abs(scores["elpd"] - expected) < 4 * np.sqrt(2) * scores["mcse"]).all()
        assert scores["mcse"].max() < 0.2


# Aggregated rows


def fit_proportion(table, response, family):
    return fit_spec(
        table, response, family, ["logit(p) ~ 1 + (1 | site)"], {"p.Intercept": "normal(0, 1)", "sd(*)": 0.5}
    )


def test_weights_score_a_group_as_repeated_rows_do_and_are_not_compared_by_row():
    counts = TRIAL.groupby(["site", "high"]).size().reset_index(name="count")
    weighted = fit_proportion(counts, {"value": "high", "weights": "count"}, "bernoulli")
    repeated = fit_proportion(TRIAL, "high", "bernoulli")
    assert weighted.loo("site").pointwise["elpd"].to_numpy() == pytest.approx(
        repeated.loo("site").pointwise["elpd"], abs=0.2
    )
    with pytest.raises(DataError, match="same total weight"):
        bp.compare(weighted, repeated)


def test_rows_of_weight_zero_are_comparable_with_absent_rows():
    priors = {"mu.Intercept": "normal(0, 3)", "sigma": 2}
    weighted = fit_spec(
        TRIAL.assign(weight=1 * (VISIT > 0)), {"value": "y", "weights": "weight"}, "normal", ["mu ~ 1"], priors
    )
    table = bp.compare(weighted, fit_spec(TRIAL[VISIT > 0], "y", "normal", ["mu ~ 1"], priors))
    assert table["difference"].abs().max() < 0.1


def test_binomial_rows_are_not_compared_with_bernoulli_rows_or_other_trials():
    counts = TRIAL.groupby("site")["high"].agg(high="sum", count="size").reset_index()
    binomial = fit_proportion(counts, {"value": "high", "trials": "count"}, "binomial")
    with pytest.raises(DataError, match="binomial coefficient"):
        bp.compare(binomial, fit_proportion(TRIAL, "high", "bernoulli"), unit="site")
    with pytest.raises(DataError, match="trials differ"):
        bp.compare(binomial, fit_proportion(counts, {"value": "high", "trials": "2 * count"}, "binomial"))

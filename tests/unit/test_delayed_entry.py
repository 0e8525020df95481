"""Delayed entry with group effects, against SciPy's quadrature of the marginal probability of entry."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.conformance.calibration import simulate
from bayesplug.conformance.density_of_core import check_terms
from bayesplug.errors import DataError, SpecError
from bayesplug.graph.gradient import gradient
from bayesplug.graph.node import ZERO, total
from bayesplug.model.build import build
from bayesplug.model.readout import leaves_from
from bayesplug.model.refinement import compute_selection_error
from bayesplug.model.selection import draw_selected_effects
from bayesplug.model.simulation import with_outcomes

RESPONSE = {"value": "time", "event": "event", "entry": "entry"}
FRAILTY = ["log(rate) ~ 1 + (1 | g)"]
POINT = {"rate.Intercept": -1.2, "sd(rate | g)": 0.7}


def simulate_clusters(group_count, size, seed=1, sd=0.7):
    """Clusters whose members all survived to their entry, with an exponential hazard and a lognormal frailty."""
    rng = np.random.default_rng(seed)
    shape = 400 * group_count, size
    entry = rng.uniform(0.2, 3, shape)
    time = rng.exponential(size=shape) / np.exp(-1.2 + sd * rng.normal(size=(shape[0], 1)))
    kept = np.flatnonzero((time > entry).all(axis=1))[:group_count]
    entry = entry[kept].ravel()
    time = time[kept].ravel()
    limit = entry + rng.uniform(2, 6, len(entry))
    columns = {"g": np.repeat(np.arange(group_count), size), "id": np.arange(len(entry)), "entry": entry}
    return pd.DataFrame(columns | {"time": np.minimum(time, limit), "event": (time < limit).astype(int)})


def split_rows(table, cut):
    """Start-stop rows, in random order, of the follow-ups that span `cut`."""
    table = table.assign(cut=cut)
    spans = (table.entry < table.cut) & (table.cut < table.time)
    before = table[spans].assign(time=table.cut, event=0)
    after = table[spans].assign(entry=table.cut)
    return pd.concat([before, after, table[~spans]]).sample(frac=1, random_state=0).reset_index(drop=True)


def build_model(table, structure=FRAILTY, family="exponential", priors=None, **keys):
    spec = {"response": RESPONSE | keys, "family": family, "structure": structure, "priors": priors or {}}
    return model_of(spec, table)


def get_values(model, point, effects=None):
    draws = {name: np.full((1, 1), value, float) for name, value in point.items()}
    for factor in model.factors:
        for position, effect in enumerate(factor.effects):
            draws[effect.name] = 0.5 * np.sin(np.arange(len(factor.labels)) + position)[None, None]
    return leaves_from(model, draws | (effects or {}))


def compute_log_likelihood(model, point):
    values = get_values(model, point)
    node = sum((total(term.value) for block in model.blocks for term in block.quick_terms), ZERO)
    return model.space.evaluator([node], list(values))(values)[0].item()


def compute_log_normalisers(model, point):
    """log E[P(entry)] of each group, after checking the terms against the stated density and their gradient."""
    values = get_values(model, point)
    assert all(check.passed for check in check_terms(model, values))
    nodes = [term.value for term in model.selection.terms]
    outputs = [sum(map(total, nodes), ZERO), *gradient(nodes, model.leaves, model.space.sizes)]
    evaluator = model.space.evaluator(outputs, model.leaves)
    for leaf, slope in zip(model.leaves, evaluator(values)[1:], strict=True):
        up, down = (evaluator(values | {leaf: values[leaf] + step})[0].item() for step in (1e-6, -1e-6))
        assert slope.sum() == pytest.approx((up - down) / 2e-6, rel=1e-4, abs=1e-5)
    return -model.space.evaluator([nodes[-1]], list(values))(values)[0][0]


def integrate_normal(function, sd):
    return np.log(integrate.quad_vec(lambda u: function(u) * stats.norm.pdf(u, scale=sd), -10 * sd, 10 * sd)[0])


@pytest.mark.parametrize("size", [1, 2, 5])
def test_likelihood_is_divided_by_marginal_probability_of_entry(size):
    table = simulate_clusters(12, size)
    table.loc[0, "entry"] = 0
    model = build_model(table)
    rate = np.exp(-1.2 + 0.5 * np.sin(table.g))
    exposure = table.groupby("g").entry.sum().to_numpy()
    normalisers = integrate_normal(lambda u: np.exp(-np.exp(-1.2 + u) * exposure), 0.7)
    expected = (table.event * np.log(rate) - rate * table.time).sum() - normalisers.sum()
    assert compute_log_normalisers(model, POINT) == pytest.approx(normalisers, abs=1e-6)
    assert compute_log_likelihood(model, POINT) == pytest.approx(expected, abs=1e-5)


def test_family_without_hazard_and_effects_on_two_correlated_parameters():
    table = simulate_clusters(4, 2)
    model = build_model(table, ["mu ~ 1 + (1 |p| g)", "log(sigma) ~ 1 + (1 |p| g)"], "lognormal")
    point = {"mu.Intercept": 1, "sigma.Intercept": 0, "sd(mu | g)": 0.5, "sd(sigma | g)": 0.2}
    point["cor(mu, sigma | g)"] = -0.6
    grid = np.stack(np.meshgrid(np.linspace(-4, 4, 201), np.linspace(-1.6, 1.6, 201)), axis=-1).reshape(-1, 2)
    weights = special.softmax(stats.multivariate_normal(cov=[[0.25, -0.06], [-0.06, 0.04]]).logpdf(grid))
    survival = stats.lognorm.sf(table.entry.to_numpy()[:, None], np.exp(grid[:, 1]), scale=np.exp(1 + grid[:, 0]))
    expected = np.log(survival.reshape(4, 2, -1).prod(axis=1) @ weights)
    assert compute_log_normalisers(model, point) == pytest.approx(expected, abs=1e-4)


def test_each_arm_has_its_own_sd():
    table = simulate_clusters(6, 2).assign(arm=lambda x: np.where(x.g < 3, "A", "B"))
    model = build_model(table, ["log(rate) ~ 1 + (1 | gr(g, by=arm))"])
    point = {"rate.Intercept": -1.2, "sd(rate | g)[A]": 0.3, "sd(rate | g)[B]": 0.9}
    exposure = table.groupby("g").entry.sum().to_numpy()
    expected = integrate_normal(lambda z: np.exp(-np.exp(-1.2 + np.repeat([0.3, 0.9], 3) * z) * exposure), 1)
    assert compute_log_normalisers(model, point) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("link", ["effect(m.mu.t | g)", "m.mu"])
def test_joint_model_integrates_the_marker_effects_that_reach_the_hazard(link):
    survival = simulate_clusters(5, 1)
    survival.loc[0, "entry"] = 0
    marker = pd.DataFrame({"g": np.repeat(np.arange(5), 3), "t": np.tile([0, 0.1, 0.2], 5), "y": np.sin(np.arange(15))})
    spec = {
        "responses": {
            "m": {"response": "y", "family": "normal"},
            "s": {"response": RESPONSE | {"clock": "t"}, "family": "exponential"},
        },
        "structure": ["m.mu ~ t + (1 + t | g)", f"s.rate = 0.3 * exp(a * {link})"],
        "priors": {"a": "normal(0, 1)", "m.sigma": 1, "m.mu.Intercept": 0, "m.mu.t": 0},
    }
    model = model_of(spec, {"m": marker, "s": survival})
    point = {"a": 0.8, "sd(m.mu | g)": 0.6, "sd(m.mu.t | g)": 0.3, "cor(m.mu, m.mu.t | g)": 0.5}
    grid = np.stack(np.meshgrid(np.linspace(-5, 5, 200), np.linspace(-2.5, 2.5, 200)), axis=-1).reshape(-1, 2)
    weights = special.softmax(stats.multivariate_normal(cov=[[0.36, 0.09], [0.09, 0.09]]).logpdf(grid))
    level, slope = 0.8 * grid.T
    entry = survival.entry.to_numpy()[:, None]
    cumulative = np.exp(level) * np.expm1(slope * entry) / slope if link == "m.mu" else np.exp(slope) * entry
    assert len(model.selection.nested[0].leaves) == (2 if link == "m.mu" else 1)
    expected = np.log(np.exp(-0.3 * cumulative) @ weights)
    assert compute_log_normalisers(model, point) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("formula", ["id", "id + log(t)"])
def test_proportional_hazard_is_summed_over_rows_before_quadrature(formula):
    model = build_model(simulate_clusters(6, 3), [f"log(rate) ~ {formula} + (1 | g)"], "weibull_ph", clock="t")
    assert model.selection.cost == 6 * model.selection.order
    point = POINT | {"rate.id": 0.02, "rate.log(t)": 0.3, "shape": 1.2}
    table = simulate_clusters(6, 3)
    power = 1.5 if "log" in formula else 1.2
    exposure = (np.exp(0.02 * table.id - 1.2) * 1.2 / power * table.entry**power).groupby(table.g).sum().to_numpy()
    expected = integrate_normal(lambda u: np.exp(-np.exp(u) * exposure), 0.7)
    assert compute_log_normalisers(model, point) == pytest.approx(expected, abs=1e-5)


def test_competing_risks_share_one_probability_of_entry():
    table = simulate_clusters(5, 2)
    part = {"response": RESPONSE, "family": "exponential"}
    spec = {
        "responses": {"a": part, "b": part},
        "structure": ["log(a.rate) ~ 1 + (1 | g)", "b.rate = 0.1 * exp(2 * effect(a.rate | g))"],
        "matching": {"repeated": "keep"},
    }
    model = model_of(spec, {"a": table, "b": table})
    exposure = table.groupby("g").entry.sum().to_numpy()
    expected = integrate_normal(lambda u: np.exp(-(np.exp(u - 1.2) + 0.1 * np.exp(2 * u)) * exposure), 0.5)
    found = compute_log_normalisers(model, {"a.rate.Intercept": -1.2, "sd(a.rate | g)": 0.5})
    assert found == pytest.approx(expected, abs=1e-5)


def test_weights_equal_repeated_rows():
    table = simulate_clusters(8, 2).assign(w=np.tile([1, 2, 0, 3], 4))
    repeated = table.loc[table.index.repeat(table.w)].reset_index(drop=True)
    expected = compute_log_likelihood(build_model(repeated), POINT)
    assert compute_log_likelihood(build_model(table, weights="w"), POINT) == pytest.approx(expected)


@pytest.mark.parametrize("dropped", [[], ["id"]])
@pytest.mark.parametrize("is_late", [True, False])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("cut", ["(entry + time) / 2", "2"])
def test_splitting_rows_leaves_likelihood_unchanged(cut, size, is_late, dropped):
    table = simulate_clusters(20, size).assign(entry=lambda x: x.entry * is_late).drop(columns=dropped)
    split = build_model(split_rows(table, table.eval(cut)))
    assert (split.selection is not None) == is_late
    assert compute_log_likelihood(split, POINT) == pytest.approx(compute_log_likelihood(build_model(table), POINT))


def test_split_rows_are_recognised_among_a_few_coincidences_between_groups():
    table = simulate_clusters(300, 2).drop(columns="id").round(4)
    split = split_rows(table, ((table.entry + table.time) / 2).round(4)).drop(columns="cut")
    assert table.entry.isin(split.time[split.event == 0]).any()
    assert compute_log_likelihood(build_model(split), POINT) == pytest.approx(
        compute_log_likelihood(build_model(table), POINT)
    )


def test_chance_coincidences_of_rounded_times_are_delayed_entry():
    table = simulate_clusters(300, 3)
    table = table.assign(entry=np.floor(2 * table.entry + 1) / 2, time=np.floor(2 * table.time + 2) / 2)
    table.loc[::4, "event"] = 0
    exits = table[table.event == 0]
    assert len(table.merge(exits, left_on=["g", "entry"], right_on=["g", "time"])) > 10
    assert build_model(table.drop(columns="id")).selection.entries[""].counts.all()


def test_entry_at_a_twins_event_is_delayed_entry():
    table = simulate_clusters(20, 2)
    table.loc[[0, 1], ["entry", "time", "event"]] = [[1, 2, 1], [2, 4, 1]]
    assert build_model(table.drop(columns="id")).selection.entries[""].counts.all()


def test_subject_tells_a_twin_from_a_split_row():
    table = simulate_clusters(20, 2)
    table.loc[[0, 1], ["entry", "time", "event"]] = [[1, 2, 0], [2, 4, 1]]
    for subject in ("id", "row", None):
        assert build_model(table, subject=subject).selection.entries[""].counts.all()
    table.loc[1, "id"] = 0
    assert np.flatnonzero(build_model(table, subject="id").selection.entries[""].counts == 0).tolist() == [1]
    with pytest.raises(DataError, match="no column ids"):
        build_model(table, subject="ids")


def test_split_rows_among_rounded_entries_need_a_subject():
    table = simulate_clusters(60, 2)
    table = table.assign(entry=np.ceil(table.entry), time=np.ceil(table.time) + 1)
    with pytest.raises(DataError, match="subject: id"):
        build_model(split_rows(table, 3).drop(columns="id"))
    expected = compute_log_likelihood(build_model(table, subject="row"), POINT)
    for subject in ("id", None):
        assert compute_log_likelihood(build_model(split_rows(table, 3), subject=subject), POINT) == pytest.approx(
            expected
        )


def test_ids_that_may_number_split_rows_need_a_subject():
    table = split_rows(simulate_clusters(20, 2), np.pi).drop(columns="cut")
    with pytest.raises(DataError, match="subject: id"):
        build_model(table.assign(id=table.index))


@pytest.mark.parametrize("size", [1, 3])
def test_recurrent_events_select_no_one(size):
    first = simulate_clusters(10, size).assign(event=1)
    table = pd.concat([first, first.assign(entry=first.time, time=first.time + 1, event=0)], ignore_index=True)
    assert build_model(table.drop(columns="id")).selection is None
    model = build_model(table)
    assert model.selection is None
    assert "recurrent" in model.remarks[-1]
    found = compute_log_normalisers(build_model(table, selection_unit="g"), POINT)
    assert found == pytest.approx(compute_log_normalisers(build_model(first), POINT))


@pytest.mark.parametrize("clock", [None, "t"])
def test_truncation_of_event_times_is_selection(clock):
    table = simulate_clusters(6, 2).assign(top=np.tile([12, np.nan], 6))
    table.loc[2, "entry"] = 0
    structure = ["log(r) ~ 1 + (1 | g)", "rate = r * exp(1e-9 * t)" if clock else "rate = r"]
    model = build_model(table, structure, entry=None, truncate={"lower": "entry", "upper": "top"}, clock=clock)

    def compute_probability(u):
        rate = np.exp(u - 1.2)
        return (
            (np.exp(-rate * table.entry) - np.exp(-rate * table.top.fillna(np.inf))).groupby(table.g).prod().to_numpy()
        )

    found = compute_log_normalisers(model, {"r.Intercept": -1.2, "sd(r | g)": 0.7})
    assert found == pytest.approx(integrate_normal(compute_probability, 0.7), abs=1e-5)


def test_truncation_of_measurements_is_conditional_on_effects():
    spec = {"response": {"value": "time", "truncate": {"lower": 0.2}}, "family": "normal"}
    assert model_of(spec | {"structure": ["mu ~ (1 | g)"]}, simulate_clusters(6, 3)).selection is None


NESTED = ["log(rate) ~ 1 + (1 | g) + (1 | id)"]
NESTED_POINT = POINT | {"sd(rate | id)": 0.4}


def test_nested_groups_need_a_selection_unit():
    with pytest.raises(SpecError, match=r"effects of g and id.*selection_unit: id"):
        build_model(simulate_clusters(4, 2), NESTED)
    with pytest.raises(SpecError, match="site is not a grouping"):
        build_model(simulate_clusters(4, 2), NESTED, selection_unit="site")


def test_large_groups_need_a_selection_unit():
    table = simulate_clusters(60, 1).assign(g=lambda x: x.g // 30, entry=lambda x: x.entry / 10)
    with pytest.raises(SpecError, match=r"30 subjects.*selection_unit: row.*selection_unit: g"):
        build_model(table)
    exposure = table.groupby("g").entry.sum().to_numpy()
    expected = integrate_normal(lambda u: np.exp(-np.exp(-1.2 + u) * exposure), 0.7)
    assert compute_log_normalisers(build_model(table, selection_unit="g"), POINT) == pytest.approx(expected, abs=1e-5)


def test_finer_unit_is_conditional_on_coarser_effects():
    table = simulate_clusters(4, 2)
    exposure = (table.entry * np.exp(-1.2 + 0.5 * np.sin(table.g))).to_numpy()
    found = compute_log_normalisers(build_model(table, NESTED, selection_unit="id"), NESTED_POINT)
    assert found == pytest.approx(integrate_normal(lambda u: np.exp(-exposure * np.exp(u)), 0.4), abs=1e-6)


def test_coarser_unit_integrates_finer_effects_too():
    table = simulate_clusters(4, 2)
    exposure = table.entry.to_numpy().reshape(4, 2, 1) * np.exp(-1.2 + np.linspace(-3, 3, 101))
    weights = special.softmax(stats.norm.logpdf(np.linspace(-3, 3, 101), scale=0.4))
    expected = integrate_normal(lambda u: (np.exp(-exposure * np.exp(u)) @ weights).prod(axis=1), 0.7)
    found = compute_log_normalisers(build_model(table, NESTED, selection_unit="g"), NESTED_POINT)
    assert found == pytest.approx(expected, abs=1e-4)


def test_crossed_groups_are_refused_by_name():
    table = simulate_clusters(6, 2).assign(rater=np.tile([0, 1, 2], 4))
    structure = ["log(rate) ~ 1 + (1 | g) + (1 | rater)"]
    with pytest.raises(SpecError, match="rater is not nested with g"):
        build_model(table, structure, selection_unit="g")
    assert build_model(table, structure, selection_unit="row").selection is None


def test_format_1_fit_and_row_unit_keep_conditional_likelihood():
    table = simulate_clusters(6, 2)
    model = build_model(table)
    rate = np.exp(-1.2 + 0.5 * np.sin(table.g))
    expected = (table.event * np.log(rate) - rate * (table.time - table.entry)).sum()
    old = build(model.resolved, {"": model.blocks[0].rows}, {"selection": "conditional"})
    assert compute_log_likelihood(old, POINT) == pytest.approx(expected)
    assert compute_log_likelihood(build_model(table, selection_unit="row"), POINT) == pytest.approx(expected)


def test_held_out_rows_have_still_entered():
    model = build_model(simulate_clusters(6, 2))
    held = with_outcomes(model, [replace(model.blocks[0].outcome, weights=np.tile([1.0, 0], 6))])
    assert compute_log_normalisers(held, POINT) == pytest.approx(compute_log_normalisers(model, POINT))


def test_normaliser_is_bounded_where_quadrature_fails_and_error_is_reported():
    model = build_model(simulate_clusters(6, 2))
    far = {"rate.Intercept": 20, "sd(rate | g)": 0.7}
    assert compute_log_likelihood(model, far) < compute_log_likelihood(model, POINT)
    assert compute_selection_error(model, model.selection.order, get_values(model, far)).matters
    assert not compute_selection_error(model, model.selection.order, get_values(model, POINT)).matters


def test_simulated_effects_have_the_distribution_given_entry():
    table = pd.DataFrame({"g": np.arange(400), "entry": 300.0, "time": 301.0, "event": 1})
    model = build_model(table)
    values = get_values(model, POINT)
    population = {parameter.node: values[parameter.node] for parameter in model.sampled}
    (effects,) = draw_selected_effects(model, population, np.random.default_rng(1)).values()
    grid = np.linspace(-8, 2, 4001)
    cdf = special.softmax(stats.norm.logpdf(grid, scale=0.7) - 300 * np.exp(grid - 1.2)).cumsum()
    assert stats.kstest(effects[0], lambda x: np.interp(x, grid, cdf)).pvalue > 0.001


@pytest.mark.slow
def test_posterior_matches_quadrature_after_refinement_and_saving(tmp_path):
    table = simulate_clusters(150, 2, sd=2.5)
    priors = {"rate.Intercept": "normal(-1, 1)", "sd(*)": "lognormal(log(3), 0.2)"}
    spec = {"response": RESPONSE, "family": "exponential", "structure": FRAILTY, "priors": priors}
    fit = bp.fit(spec, table, progress=False)
    intercept, sd = np.meshgrid(np.linspace(-5, 3, 60), np.linspace(1, 6, 40))
    nodes = np.linspace(-8, 8, 201)
    weights = special.softmax(-(nodes**2) / 2)
    rate = np.exp(intercept[..., None] + sd[..., None] * nodes)
    log_density = stats.norm.logpdf(intercept, -1) + stats.lognorm.logpdf(sd, 0.2, scale=3)
    for pair in table.groupby("g").sum().itertuples():
        log_density += np.log((rate**pair.event * np.exp(-rate * pair.time)) @ weights)
        log_density -= np.log(np.exp(-rate * pair.entry) @ weights)
    assert fit.converged
    for name, grid in (("rate.Intercept", intercept), ("sd(rate | g)", sd)):
        assert fit[name].mean() == pytest.approx(
            (special.softmax(log_density) * grid).sum(), abs=0.15 * fit[name].std()
        )
    assert bp.load(fit.save(tmp_path / "fit.nc")).model.selection.order == fit.model.selection.order > 31


def test_calibration_simulates_the_marginal_model():
    table = pd.DataFrame({"g": np.arange(500), "entry": 4.0, "time": 5.0, "event": 1})
    real = build_model(table, priors={"rate.Intercept": "normal(-1, 1e-6)", "sd(*)": 1.5})
    model, _, _ = simulate(real, np.random.default_rng(1))
    grid = np.linspace(-9, 9, 401)
    weights = special.softmax(stats.norm.logpdf(grid, scale=1.5) - 4 * np.exp(grid - 1))
    waits = model.blocks[0].outcome.values - 4
    assert stats.kstest(waits, lambda t: 1 - np.exp(-np.outer(t, np.exp(grid - 1))) @ weights).pvalue > 0.001

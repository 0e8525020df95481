"""A fit's names, summaries, display and file, on a model with awkward names and made-up draws."""

import json
import math
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.backend import STATISTICS
from bayesplug.data.rows import Rows
from bayesplug.errors import SpecError, StorageError
from bayesplug.model.readout import leaves_from, read_out
from bayesplug.results.arrays import escape, unescape
from bayesplug.results.assembly import assemble, fingerprint_of
from bayesplug.results.codec import decode, encode
from bayesplug.results.export import export
from bayesplug.sampling.plan import Plan
from bayesplug.sampling.session import Posterior
from bayesplug.sampling.soundness import Soundness

IDS = ["588", "3657015667902160897", "a/b", "größe [1]"]
SPEC = {
    "data": {
        "values": {
            "y": [1.0, 2.5, 0.5, 3.0, 1.5, 2.0, 0.1, 2.2, 1.1, 0.7, "low", 1.9, None],
            "x": [1, 4, 2, 8, 5, 7, 3, 9, 6, 2, 5, 4, 1],
            "dose": [*["0", "10 mg/kg", "<b>50%"] * 4, "0"],
            "id": [*IDS * 3, "588"],
        },
        "recode": {"y": {"low": 0.2, 99: None, "98": math.inf, 2.5: 2.4}},
        "missing": "drop",
    },
    "response": "y",
    "family": "normal",
    "structure": ["mu ~ dose + scale(x) + poly(log(x), 2) + (1 | id)", "log(ks) ~ 1 + (1 | id)", "sigma = ks * draw"],
    "priors": {"draw": "normal(1 / 3, 2, lower=0)"},
    "derived": {"chain": "2 * draw", "fitted": "mu", "never": "ifelse(draw > 0.1, 1 / (draw - draw), 1)"},
    "sampler": {"chains": 4},
}


def made_up(spec, problems=()):
    model, rng = model_of(spec), np.random.default_rng(0)
    values = {leaf: rng.uniform(size=(2000, model.space.sizes.get(leaf.level, 1))) for leaf in model.leaves}
    draws = read_out(model, model.quantities, values, 4, rng)
    statistics = {name: np.zeros((4, 500), kind) for name, kind in STATISTICS.items()}
    statistics["diverging"][2, 7] = bool(problems)
    soundness = Soundness(len(problems), 1.0, 1.0, 1000.0, problems)
    plans = (Plan(400, 500, 0.9, 10, 0.3, True),)
    posterior = Posterior(draws, statistics, soundness, {"draw": np.arange(4.0)}, plans, ())
    return assemble(model, posterior, "gone", {"gone": "1.0"})


@pytest.fixture(scope="module")
def fit():
    return made_up(SPEC)


@pytest.fixture(scope="module")
def unsound():
    return made_up(SPEC, ("1 of 2,000 transitions diverged.",))


@pytest.fixture
def saved(fit, tmp_path):
    return fit.save(tmp_path / "a fit.nc")


def test_each_group_has_its_value_under_its_own_id(fit):
    assert sorted(fit.labels("ks")) == sorted(IDS)
    for label in IDS:
        expected = np.exp(fit["ks.Intercept"] + fit[f"effect(ks|id)[{label}]"])
        np.testing.assert_allclose(fit[f"ks[{label}]"], expected)
        np.testing.assert_allclose(fit.draws.posterior["ks"].sel(id=label), expected)


def test_an_unknown_name_gets_a_suggestion(fit):
    with pytest.raises(SpecError, match=r"Did you mean ks\.Intercept"):
        fit["ks.Intercpt"]
    with pytest.raises(SpecError, match=r"ks has no value for 589.*588"):
        fit.summary("ks[589]")


def test_the_summary_equals_arviz_and_scipy(fit):
    import arviz_stats

    draws, row = fit["draw"], fit.summary(prob=0.8).loc["draw"]
    described = stats.describe(draws, axis=None)
    expected = [described.mean, described.variance**0.5, *stats.scoreatpercentile(draws, [50, 10, 90])]
    expected += [arviz_stats.mcse(draws), arviz_stats.ess(draws, method="bulk")]
    expected += [arviz_stats.ess(draws, method="tail", prob=(0.05, 0.95)), arviz_stats.rhat(draws)]
    np.testing.assert_allclose(row, expected, rtol=1e-6)


def test_a_summary_takes_terms_wildcards_and_groups(fit):
    assert set(fit.summary("mu.dose").index) == {"mu.dose[10 mg/kg]", "mu.dose[<b>50%]"}
    assert set(fit.summary("sd(*)").index) == {"sd(mu | id)", "sd(ks | id)"}
    assert set(fit.summary(["ks", "draw"]).index) == {"draw", *(f"ks[{label}]" for label in IDS)}
    assert "ks[588]" not in fit.summary().index
    with pytest.raises(SpecError, match="between 0 and 1"):
        fit.summary(prob=95)


def test_json_has_null_for_what_is_not_finite(fit):
    never = json.loads(json.dumps(fit.as_dict(), allow_nan=False))["parameters"]["never"]
    assert (never["mean"], never["median"], never["lower"]) == (None, None, 1)


def test_an_unsound_fit_says_so_wherever_it_is_shown(fit, unsound, tmp_path):
    loaded = bp.load(unsound.save(tmp_path / "fit.nc"))
    for shown, marked in ((fit, False), (unsound, True), (loaded, True)):
        summary = shown.summary()
        views = [repr(shown)[:20], shown._repr_html_(), repr(summary[["mean"]]), summary._repr_html_()]
        assert all(("NOT CONVERGED" in view) == marked for view in [*views, shown.draws.posterior.attrs["verdict"]])
        assert ("converged" in summary.to_csv()) == marked
        assert (shown.converged, shown.as_dict()["converged"], shown.divergences) == (not marked, not marked, marked)


def test_a_label_is_text_in_html(fit):
    assert "mu.dose[&lt;b&gt;50%]" in fit._repr_html_()
    assert "<b>" not in fit._repr_html_() + fit.description._repr_html_()


def test_a_name_is_text_in_a_spreadsheet(tmp_path):
    table = pd.DataFrame({"name": ["=1+1"], "mean": [-1.5]})
    export(table, tmp_path / "a.xlsx")
    export(table, tmp_path / "a.csv")
    cell = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    assert (tmp_path / "a.csv").read_text() == "name,mean\n'=1+1,-1.5\n"


@settings(derandomize=True, max_examples=200, database=None)
@given(st.text("a%/. 2Fö\n", min_size=1) | st.just("draw"))
def test_an_escaped_name_is_legal_and_reversible(name):
    escaped = escape(name, {"draw", "a"})
    assert unescape(escaped) == name
    assert "/" not in escaped and escaped not in {"draw", "a", ".", ".."} and escaped == escaped.strip()


def test_values_that_json_lacks_come_back_exactly():
    value = {1: (math.inf, -0.0), "1": {"$float": "nan"}, None: [True, 2**70], 0.5: np.array([[1.5, -np.inf]])}
    assert repr(decode(json.loads(json.dumps(encode(value), allow_nan=False)))) == repr(value)


def test_a_saved_fit_comes_back_whole(fit, saved):
    loaded = bp.load(saved)
    assert loaded.names == fit.names and {"draw", "chain", "mu.dose[10 mg/kg]"} <= set(loaded.names)
    for name in fit.names:
        np.testing.assert_array_equal(loaded[name], fit[name], strict=True)
    assert repr(loaded) == repr(fit) and loaded.description == fit.description
    assert repr(loaded.resolved.spec.data.recode) == repr(SPEC["data"]["recode"])
    assert loaded.resolved.model_dump() == fit.model.resolved.model_dump()
    assert loaded.resolved.spec.sampler.model_fields_set == {"chains"}
    assert encode(loaded.record.learned) == encode(fit.model.learned)
    pd.testing.assert_frame_equal(loaded.tables[""].frame, fit.tables[""].frame)
    assert list(loaded.tables[""].dropped.values()) == [1]
    assert "0.3333333333333333" in loaded.priors.loc["draw", "exact"]
    assert loaded.starts["draw"].tolist() == [0, 1, 2, 3] and loaded.runs.warmup.tolist() == [400]
    assert loaded.versions["gone"] == "1.0"
    assert fingerprint_of(loaded.model, "gone") == fit.fingerprint


def test_dates_and_sheets_are_saved(fit, tmp_path):
    frame = pd.DataFrame({"row": pd.to_datetime(["2020-02-29", None]), "a/b": pd.Categorical(["z", None], ["z", "a"])})
    rows = Rows(frame.set_axis([2, 2]), "trial.xlsx", {}, np.array(["one", "two"], object))
    loaded = bp.load(bp.Fit(fit.record, fit.groups, {"": rows}).save(tmp_path / "fit.nc")).tables[""]
    pd.testing.assert_frame_equal(loaded.frame, rows.frame)
    assert loaded.where([False, True]) == "row 2 of sheet two of trial.xlsx"


def test_the_rebuilt_model_gives_the_same_values(fit, saved):
    for again in (bp.load(saved), pickle.loads(pickle.dumps(fit))):
        model = again.model
        values = read_out(model, model.quantities, leaves_from(model, again), 4, np.random.default_rng(0))
        np.testing.assert_allclose(values["fitted"], fit["fitted"])


def test_arviz_opens_a_saved_fit_by_itself(fit, saved):
    import arviz

    tree = arviz.from_netcdf(saved)
    for group in ("posterior", "sample_stats", "observed_data"):
        assert tree[group].to_dataset().identical(fit.draws[group].to_dataset())
    assert tree.sample_stats["diverging"].dtype == bool
    np.testing.assert_array_equal(tree.posterior["mu.dose[10 mg%2Fkg]"], fit["mu.dose[10 mg/kg]"])
    assert tree.observed_data["y"].values[:2].tolist() == [1.0, 2.4]
    assert arviz.rhat(tree, var_names=["dra%77"])["dra%77"] == pytest.approx(fit.summary().r_hat["draw"])


def test_opening_a_fit_needs_no_model_plugin_or_sampler(saved):
    script = "import sys, bayesplug; repr(bayesplug.load(sys.argv[1])); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True, check=True).stdout
    assert not {"bayesplug.model", "bayesplug_families", "jax", "xarray", "arviz"} & set(loaded.split())


def test_a_newer_format_is_refused(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["bayesplug_format"] = 99
    with pytest.raises(StorageError, match=r"has format 99.*Upgrade"):
        bp.load(saved)


def test_a_damaged_file_is_refused(fit, saved):
    whole = saved.read_bytes()
    one_draw = fit["draw"][1, 5].tobytes()
    for damaged in (b"", whole[: len(whole) // 2], whole.replace(one_draw, bytes(8)), whole.replace(b"gone", b"stan")):
        saved.write_bytes(damaged)
        with pytest.raises(StorageError, match="damaged"):
            bp.load(saved)


def test_a_full_disk_leaves_the_earlier_file(fit, saved):
    resource = pytest.importorskip("resource")
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(StorageError, match="can't write"):
            fit.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_ctrl_c_while_saving_leaves_the_earlier_file(unsound, saved, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        unsound.save(saved)
    assert bp.load(saved).converged and list(saved.parent.iterdir()) == [saved]


def test_saving_again_keeps_a_private_file_private(fit, saved):
    saved.chmod(0o600)
    assert fit.save(saved).stat().st_mode & 0o777 == 0o600


def test_the_fingerprint_follows_whatever_decides_the_draws(fit):
    changes = [{"priors": {"draw": "half_normal(2)"}}, {"inits": {"draw": 1}}, {"sampler": {"chains": 4, "seed": 2}}]
    prints = [fingerprint_of(model_of(SPEC | change), "gone") for change in changes]
    table = pd.DataFrame(SPEC["data"]["values"])
    prints.append(fingerprint_of(model_of(SPEC, table), "gone"))
    table.loc[3, "x"] = 7
    prints += [fingerprint_of(model_of(SPEC, table), "gone"), fingerprint_of(fit.model, "stan")]
    assert len(set(prints)) == len(prints) and fit.fingerprint not in prints[:3]
    assert fingerprint_of(model_of(SPEC | {"sampler": {"chains": 4, "cores": 1}}), "gone") == fit.fingerprint


def test_control_characters_never_reach_a_terminal(fit):
    noisy = bp.Fit(replace(fit.record, remarks=["\x1b[2J"]), fit.groups, fit.tables)
    assert "\x1b" not in repr(noisy) and r"\x1b[2J" in repr(noisy)

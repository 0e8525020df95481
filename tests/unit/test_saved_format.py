"""Fits that release 0.1.0 saved in format 1 still open and predict. Never write these files again: add new ones.

They are short runs on the first patients of data/simulated_tumour_growth.csv and data/simulated_joint_*.csv. The
draws below were read from them with h5py. The fit with default priors is of 48 random rows.
"""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.model.build import build
from bayesplug.results.codec import decode
from bayesplug.results.migration import migrate_contents

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def grouped():
    return bp.load(TESTS / "fixtures/grouped_format_1.nc")


@pytest.fixture(scope="module")
def joint():
    return bp.load(TESTS / "fixtures/joint_format_1.nc")


def test_a_grouped_fit_opens_whole(grouped):
    assert (grouped["sigma"][1, 19], grouped["k.arm[B]"][1, 19]) == (0.1840747498334385, 0.5088257553250977)
    assert grouped["b0[2]"][1, 19] == 30.016528550314362
    assert grouped["baseline/cm"].shape == (2, 20, 8) and grouped.labels("b0") == list("12345678")
    assert grouped.rows == 67
    assert grouped.tables[""].frame.loc[1].to_dict() == {"sld": 77.49, "time": -19 / 365.25, "id": "1", "arm": "B"}
    assert grouped.priors.prior["b0.Intercept"] == "normal(4, 1)"
    assert (grouped.backend, grouped.seed, grouped.versions["bayesplug"]) == ("numpyro", 1, "0.1.0")
    assert grouped.runs[["warmup", "draws", "thin"]].values.tolist() == [[200, 20, 1]]
    assert set(grouped.draws.children) >= {"posterior", "sample_stats", "observed_data"}
    assert repr(grouped).startswith("NOT CONVERGED") and "k.arm[B] has bulk ESS 34, below 400." in grouped.problems


def test_a_grouped_fit_predicts_the_lognormals_mean(grouped):
    found = grouped.predict(pd.DataFrame({"id": [1], "arm": ["B"], "day": [730.5]}), summary=False)
    log_mean = 2 * (grouped["k.Intercept"] + grouped["k.arm[B]"]) + grouped["sigma"] ** 2 / 2
    assert found["value"].to_numpy() == pytest.approx((grouped["b0[1]"] * np.exp(log_mean)).ravel())


def test_a_joint_fit_opens_whole(joint):
    assert (joint["link_size"][1, 19], joint["shape"][1, 19]) == (-0.0009110362157154044, 0.9948001864515486)
    assert joint["kg[10]"][1, 19] == 0.737566302407628
    assert {name: len(rows) for name, rows in joint.tables.items()} == {"tumour": 87, "survival": 10}
    assert joint.tables["survival"].frame["event"].tolist() == [1, 1, 1, 0, 1, 1, 1, 0, 1, 0]
    assert joint.draws["observed_data"]["tumour.sld"].values[:2].tolist() == [22.15, 30.11]
    assert joint.resolved.spec.model == "joint_tgi_os" and "integrated on 15 nodes" in joint.remarks[0]


def test_a_joint_fit_predicts_sizes_and_the_survival_that_follows_from_them(joint):
    b0, ks, kg, rate, shape, link = (
        joint[n].ravel() for n in ("b0[2]", "ks[2]", "kg[2]", "rate", "shape", "link_size")
    )

    def size(t):
        return b0 * (np.exp(-ks * t) + np.exp(kg * t) - 1)

    cumulative, _ = integrate.quad_vec(lambda t: rate * shape * t ** (shape - 1) * np.exp(link * size(t)), 0, 1)
    sizes = joint.predict(pd.DataFrame({"id": [2], "time": [1.0]}), summary=False)
    alive = joint.survival(pd.DataFrame({"id": [2]}), times=[1], summary=False)
    assert sizes["value"].to_numpy() == pytest.approx(size(1))
    # The manual's bound on the error of the quadrature.
    assert -np.log(alive["value"].to_numpy()) == pytest.approx(cumulative, rel=1e-3)


@pytest.fixture(scope="module")
def with_defaults():
    return bp.load(TESTS / "fixtures/default_priors_format_1.nc")


def test_format_1_model_keeps_its_default_priors(with_defaults):
    rebuilt = {name: p.prior.exact_text for p in with_defaults.model.parameters for name in p.names}
    assert rebuilt == with_defaults.priors["exact"].to_dict()
    assert rebuilt["mu.arm[B]"] == "normal(0, 2.5)"
    assert rebuilt["cutpoint[1|2]"] == "normal(0, 25.51165606061322)"


def test_format_1_results_equal_those_of_its_release(with_defaults):
    # Release 0.1.0 printed these. It put the spline's knot at 2, where a new fit has 1.5.
    rows = pd.DataFrame({"id": 1, "arm": "B", "age": 61, "time": [1.2, 12]})
    assert with_defaults.predict(rows, what="mu")["mean"].tolist() == pytest.approx(
        [2.754907812576846, 3.32104124292502]
    )
    assert with_defaults.loo().elpd == pytest.approx(-61.62044687962802)
    assert with_defaults.sensitivity(["mu.age"])["prior"].item() == pytest.approx(0.020094696028402213)


def test_migrated_fit_keeps_its_priors_when_saved_again(with_defaults, tmp_path):
    reloaded = bp.load(with_defaults.save(tmp_path / "again.nc"))
    rebuilt = {name: p.prior.exact_text for p in reloaded.model.parameters for name in p.names}
    assert rebuilt == with_defaults.priors["exact"].to_dict()


@pytest.mark.parametrize(
    ("backend", "length", "expected"), [("numpyro", 2.8, "hmc"), ("numpyro", None, "nuts"), ("stan", 2.8, "nuts")]
)
def test_migration_records_the_algorithm_and_unsound_columns(backend, length, expected):
    with h5py.File(TESTS / "fixtures/grouped_format_1.nc") as file:
        contents = decode(json.loads(np.asarray(file.attrs["bayesplug"]).item()))
    remark = "log_kg is each id's posterior mean of log(kg) in a.nc. DON'T RELY ON THIS FIT: a.nc has not converged."
    contents["record"] |= {"backend": backend, "remarks": [remark]}
    contents["record"]["runs"][0]["length"] = length
    record = migrate_contents(contents, 1)["record"]
    assert (record["method"], record["runs"][0]["algorithm"]) == (expected, expected)
    assert record["unsound_columns"] == ["log_kg"]


@pytest.mark.parametrize(("is_migrated", "expected"), [(True, 2), (False, 7)])
def test_format_1_sums_ignore_weights(grouped, is_migrated, expected):
    values = {"y": [1.0, 2.0], "w": [3, 4]}
    spec = {"data": {"values": values}, "response": {"value": "y", "weights": "w"}, "family": "normal"}
    fresh = model_of(spec | {"derived": {"total": "sum(mu)"}})
    learned = {"reductions": grouped.record.learned["reductions"]} if is_migrated else {}
    model = build(fresh.resolved, {"": fresh.blocks[0].rows}, learned)
    mu = model.scope.name("mu", None)
    assert model.space.evaluator([model.scope.name("total", None)], [mu])({mu: np.ones((1, 1))})[0].item() == expected

"""Tuning changes coordinates and nothing else, and finds the posterior without being told where it is."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import designs
from scipy import stats

from bayesplug.api import model_of
from bayesplug.errors import SpecError
from bayesplug.model.readout import read_out
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.hierarchy import Hierarchy
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.search import tune
from bayesplug_models.stein_fojo import example as tumour_example

SMALL = {
    "slopes": lambda rng: designs.slopes(rng, groups=8),
    "nested": lambda rng: designs.nested(rng, sites=3, patients=3),
    "crossed": lambda rng: designs.crossed(rng, readers=4, scans=9),
    "oral_dose": lambda rng: designs.oral_dose(rng, groups=6),
    "frailty": lambda rng: designs.frailty(rng, sites=6),
    "tumour": lambda rng: (tumour_example(), None),
}


@pytest.mark.parametrize("design", SMALL)
def test_the_tuned_density_is_the_plain_one_times_the_jacobian_between_them(design):
    model = model_of(*SMALL[design](np.random.default_rng(0)))
    tuning, plain = tune(model, 2, seed=1), Coordinates(model)
    tuned = tuning.coordinates
    for point in tuning.starts:
        steps = 1e-5 * np.eye(len(point))
        up, down = (plain.points(tuned.values(point + sign * steps)) for sign in (1, -1))
        log_jacobian = np.linalg.slogdet((up - down) / 2e-5)[1]
        expected = Objective.of(plain.target).value(plain.points(tuned.values(point[None]))) + log_jacobian
        assert Objective.of(tuned.target).value(point[None]) == pytest.approx(expected, abs=1e-5)
        np.testing.assert_allclose(tuned.points(tuned.values(point[None]))[0], point, atol=1e-7)


def test_only_groups_that_are_far_from_gaussian_are_bent():
    linear, curved = (model_of(*SMALL[name](np.random.default_rng(0))) for name in ("slopes", "tumour"))
    assert [tune(model, 1, 1).coordinates.geometry.summaries[0].bends for model in (linear, curved)] == [0, 2]


def test_a_linear_models_summary_is_its_exact_likelihood():
    spec, table = designs.schools(None)
    summary = tune(model_of(spec, table), 1, 1).coordinates.geometry.summaries[0]
    np.testing.assert_allclose(summary.precision[:, 0, 0], 1 / table.se**2, rtol=1e-6)
    np.testing.assert_allclose(summary.linear[:, 0], table.y / table.se**2, rtol=1e-6)


def test_an_uncentred_regression_is_scaled_by_its_exact_covariance():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"year": rng.normal(2020, 2, 50), "count": rng.normal(3e6, 1e6, 50), "y": rng.normal(size=50)})
    spec = {
        "response": "y",
        "family": "normal",
        "structure": ["mu ~ year + count"],
        "priors": {"mu.*": "flat()", "sigma": 1},
    }
    geometry = tune(model_of(spec, table), 1, 1).coordinates.geometry
    design = np.column_stack([np.ones(50), table.year, table["count"]])
    inverse = np.linalg.pinv(design)
    np.testing.assert_allclose(geometry.root @ geometry.root.T, inverse @ inverse.T, rtol=1e-2)
    assert np.abs(np.linalg.solve(geometry.root, geometry.centre - inverse @ table.y)).max() < 0.05


def test_an_sd_is_found_from_under_a_very_vague_prior():
    spec, table = designs.no_spread(np.random.default_rng(0), groups=30)
    table["y"] += np.repeat(np.linspace(-5, 5, 30), 4)
    model = model_of(spec | {"priors": {"sd(*)": "half_cauchy(1000)"}}, table)
    log_sd = tune(model, 1, 1).coordinates.geometry.centre[1]
    assert np.exp(log_sd) == pytest.approx(np.linspace(-5, 5, 30).std(), rel=0.25)


def mirrored(prior):
    spec = {"response": "y", "family": "normal", "structure": ["mu = a^2"], "priors": {"a": prior, "sigma": 1}}
    return model_of(spec, pd.DataFrame({"y": np.full(30, 9.0)}))


def test_a_rival_mode_is_found_with_its_mass_and_gets_a_chain():
    tuning = tune(mirrored("normal(1, 3)"), 4, seed=1)
    low, high = stats.norm(1, 3).pdf([-3, 3])
    assert [rival.share for rival in tuning.rivals] == [pytest.approx(low / (low + high), abs=0.01)]
    starts = next(iter(tuning.coordinates.values(tuning.starts).values()))[:, 0]
    assert np.sign(starts).tolist() == [1, 1, 1, -1]


def test_a_mode_without_mass_is_no_rival():
    assert tune(mirrored("normal(3, 1)"), 4, seed=1).rivals == ()


def test_a_density_that_is_nowhere_finite_names_the_rows():
    table = pd.DataFrame({"x": [1.0, -1.0, 2.0], "y": [1.0, 2.0, 3.0]})
    spec = {"response": "y", "family": "normal", "structure": ["sigma = tau * x"], "priors": {"tau": "half_normal(1)"}}
    with pytest.raises(SpecError, match=r"likelihood of y is not finite in row 2\b"):
        tune(model_of(spec, table), 1, 1)


def test_inits_reach_correlations_and_single_groups():
    spec, table = designs.slopes(np.random.default_rng(0), groups=8)
    inits = {"sd(*)": 0.5, "sd(mu | id)": [1, 2], "cor(mu, mu.time | id)": -0.3, "effect(mu | id)[3]": 1.25}
    model = model_of(spec | {"inits": inits}, table)
    tuning = tune(model, 2, 1)
    starts = read_out(model, model.quantities, tuning.coordinates.values(tuning.starts), 2, np.random.default_rng(0))
    assert starts["sd(mu | id)"][:, 0] == pytest.approx([1, 2])
    assert starts["sd(mu.time | id)"][:, 0] == pytest.approx([0.5, 0.5])
    assert starts["cor(mu, mu.time | id)"][:, 0] == pytest.approx([-0.3, -0.3])
    assert starts["effect(mu | id)"][:, 0, 3] == pytest.approx([1.25, 1.25])


@pytest.mark.parametrize(
    ("inits", "message"),
    [
        ({"sigam": 1}, "Did you mean sigma"),
        ({"sigma": -1}, "strictly between 0 and inf"),
        ({"sigma": [1, 2, 3]}, "3 values"),
    ],
)
def test_bad_inits_are_refused(inits, message):
    with pytest.raises(SpecError, match=message):
        tune(model_of({"response": "y", "family": "normal", "inits": inits}, pd.DataFrame({"y": [1.0, 2.0]})), 2, 1)


def test_a_search_that_breaks_down_leaves_the_non_centred_form(monkeypatch):
    def singular(self, held, raised):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(Hierarchy, "climb", singular)
    tuning = tune(model_of(*designs.frailty(np.random.default_rng(0), sites=6)), 2, 1)
    assert not tuning.coordinates.geometry.summaries[0].precision.any()
    assert np.isfinite(Objective.of(tuning.coordinates.target).value(tuning.starts)).all()

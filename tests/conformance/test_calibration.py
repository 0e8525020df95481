import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from bayesplug import Backend, api
from bayesplug.cli import calibrating
from bayesplug.conformance import calibration_ranks as ranks
from bayesplug.conformance.calibration import calibrate, simulate
from bayesplug.conformance.calibration_report import Calibration, Simulation
from bayesplug.errors import SpecError
from bayesplug.model.simulation import responses
from bayesplug.registry.registry import default_registry
from bayesplug.results.page import Figure
from bayesplug_numpyro.engine import NumPyroEngine

NORMAL = {
    "data": {"values": {"y": [0.3, -1.2]}},
    "response": "y",
    "family": "normal",
    "priors": {"mu": "normal(0, 1)", "sigma": 2},
    "sampler": {"chains": 2, "warmup": 100},
}


def calibrated(spec, **options):
    with ThreadPoolExecutor(1) as pool:
        return calibrate(spec, scheduler=pool, progress=False, **options)


class Narrow(NumPyroEngine):
    def compile(self, target, announce):
        program = super().compile(target, announce)
        sample = program.sample

        def shrunk(data, run):
            chains = sample(data, run)
            return replace(chains, points=0.3 * chains.points + 0.7 * chains.points.mean(axis=(0, 1)))

        program.sample = shrunk
        return program


class WrongPrior(NumPyroEngine):
    """Reads normal(0, 1) as normal(0, 0.25)."""

    def compile(self, target, announce):
        terms = [replace(t, value=16 * t.value, call=None) if "prior" in t.label else t for t in target.terms]
        assert terms != list(target.terms)
        return super().compile(replace(target, terms=tuple(terms)), announce)


def test_a_correct_model_is_calibrated():
    result = calibrated(NORMAL, simulations=105)
    assert result.verdict == "calibrated"
    assert list(result.ranks) == ["mu", "log likelihood"]


@pytest.mark.parametrize("engine", [Narrow, WrongPrior])
def test_a_planted_fault_is_caught(engine, monkeypatch):
    monkeypatch.setattr(default_registry(), "_offers", list(default_registry()._offers))
    api.register(Backend("faulty", "", engine))
    result = calibrated(NORMAL, backend="faulty", simulations=40)
    assert result.verdict == "not calibrated"
    assert (result.quantities[0].name, result.quantities[0].finding) == ("mu", "posterior too narrow")


TABLE = {
    "y": [1.0, 2, 3, 1, 2, 4],
    "event": [1, 0, 1, 0, 0, 1],
    "entry": [0.5, 1, 0, 0, 1.5, 0],
    "low": [None, 1, 2, None, 1, 4],
    "high": [1, None, 2, 2, 3, 4],
    "top": [1, None, 2, 2, None, 4],
    "w": [5, 0, 1, 3, 0.5, 9],
}
LOGNORMAL = {"family": "lognormal", "structure": ["mu = a"], "priors": {"a": "normal(0, 1)", "sigma": 1}}
HAZARD = {"family": "weibull_ph", "structure": ["rate = exp(a)"], "priors": {"a": "normal(0, 1)", "shape": 1.5}}
COUNT = {"family": "poisson", "structure": ["mu = exp(a)"], "priors": {"a": "normal(0, 1)"}}


def model_of(part, response):
    return api.model_of({"data": {"values": TABLE}, "response": response, **part})


@pytest.mark.parametrize(
    ("part", "response"),
    [
        (HAZARD, {"value": "y / 2", "event": "event", "entry": "entry / 2"}),
        (LOGNORMAL, {"lower": "low", "upper": "top"}),
        (LOGNORMAL, {"lower": "low", "upper": "high"}),
        (COUNT, {"value": "y", "event": "event", "weights": "w", "truncate": {"lower": 1}}),
    ],
    ids=["entry", "by order", "intervals", "weighted truncated counts"],
)
def test_the_truth_is_uniform_in_the_posterior_found_by_quadrature(part, response):
    real, rng, grid = model_of(part, response), np.random.default_rng(0), np.linspace(-6, 6, 601)
    shares = []
    for _ in range(150):
        model, truth, _ = simulate(real, rng)
        (leaf,) = truth
        logs = model.space.evaluator([model.blocks[0].pointwise], [leaf])({leaf: grid[:, None]})[0].sum(axis=1)
        mass = np.exp(logs - logs.max()) * stats.norm.pdf(grid)
        shares.append(np.interp(truth[leaf].item(), grid, (mass.cumsum() - mass / 2) / mass.sum()))
    assert stats.kstest(shares, "uniform").pvalue > 0.001
    assert stats.kstest(2 * np.abs(np.array(shares) - 0.5), "uniform").pvalue > 0.001


def test_responses_respect_entry_and_trials():
    rng, model = np.random.default_rng(0), model_of(HAZARD, {"value": "y", "entry": "entry"})
    y = responses(model, model.blocks[0], {model.leaves[0]: np.zeros((2000, 1))}, rng)
    assert stats.kstest((y**1.5 - np.array(TABLE["entry"]) ** 1.5).ravel(), "expon").pvalue > 0.001
    model = model_of({"family": "binomial"}, {"value": "event", "trials": "y"})
    y = responses(model, model.blocks[0], {model.leaves[0]: np.full((4000, 1), 0.3)}, rng)
    np.testing.assert_array_equal(y.max(axis=0), TABLE["y"])
    np.testing.assert_allclose(y.mean(axis=0), 0.3 * np.array(TABLE["y"]), atol=0.06)


def test_simulations_keep_the_real_priors_and_the_number_of_censored_rows():
    real = model_of({"family": "lognormal", "structure": ["mu ~ 1 + w"]}, {"value": "y", "event": "event"})
    model, truth, _ = simulate(real, np.random.default_rng(0))
    terms = [[term.value for p in each.sampled for term in p.prior.terms] for each in (real, model)]
    before, after = (m.space.evaluator(t, list(truth))(truth) for m, t in zip((real, model), terms, strict=True))
    np.testing.assert_array_equal(np.hstack(before), np.hstack(after))
    assert model.blocks[0].outcome.exact.sum() == 3
    assert not np.isin(model.blocks[0].outcome.lower, TABLE["y"]).any()


def test_responses_that_overflow_are_drawn_again_and_counted():
    real, rng = model_of(COUNT | {"priors": {"a": "normal(20.72, 10)"}}, "y"), np.random.default_rng(0)
    found = [simulate(real, rng) for _ in range(20)]
    assert all(model.blocks[0].outcome.values.max() < 1e9 for model, _, _ in found)
    assert 3 < sum(redrawn for _, _, redrawn in found) < 50


def test_a_flat_prior_is_refused_by_name():
    with pytest.raises(SpecError, match="prior of mu is flat"):
        calibrate(NORMAL | {"priors": {"mu": "flat(lower=0)", "sigma": "flat(lower=1, upper=2)"}})


def test_the_p_value_and_the_band_hold_their_level():
    samples = np.random.default_rng(0).integers(ranks.DRAWS + 1, size=(20_000, 60))
    low, high = ranks.band(60, 0.05)
    outside = np.array([((c := ranks.counts(sample)) < low).any() or (c > high).any() for sample in samples])
    assert 0.04 < outside.mean() < 0.055
    assert [ranks.p_value(sample) <= 0.05 for sample in samples[:300]] == outside[:300].tolist()
    assert sorted(ranks.folded(np.arange(ranks.DRAWS + 1))) == list(range(ranks.DRAWS + 1))


def test_lost_fits_are_shown_and_forbid_the_verdict_calibrated():
    good = [Simulation({"<b>": rank}) for rank in range(ranks.DRAWS + 1)]
    lost = [Simulation(failure="out of memory")] * 8 + [Simulation({"<b>": 0}, problems=["It diverged."])] * 7
    result = Calibration("numpyro", 1, "", {}, {}, (), good + lost)
    assert (replace(result, simulations=good).verdict, result.verdict) == ("calibrated", "inconclusive")
    assert all(text in repr(result) for text in ("200 sound, 7 unsound and 8 failed", "out of memory", "It diverged."))
    (figure,) = [part for part in result.page() if isinstance(part, Figure)]
    assert "<b>" in ElementTree.fromstring(figure.image).itertext()


def test_the_command_gives_json_a_page_and_the_code_for_inconclusive(tmp_path):
    (spec := tmp_path / "spec.json").write_text(json.dumps(NORMAL | {"sampler": NORMAL["sampler"] | {"cores": 1}}))
    page = tmp_path / "page.html"
    ran = CliRunner().invoke(calibrating.commands, [str(spec), "--simulations", "3", "--json", "--output", str(page)])
    assert ran.exit_code == 3
    assert [each["ranks"] for each in json.loads(ran.stdout)["simulations"]] == [
        each.ranks for each in calibrated(NORMAL, simulations=3).simulations
    ]
    assert page.read_text().count("<img") == 2

"""`fit` without --output samples only if the same fit isn't there already."""

from pathlib import Path

import pytest
from unit.test_decisions import with_draws

from bayesplug import api
from bayesplug.cli.app import run
from bayesplug.results import assembly

SPEC = """\
data: {path: trial.csv, missing: drop}
response: y
family: normal
priors: {mu: "normal(0, 1)", sigma: 1}
inits: {mu: 0.5}
sampler: {draws: 500}
"""


@pytest.fixture(autouse=True)
def sampled(tmp_path, monkeypatch):
    """The fits that were asked for. Their draws are made up, and those of seed 13 are unsound."""
    monkeypatch.chdir(tmp_path)
    Path("mean.yaml").write_text(SPEC)
    Path("trial.csv").write_text("y,arm\n1.2,A\n0.3,A\n2.2,B\n")
    calls = []

    def fit_model(model, backend, method):
        calls.append(spec := model.resolved.spec)
        return with_draws(spec, problems=["R-hat is 2."] * (spec.sampler.seed == 13))

    monkeypatch.setattr(api, "fit_model", fit_model)
    return calls


@pytest.mark.parametrize(("seed", "status"), [("1", 0), ("13", 3)])
def test_the_same_command_reuses_the_fit_says_so_and_answers_alike(seed, status, sampled, capsys):
    arguments = ["fit", "mean.yaml", "--json", "--seed", seed]
    (first, fresh), (second, again) = ((run(arguments), capsys.readouterr()) for _ in range(2))
    assert (first, second, len(sampled), again.out) == (status, status, 1, fresh.out)
    assert "Reusing mean-" in again.err and "Reusing" not in fresh.err


@pytest.mark.parametrize("more", [["--refit"], ["--seed", "2"], ["--backend", "pymc"], ["--method", "approximate"]])
def test_another_option_samples_again(more, sampled):
    assert (run(["fit", "mean.yaml"]), run(["fit", "mean.yaml", *more]), len(sampled)) == (0, 0, 2)


def test_a_named_output_is_always_sampled(sampled):
    assert [run(["fit", "mean.yaml", "--output", "mine.nc"]) for _ in range(2)] == [0, 0] and len(sampled) == 2


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("trial.csv", "0.3", "0.3000001"),
        ("trial.csv", "2.2,B\n", "2.2,B\n,B\n"),
        ("mean.yaml", "(0, 1)", "(0, 1.000001)"),
        ("mean.yaml", "0.5", "0.6"),
        ("mean.yaml", "500", "600"),
    ],
)
def test_a_changed_cell_prior_start_or_setting_samples_again(file, old, new, sampled):
    run(["fit", "mean.yaml"])
    Path(file).write_text(Path(file).read_text().replace(old, new))
    assert (run(["fit", "mean.yaml"]), len(sampled)) == (0, 2)


def test_another_release_samples_again_and_keeps_the_earlier_fit(sampled, monkeypatch):
    run(["fit", "mean.yaml"])
    monkeypatch.setattr(assembly, "version", lambda name: "99.0")
    assert (run(["fit", "mean.yaml"]), len(sampled), len([*Path().glob("*.nc")])) == (0, 2, 2)


@pytest.mark.parametrize("fault", ["cut short", "one draw changed", "another fit"])
def test_a_file_that_is_not_the_fit_is_replaced(fault, sampled):
    run(["fit", "mean.yaml"])
    (path,) = Path().glob("*.nc")
    whole, fit = path.read_bytes(), api.load(path)
    if fault == "another fit":
        with_draws(api.spec_of("mean.yaml", 2)).save(path)
    else:
        path.write_bytes(whole[:2000] if fault == "cut short" else whole.replace(fit["mu"][0, 0].tobytes(), bytes(8)))
    assert (run(["fit", "mean.yaml"]), len(sampled), api.load(path).fingerprint) == (0, 2, fit.fingerprint)

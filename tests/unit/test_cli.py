"""The command line and the Python API under it, on a normal mean whose posterior has a closed form."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesplug as bp
from bayesplug import api
from bayesplug.cli.app import run

Y = [1.2, 0.3, 2.2, 1.9, 0.7, 1.4, 2.8, 0.1]
SPEC = """\
data: {path: trial.csv, missing: drop}
response: y
family: normal
priors:
  mu: normal(0, 1)
  sigma: 1
"""
MEAN, SD = sum(Y) / 9, 1 / 3
HEAVY = {"jax", "numpyro", "pymc", "cmdstanpy", "arviz", "xarray", "matplotlib", "scipy.stats"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mean.yaml").write_text(SPEC)
    Path("trial.csv").write_text("y,arm\n" + "".join(f"{y},A\n" for y in [*Y, ""]))
    return tmp_path


@pytest.fixture
def command(capsys):
    def call(*arguments):
        return run(arguments), *capsys.readouterr()

    return call


def process(*arguments, python=()):
    return subprocess.run([sys.executable, *python, "-m", "bayesplug", *arguments], capture_output=True, text=True)


def modules_loaded(finished):
    return {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}


def test_fit_prints_the_closed_form_as_json_and_summary_repeats_it(command, folder):
    status, out, _ = command("fit", "mean.yaml", "--json")
    result = json.loads(out)
    mu = result["parameters"]["mu"]
    assert (status, result["backend"], result["rows"], result["converged"]) == (0, "numpyro", 8, True)
    assert list(mu) == ["mean", "sd", "median", "lower", "upper", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"]
    assert abs(mu["mean"] - MEAN) < 4 * mu["mcse_mean"] and mu["sd"] == pytest.approx(SD, rel=0.1)
    assert [path.name for path in folder.glob("*.nc")] == [f"mean-{result['fingerprint'][:12]}.nc"]
    status, out, _ = command("summary", path := result.pop("output"), "--json", "--output", "table.csv")
    assert (status, json.loads(out)) == (0, result)
    assert pd.read_csv("table.csv").loc[0, ["name", "mean"]].tolist() == ["mu", pytest.approx(mu["mean"])]
    status, _, err = command("summary", path, "--output", "trial.csv")
    assert status == 2 and "is an input" in err


def test_a_process_gives_the_draws_of_python_and_loads_no_more_than_it_needs():
    here = bp.fit("mean.yaml", seed=5, progress=False)
    finished = process("fit", "mean.yaml", "--seed", "5", "--output", "fit.nc", python=["-X", "importtime"])
    assert finished.returncode == 0 and finished.stdout.startswith("Converged.")
    assert not modules_loaded(finished) & (HEAVY - {"jax", "numpyro"})
    np.testing.assert_array_equal(bp.load("fit.nc")["mu"], here["mu"])
    assert not np.array_equal(bp.fit("mean.yaml", progress=False)["mu"], here["mu"])


def test_a_frame_replaces_the_specs_table():
    fit = bp.fit("mean.yaml", data=pd.DataFrame({"y": np.add(Y, 9)}), progress=False)
    assert fit["mu"].mean() == pytest.approx(MEAN + 8, abs=4 * fit.summary().mcse_mean["mu"])


def test_an_unsound_fit_is_saved_marked_and_exits_3(command):
    Path("mean.yaml").write_text(SPEC + "sampler: {draws: 20}")
    for arguments in (["fit", "mean.yaml", "--output", "fit.nc"], ["summary", "fit.nc"]):
        status, out, _ = command(*arguments)
        assert status == 3 and out.startswith("NOT CONVERGED")
    with pytest.warns(bp.ConvergenceWarning, match="ESS"):
        bp.fit("mean.yaml", progress=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "mean.yaml"], "is an input"),
        (["--output", "./trial.csv"], "is an input"),
        (["--output", "nowhere/fit.nc"], "can't write"),
        (["--output", "."], "is a folder"),
        (["--backend", "numpiro"], "Did you mean numpyro"),
        (["--seed", "-1"], "seed"),
        (["--data", "[bold]none.csv"], "[bold]none.csv"),
        (["--plugin", "none.py"], "no Python file"),
    ],
)
def test_bad_arguments_are_refused_before_sampling(command, folder, arguments, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, out, err = command("fit", "mean.yaml", "--json", *arguments)
    assert (status, out) == (2, "") and message in err and "Sampling" not in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_draws_are_saved_elsewhere_if_their_folder_has_gone(command, folder, monkeypatch):
    def fit_and_remove_folder(*arguments, fit_model=api.fit_model, **options):
        fit = fit_model(*arguments, **options)
        Path("out").rmdir()
        monkeypatch.setenv("BAYESPLUG_CACHE", str(folder / "cache"))
        return fit

    Path("out").mkdir()
    monkeypatch.setattr(api, "fit_model", fit_and_remove_folder)
    status, out, err = command("fit", "mean.yaml", "--output", "out/fit.nc", "--json")
    rescued = json.loads(out)["output"]
    assert status == 2 and f"saved as {rescued} instead" in err and bp.load(rescued).rows == 8


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_fit_and_leaves_no_file(folder, number):
    Path("mean.yaml").write_text(SPEC + "sampler: {draws: 1000000, warmup: 1000000}")
    arguments = [sys.executable, "-m", "bayesplug", "fit", "mean.yaml"]
    # A background job ignores SIGINT, and so would its child.
    before = signal.signal(number, signal.default_int_handler)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as child:
        signal.signal(number, before)
        next(line for line in child.stderr if line.startswith("Sampling"))
        child.send_signal(number)
        rest = child.stderr.read()
    assert child.returncode == 128 + number and rest.endswith("Stopped.\n") and "Traceback" not in rest
    assert sorted(path.name for path in folder.iterdir()) == ["mean.yaml", "trial.csv"]


def test_check_shows_each_prior_in_force_and_the_rows_dropped(command):
    Path("mean.yaml").write_text(SPEC.replace("  mu: normal(0, 1)\n  sigma: 1", "  sigma: normal(1, 3)"))
    result = json.loads(command("check", "mean.yaml", "--json")[1])
    priors = {prior["names"][0]: prior for prior in result["priors"]}
    assert (priors["sigma"]["origin"], priors["mu"]["origin"]) == ("spec", "family")
    assert "lower=0" in priors["sigma"]["text"]
    assert (result["rows"], list(result["responses"][0]["dropped"].values())) == (8, [1])
    assert priors["sigma"]["text"] in command("check", "mean.yaml")[1]


def test_check_finds_a_misspelt_init_and_gives_its_line(command):
    Path("mean.yaml").write_text(SPEC + "inits:\n  muu: 1\n")
    status, _, err = command("check", "mean.yaml")
    assert status == 2 and "mean.yaml:8 inits.muu" in err and "Did you mean mu?" in err


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], {"numpy", "pydantic"}), (["models"], {"numpy"}), (["check", "mean.yaml"], set())],
)
def test_light_commands_load_no_sampler(arguments, unwanted):
    finished = process(*arguments, python=["-X", "importtime"])
    assert finished.returncode == 0 and finished.stdout and not modules_loaded(finished) & (HEAVY | unwanted)


def test_code_prints_a_program_and_never_replaces_an_edited_one(command):
    status, out, _ = command("code", "mean.yaml")
    assert status == 0 and "numpyro" in out and compile(out, "model.py", "exec")
    assert command("code", "mean.yaml", "--with-data")[0] == 0
    assert Y in json.loads(Path("mean-numpyro/data.json").read_text()).values()
    Path("mean-numpyro/model.py").write_text("# mine")
    assert command("code", "mean.yaml", "--with-data")[0] == 2
    assert Path("mean-numpyro/model.py").read_text() == "# mine"


def test_everything_registered_is_listed_and_shown(command):
    for kind, names in (("models", bp.models()), ("families", bp.families())):
        assert [entry["name"] for entry in json.loads(command(kind, "--json")[1])[kind]] == list(names)
        for name in names:
            status, out, _ = command(kind, name)
            assert status == 0 and name in out
    assert all(name in command("backends")[1] for name in ("stan", "numpyro", "pymc"))
    assert "priors" in json.loads(command("schema")[1])["properties"]
    assert command("--version")[1] == f"bayesplug {bp.__version__}\n"


def test_a_plugin_file_is_used_and_what_it_prints_stays_out_of_the_json():
    Path("mine.py").write_text(
        "import bayesplug as bp\nprint('hello')\n@bp.hookimpl\ndef bayesplug_families():\n"
        "    return [bp.Family(name='mine', parameters={'m': 'real'}, log_density='-abs(y - m) - log(2)')]\n"
    )
    assert json.loads(process("families", "mine", "--json", "--plugin", "mine.py").stdout)["name"] == "mine"

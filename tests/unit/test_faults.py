"""The machine lets a fit down: the answer is a recovery or a clear message, and finished draws are kept."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bayesplug as bp
from bayesplug.api import target_of
from bayesplug.backend import Run
from bayesplug.errors import BackendError, StorageError
from bayesplug.results import storage
from bayesplug.sampling.session import Session
from bayesplug_stan import compiler, toolchain
from bayesplug_stan.program import StanProgram
from bayesplug_stan.writer import write

SPEC = """\
data: {values: {y: [31.0, 45.0, 38.0, 52.0, 41.0]}}
response: y
family: normal
priors:
  mu: normal(30, 10)
  sigma: 8
derived: {身長: 2 * mu}
"""
FIT = ["fit", "the spec.yaml", "--output", "the fit.nc"]
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="/dev/full stands for a full disk")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "O'Neill & Söhne, trial 7").mkdir()
    monkeypatch.chdir(folder)
    Path("the spec.yaml").write_text(SPEC, encoding="utf-8")
    return folder


def process(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, "-m", "bayesplug", *arguments], text=True, **options)


def quick_look():
    return bp.fit("the spec.yaml", method="approximate", progress=False)


@needs_full_device
def test_a_log_on_a_full_disk_does_not_end_a_fit():
    with open("/dev/full", "w") as full:
        done = process(*FIT, stderr=full, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and "\\u8eab\\u9577" in done.stdout
    assert bp.load("the fit.nc").converged


@needs_full_device
def test_output_that_is_lost_is_an_error_and_the_fit_is_saved():
    with open("/dev/full", "w") as full:
        done = process(*FIT, "--method", "approximate", stdout=full)
    assert done.returncode == 2 and "Error: can't write the output: No space left" in done.stderr
    np.testing.assert_array_equal(bp.load("the fit.nc")["mu"], quick_look()["mu"])


def test_a_reader_that_stops_early_does_not_change_the_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    done = process("--help", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.filterwarnings("ignore::bayesplug.ConvergenceWarning")
@pytest.mark.parametrize("error", [BackendError("chain 2 was stopped by signal 9"), MemoryError()])
def test_the_first_runs_draws_are_kept_if_a_further_run_fails(monkeypatch, error):
    Path("the spec.yaml").write_text(SPEC + "sampler: {chains: 1, max_tree_depth: 1, target_accept: 0.999}", "utf-8")
    runs, draw = [], Session._draw

    def fail_after_one(session, plan):
        chains = draw(session, plan)
        if runs:
            raise error
        runs.append(session._coordinates.values(chains.points[0]))
        return chains

    monkeypatch.setattr(Session, "_draw", fail_after_one)
    fit = bp.fit("the spec.yaml", progress=False)
    (first,) = runs[0].values()
    np.testing.assert_array_equal(fit["mu"].ravel(), first.ravel())
    assert not fit.converged and len(fit.runs) == 1
    assert fit.remarks[-1] == f"A further run failed: {str(error) or 'MemoryError'}"


def test_a_derived_quantity_with_no_value_is_nan_and_costs_no_draws():
    Path("the spec.yaml").write_text(SPEC.replace("{身長: 2 * mu}", "\n  next: draw(gamma(mu - 40, 1))"))
    fit = bp.load(quick_look().save("the fit.nc"))
    assert 0 < (fit["mu"] < 40).mean() < 1
    np.testing.assert_array_equal(np.isnan(fit["next"]), fit["mu"] < 40)


def test_too_little_memory_to_save_leaves_the_earlier_file(monkeypatch):
    def exhausted(*arguments):
        raise MemoryError

    before = (fit := quick_look()).save("the fit.nc").read_bytes()
    monkeypatch.setattr(storage, "_write_group", exhausted)
    with pytest.raises(StorageError, match="not enough memory"):
        fit.save("the fit.nc")
    assert Path("the fit.nc").read_bytes() == before


def test_a_fit_that_is_damaged_anywhere_is_refused_or_unharmed():
    fit, rng, refused = quick_look(), np.random.default_rng(0), 0
    whole = fit.save("the fit.nc").read_bytes()
    for start in np.geomspace(1, len(whole) - 64, 60).astype(int):
        Path("the fit.nc").write_bytes(whole[:start] + rng.bytes(64) + whole[start + 64 :])
        try:
            loaded = bp.load("the fit.nc")
        except StorageError:
            refused += 1
        else:
            assert loaded.summary().equals(fit.summary())
    assert refused


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "entries"), [("numpyro", "*"), ("pymc", "*.nb?")])
def test_draws_are_the_same_from_a_cache_that_is_shared_damaged_or_unwritable(folder, backend, entries):
    def fit(cache, output):
        done = process(
            *FIT[:-1], output, "--backend", backend, env=os.environ | {"BAYESPLUG_CACHE": str(folder / cache)}
        )
        assert done.returncode == 0, done.stderr
        np.testing.assert_array_equal(bp.load(output)["mu"], expected)
        return "Compiling" in done.stderr

    expected = bp.fit("the spec.yaml", backend=backend, progress=False)["mu"]
    with ThreadPoolExecutor(2) as pool:
        assert any(list(pool.map(fit, ["the cache"] * 2, ["a.nc", "b.nc"])))
    assert not fit("the cache", "a.nc")
    for entry in Path("the cache", backend).rglob(entries):
        os.truncate(entry, entry.stat().st_size // 2)
    assert fit("the cache", "a.nc")
    assert fit("the spec.yaml/cache", "a.nc")


def test_stans_output_that_a_full_disk_cut_short_is_never_taken_for_draws(folder):
    # As CmdStan does on a full disk, this ends well but leaves a part of its last row.
    (stan := folder / "stan").write_text(
        '#!/bin/sh\nfor a; do case $a in file=*.csv) printf "0,1,1,1,1,0,1,0.5\\n0,1,1,1,1,0,1,0." > "${a#file=}";; '
        "esac; done"
    )
    stan.chmod(0o755)
    target = target_of("the spec.yaml")
    with pytest.raises(BackendError, match=r"cut short\. Is the disk .* full"):
        StanProgram(write(target), stan).sample(target.data, Run(np.zeros((1, 1)), (1,), warmup=0, draws=2))


@pytest.mark.parametrize(("listens", "message"), [(False, "Connection refused"), (True, "did not answer in time")])
def test_a_network_that_is_down_or_silent_ends_the_download(folder, listens, message):
    script = "from bayesplug_stan import download; download.PATIENCE = {}; download.main('cmdstan', '.')"
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        if listens:
            proxy.listen()
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        environment["HTTPS_PROXY"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        arguments = [sys.executable, "-c", script.format(0.5 if listens else 60)]
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and message in done.stdout


@pytest.fixture
def own_cmdstan(folder, monkeypatch):
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("BAYESPLUG_CACHE", str(folder / "the cache"))
    return toolchain.find()


def test_an_interrupted_install_is_made_afresh_and_once_by_two_runs_together(own_cmdstan, monkeypatch):
    installs = []

    def install(cmdstan, prefix):
        prefix.mkdir()
        installs.append(prefix)
        if len(installs) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(toolchain, "_install", install)
    with pytest.raises(KeyboardInterrupt):
        toolchain.prepare(own_cmdstan, print)
    assert not own_cmdstan.prefix.exists()
    # A process that is killed outright cleans nothing up.
    (own_cmdstan.prefix / "half").mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(toolchain.prepare, [own_cmdstan] * 2, [print] * 2))
    assert len(installs) == 2 and [path.name for path in own_cmdstan.prefix.iterdir()] == ["finished"]


@pytest.mark.parametrize(
    ("make", "message"),
    [(None, "delete its folder cmdstan"), ("#!/bin/sh\necho 'no stanc'; exit 2", r"(?s)no stanc.*delete .*the cache")],
)
def test_an_install_that_has_lost_files_says_what_to_delete(own_cmdstan, make, message):
    own_cmdstan.home.mkdir(parents=True)
    (own_cmdstan.prefix / "finished").touch()
    if make:
        (own_cmdstan.prefix / "bin" / "make").write_text(make)
        (own_cmdstan.prefix / "bin" / "make").chmod(0o755)
    with pytest.raises(BackendError, match=message):
        compiler.executable_for("model {}", print)


@pytest.mark.skipif(not shutil.which("make"), reason="runs make")
def test_the_users_cmdstan_compiles_when_the_temporary_folder_has_a_space(own_cmdstan, folder, monkeypatch):
    (home := folder / "cmdstan").mkdir()
    (home / "makefile").write_text(
        "CMDSTAN_VERSION := 2.39.0\n%.hpp: %.stan\n\tcp $< $@\n%: %.hpp\n\tcp $< $@\n\tchmod +x $@\n"
    )
    monkeypatch.setenv("CMDSTAN", str(home))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert compiler.executable_for("model {}", print).read_text() == "model {}"

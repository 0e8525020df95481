"""Temporary files with patient rows are private, and the next run removes those of a killed process."""

import os
import subprocess
import sys
import tempfile
import time

import pytest

import bayesplug as bp
from bayesplug.filesystem import temporary

SPEC = {"data": {"values": {"y": [1.0, 2.0, 4.0]}}, "response": "y", "family": "normal", "priors": {"sigma": "1"}}
STAN_SCRIPT = f"""
import sys
from pathlib import Path
import numpy as np
from bayesplug.api import target_of
from bayesplug.backend import Run
from bayesplug_stan.program import StanProgram
from bayesplug_stan.writer import write
target = target_of({SPEC!r})
StanProgram(write(target), Path(sys.argv[1])).sample(target.data, Run(np.zeros((1, 1)), (1,), warmup=0, draws=2))
"""
SAVE_SCRIPT = """
import os, signal, sys
from bayesplug.results.destination import replacing
from bayesplug.results.storage import SAVED_FIT
with replacing(sys.argv[1], SAVED_FIT):
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    directory = tmp_path / "tmp"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.fixture
def running_stan_fit(tmp_path, temporary_directory):
    """Yield a process whose Stan chain prints until its parent ends."""
    executable = tmp_path / "stan"
    executable.write_text("#!/bin/sh\nwhile echo running; do sleep 0.1; done\n")
    executable.chmod(0o755)
    with subprocess.Popen([sys.executable, "-c", STAN_SCRIPT, executable]) as process:
        while not list(temporary_directory.glob("*/start-0.json")):
            assert process.poll() is None
            time.sleep(0.05)
        yield process
        process.kill()


def run_command():
    subprocess.run([sys.executable, "-m", "bayesplug", "--version"], check=True, capture_output=True)


def fit_in_python():
    return bp.fit(SPEC, method="approximate", progress=False)


@pytest.mark.parametrize("start_next_run", [run_command, fit_in_python])
def test_stan_files_are_private_and_removed_only_after_a_kill(start_next_run, running_stan_fit, temporary_directory):
    unrelated_directory = temporary_directory / "bayesplug-unsaved"
    unrelated_directory.mkdir()
    start_next_run()
    (data_path,) = temporary_directory.glob("*/data.json")
    assert [path.stat().st_mode & 0o077 for path in (data_path, data_path.parent)] == [0, 0]
    running_stan_fit.kill()
    # The process is left as a zombie, as it is when its parent has not yet called wait.
    os.waitid(os.P_PID, running_stan_fit.pid, os.WEXITED | os.WNOWAIT)
    start_next_run()
    assert unrelated_directory.exists() and not data_path.parent.exists()
    assert not list(temporary_directory.glob("*/*"))


def test_partial_output_of_a_killed_process_is_removed_by_the_next_save(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-c", SAVE_SCRIPT, tmp_path / "fit.nc"])
    (partial_path,) = tmp_path.iterdir()
    fit = fit_in_python()
    with monkeypatch.context() as other_host:
        other_host.setattr(temporary.platform, "node", lambda: "another-host")
        fit.save(tmp_path / "fit.nc")
    assert partial_path.exists()
    fit.save(tmp_path / "fit.nc")
    assert list(tmp_path.iterdir()) == [tmp_path / "fit.nc"]

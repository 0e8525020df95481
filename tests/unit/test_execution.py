import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest

from bayesplug import api
from bayesplug.errors import BackendError
from bayesplug.execution import Task, Workers
from bayesplug.execution.store import pack, unpack
from bayesplug.spec.schema import Sampler

SPEC = {
    "model": "accrual",
    "options": {"target": 50, "planned_duration": 100, "confidence": 0.5, "enrolled": 9, "elapsed": 20},
}


@pytest.fixture(scope="module")
def model():
    return api.model_of(SPEC)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESPLUG_CACHE", str(tmp_path))
    return tmp_path / "unfinished"


def seed_of(model, backend, settings):
    if settings.seed == 13:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"inverse": 1 / settings.seed, "process": os.getpid()}


def tasks_of(model, *seeds, work=seed_of):
    return [Task.of(model, "numpyro", work, Sampler(seed=seed), f"seed {seed}") for seed in seeds]


def test_an_error_and_a_killed_worker_are_counted_and_the_rest_go_on(model):
    with Workers(cores=1, progress=False) as workers:
        first, divided, second, killed, last = workers.run(tasks_of(model, 1, 0, 2, 13, 4))
    assert [result.value["inverse"] for result in (first, second, last)] == [1, 0.5, 0.25]
    assert (divided.label, divided.failure) == ("seed 0", "ZeroDivisionError: division by zero")
    assert "killed" in killed.failure
    assert first.value["process"] == second.value["process"] != os.getpid()
    assert not psutil.pid_exists(last.value["process"])


def test_draws_are_those_of_a_plain_fit_however_the_cores_are_split(model):
    expected = api.fit_model(model, "numpyro", progress=False)
    with Workers(cores=1, progress=False) as workers:
        (apart,) = workers.run([Task.of(model, "numpyro")])
    with ThreadPoolExecutor(1) as pool, Workers(pool, cores=2, progress=False) as workers:
        (here,) = workers.run([Task.of(model, "numpyro")])
    assert not here.resumed
    np.testing.assert_array_equal(apart.value["draws"]["rate"], here.value["draws"]["rate"])
    assert apart.value["draws"]["rate"].mean() == pytest.approx(expected.summary().loc["rate", "mean"], rel=1e-12)


def test_an_interrupted_run_resumes_from_private_files_and_then_removes_them(model, saved):
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt), Workers(pool, progress=False) as workers:
            workers.run(tasks_of(model, 1, 2, 0))
            raise KeyboardInterrupt
        assert [stat.S_IMODE(path.stat().st_mode) for path in (saved, *saved.iterdir())] == [0o700, 0o600, 0o600]
        with Workers(pool, progress=False) as workers:
            results = workers.run(tasks_of(model, 1, 2, 0, 4))
    assert [result.resumed for result in results] == [True, True, False, False]
    assert results[1].value["inverse"] == 0.5
    assert not list(saved.iterdir())


def test_a_damaged_result_is_computed_again(model, saved):
    with ThreadPoolExecutor(1) as pool, Workers(pool, progress=False) as workers:
        workers.run(tasks_of(model, 2))
        next(saved.iterdir()).write_bytes(b"PK")
        (result,) = workers.run(tasks_of(model, 2))
    assert (result.resumed, result.value["inverse"]) == (False, 0.5)


def test_the_fingerprint_covers_all_that_decides_a_result(model):
    task = Task.of(model, "numpyro")
    other_rows = Task.of(api.model_of({**SPEC, "options": {**SPEC["options"], "enrolled": 8}}), "numpyro").rows
    changes = [
        {},
        {"rows": other_rows},
        {"learned": {"summaries": {"mean(x)": 1.0}}},
        {"backend": "stan"},
        {"settings": Sampler(seed=2)},
        {"settings": Sampler(draws=50)},
        {"work": partial(seed_of, 1)},
        {"work": partial(seed_of, 2)},
    ]
    keys = {replace(task, **change).fingerprint("1.0") for change in changes} | {task.fingerprint("1.1")}
    assert len(keys) == len(changes) + 1
    assert replace(task, settings=Sampler(cores=7)).fingerprint("1.0") == task.fingerprint("1.0")


def test_results_come_back_from_their_packing_unchanged():
    value = unpack(pack({"a": [np.arange(6).reshape(2, 3), (1, float("inf"))], 3: None}))
    np.testing.assert_array_equal(value["a"][0], [[0, 1, 2], [3, 4, 5]])
    assert (value["a"][1], value[3]) == ((1, float("inf")), None)


PLUGIN = """
import bayesplug

class Engine:
    def versions(self):
        return {"mine": "7"}

@bayesplug.hookimpl
def bayesplug_backends():
    return [bayesplug.Backend("mine", "", Engine)]
"""
SCRIPT = f"""
import os, pathlib, subprocess, sys, time
import bayesplug
from bayesplug import api
from bayesplug.execution import Task, Workers

def work(model, backend, settings):
    print("chatter", flush=True)
    if settings.seed == 2 and "wait" in sys.argv:
        child = subprocess.Popen(["sleep", "100"])
        pathlib.Path("draft").write_text(f"{{os.getpid()}} {{child.pid}}")
        os.rename("draft", "started")
        time.sleep(100)
    return bayesplug.backends()[backend].load().versions()

bayesplug.register("plugin.py")
tasks = [Task.of(api.model_of(api.spec_of({SPEC}, seed)), "mine", work) for seed in (1, 2)]
with Workers(cores=1) as workers:
    print([(result.value, result.resumed) for result in workers.run(tasks)])
"""


def _is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_a_stopped_script_with_a_plugin_and_no_guard_leaves_no_process_and_resumes(tmp_path, saved, number):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "script.py").write_text("import signal; signal.signal(2, signal.default_int_handler)" + SCRIPT)
    with subprocess.Popen([sys.executable, "script.py", "wait"], cwd=tmp_path) as script:
        while not (tmp_path / "started").exists():
            assert script.poll() is None
            time.sleep(0.05)
        script.send_signal(number)
    started, deadline = [int(pid) for pid in (tmp_path / "started").read_text().split()], time.monotonic() + 20
    while any(map(_is_alive, started)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    again = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert again.stdout == "[({'mine': '7'}, True), ({'mine': '7'}, False)]\n"
    assert "2 of 2 done" in again.stderr


def test_a_dask_cluster_runs_tasks_and_counts_failures(model):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster,
        Workers(cluster.scheduler_address, progress=False) as workers,
    ):
        good, bad = workers.run(tasks_of(model, 4, 0))
    assert good.value["inverse"] == 0.25
    assert good.value["process"] != os.getpid()
    assert bad.failure == "ZeroDivisionError: division by zero"


def test_a_scheduler_without_dask_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(BackendError, match=r"bayesplug\[dask\]"), Workers("tcp://127.0.0.1:0"):
        pass

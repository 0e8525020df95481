"""Sampling, caching and the generated program of the PyMC backend, on one small normal model."""

import _thread
import ctypes
import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from bayesplug.backend import STATISTICS, BackendError, Call, Node, Run, Target, Term
from bayesplug.graph.node import apply
from bayesplug_pymc.engine import PyMCEngine
from bayesplug_pymc.sampling import sample

AWKWARD = 'größe"); raise SystemExit #\n{0} """ \\'
X = Node("parameter", (), "entries", "lambda")
MU, SIGMA = Node("data", (), "entries", AWKWARD), Node("data", (), "entries", "pm")
VALUE = -0.5 * apply("square", (X - MU) / SIGMA) - apply("log", SIGMA) - 0.5 * np.log(2 * np.pi)
DATA = {AWKWARD: np.array([1.0, -2.0, 0.0]), "pm": np.array([1.0, 0.5, 2.0])}
TERM = Term(AWKWARD, VALUE, Call("normal", "log_density", X, {"mu": MU, "sigma": SIGMA}))
TARGET = Target((X,), (TERM,), DATA, {"entries": 3}, notes={"pm": AWKWARD})
RUN = Run(np.array([[0.5, 0, 1], DATA[AWKWARD], [2, -1, -3]]), (1, 2, 3), warmup=150, draws=2000, cores=2)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("a cache")


@pytest.fixture(scope="module")
def program(cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BAYESPLUG_CACHE", str(cache))
        return PyMCEngine().compile(TARGET)


@pytest.mark.parametrize("adapt_metric", [True, False])
def test_draws_and_statistics_are_those_of_the_target_given_new_data(program, adapt_metric, capfd):
    mu, sigma = np.array([1.0, -2.0, 0.0]), np.array([1.0, 3.0, 2.0])
    chains = program.sample({AWKWARD: mu, "pm": sigma}, replace(RUN, adapt_metric=adapt_metric))
    z, found = (chains.points - mu) / sigma, chains.statistics
    assert z.shape == (3, 2000, 3)
    np.testing.assert_allclose(z.mean(axis=(0, 1)), 0, atol=0.1)
    np.testing.assert_allclose(z.std(axis=(0, 1)), 1, atol=0.1)
    assert {name: (v.shape, v.dtype) for name, v in found.items()} == {n: ((3, 2000), t) for n, t in STATISTICS.items()}
    np.testing.assert_allclose(found["lp"], stats.norm.logpdf(chains.points, mu, sigma).sum(axis=2))
    # What is left of the energy is kinetic: half a chi-squared on 3 degrees of freedom.
    kinetic = found["energy"] + found["lp"]
    assert kinetic.min() > 0 and kinetic.mean() == pytest.approx(1.5, abs=0.1)
    assert (2 ** found["tree_depth"] - 1 <= found["n_steps"]).all()
    assert (found["n_steps"] < 2 ** (found["tree_depth"] + 1)).all()
    assert capfd.readouterr() == ("", "")


def test_the_metric_is_the_identity_unless_it_is_adapted(program):
    data, run = {AWKWARD: np.zeros(3), "pm": np.full(3, 0.01)}, replace(RUN, starts=RUN.starts / 100, draws=5)
    assert program.sample(data, run).statistics["step_size"].min() > 0.3
    steps = program.sample(data, replace(run, adapt_metric=False)).statistics["step_size"]
    assert 0.003 < steps.min() <= steps.max() < 0.02


def test_a_chain_depends_on_its_own_start_and_seed_and_not_on_the_cores(program):
    run = replace(RUN, draws=50)
    points = program.sample(DATA, run).points
    alone = replace(run, starts=run.starts[2:], seeds=(3,))
    np.testing.assert_array_equal(program.sample(DATA, replace(run, cores=1)).points, points)
    np.testing.assert_array_equal(program.sample(DATA, alone).points, points[2:])
    assert (program.sample(DATA, replace(alone, seeds=(4,))).points != points[2:]).any()


def test_chains_begin_exactly_at_their_starts(program):
    density, visited = program.compiled.density.ctypes, []

    @type(density)
    def watched(dimension, point, *rest):
        visited.append(point[:dimension])
        return density(dimension, point, *rest)

    spy = replace(program.compiled, density=SimpleNamespace(address=ctypes.cast(watched, ctypes.c_void_p).value))
    for start in RUN.starts:
        visited.clear()
        sample(spy, program.layout.pack(DATA), Run(start[None], (1,), warmup=0, draws=1))
        assert visited[0] == start.tolist()


def test_settings_are_honoured_and_progress_is_reported(program):
    done = {}
    run = replace(RUN, draws=20, progress=done.__setitem__)
    loose = program.sample(DATA, replace(run, target_accept=0.7)).statistics
    strict = program.sample(DATA, replace(run, target_accept=0.99, max_tree_depth=2)).statistics
    assert strict["step_size"].max() < loose["step_size"].min()
    assert strict["tree_depth"].max() == 2
    assert done == {0: 170, 1: 170, 2: 170}


def test_ctrl_c_stops_sampling_and_passes_on(program):
    reports = []

    def interrupt_once(chain, done):
        reports.append(done)
        if len(reports) == 3:
            _thread.interrupt_main()

    data = DATA | {"pm": np.array([1e-3, 1e3, 1])}
    with pytest.raises(KeyboardInterrupt):
        program.sample(data, replace(RUN, draws=100_000, adapt_metric=False, progress=interrupt_once))
    assert max(reports) < 100_000


def test_an_impossible_start_and_data_of_another_shape_are_refused(program):
    with pytest.raises(BackendError, match="chain 2 starts where"):
        program.sample(DATA, replace(RUN, starts=np.array([[0, 0, 0], [0, np.inf, 0], [0, 0, 0]])))
    with pytest.raises(BackendError, match="pm has 4 entries"):
        program.log_density(DATA | {"pm": np.ones(4)}, RUN.starts)


def test_new_numbers_and_labels_compile_nothing(program):
    other = replace(TARGET, data=DATA | {"pm": np.ones(3)}, terms=(replace(TERM, label="normal(0, 1)"),), notes={})
    assert PyMCEngine().compile(other, announce=pytest.fail).compiled is program.compiled


REFIT = """
import json, pickle, sys
from bayesplug_pymc.engine import PyMCEngine
target, starts = pickle.load(sys.stdin.buffer)
from bayesplug.backend import Run
said = []
chains = PyMCEngine().compile(target, said.append).sample(target.data, Run(starts, (1, 2, 3), 50, 5))
loaded = sorted({"pymc", "arviz", "jax", "matplotlib", "scipy.stats"} & set(sys.modules))
print(json.dumps([len(said), loaded, chains.points.tolist()]))
"""


def refit(cache, **variables):
    environment = os.environ | {"BAYESPLUG_CACHE": str(cache)} | variables
    given = pickle.dumps((TARGET, RUN.starts))
    done = subprocess.run([sys.executable, "-c", REFIT], input=given, env=environment, capture_output=True)
    assert done.stderr == b""
    return json.loads(done.stdout)


def test_a_new_process_gets_the_same_draws_without_compiling_or_loading_pymc(program, cache):
    assert refit(cache) == [0, [], program.sample(DATA, Run(RUN.starts, (1, 2, 3), 50, 5)).points.tolist()]


@pytest.mark.slow
def test_a_damaged_cache_is_compiled_afresh_and_leaves_no_temporary_file(program, cache, tmp_path):
    draws = refit(cache)[2]
    for path in cache.rglob("*.nbc"):
        path.write_bytes(b"damaged")
    compilations, _, again = refit(cache, TMPDIR=str(tmp_path))
    assert (compilations, again, list(tmp_path.iterdir())) == (1, draws, [])


@pytest.mark.slow
def test_the_program_with_its_data_runs_alone(tmp_path):
    tail = Term("tail", apply("log_gamma_q", 2, apply("exp", X)))
    for name, text in PyMCEngine().code(replace(TARGET, terms=(TERM, tail)), with_data=True).items():
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, tmp_path / "model.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "lambda_2" in done.stdout

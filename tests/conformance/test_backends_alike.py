"""Every backend honours the same starts and settings, and gives the same names."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.api import target_of
from bayesplug.backend import STATISTICS, Run

BACKENDS = ["numpyro", "pymc", "stan"]
Y = [31.0, 45.0, 38.0, 52.0, 41.0]


def conjugate(**more):
    priors = {"mu": "normal(30, 10)", "sigma": 8}
    return {"data": {"values": {"y": Y}}, "response": "y", "family": "normal", "priors": priors} | more


def fit(backend, **more):
    return bp.fit(conjugate(**more), backend=backend, progress=False)


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


def test_the_posterior_is_the_closed_form(backend):
    precision = 1 / 100 + len(Y) / 64
    exact = stats.norm((30 / 100 + sum(Y) / 64) / precision, precision**-0.5)
    result = fit(backend)
    row = result.summary().loc["mu"]
    assert result.converged
    assert abs(row["mean"] - exact.mean()) < 4 * row["mcse_mean"]
    assert row["sd"] == pytest.approx(exact.std(), rel=0.1)
    assert set(result.draws["sample_stats"].data_vars) == set(STATISTICS)


@pytest.mark.filterwarnings("ignore::bayesplug.ConvergenceWarning")
def test_inits_are_the_starts(backend):
    result = fit(backend, inits={"mu": [24, 60]}, sampler={"chains": 2, "draws": 20})
    assert list(result.starts["mu"]) == pytest.approx([24, 60], abs=1e-12)
    # Tiny steps keep a chain where it began.
    target, starts = target_of(conjugate()), np.array([[-3.0], [5.0]])
    run = Run(starts, (1, 2), warmup=0, draws=4, step_size=1e-9, max_tree_depth=1, adapt_metric=False)
    chains = bp.backends()[backend].load().compile(target).sample(target.data, run)
    np.testing.assert_allclose(chains.points[:, 0], starts, atol=1e-6)


def test_with_no_warm_up_the_step_size_is_the_one_given(backend):
    target = target_of(conjugate())
    run = Run(np.zeros((1, 1)), (1,), warmup=0, draws=10, step_size=0.0371, adapt_metric=False)
    chains = bp.backends()[backend].load().compile(target).sample(target.data, run)
    np.testing.assert_allclose(chains.statistics["step_size"], 0.0371)
    # The target is a standard normal, so with the identity metric half a period takes pi / 0.0371 = 85 steps.
    assert 15 < chains.statistics["n_steps"].mean() < 130


def test_a_higher_target_accept_gives_smaller_steps(backend):
    low, high = (fit(backend, sampler={"target_accept": x}).draws["sample_stats"]["step_size"] for x in (0.7, 0.99))
    assert high.max() < low.min()


def test_draws_depend_on_the_seed_and_not_on_the_cores(backend):
    one, two, other = (fit(backend, sampler=x)["mu"] for x in ({"cores": 1}, {"cores": 2}, {"seed": 2}))
    np.testing.assert_array_equal(one, two)
    assert not np.array_equal(one, other)


def test_new_prior_numbers_and_new_data_compile_nothing(backend):
    engine, said = bp.backends()[backend].load(), []
    changed = conjugate(priors={"mu": "normal(0, 3)", "sigma": 2}, data={"values": {"y": [1, 2, 3, 4, 6]}})
    for spec in (conjugate(), changed):
        said.clear()
        target = target_of(spec)
        engine.compile(target, said.append).sample(target.data, Run(np.zeros((1, 1)), (1,), 10, 10))
    assert said == []


def test_jax_that_was_used_first_in_float32_is_neither_obeyed_nor_changed():
    script = f"""
import jax.numpy as jnp
before = jnp.ones(2).sum().dtype
import bayesplug as bp
lp = bp.fit({conjugate()!r}, progress=False).draws["sample_stats"]["lp"].values
print(before, jnp.ones(2).dtype, (lp != lp.astype("float32")).all())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["float32", "float32", "True"]

"""A fit is sound, or says that it isn't. What the user set is never changed on the way."""

import numpy as np
import pytest
from benchmarks import designs

from bayesplug.api import model_of
from bayesplug.sampling.plan import MOST_RUNS
from bayesplug.sampling.session import Session
from bayesplug.sampling.soundness import judge


def sample(spec, table=None, **settings):
    model = model_of(spec | {"sampler": settings}, table)
    return Session(model, "numpyro", model.resolved.spec.sampler).sample()


# Neal's funnel, centred: no group term tells tuning of its shape.
FUNNEL = {
    "data": {"values": {"y": [0.0]}},
    "response": "y",
    "family": "normal",
    "priors": {"s": "lognormal(0, 1.2)", "mu": "normal(0, s)", "sigma": 100},
}


def test_divergences_lead_to_a_stricter_run():
    posterior = sample(FUNNEL)
    assert posterior.plans[-1].target_accept > posterior.plans[0].target_accept
    assert len(posterior.plans) <= MOST_RUNS


def test_settings_that_the_user_gave_stand():
    posterior = sample(FUNNEL, target_accept=0.6, draws=300, warmup=120, max_tree_depth=3)
    assert {(p.target_accept, p.draws, p.warmup, p.max_tree_depth) for p in posterior.plans} == {(0.6, 300, 120, 3)}
    assert posterior.draws["mu"].shape == (4, 300)
    assert not posterior.soundness.sound


def test_too_few_effective_draws_are_made_up_for():
    posterior = sample(
        FUNNEL | {"priors": {"mu": "normal(0, 1)", "sigma": 1}}, chains=1, max_tree_depth=1, target_accept=0.99
    )
    assert posterior.draws["mu"].shape[1] > 1000


@pytest.mark.parametrize(
    ("name", "shift", "named"), [("mu.Intercept", 0.5, "mu.Intercept"), ("effect(mu | school)", 1, "[")]
)
def test_one_stray_chain_is_named(name, shift, named):
    model, rng = model_of(*designs.schools(None)), np.random.default_rng(0)
    draws = {q.name: rng.standard_normal((4, 1000, *([8] if q.labels else []))) for q in model.quantities}
    calm = np.zeros((4, 1000), bool)
    assert judge(model, draws, calm).sound
    draws[name][0] += shift
    assert named in judge(model, draws, calm).problems[0]


def test_tuning_on_and_off_give_one_posterior():
    tuned, plain = (sample(*designs.schools(None), tune_geometry=on).draws for on in (True, False))
    for name in ("mu.Intercept", "sd(mu | school)"):
        assert abs(tuned[name].mean() - plain[name].mean()) < 0.15 * plain[name].std()

"""Families with a parameter for each cut, and the default priors of families that give none."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.conformance.families import check_family
from bayesplug.errors import DataError, SpecError
from bayesplug.model.build import build
from bayesplug.model.prior_draws import population_at
from bayesplug.model.readout import leaves_from

GRADES = ["none", "mild", "severe [3+]", "fatal"]
TABLE = pd.DataFrame(
    {
        "grade": ["mild", "none", "fatal", "mild", "none", "fatal"],
        "score": [1, 0, 3, 1, 0, 3],
        "arm": list("ABABAB"),
        "age": [50.0, 61, 70, 48, 66, 59],
        "t": [0.5, 1.0, 2.0, 3.0, 4.0, 6.0],
        "died": [1, 1, 0, 1, 1, 0],
    }
)
ORDINAL = {"response": "score", "family": "ordered_logistic"}
PIECEWISE = {"response": {"value": "t", "event": "died"}, "family": "piecewise_exponential(1, 3.5)"}
CUTPOINTS = {"cutpoint[0|1]": -1.0, "cutpoint[1|2]": 0.3, "cutpoint[2|3]": 2.0}


def values_at(model, at):
    return leaves_from(model, {name: np.full((1, 1), x, float) for name, x in at.items()})


def pointwise(model, at):
    return model.space.evaluator([model.blocks[0].pointwise], model.leaves)(values_at(model, at))[0][0]


def sampled(model):
    return [name for parameter in model.sampled for name in parameter.names]


@pytest.mark.parametrize("name", ["ordered_logistic", "piecewise_exponential"])
def test_tails_quantiles_means_and_draws_match_the_density_and_the_reference(name):
    checks = check_family(bp.families()[name])
    assert len(checks) >= 8
    assert [check for check in checks if not check.passed] == []


@pytest.mark.parametrize("response", ["grade", "score"])
def test_ordinal_probabilities_are_differences_of_logistics_with_unseen_categories_kept(response):
    spec = ORDINAL | {"response": response, "data": {"levels": {"grade": GRADES}}, "structure": ["mu ~ arm"]}
    model = model_of(spec, TABLE)
    labels = ["none|mild", "mild|severe (3+)", "severe (3+)|fatal"] if response == "grade" else ["0|1", "1|2", "2|3"]
    assert sampled(model) == ["mu.arm[B]", *(f"cutpoint[{label}]" for label in labels)]
    ends, mu = np.array([-np.inf, -1, 0.3, 2, np.inf]), 0.7 * (TABLE.arm == "B")
    expected = special.expit(ends[TABLE.score + 1] - mu) - special.expit(ends[TABLE.score] - mu)
    at = dict(zip(sampled(model), [0.7, -1, 0.3, 2], strict=True))
    assert np.exp(pointwise(model, at)) == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize("formula", ["arm", "1 + arm", "0 + arm"])
def test_the_cutpoints_alone_set_the_level_even_under_a_wildcard(formula):
    model = model_of(ORDINAL | {"structure": [f"mu ~ {formula}"], "priors": {"mu.*": "normal(0, 1)"}}, TABLE)
    assert sampled(model) == ["mu.arm[B]", *CUTPOINTS]
    assert any("therefore 0" in remark for remark in model.remarks)


def test_the_prior_of_cutpoints_is_that_of_sorted_independent_draws():
    model, rng = model_of(ORDINAL | {"priors": {"cutpoint": "normal(1, 2)"}}, TABLE), np.random.default_rng(0)
    terms = [term.value for parameter in model.sampled for term in parameter.prior.terms]
    found = sum(x.sum() for x in model.space.evaluator(terms, model.leaves)(values_at(model, CUTPOINTS)))
    assert found == pytest.approx(math.log(6) + stats.norm(1, 2).logpdf(list(CUTPOINTS.values())).sum())
    draws = population_at(model, lambda _: rng.uniform(size=(2000, 1)))
    for rank, drawn in enumerate(draws.values(), 1):
        assert stats.kstest(stats.norm(1, 2).cdf(drawn.ravel()), stats.beta(rank, 4 - rank).cdf).pvalue > 0.001


def test_default_cutpoints_are_centred_on_the_mean_of_the_predictor():
    model = model_of(ORDINAL | {"structure": ["mu ~ age"]}, TABLE)
    slope = model.sampled[0].node
    centre = model.space.evaluator([model.sampled[-1].prior.density.args["mu"]], [slope])({slope: np.array([[0.3]])})
    assert centre[0].item() == pytest.approx(0.3 * TABLE.age.mean())


def test_a_piecewise_hazard_is_constant_up_to_and_at_each_cut():
    found = pointwise(model_of(PIECEWISE, TABLE), {"rate": 0.2, "ratio[2]": 3, "ratio[3]": 0.5})
    hazard, cumulative = np.array([0.2, 0.2, 0.6, 0.6, 0.1, 0.1]), np.array([0.1, 0.2, 0.8, 1.4, 1.75, 1.95])
    assert found == pytest.approx(TABLE.died.to_numpy() * np.log(hazard) - cumulative)


def test_an_interval_may_have_its_own_predictor():
    model = model_of(PIECEWISE | {"structure": ["log(ratio[3]) ~ arm"]}, TABLE)
    assert set(sampled(model)) == {"rate", "ratio[2]", "ratio[3].Intercept", "ratio[3].arm[B]"}


def test_default_cuts_share_the_events_equally_and_are_remembered():
    spec, table = PIECEWISE | {"family": "piecewise_exponential"}, pd.DataFrame({"t": np.arange(1.0, 61)})
    model = model_of(spec, table.assign(died=(table.t <= 40).astype(int)))
    assert model.blocks[0].density.family.cuts.at == [10, 20, 30]
    saved = bp.spec.resolve.Resolved.model_validate(model.resolved.model_dump(exclude_unset=True))
    again = build(saved, {"": model_of(spec, TABLE).blocks[0].rows}, json.loads(json.dumps(model.learned)))
    assert again.blocks[0].density.family.cuts.at == [10, 20, 30]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (ORDINAL | {"response": "grade"}, "order of the categories of grade is not known"),
        (ORDINAL | {"response": "t"}, "whole number"),
        (ORDINAL | {"response": "score * 100"}, "spans more than 31"),
        (ORDINAL | {"priors": {"cutpoint[1|3]": "normal(0, 1)"}}, "no parameter has this name"),
        (ORDINAL | {"priors": {"cutpoint[1|2]": 0}}, "only if those before it"),
        (ORDINAL | {"structure": ["cutpoint[1|2] ~ arm"]}, "must stay in order"),
        (PIECEWISE | {"priors": {"ratio": "gamma(2, 2)"}, "derived": {"r": "log(ratio)"}}, "Name one: ratio"),
        (PIECEWISE | {"family": "piecewise_exponential(3, 1)"}, "increasing times"),
        (PIECEWISE | {"family": "weibull(3, 1)"}, "no brackets"),
        (PIECEWISE | {"priors": {"rate": "piecewise_exponential(1, 1)"}}, "not a distribution that can be used"),
    ],
)
def test_faults_are_explained(spec, words):
    with pytest.raises((SpecError, DataError), match=words):
        model_of(spec, TABLE)


def test_the_prior_alone_needs_no_events():
    model = model_of(PIECEWISE | {"family": "weibull_ph", "prior_only": True}, TABLE.assign(died=0))
    assert sampled(model) == ["rate", "shape"]

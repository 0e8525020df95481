"""Densities that other tools have got wrong. All share one target, so that each backend compiles once.

Parameters are real and flat unless a prior is the point, so a row's coordinates are the arguments of its `truth`.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesplug as bp
from bayesplug.api import model_of, target_of
from bayesplug.backend import Node, Target, ordered
from bayesplug.model.simulation import responses
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.objective import Objective

BACKENDS = ["numpyro", "pymc", "stan"]
ROWS = {}


def row(name, family, structure, columns, at, truth, response="y", value=None, priors=None):
    spec = {"data": {"values": columns}, "response": response, "family": family, "structure": structure}
    ROWS[name] = spec | {"priors": dict.fromkeys(at, "flat()") | (priors or {})}, at, truth, value


def weibull(a, b):
    return stats.weibull_min(np.exp(b), scale=np.exp(-a / np.exp(b)))


def weibull_row(name, columns, truth, response, value=None, rate=0.5):
    lines, at = ["rate = exp(a)", "shape = exp(b)"], {"a": np.log(rate), "b": np.log(1.5)}
    row(name, "weibull_ph", lines, columns, at, lambda a, b: truth(weibull(a, b)), response, value)


def normal_row(name, mu, columns, at, mean):
    def truth(**at):
        return stats.norm(mean(**at)).logpdf(columns["y"]).sum()

    row(name, "normal", [f"mu = {mu}", "sigma = 1"], columns, at, truth)


def half_normal_row(name, at, location, value=None):
    """x is sampled as its logarithm, whose Jacobian is 1 at x = 1. The one response adds a known constant."""

    def truth(x, m=0):
        return stats.truncnorm(-m / 3, np.inf, m, 3).logpdf(np.exp(x)) + x + stats.norm(np.exp(x)).logpdf(1)

    priors = {"x": f"normal({location}, 3, lower=0)"}
    row(name, "normal", ["mu = x", "sigma = 1"], {"y": [1]}, at, truth, value=value, priors=priors)


# A table needs an event, and one with a weight of 0 adds nothing.
CENSORED = {"value": "y", "event": "e", "weights": "w"}
LAST = {"e": [1, 0], "w": [0, 1]}
weibull_row("weibull_ph density", {"y": [2]}, lambda d: d.logpdf(2), "y", -1.355322)
weibull_row("weibull_ph survival", {"y": [1, 2]} | LAST, lambda d: d.logsf(2), CENSORED, -1.414214)
weibull_row("cumulative hazard 1,000", {"y": [1, 100]} | LAST, lambda d: d.logsf(100), CENSORED, -1000, rate=1)
weibull_row(
    "interval from 0",
    {"lo": [0, 1], "hi": [2, 3]},
    lambda d: d.logcdf(2) + np.log(d.sf(1) - d.sf(3)),
    {"lower": "lo", "upper": "hi"},
)
row(
    "gamma", "gamma", ["shape = exp(a)", "rate = exp(b)"], {"y": [1]}, {"a": np.log(2), "b": np.log(4)},
    lambda a, b: stats.gamma(np.exp(a), scale=np.exp(-b)).logpdf(1), value=-1.227411,
)  # fmt: skip
row(
    "inv_gamma", "inv_gamma", ["shape = exp(a)", "scale = exp(b)"], {"y": [1]}, {"a": np.log(3), "b": np.log(2)},
    lambda a, b: stats.invgamma(np.exp(a), scale=np.exp(b)).logpdf(1), value=-0.613706,
)  # fmt: skip
half_normal_row("truncated prior", {"x": 0}, 0, -1.379959 + stats.norm.logpdf(0))
half_normal_row("truncated prior with an estimated location", {"x": 0, "m": 1.2}, "m")
NORMAL = ["mu = a", "sigma = exp(b)"]
row(
    "censored 40 sd out", "normal", NORMAL, {"y": [0, 40]} | LAST, {"a": 0, "b": 0},
    lambda a, b: special.log_ndtr((a - 40) / np.exp(b)), CENSORED, -804.608442,
)  # fmt: skip
DOSES, TIMES = np.array([0, 0.5, 4]), {"t": [-1, 0, 1], "y": [0.3, -0.2, 1.1]}
for hill in (0.5, 1, 2):
    normal_row(
        f"emax at exposure 0, Hill {hill}",
        "top * x^h / (exp(c)^h + x^h)",
        {"x": DOSES.tolist(), "y": [0.1, 0.8, 1.9]},
        {"top": 2, "c": 0.3, "h": hill},
        lambda top, c, h: top * DOSES**h / (np.exp(c * h) + DOSES**h),
    )
normal_row(
    "unused branch", "ifelse(t > 0, b * log(t), 0)", TIMES | {"t": [-1, 0, 3]}, {"b": 0.7},
    lambda b: np.array([0, 0, b * np.log(3)]),
)  # fmt: skip
normal_row("piecewise mean", "ifelse(t < 0, a * t, exp(b * t))", TIMES, {"a": 2, "b": 1}, lambda a, b: [-a, 1, np.e**b])
COUNTS = np.arange(1, 26)
row(
    "zero-truncated Poisson", "poisson", ["mu = exp(a)"], {"y": COUNTS.tolist()}, {"a": 0.4},
    lambda a: (stats.poisson(np.exp(a)).logpmf(COUNTS) - stats.poisson(np.exp(a)).logsf(0)).sum(),
    {"value": "y", "truncate": {"lower": 1}},
)  # fmt: skip
ONCE = {"y": [1.5, 2.5], "e": [1, 0], "from": [0.5, 1.0]}
for name, columns in (("weight 2", ONCE | {"w": [2, 2]}), ("rows twice", {k: 2 * v for k, v in ONCE.items()})):
    response = {"value": "y", "event": "e", "entry": "from"} | ({"weights": "w"} if "w" in columns else {})
    weibull_row(name, columns, lambda d: 2 * (d.logpdf(1.5) + d.logsf(2.5) - d.logsf([0.5, 1]).sum()), response)


def everything():
    """Correlated slopes, sds by arm, nested and crossed groups, a spline and an offset."""
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(12), 4)
    table = pd.DataFrame({"id": patient, "site": patient // 3, "arm": np.array(["A", "B"])[patient % 2]})
    table = table.assign(rater=np.arange(48) % 3, t=rng.uniform(0.5, 2, 48), y=rng.poisson(3, 48))
    line = "log(mu) ~ arm + ns(t, df=3) + offset(log(t)) + (1 + t | gr(id, by=arm)) + (1 | site) + (1 | rater)"
    return {"response": "y", "family": "poisson", "structure": [line]}, table


def with_cuts(family):
    table = pd.DataFrame({"y": [1, 2, 3, 4, 2, 1], "e": [1, 0, 1, 1, 1, 1], "x": [0.3, 1, -2, 0.5, 0, 1.4]})
    line = "mu ~ x" if family == "ordered_logistic" else "log(rate) ~ x"
    return {"response": {"value": "y", "event": "e"}, "family": family, "structure": [line]}, table


@cache
def parts():
    """Each part's target, its point, and the value and gradient that are expected there."""
    found = {}
    for name, (spec, at, truth, _) in ROWS.items():
        coordinates = Coordinates(model_of(spec))
        names = [parameter.names[0] for parameter in coordinates.model.sampled]
        slopes = [(truth(**at | {x: at[x] + 1e-5}) - truth(**at | {x: at[x] - 1e-5})) / 2e-5 for x in names]
        found[name] = coordinates.target, np.array([at[x] for x in names], float), truth(**at), slopes
    others = {"groups": everything(), "ordinal": with_cuts("ordered_logistic")}
    for name, source in (others | {"piecewise hazard": with_cuts("piecewise_exponential(1.5, 3)")}).items():
        target = target_of(*source)
        point = np.random.default_rng(1).normal(0, 0.5, target.dimension)
        value, slopes = Objective.of(target).value_and_gradient(point[None])
        found[name] = target, point, value[0], slopes[0]
    return found


def merged(targets):
    parameters, terms, data, sizes = [], [], {}, {}
    for i, target in enumerate(targets):
        new = {}
        for node in ordered([*target.parameters, *(node for term in target.terms for node in term.nodes)]):
            value = f"{node.value} of {i}" if isinstance(node.value, str) else node.value
            new[node] = Node(node.op, tuple(new[x] for x in node.args), node.level and f"{node.level} of {i}", value)
        parameters += [new[node] for node in target.parameters]
        terms += [term.replacing(new) for term in target.terms]
        data |= {f"{name} of {i}": values for name, values in target.data.items()}
        sizes |= {f"{name} of {i}": size for name, size in target.sizes.items()}
    return Target(tuple(parameters), tuple(terms), data, sizes)


@pytest.fixture(scope="module", params=BACKENDS)
def computed(request):
    targets, points, _, _ = zip(*parts().values(), strict=True)
    target = merged(targets)
    program = bp.backends()[request.param].load().compile(target)
    value, slopes = program.log_density(target.data, np.concatenate(points)[None])
    return value[0], dict(zip(parts(), np.split(slopes[0], np.cumsum([len(x) for x in points])), strict=False))


@pytest.mark.parametrize("name", ROWS)
def test_core_gives_the_right_value(name):
    target, point, value, _ = parts()[name]
    assert Objective.of(target).value(point[None])[0] == pytest.approx(value, rel=1e-10)
    assert ROWS[name][3] is None or value == pytest.approx(ROWS[name][3], abs=1e-6)


def test_each_backend_gives_the_sum_of_the_right_values(computed):
    assert computed[0] == pytest.approx(sum(part[2] for part in parts().values()), abs=1e-7)


@pytest.mark.parametrize("name", [*ROWS, "groups", "ordinal", "piecewise hazard"])
def test_each_backend_gives_the_right_gradient(computed, name):
    assert computed[1][name] == pytest.approx(parts()[name][3], rel=1e-6, abs=1e-7)


def at_its_point(name):
    model = model_of(ROWS[name][0])
    return model, {p.node: np.full((1, 1), ROWS[name][1][p.names[0]], float) for p in model.sampled}


def test_a_zero_truncated_poisson_sums_to_1():
    model, values = at_its_point("zero-truncated Poisson")
    assert np.exp(model.space.evaluator([model.blocks[0].pointwise], model.leaves)(values)[0]).sum() == pytest.approx(1)


def test_new_responses_have_the_piecewise_mean_of_the_fit():
    model, values = at_its_point("piecewise mean")
    many = {leaf: np.repeat(value, 10_000, axis=0) for leaf, value in values.items()}
    means = responses(model, model.blocks[0], many, np.random.default_rng(0)).mean(axis=0)
    assert means == pytest.approx([-2, 1, np.e], abs=0.04)

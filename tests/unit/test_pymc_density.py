"""The PyMC backend's log density and gradient, against the evaluator and SciPy."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from bayesplug.backend import Call, Node, Target, Term
from bayesplug.graph.evaluator import Evaluator
from bayesplug.graph.functions import FUNCTIONS
from bayesplug.graph.gradient import gradient
from bayesplug.graph.node import STRUCTURAL, ZERO, apply, constant, largest, total
from bayesplug_pymc import tables
from bayesplug_pymc.engine import PyMCEngine


def assert_matches_the_evaluator(target, points):
    terms = [term.value for term in target.terms]
    outputs = [*terms, *gradient(terms, target.parameters, target.sizes)]
    found = Evaluator(outputs, target.parameters, target.data, target.sizes)(
        {node: points[:, where] for node, where in target.slices.items()}
    )
    values, gradients = PyMCEngine().compile(target).log_density(target.data, points)
    assert np.isfinite(values).all() and np.isfinite(gradients).all()
    np.testing.assert_allclose(values, sum(part.sum(axis=1) for part in found[: len(terms)]), rtol=1e-11)
    np.testing.assert_allclose(gradients, np.hstack(found[len(terms) :]), rtol=1e-8, atol=1e-300)


def scalars(name, count):
    return tuple(Node("parameter", value=f"{name}_{i}") for i in range(count))


def test_every_operation_has_a_row():
    assert set(tables.FUNCTIONS) == {*FUNCTIONS, *STRUCTURAL} - {"add", "subtract", "multiply", "divide", "negate"}


def test_every_function_matches_the_evaluator_in_the_middle_and_in_its_tails():
    tails = {
        "log_Phi": [[-40], [8], [45]],
        "Phi": [[-30], [8]],
        "inv_Phi": [[1e-12], [1 - 1e-9]],
        "logistic": [[-40], [15]],
        "inv_cloglog": [[-40], [4], [800]],
        "log1p_exp": [[-40], [800]],
        "log1m_exp": [[-0.3], [-1e-3], [-40], [-2]],
        "log_sum_exp": [[-800, -801], [3, -np.inf]],
        "log_gamma_p": [[300, 2], [2, 30], [500, 510]],
        "log_gamma_q": [[2, 900], [6, 3], [0.05, 0.01]],
        "log_beta_inc": [[400, 0.5, 0.1], [2, 30, 0.5], [50, 60, 0.45]],
    }
    rng, parameters, terms, columns = np.random.default_rng(1), [], [], []
    for name, function in FUNCTIONS.items():
        args = scalars(name, function.arity)
        values = rng.uniform(0.1, 0.9, (4, function.arity))
        for row, tail in enumerate(tails.get(name, [])):
            values[row] = tail
        parameters += args
        terms.append(Term(name, apply(name, *args)))
        columns.append(values)
    assert_matches_the_evaluator(Target(tuple(parameters), tuple(terms), {}, {}), np.hstack(columns))


def test_every_structural_operation_matches_the_evaluator_with_infinite_data():
    a, u, b = Node("parameter", value="a"), Node("parameter", (), "id", "u"), Node("parameter", (), "one", "b")
    index, upper = Node("index", (), "rows", "id"), Node("data", (), "rows", "upper")
    joined = Node("concat", (a, b, Node("slice", (u,), "pair", 1), constant(0.1)), "five")
    mu = Node("take", (u, index), "rows")
    mu += Node("dot", (Node("matrix", (), "rows", "x"), joined), "rows") + Node("slice", (u,), None, 2)
    terms = (
        Term("by group", apply("square", Node("scatter", (apply("sin", mu), index), "id")) * Node("data", value="k")),
        Term("open end", apply("log_Phi", upper - mu) + apply("min", upper, mu) + apply("less", mu, upper)),
        Term("sum", apply("exp", 0.1 * total(mu)) * apply("log", 2)),
        Term("largest", apply("sin", largest(mu)) * a),
        *(Term("a bare leaf", leaf) for leaf in (a, a, u, Node("data", value="k"))),
        Term("constant", constant(1 / 3)),
    )
    rng = np.random.default_rng(2)
    data = {"id": np.array([0, 2, 2, 0, 1]), "upper": np.array([1, np.inf, 0, 2, np.inf]), "k": np.array(0.7)}
    data["x"] = np.asfortranarray(rng.normal(size=(5, 5)))
    sizes = {"id": 4, "rows": 5, "one": 1, "pair": 2, "five": 5}
    target = Target((a, u, b, Node("parameter", value="unused")), terms, data, sizes)
    assert_matches_the_evaluator(target, rng.normal(size=(3, 7)))


def _half_t(nu, scale):
    return SimpleNamespace(logpdf=lambda y: np.log(2) + stats.t.logpdf(y, nu, 0, scale))


def _binomial(y, p):
    return y * special.log_expit(p) + (9 - y) * special.log_expit(-p) + np.log(special.comb(9, y))


# For each family: SciPy's distribution, and y and the arguments at an ordinary point and at one far in a tail.
NATIVES = {
    "normal": (stats.norm, "mu sigma", [1, 0.2, 2], [81, 1, 2]),
    "student_t": (stats.t, "nu mu sigma", [1, 3, 0.2, 2], [1e4, 30, 1, 2]),
    "cauchy": (stats.cauchy, "mu sigma", [1, 0.2, 2], [-1e6, 1, 2]),
    "lognormal": (lambda m, s: stats.lognorm(s, scale=np.exp(m)), "mu sigma", [1, 0.2, 2], [1, 20, 0.5]),
    "skew_normal": (lambda m, s, a: stats.skewnorm(a, m, s), "mu sigma alpha", [1, 0.2, 2, 3], [-19, 1, 2, 4]),
    "logistic": (stats.logistic, "mu sigma", [1, 0.2, 2], [-1600, 1, 2]),
    "double_exponential": (stats.laplace, "mu sigma", [1, 0.2, 2], [-1000, 1, 2]),
    "gamma": (lambda a, r: stats.gamma(a, scale=1 / r), "shape rate", [1, 2, 4], [300, 0.5, 4]),
    "inv_gamma": (lambda a, s: stats.invgamma(a, scale=s), "shape scale", [1, 3, 2], [2e-3, 3, 2]),
    "exponential": (lambda r: stats.expon(scale=1 / r), "rate", [1, 2], [400, 3]),
    "weibull": (lambda a, s: stats.weibull_min(a, scale=s), "shape scale", [1, 1.5, 2], [200, 1.5, 2]),
    "uniform": (lambda a, b: stats.uniform(a, b - a), "lower upper", [1, 0.2, 2], [-3, -5, 90]),
    "half_normal": (lambda s: stats.halfnorm(scale=s), "scale", [1, 3], [80, 2]),
    "half_student_t": (_half_t, "nu scale", [1, 3, 2], [1e4, 3, 2]),
    "half_cauchy": (lambda s: stats.halfcauchy(scale=s), "scale", [1, 3], [1e6, 2]),
}
DISCRETE = {
    "bernoulli": (lambda y, p: special.log_expit((2 * y - 1) * p), "p", [1, 0.3], [0, 50]),
    "binomial": (_binomial, "p", [4, 0.3], [2, 50]),
    "poisson": (stats.poisson.logpmf, "mu", [0, 2], [400, 3]),
    "negative_binomial": (lambda y, m, n: stats.nbinom.logpmf(y, n, n / (n + m)), "mu phi", [0, 2, 3], [900, 2, 3]),
}


def _cases():
    """Each call that is native, with its log density as a function of y and the arguments, and two points."""
    for family, (distribution, names, *points) in NATIVES.items():
        for kind, method in {"log_density": "logpdf", "log_cdf": "logcdf", "log_survival": "logsf"}.items():
            y, *args = scalars(f"{family}_{kind}", len(points[0]))
            call = Call(family, kind, y, dict(zip(names.split(), args, strict=True)))
            if PyMCEngine().is_native(call):
                yield call, (y, *args), lambda y, *args, d=distribution, m=method: getattr(d(*args), m)(y), points
    y, shapes = Node("parameter", value="beta"), {"a": constant(1.5), "b": constant(3)}
    yield Call("beta", "log_density", y, shapes), (y,), stats.beta(1.5, 3).logpdf, ([0.3], [1e-9])
    for family, (log_mass, names, *points) in DISCRETE.items():
        args = scalars(family, len(points[0]) - 1)
        given = dict(zip(names.split(), args, strict=True))
        if "p" in given:
            given["p"] = apply("logistic", given["p"])
        if family == "binomial":
            given["trials"] = Node("data", value="trials")
        yield Call(family, "log_density", Node("data", value=family), given), args, log_mass, points


@pytest.mark.slow
def test_native_distributions_match_scipy_in_the_middle_and_in_their_tails():
    cases = list(_cases())
    parameters = tuple(node for _, args, _, _ in cases for node in args)
    terms = tuple(Term(call.family, ZERO, call) for call, *_ in cases)
    for row in range(2):
        data = {"trials": np.array(9.0)} | {family: np.array(float(v[2 + row][0])) for family, v in DISCRETE.items()}
        point = np.concatenate([points[row][-len(args) :] for _, args, _, points in cases], dtype=float)
        target = Target(parameters, terms, data, {})
        (value,), (slopes,) = PyMCEngine().compile(target).log_density(data, point[None])
        expected = {}
        for _, args, reference, points in cases:
            at = np.array(points[row], float)
            for node, step in zip(args, np.diag(1e-4 * at)[-len(args) :], strict=True):
                f = {k: reference(*(at + k * step)) for k in (-2, -1, 1, 2)}
                expected[node.value] = (8 * (f[1] - f[-1]) - (f[2] - f[-2])) / (12 * step.sum())
        # The differences, not the backend, set this tolerance.
        assert dict(zip(expected, slopes, strict=True)) == pytest.approx(expected, rel=1e-7, abs=1e-8)
        assert value == pytest.approx(sum(reference(*points[row]) for *_, reference, points in cases), rel=1e-12)


@pytest.mark.parametrize("link", ["Phi", "inv_cloglog"])
def test_a_probability_that_rounds_to_one_is_not_handed_to_a_native_distribution(link):
    p = apply(link, Node("parameter", value="x"))
    assert not PyMCEngine().is_native(Call("bernoulli", "log_density", Node("data", value="y"), {"p": p}))

"""Stan's log density and gradient, against the evaluator and SciPy.

One program holds every case, each times a weight among the data, so that one compilation serves all.
"""

import itertools

import numpy as np
import pytest
from scipy import stats

from bayesplug.backend import Call, Node, Target, Term, ordered
from bayesplug.graph.evaluator import Evaluator
from bayesplug.graph.functions import FUNCTIONS
from bayesplug.graph.gradient import gradient
from bayesplug.graph.node import apply, constant, largest, total
from bayesplug_stan.engine import StanEngine

SIZES = {"row": 4, "group": 3, "all": 9, "pair": 2}
ENGINE = StanEngine()


def data(name, level=None):
    return Node("data", (), level, name)


def parameter(name, level=None):
    return Node("parameter", (), level, name)


def expected(target, numbers, points):
    values = [term.value for term in target.terms]
    outputs = [*values, *gradient(values, target.parameters, target.sizes)]
    inputs = {node: points[:, where] for node, where in target.slices.items()}
    results = Evaluator(outputs, target.parameters, numbers, target.sizes)(inputs)
    return sum(part.sum(axis=1) for part in results[: len(values)]), np.hstack(results[len(values) :])


def assert_agrees(program, target, numbers, points):
    for found, wanted in zip(program.log_density(numbers, points), expected(target, numbers, points), strict=True):
        assert np.isfinite(wanted).all()
        np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-12)


def function_cases(names, mixes):
    """For each function, parameters of its own, and its value for each mix of arguments that `mixes` gives.

    In a mix, v and s are a vector and a scalar parameter, and V and S a vector and a scalar among the data.
    """
    cases = {}
    for name in names:
        kinds = [
            {"v": parameter(f"{name} v{i}", "row"), "s": parameter(f"{name} s{i}")}
            | {"V": data(f"V{i}", "row"), "S": data(f"S{i}")}
            for i in range(FUNCTIONS[name].arity)
        ]
        if name == "ifelse":
            kinds[0] = {key: apply("less", node, 0.5) for key, node in kinds[0].items()}
        if name == "log1m_exp":
            kinds[0] = {key: -node for key, node in kinds[0].items()}
        cases[name] = [apply(name, *(kind[k] for kind, k in zip(kinds, mix, strict=True))) for mix in mixes[len(kinds)]]
    return cases


def structural_cases():
    u, w, s = parameter("u", "group"), parameter("w", "row"), parameter("s")
    index, matrix = Node("index", (), "row", "index"), Node("matrix", (), "row", "matrix")
    joined = Node("concat", (s, 2 * s, u, w), "all")
    return {
        "take": [Node("take", (apply("exp", u), index), "row") * w, Node("take", (u + s, index), "row")],
        "scatter": [apply("square", Node("scatter", (w * s, index), "group")) * u],
        "dot": [w * Node("dot", (matrix, u - s), "row"), Node("dot", (matrix, u), "row") / w],
        "sum": [total(w) * total(u)],
        "largest": [largest(w * s) * u],
        "slice": [Node("slice", (joined,), "row", 1) * w, Node("slice", (joined,), None, 3) * s],
        "concat": [apply("sin", Node("concat", (s, constant(3)), "pair")) * data("pair", "pair")],
        "brackets": [w - (s - w * w), s / w * w / (w * s), s / (s / w), apply("divide", 1, 2) * -(w + s) * -0.25],
        "infinity": [apply("min", w, data("inf", "row")), apply("max", w, -np.inf), apply("exp", -data("inf", "row"))],
    }


class Weighted:
    def __init__(self, cases):
        random = np.random.default_rng(1)
        self.cases = cases
        terms = [
            Term(name, data(f"weight {name}") * sum((i + 1) * total(node) for i, node in enumerate(nodes)))
            for name, nodes in cases.items()
        ]
        leaves = dict.fromkeys(node for term in terms for node in ordered([term.value]))
        self.numbers = {f"V{i}": random.uniform(0.1, 0.9, 4) for i in range(3)}
        self.numbers |= {f"S{i}": np.array(0.3 + 0.2 * i) for i in range(3)} | {
            f"weight {n}": np.array(1.0) for n in cases
        }
        self.numbers |= {"index": np.array([2, 0, 2, 2]), "matrix": random.normal(size=(4, 3))}
        self.numbers |= {"pair": np.array([1.0, -2.0]), "inf": np.array([np.inf, 0.5, np.inf, 0.2])}
        self.target = Target(tuple(n for n in leaves if n.op == "parameter"), tuple(terms), self.numbers, SIZES)
        self.points = random.uniform(0.1, 0.9, (5, self.target.dimension))
        self.program = ENGINE.compile(self.target)

    def check(self, name, *arguments):
        """Compare one case, with its vector arguments set to `arguments` if they are given."""
        points = self.points.copy()
        for i, values in enumerate(arguments):
            points[:, self.target.slices[parameter(f"{name} v{i}", "row")]] = values
        numbers = self.numbers | {f"weight {other}": np.array(float(other == name)) for other in self.cases}
        assert_agrees(self.program, self.target, numbers, points)


@pytest.fixture(scope="module")
def operations():
    mixes = {1: ["v", "s"], 2: ["vv", "sV", "vs"], 3: ["vvv", "Vsv"]}
    return Weighted(function_cases(FUNCTIONS, mixes) | structural_cases())


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FUNCTIONS, *structural_cases()])
def test_each_operation_agrees_with_the_evaluator(operations, name):
    operations.check(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("log_Phi", [[-40, -30.01, -29.99, -8]]),
        ("log_Phi", [[40, 9, 0, -1000]]),
        ("Phi", [[-30, -4.9, 0, 9]]),
        ("inv_Phi", [[1e-300, 1e-9, 0.5, 1 - 1e-9]]),
        ("log1p_exp", [[-800, -40, 40, 800]]),
        ("log1m_exp", [[1e-20, 1e-5, 40, 800]]),
        ("logistic", [[-800, -40, 40, 800]]),
        ("log_sum_exp", [[-900, 900, 0, 3], [-901, 3, 0, 3]]),
        ("power", [[1e-8, 1, 30, 2], [0.5, 0, 2, -1]]),
        ("step", [[0, -0.0, -1e-300, 1]]),
        ("abs", [[0, -1, 2, -0.0]]),
        ("less_equal", [[1, 1, 2, 0], [1, 2, 1, 0]]),
        ("equal", [[1, 1, 2, 0], [1, 2, 1, 0]]),
        ("max", [[1, 1, 2, 0], [1, 2, 1, 0]]),
        ("min", [[1, 1, 2, 0], [1, 2, 1, 0]]),
        ("log_gamma_q", [[2, 1, 0.01, 300], [1000, 2, 1.02, 301.5]]),
        ("log_gamma_p", [[200, 3, 0.01, 300], [1e-3, 4.5, 1e-6, 300.5]]),
        ("log_beta_inc", [[100, 2, 400, 15], [0.5, 3, 300, 0.5], [0.97, 0.3, 0.57, 1e-30]]),
    ],
)
def test_functions_stay_accurate_in_their_tails_and_at_ties(operations, name, arguments):
    operations.check(name, *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.arity > 1])
def test_functions_take_any_mix_of_scalars_vectors_data_and_parameters(name):
    mixes = {arity: list(itertools.product("vsVS", repeat=arity)) for arity in (2, 3)}
    Weighted(function_cases([name], mixes)).check(name)


FAMILIES = {
    "normal": (["mu", "sigma"], stats.norm.logpdf),
    "student_t": (["nu", "mu", "sigma"], stats.t.logpdf),
    "cauchy": (["mu", "sigma"], stats.cauchy.logpdf),
    "lognormal": (["mu", "sigma"], lambda y, mu, sigma: stats.lognorm.logpdf(y, sigma, scale=np.exp(mu))),
    "logistic": (["mu", "sigma"], stats.logistic.logpdf),
    "double_exponential": (["mu", "sigma"], stats.laplace.logpdf),
    "gamma": (["shape", "rate"], lambda y, shape, rate: stats.gamma.logpdf(y, shape, scale=1 / rate)),
    "inv_gamma": (["shape", "scale"], lambda y, shape, scale: stats.invgamma.logpdf(y, shape, scale=scale)),
    "exponential": (["rate"], lambda y, rate: stats.expon.logpdf(y, scale=1 / rate)),
    "weibull": (["shape", "scale"], lambda y, shape, scale: stats.weibull_min.logpdf(y, shape, scale=scale)),
    "log_logistic": (["shape", "scale"], lambda y, shape, scale: stats.fisk.logpdf(y, shape, scale=scale)),
    "beta": (["a", "b"], stats.beta.logpdf),
    "half_normal": (["scale"], lambda y, scale: stats.halfnorm.logpdf(y, scale=scale)),
    "half_student_t": (["nu", "scale"], lambda y, nu, scale: np.log(2) + stats.t.logpdf(y, nu, scale=scale)),
    "half_cauchy": (["scale"], lambda y, scale: stats.halfcauchy.logpdf(y, scale=scale)),
}


@pytest.fixture(scope="module")
def natives():
    """A program of native calls alone, and its log density by SciPy. The terms' own values are wrong on purpose."""
    y, a, b, c = parameter("y", "row"), parameter("a", "row"), parameter("b"), parameter("c")
    k, event, trials = data("k", "row"), data("event", "row"), data("trials")
    numbers = {"k": np.array([0.0, 3, 1, 7]), "event": np.array([0.0, 1, 1, 0]), "trials": np.array(7.0)}
    calls = [Call(f, "log_density", y, dict(zip(names, (a, b, c), strict=False))) for f, (names, _) in FAMILIES.items()]
    calls += [Call("uniform", "log_density", y, {"lower": -a, "upper": 1 + b})]
    calls += [Call("exponential", "log_survival", y, {"rate": b}), Call("half_normal", "log_density", b, {"scale": c})]
    for p, mu in [(a, a), (apply("logistic", a), apply("exp", a))]:
        calls += [Call("bernoulli", "log_density", event, {"p": p}), Call("poisson", "log_density", k, {"mu": mu})]
        calls += [Call("binomial", "log_density", k, {"p": p, "trials": trials})]
        calls += [Call("negative_binomial", "log_density", k, {"mu": mu, "phi": c})]

    def reference(point):
        y, a, b, c = point[:4], point[4:8], point[8], point[9]
        parts = [logpdf(y, *(a, b, c)[: len(names)]) for names, logpdf in FAMILIES.values()]
        parts += [stats.uniform.logpdf(y, -a, 1 + b + a), stats.expon.logsf(y, scale=1 / b)]
        parts += [stats.halfnorm.logpdf(b, scale=c)]
        for p, mu in [(a, a), (1 / (1 + np.exp(-a)), np.exp(a))]:
            parts += [stats.bernoulli.logpmf(numbers["event"], p), stats.poisson.logpmf(numbers["k"], mu)]
            parts += [stats.binom.logpmf(numbers["k"], 7, p), stats.nbinom.logpmf(numbers["k"], c, c / (c + mu))]
        return sum(map(np.sum, parts))

    target = Target((y, a, b, c), tuple(Term(call.family, call.y, call) for call in calls), numbers, SIZES)
    return ENGINE.compile(target), numbers, reference


def test_native_distributions_agree_with_scipy_constants_included(natives):
    program, numbers, reference = natives
    points = np.random.default_rng(2).uniform(0.1, 0.9, (3, 10))
    values, gradients = program.log_density(numbers, points)
    np.testing.assert_allclose(values, [reference(point) for point in points], rtol=1e-12)
    differences = [(reference(points[0] + h) - reference(points[0] - h)) / 2e-6 for h in 1e-6 * np.eye(10)]
    np.testing.assert_allclose(gradients[0], differences, rtol=1e-6)


def test_a_point_that_stan_rejects_does_not_spoil_the_others(natives):
    program, numbers, reference = natives
    points = np.full((4, 10), 0.4)
    points[[1, 3], 8] = -1
    values, gradients = program.log_density(numbers, points)
    np.testing.assert_allclose(values, [reference(points[0]), -np.inf] * 2, rtol=1e-12)
    assert np.isnan(gradients).all(axis=1).tolist() == [False, True] * 2


def test_no_native_is_used_where_it_would_be_less_accurate():
    y, x, index = data("y", "row"), parameter("x", "group"), Node("index", (), "row", "index")
    for link, is_native in [("Phi", False), ("inv_cloglog", False), ("logistic", True)]:
        p = Node("take", (apply(link, x), index), "row")
        assert ENGINE.is_native(Call("bernoulli", "log_density", y, {"p": p})) is is_native
    assert not ENGINE.is_native(Call("normal", "log_survival", y, {"mu": y, "sigma": y}))
    assert not ENGINE.is_native(Call("weibull_ph", "log_density", y, {"rate": y, "shape": y}))


def test_stan_lacks_none_of_cores_functions():
    x = parameter("x")
    assert [name for name, f in FUNCTIONS.items() if ENGINE.lacks(Node(name, (x,) * f.arity))] == []
    assert "digamma" in ENGINE.lacks(Node("digamma", (x,)))

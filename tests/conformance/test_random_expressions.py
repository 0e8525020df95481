"""Seeded random expressions: the evaluator agrees with Python's own arithmetic, and each backend with the evaluator."""

import math
import operator
import random
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.backend import Term
from bayesplug.conformance.functions import KNOWN
from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import CALLABLE, SHORTHANDS, Bound
from bayesplug.language.parser import parse_expression
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.objective import Objective

# Real columns hold zeros and ones, where powers, logarithms and unused branches go wrong.
COLUMNS = {"x": [-1.3, 0.0, 0.4, 2.2], "dose": [0.0, 1.0, 0.0, 3.5]}
POINTS = [{"a": 0.37, "b": -0.81}, {"a": 1.62, "b": 0.59}]
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": math.pow}
TESTS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "and": lambda a, b: bool(a and b)}
# The incomplete gamma and beta are left to the conformance suite, since their slopes in the shapes are numerical.
FUNCTIONS = {name: KNOWN[name].value for name in CALLABLE if not name.startswith(("log_gamma_", "log_beta", "ifelse"))}
FUNCTIONS |= {"log10": math.log10, "tan": math.tan, "ceil": math.ceil, "logit": lambda p: math.log(p / (1 - p))}
FUNCTIONS |= {"lgamma": lambda x: math.lgamma(x) if x > 0 else math.nan}


@dataclass
class Expression:
    text: str
    value: object


def call(text, function, parts):
    def value(names):
        result = function(*(part.value(names) for part in parts))
        if not abs(result) < 1e3:
            raise ValueError
        return result

    return Expression(text.format(*(part.text for part in parts)), value)


def power(base, exponent):
    """A negative base has no slope in the exponent, even where that happens to be whole."""
    return math.pow(base, exponent) if base >= 0 else math.nan


def grow(chance, depth):
    if depth == 0 or chance.random() < 0.1:
        leaf = chance.choice(["a", "a", "b", "b", "x", "dose", 0, 1, 2, 0.5])
        return Expression(str(leaf), lambda names: names.get(leaf, leaf))
    first, second, third = (grow(chance, depth - 1) for _ in range(3))
    match chance.choice(["operator"] * 4 + ["function"] * 4 + ["ifelse", "negation"]):
        case "operator":
            symbol = chance.choice(list(OPERATORS))
            function = power if symbol == "^" and not second.text.isdigit() else OPERATORS[symbol]
            return call(f"({{}} {symbol} {{}})", function, [first, second])
        case "function":
            name = chance.choice(list(FUNCTIONS))
            parts = [first] if name in SHORTHANDS else [first, second][: len(KNOWN[name].arguments)]
            return call(f"{name}({', '.join(['{}'] * len(parts))})", FUNCTIONS[name], parts)
        case "ifelse":
            symbol = chance.choice(list(TESTS))
            test = call(f"{{}} {symbol} {{}}", TESTS[symbol], [grow(chance, 0), grow(chance, 0)])
            text = f"ifelse({test.text}, {second.text}, {third.text})"
            return Expression(text, lambda names: (second if test.value(names) else third).value(names))
    return call("(-{})", operator.neg, [first])


def slopes(expression, step):
    """Central differences, as (points, parameters, rows)."""

    def slope(names, name):
        up, down = (expression.value(names | {name: names[name] + h}) for h in (step, -step))
        return (up - down) / (2 * step)

    return np.array([[[slope(point | row, name) for row in ROWS] for name in point] for point in POINTS])


@cache
def expressions(count):
    """Those that have a value in every row and a slope that is smooth, by Python's arithmetic alone."""
    chance, found = random.Random(8), []
    while len(found) < count:
        expression = grow(chance, 4)
        try:
            fine, coarse = slopes(expression, 1e-6), slopes(expression, 1e-5)
            [expression.value(point | row) for point in POINTS for row in ROWS]
        except (ValueError, ArithmeticError):
            continue
        if fine.any() and np.allclose(fine, coarse, rtol=1e-6, atol=1e-7):
            found.append(expression)
    return found


def test_the_evaluator_gives_pythons_value_and_the_slope_of_a_finite_difference():
    points = np.array([[*point.values()] for point in POINTS])
    for expression in expressions(400):
        space, parameters = Workspace(), {name: Node("parameter", value=name) for name in POINTS[0]}
        space.sizes["rows"] = len(ROWS)
        columns = {name: space.add(name, np.array(values), "rows") for name, values in COLUMNS.items()}
        node = Bound(space, parameters | columns).compile(parse_expression(expression.text))
        weights = np.arange(1.0, len(ROWS) + 1)
        term = Term("", node * space.add("weight", weights, "rows"))
        value, gradient = Objective([term], [*parameters.values()], space.data, space.sizes).value_and_gradient(points)
        expected = np.array([[expression.value(point | row) for row in ROWS] for point in POINTS]) @ weights
        np.testing.assert_allclose(value, expected, rtol=1e-9, atol=1e-10, err_msg=expression.text)
        np.testing.assert_allclose(gradient, slopes(expression, 1e-6) @ weights, 1e-5, 1e-5, err_msg=expression.text)


def slow(backend, count):
    return pytest.param(backend, count, marks=pytest.mark.slow)


@pytest.mark.parametrize(("backend", "count"), [("numpyro", 40), slow("stan", 60), slow("pymc", 40)])
def test_a_backend_gives_the_evaluators_value_and_gradient(backend, count):
    # One program holds them all. Each has a weight of its own, whose slope shows that expression's value.
    texts = [expression.text for expression in expressions(count)]
    spec = {
        "data": {"values": COLUMNS | {"y": [0.3, -1.1, 2.0, 0.6]}},
        "response": "y",
        "family": "normal",
        "structure": ["mu = " + " + ".join(f"w{i} * {text}" for i, text in enumerate(texts))],
        "priors": dict.fromkeys([*POINTS[0], *(f"w{i}" for i in range(count))], "flat()") | {"sigma": 1},
    }
    coordinates, rng = Coordinates(model := model_of(spec)), np.random.default_rng(0)
    values = [point | {f"w{i}": rng.normal() / 10 for i in range(count)} for point in POINTS]
    points = coordinates.points({p.node: np.array([[x[p.names[0]]] for x in values]) for p in model.sampled})
    target = coordinates.target
    expected, expected_gradient = Objective.of(target).value_and_gradient(points)
    value, gradient = bp.backends()[backend].load().compile(target).log_density(target.data, points)
    assert np.isfinite(expected_gradient).all()
    np.testing.assert_allclose(value, expected, rtol=1e-9)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-8, atol=1e-9)

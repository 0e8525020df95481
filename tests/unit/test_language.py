import math

import numpy as np
import pytest
from scipy import special

from bayesplug.errors import SpecError
from bayesplug.graph.functions import FUNCTIONS
from bayesplug.graph.gradient import gradient
from bayesplug.graph.node import Node, apply, total
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import Bound
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import Name, unparse


def value_and_slopes(text, parameters, **columns):
    """The expression's sum over the rows, and its derivative for each parameter."""
    space, leaves = Workspace(), {name: Node("parameter", value=name) for name in parameters}
    space.sizes["rows"] = max(map(len, columns.values()), default=1)
    data = {name: space.add(name, np.array(values), "rows") for name, values in columns.items()}
    node = Bound(space, leaves | data).compile(parse_expression(text))
    inputs = list(leaves.values())
    evaluator = space.evaluator([total(node), *gradient([node], inputs, space.sizes)], inputs)
    return [x.item() for x in evaluator({leaves[name]: np.full((1, 1), x) for name, x in parameters.items()})]


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "3^2/2": 4.5,
        "-2^2": -4,
        "2^-1": 0.5,
        "2^3^2": 512,
        "2**3": 8,
        "(-2)^3": -8,
        "7/2": 3.5,
        "8/4/2": 1,
        "1 - 2 - 3": -4,
        "1e-3 * .5": 0.0005,
        "(2 > 1) + (2 >= 3) + (1 != 2)": 2,
        "not 1 > 2 and 3": 1,
        "0 and 1 or 5": 1,
        "step(0) + step(-1e-9)": 1,
        "0^0": 1,
        "max(1, 5, 3) - min(4, 2)": 3,
        "log10(1000) + log2(8) + ceil(0.2)": 7,
        "logit(0.25)": math.log(1 / 3),
        "probit(0.975)": special.ndtri(0.975),
        "inv_cloglog(cloglog(0.3))": 0.3,
        "tan(pi / 4)": 1,
        "log(logistic(-800))": -800,
        "log1m(Phi(40))": special.log_ndtr(-40),
    }.items(),
)
def test_arithmetic_has_the_precedence_and_meaning_that_it_has_in_r(text, expected):
    assert value_and_slopes(text, {}) == pytest.approx([expected], rel=1e-12)
    assert parse_expression(unparse(parse_expression(text))) == parse_expression(text)


@pytest.mark.parametrize(
    "name",
    ["lambda", "größe", "order", "note", "or", "mu.arm[10 mg/kg]", "mu.x:z", "sd(mu.time | id)", "cor(a, b | site:id)"],
)
def test_an_awkward_name_is_one_name(name):
    assert parse_expression(name) == Name(name)
    assert parse_expression(f"2 * `{name}`").operands[1] == Name(name)


@pytest.mark.parametrize(
    ("text", "advice"),
    {
        "step(1 > 0)": "always 1",
        "expp(1)": "Did you mean exp",
        "log(1, 2)": "1 unnamed argument",
        "1 +": "ends too soon",
        "(1": "brackets",
        "1 = 1": "==",
        "1 < 2 < 3": "can't read",
        '"a" + 1': "not a number",
        "__import__('os')": "no function",
        "-" * 500 + "1": "100 operations deep",
        "1+" * 60_000: "limit",
    }.items(),
    ids=lambda text: text[:20],
)
def test_a_faulty_expression_is_explained(text, advice):
    with pytest.raises(SpecError, match=advice):
        value_and_slopes(text, {})


@pytest.mark.parametrize("function", [name for name, entry in FUNCTIONS.items() if entry.partials])
def test_each_derivative_matches_a_finite_difference(function):
    point = np.array([-0.7] if function == "log1m_exp" else [1.7, 0.9, 0.4][-FUNCTIONS[function].arity :])
    leaves = [Node("parameter", value=f"x{i}") for i in range(len(point))]
    evaluator = Workspace().evaluator(gradient([apply(function, *leaves)], leaves, {}), leaves)
    slopes = [x.item() for x in evaluator(dict(zip(leaves, point.reshape(-1, 1, 1), strict=True)))]
    compute = FUNCTIONS[function].compute
    steps = 1e-6 * np.eye(len(point))
    assert slopes == pytest.approx([np.sum(compute(*point + h) - compute(*point - h)) / 2e-6 for h in steps], rel=1e-6)


@pytest.mark.parametrize(
    ("text", "value", "slope"),
    [
        ("ifelse(t > 0, b * log(t), 0)", 1.5 * math.log(2), math.log(2)),
        ("ifelse(t <= 0, 0, log(b * t))", math.log(3), 1 / 1.5),
        ("ifelse(t > 0, b / t, b)", 3.75, 2.5),
        ("ifelse(t > 0, t^b, 0)", 2**1.5, 2**1.5 * math.log(2)),
        ("ifelse(t > 0, sqrt(b * t), 0)", 3**0.5, 3**-0.5),
        ("ifelse(t >= 0, ifelse(t == 0, b, logit(t / 4) + log(b * t)), 0)", 1.5 + math.log(3), 1 + 1 / 1.5),
        ("ifelse(t < 1, 0, exp(b * (2 - t) * 1000))", 1, 0),
        ("sqrt(b * max(t, 0))", 3**0.5, 3**-0.5),
    ],
)
def test_an_unused_branch_does_no_harm(text, value, slope):
    assert value_and_slopes(text, {"b": 1.5}, t=[-1, 0, 2]) == pytest.approx([value, slope])


@pytest.mark.parametrize("hill", [0.5, 1, 2])
@pytest.mark.parametrize("text", ["x^h / (c^h + x^h)", "(x / c)^h / (1 + (x / c)^h)"])
def test_sigmoid_emax_has_a_finite_gradient_at_no_exposure(text, hill):
    share = 2**hill / (3**hill + 2**hill)
    expected = [share, share * (1 - share) * math.log(2 / 3), -share * (1 - share) * hill / 3]
    assert value_and_slopes(text, {"h": hill, "c": 3}, x=[0, 2]) == pytest.approx(expected)

"""Link functions."""

import math
from dataclasses import dataclass

import numpy as np

from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import Bound
from bayesplug.language.parser import parse_expression


@dataclass(frozen=True)
class Link:
    """`inverse_name` is the function that takes the predictor to (lower, upper); `log_slope` is its log derivative."""

    name: str
    inverse_name: str
    log_slope: str
    lower: float = -math.inf
    upper: float = math.inf

    def inverse(self, space: Workspace, x: Node) -> Node:
        return _at(f"{self.inverse_name}(x)", space, x)

    def forward(self, space: Workspace, x: Node) -> Node:
        return x if self.name == "identity" else _at(f"{self.name}(x)", space, x)

    def log_jacobian(self, space: Workspace, x: Node) -> Node:
        return _at(self.log_slope, space, x)

    def of_numbers(self, values: np.ndarray) -> np.ndarray:
        space = Workspace()
        space.sizes["values"] = values.size
        return space.value(self.forward(space, space.add("x", values.ravel(), "values"))).reshape(values.shape)


def _at(expression: str, space: Workspace, x: Node) -> Node:
    return Bound(space, {"x": x}).compile(parse_expression(expression))


LINKS = {
    link.name: link
    for link in (
        Link("identity", "I", "0"),
        Link("log", "exp", "x", 0),
        Link("logit", "logistic", "-log1p_exp(x) - log1p_exp(-x)", 0, 1),
        Link("probit", "Phi", "-x^2 / 2 - log(2 * pi) / 2", 0, 1),
        Link("cloglog", "inv_cloglog", "x - exp(x)", 0, 1),
    )
}
SQUARE_ROOT = Link("sqrt", "square", "log(2 * x)", 0)
"""For a prior that is stated on the square of an sd. No formula can use it."""

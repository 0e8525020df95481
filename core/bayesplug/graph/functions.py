"""Core's table of functions. Each backend has a table with the same names."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesplug.graph import tails
from bayesplug.graph.node import Node, Operand, apply


@dataclass(frozen=True)
class Function:
    """`partials` takes the result and the arguments, and gives a derivative for each argument (None for a
    step function). `safe` gives, for each argument with a restricted domain, a value inside it."""

    arity: int
    compute: Callable[..., Any]
    partials: Callable[..., tuple[Operand, ...]] | None = None
    safe: tuple[float | None, ...] = ()


def _indicator(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: test(*args).astype(float)


def _exp(x: Node) -> Node:
    return apply("exp", x)


def _log_phi(x: Node) -> Node:
    return -0.5 * apply("square", x) - 0.5 * math.log(2 * math.pi)


def _either(first: Node) -> tuple[Node, Node]:
    return first, 1 - first


def _by_difference(function: str, args: tuple[Node, ...], position: int) -> Node:
    """A central difference, for the shapes of the incomplete gamma and beta, which have no closed derivative."""
    up, down = (
        apply(function, *args[:position], args[position] * factor, *args[position + 1 :])
        for factor in (1 + 1e-5, 1 - 1e-5)
    )
    return (up - down) / (2e-5 * args[position])


def _gamma_partials(function: str, sign: float) -> Callable[..., tuple[Node, Node]]:
    return lambda out, a, x: (
        _by_difference(function, (a, x), 0),
        sign * _exp((a - 1) * apply("log", x) - x - apply("lgamma", a) - out),
    )


def _beta_partials(out: Node, a: Node, b: Node, x: Node) -> tuple[Node, ...]:
    log_beta = apply("lgamma", a) + apply("lgamma", b) - apply("lgamma", a + b)
    in_x = _exp((a - 1) * apply("log", x) + (b - 1) * apply("log1m", x) - log_beta - out)
    return _by_difference("log_beta_inc", (a, b, x), 0), _by_difference("log_beta_inc", (a, b, x), 1), in_x


FUNCTIONS: dict[str, Function] = {
    "add": Function(2, np.add, lambda out, a, b: (1, 1)),
    "subtract": Function(2, np.subtract, lambda out, a, b: (1, -1)),
    "multiply": Function(2, np.multiply, lambda out, a, b: (b, a)),
    "divide": Function(2, np.divide, lambda out, a, b: (1 / b, -out * (1 / b)), (None, 1)),
    "negate": Function(1, np.negative, lambda out, x: (-1,)),
    "power": Function(2, np.power, lambda out, a, b: (b * apply("power", a, b - 1), out * apply("log", a)), (1, None)),
    "square": Function(1, np.square, lambda out, x: (2 * x,)),
    "sqrt": Function(1, np.sqrt, lambda out, x: (0.5 / out,), (1,)),
    "less": Function(2, _indicator(np.less)),
    "less_equal": Function(2, _indicator(np.less_equal)),
    "equal": Function(2, _indicator(np.equal)),
    "not_equal": Function(2, _indicator(np.not_equal)),
    "step": Function(1, _indicator(lambda x: np.greater_equal(x, 0))),
    "floor": Function(1, np.floor),
    "ifelse": Function(3, np.where, lambda out, test, a, b: (0, *_either(apply("not_equal", test, 0)))),
    "abs": Function(1, np.abs, lambda out, x: (apply("less", 0, x) - apply("less", x, 0),)),
    "min": Function(2, np.minimum, lambda out, a, b: _either(apply("less", a, b))),
    "max": Function(2, np.maximum, lambda out, a, b: _either(apply("less", b, a))),
    "exp": Function(1, np.exp, lambda out, x: (out,), (0,)),
    "expm1": Function(1, np.expm1, lambda out, x: (out + 1,), (0,)),
    "log": Function(1, np.log, lambda out, x: (1 / x,), (1,)),
    "log1p": Function(1, np.log1p, lambda out, x: (1 / (1 + x),), (0,)),
    "log1m": Function(1, lambda x: np.log1p(-x), lambda out, x: (1 / (x - 1),), (0,)),
    "log1p_exp": Function(1, tails.log1p_exp, lambda out, x: (apply("logistic", x),)),
    "log1m_exp": Function(1, tails.log1m_exp, lambda out, x: (-1 / apply("expm1", -x),), (-1,)),
    "log_sum_exp": Function(2, np.logaddexp, lambda out, a, b: (_exp(a - out), _exp(b - out))),
    "logistic": Function(1, special.expit, lambda out, x: (out * apply("logistic", -x),)),
    "inv_cloglog": Function(1, lambda x: -np.expm1(-np.exp(x)), lambda out, x: (_exp(x - _exp(x)),)),
    "Phi": Function(1, special.ndtr, lambda out, x: (_exp(_log_phi(x)),)),
    "log_Phi": Function(1, special.log_ndtr, lambda out, x: (_exp(_log_phi(x) - out),)),
    "inv_Phi": Function(1, special.ndtri, lambda out, x: (_exp(-_log_phi(out)),), (0.5,)),
    "sin": Function(1, np.sin, lambda out, x: (apply("cos", x),)),
    "cos": Function(1, np.cos, lambda out, x: (-apply("sin", x),)),
    "tanh": Function(1, np.tanh, lambda out, x: (1 - apply("square", out),)),
    "atan": Function(1, np.arctan, lambda out, x: (1 / (1 + apply("square", x)),)),
    "lgamma": Function(1, special.gammaln, lambda out, x: (apply("digamma", x),), (1,)),
    # The logarithms of the regularised incomplete gamma functions P(a, x) and Q(a, x), and of I_x(a, b).
    "log_gamma_p": Function(2, tails.log_gamma_p, _gamma_partials("log_gamma_p", 1), (1, 1)),
    "log_gamma_q": Function(2, tails.log_gamma_q, _gamma_partials("log_gamma_q", -1), (1, 1)),
    "log_beta_inc": Function(3, tails.log_beta_inc, _beta_partials, (1, 1, 0.5)),
}

DERIVATIVES_ONLY: dict[str, Function] = {"digamma": Function(1, special.digamma)}
"""What the evaluator needs for its gradients, and no backend ever sees."""

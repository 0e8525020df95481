"""A whole backend in NumPy: it interprets the graph, differentiates it in reverse, and samples by plain HMC.

    bayesplug fit specs/accrual.yaml --plugin docs/examples/numpy_backend.py --backend numpy

Every value is an array with a row for each point and a column for each entry, so all chains step together.
"""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from scipy import special

from bayesplug import Backend, hookimpl
from bayesplug.backend import (
    FUNCTIONS,
    STATISTICS,
    Call,
    Chains,
    Node,
    PythonListing,
    Run,
    Target,
    data_as_json,
    ordered,
)

type Data = Mapping[str, np.ndarray]


def phi(x: np.ndarray, log_divisor: np.ndarray | float = 0) -> np.ndarray:
    return np.exp(-x * x / 2 - log_divisor) / np.sqrt(2 * np.pi)


# A function, then its derivative in each argument, given the result r. Step functions have none.
RULES: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (np.add, lambda r, a, b: 1, lambda r, a, b: 1),
    "subtract": (np.subtract, lambda r, a, b: 1, lambda r, a, b: -1),
    "multiply": (np.multiply, lambda r, a, b: b, lambda r, a, b: a),
    "divide": (np.divide, lambda r, a, b: 1 / b, lambda r, a, b: -r / b),
    "negate": (np.negative, lambda r, x: -1),
    "power": (np.power, lambda r, a, b: b * a ** (b - 1), lambda r, a, b: special.xlogy(r, a)),
    "square": (np.square, lambda r, x: 2 * x),
    "sqrt": (np.sqrt, lambda r, x: 0.5 / r),
    "less": (lambda a, b: 1.0 * (a < b),),
    "less_equal": (lambda a, b: 1.0 * (a <= b),),
    "equal": (lambda a, b: 1.0 * (a == b),),
    "not_equal": (lambda a, b: 1.0 * (a != b),),
    "step": (lambda x: 1.0 * (x >= 0),),
    "floor": (np.floor,),
    "ifelse": (np.where, lambda r, t, a, b: 0, lambda r, t, a, b: t != 0, lambda r, t, a, b: t == 0),
    "abs": (np.abs, lambda r, x: np.sign(x)),
    "min": (np.minimum, lambda r, a, b: a < b, lambda r, a, b: a >= b),
    "max": (np.maximum, lambda r, a, b: a > b, lambda r, a, b: a <= b),
    "exp": (np.exp, lambda r, x: r),
    "expm1": (np.expm1, lambda r, x: np.exp(x)),
    "log": (np.log, lambda r, x: 1 / x),
    "log1p": (np.log1p, lambda r, x: 1 / (1 + x)),
    "log1m": (lambda x: np.log1p(-x), lambda r, x: 1 / (x - 1)),
    "log1p_exp": (lambda x: np.logaddexp(0, x), lambda r, x: special.expit(x)),
    "log1m_exp": (lambda x: np.where(x > -1, np.log(-np.expm1(x)), np.log1p(-np.exp(x))), lambda r, x: -np.exp(x - r)),
    "log_sum_exp": (np.logaddexp, lambda r, a, b: np.exp(a - r), lambda r, a, b: np.exp(b - r)),
    "logistic": (special.expit, lambda r, x: r * special.expit(-x)),
    "inv_cloglog": (lambda x: -np.expm1(-np.exp(x)), lambda r, x: np.exp(x - np.exp(x))),
    "Phi": (special.ndtr, lambda r, x: phi(x)),
    "log_Phi": (special.log_ndtr, lambda r, x: phi(x, r)),
    "inv_Phi": (special.ndtri, lambda r, x: 1 / phi(r)),
    "sin": (np.sin, lambda r, x: np.cos(x)),
    "cos": (np.cos, lambda r, x: -np.sin(x)),
    "tanh": (np.tanh, lambda r, x: 1 - r * r),
    "atan": (np.arctan, lambda r, x: 1 / (1 + x * x)),
    "lgamma": (special.gammaln, lambda r, x: special.digamma(x)),
}


def scatter(x: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    return np.array([np.bincount(index, row, size) for row in np.broadcast_to(x, (len(x), len(index)))])


class NumPyProgram:
    def __init__(self, target: Target) -> None:
        self.target, self.slices = target, target.slices
        self.roots = [term.value for term in target.terms]
        self.nodes = ordered([*target.parameters, *self.roots])

    def log_density(self, data: Data, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values: dict[Node, np.ndarray] = {}
        with np.errstate(all="ignore"):
            for node in self.nodes:
                values[node] = self.forward(node, [values[arg] for arg in node.args], data, points)
            adjoints = {node: np.zeros(values[node].shape) for node in self.nodes if node.varies}
            total = np.zeros(len(points))
            for root in self.roots:
                total += values[root].sum(axis=1)
                adjoints[root] = adjoints.get(root, 0) + 1
            for node in reversed(self.nodes):
                args = [values[arg] for arg in node.args]
                for i, arg in enumerate(node.args):
                    if arg.varies:
                        part = self.backward(node, i, adjoints[node], values[node], args)
                        adjoints[arg] += part if arg.level else part.sum(axis=1, keepdims=True)
        return total, np.hstack([adjoints[node] for node in self.target.parameters])

    def forward(self, node: Node, args: list[np.ndarray], data: Data, points: np.ndarray) -> np.ndarray:
        if node.op in RULES:
            return RULES[node.op][0](*args)
        match node.op:
            case "constant":
                return np.array([[node.value]])
            case "data":
                return np.reshape(data[node.value], (1, -1))
            case "index" | "matrix":
                return data[node.value]
            case "parameter":
                return points[:, self.slices[node]]
            case "take":
                return args[0][:, args[1]]
            case "scatter":
                return scatter(args[0], args[1], self.target.size(node))
            case "dot":
                return args[1] @ args[0].T
            case "sum":
                return args[0].sum(axis=1, keepdims=True)
            case "largest":
                return args[0].max(axis=1, keepdims=True)
            case "slice":
                return args[0][:, node.value : node.value + self.target.size(node)]
            case "concat":
                return np.hstack([np.broadcast_to(arg, (max(map(len, args)), arg.shape[1])) for arg in args])
        raise NotImplementedError(node.op)

    def backward(self, node: Node, i: int, adjoint: np.ndarray, result: np.ndarray, args: list[np.ndarray]) -> Any:
        """What the node adds to the derivative of the log density in its argument i."""
        if node.op in RULES:
            derivatives = RULES[node.op][1:]
            return adjoint * (derivatives[i](result, *args) if derivatives else 0)
        match node.op:
            case "take":
                return scatter(adjoint, args[1], args[0].shape[1])
            case "scatter":
                return adjoint[:, args[1]]
            case "dot":
                return adjoint @ args[0]
            case "sum":
                return adjoint
            case "largest":
                return adjoint * (np.arange(args[0].shape[1]) == args[0].argmax(axis=1, keepdims=True))
            case "slice":
                part = np.zeros(args[0].shape)
                part[:, node.value : node.value + adjoint.shape[1]] = adjoint
                return part
            case "concat":
                start = sum(arg.shape[1] for arg in args[:i])
                return adjoint[:, start : start + args[i].shape[1]]
        raise NotImplementedError(node.op)

    def sample(self, data: Data, run: Run) -> Chains:
        """Core has scaled the target to be near a standard normal, which a path of length 1 to 3 crosses well."""
        rngs = [np.random.default_rng(seed) for seed in run.seeds]
        x = np.array(run.starts, dtype=float)
        lp, gradient = self.log_density(data, x)
        step, scale = np.full(len(x), run.step_size), np.ones(x.shape)
        points = np.empty((len(x), run.warmup + run.draws, x.shape[1]))
        statistics = {name: np.empty(points.shape[:2], kind) for name, kind in STATISTICS.items()}
        for t in range(points.shape[1]):
            if run.adapt_metric and t == run.warmup // 2 >= 50:
                scale = np.sqrt(0.9 * points[:, t // 4 : t].var(axis=1) + 0.1)
            momentum = np.array([rng.standard_normal(x.shape[1]) for rng in rngs])
            length, chance = np.array([rng.uniform((1, 0), (3, 1)) for rng in rngs]).T
            steps = np.minimum(np.ceil(length / step), 2**run.max_tree_depth - 1)
            energy = (momentum**2).sum(axis=1) / 2 - lp
            new, new_lp, new_gradient = x, lp, gradient
            with np.errstate(all="ignore"):
                for done in range(int(steps.max())):
                    stride = np.where(done < steps, np.minimum(step, length / steps), 0)[:, None] * scale
                    momentum = momentum + stride / 2 * new_gradient
                    new = new + stride * momentum
                    new_lp, new_gradient = self.log_density(data, new)
                    momentum = momentum + stride / 2 * new_gradient
                error = np.nan_to_num((momentum**2).sum(axis=1) / 2 - new_lp - energy, nan=np.inf)
            rate = np.exp(-np.maximum(error, 0))
            moves = chance < rate
            x, gradient = np.where(moves[:, None], new, x), np.where(moves[:, None], new_gradient, gradient)
            lp, points[:, t] = np.where(moves, new_lp, lp), x
            row = {"lp": lp, "acceptance_rate": rate, "step_size": step, "tree_depth": np.log2(steps) + 1}
            row |= {"n_steps": steps, "diverging": error > 1000, "energy": energy + np.where(moves, error, 0)}
            for name, values in row.items():
                statistics[name][:, t] = values
            if t < run.warmup:
                step = step * np.exp((rate - run.target_accept) / np.sqrt(t + 1))
            for chain in range(len(x)):
                run.progress(chain, t + 1)
        return Chains(points[:, run.warmup :], {name: values[:, run.warmup :] for name, values in statistics.items()})


class NumPyEngine:
    def versions(self) -> dict[str, str]:
        return {name: version(name) for name in ("numpy", "scipy")}

    def lacks(self, node: Node) -> str | None:
        return None if node.op in RULES else f"it has no rule for {node.op}"

    def is_native(self, call: Call) -> bool:
        return False

    def code(self, target: Target, with_data: bool = False) -> dict[str, str]:
        """Nothing is generated to run, so this is a listing of what is interpreted."""
        templates = {
            op: f"{op}({', '.join(f'{{{i}}}' for i in range(arity))})"
            for op, arity in {**FUNCTIONS, "dot": 2, "sum": 1, "largest": 1, "concat": 1}.items()
        }
        templates |= {"take": "{0}[{1}]", "slice": "{0}[{span}]", "scatter": "scatter({0}, {1}, {size})"}
        roots = [term.value for term in target.terms]
        listing = PythonListing(target, roots, templates, reserved=[*templates, "target"])
        lines = [*listing.statements, *(f"target += sum({listing[root]})" for root in roots)]
        files = {"model.txt": "\n".join(lines) + "\n"}
        return files | {"data.json": data_as_json(target.data)} if with_data else files

    def compile(self, target: Target, announce: Callable[[str], None] = lambda message: None) -> NumPyProgram:
        return NumPyProgram(target)


@hookimpl
def bayesplug_backends() -> list[Backend]:
    return [Backend("numpy", "Plain HMC in NumPy, to show the backend interface.", NumPyEngine)]

"""The transforms of a numeric column in a formula: centring, scaling, polynomials and splines."""

import math
from typing import Any

import numpy as np

from bayesplug.errors import DataError, SpecError
from bayesplug.language.syntax import Application, Number, unparse

TRANSFORMS = {"bs": ("df", "degree"), "ns": ("df",), "poly": ("degree",), "scale": (), "center": ()}
"""The options of each, of which the first is required."""


def apply_transform(tree: Application, x: np.ndarray, state: dict[str, Any]) -> np.ndarray:
    """The transform that `tree` calls, of `x`: a value for each row, or a matrix with a basis's columns.

    `state` has the means, sds or knots, as JSON values. It is filled if it is empty, and otherwise obeyed.
    """
    allowed = TRANSFORMS[tree.function]
    given = [*zip(allowed, tree.args[1:], strict=False), *tree.keywords]
    options = {key: int(value.value) for key, value in given if isinstance(value, Number) and value.value.is_integer()}
    well_formed = len(options) == len(tree.args) - 1 + len(tree.keywords) and options.keys() <= set(allowed)
    if not well_formed or not all(1 <= n <= 100 for n in options.values()) or (allowed and allowed[0] not in options):
        usage = ", ".join(["x", *(f"{option}=3" for option in allowed)])
        raise SpecError(f"can't read {unparse(tree)}. Write it as {tree.function}({usage}), with numbers up to 100.")
    if not state and len(np.unique(x)) <= max(options.values(), default=1):
        raise DataError(f"{unparse(tree)} needs more distinct values than the {len(np.unique(x))} that the rows have.")
    if not allowed:
        centred = x - state.setdefault("mean", x.mean(axis=0).tolist())
        if tree.function == "scale" and "sd" not in state:
            state["sd"] = x.std(axis=0, ddof=1).tolist()
        return centred / state.get("sd", 1)
    if x.ndim > 1:
        raise SpecError(f"{unparse(tree)} takes one column, and {unparse(tree.args[0])} has {x.shape[1]}.")
    try:
        return _compute_basis(tree.function, x, options, state)
    except ValueError as error:
        raise SpecError(f"{unparse(tree)}: {error}") from None


def _compute_basis(function: str, x: np.ndarray, options: dict[str, int], state: dict[str, Any]) -> np.ndarray:
    from formulaic import transforms

    # The state is saved as JSON, which has neither arrays nor integer keys.
    live: dict[str, Any] = {
        k: {int(i): v for i, v in value.items()} if isinstance(value, dict) else value for k, value in state.items()
    }
    if function == "poly":
        basis = np.asarray(transforms.poly(x, _state=live, **options)) * math.sqrt(live.setdefault("rows", len(x)))
    else:
        if "constraints" in live:
            live["constraints"] = np.asarray(live["constraints"])
        if function == "bs":
            columns = transforms.basis_spline(x, extrapolation="extend", _state=live, **options)
        else:
            knots = None if state else _choose_knots(x, options["df"] - 1)
            spline = transforms.natural_cubic_spline
            columns = spline(x, knots=knots, constraints="center", extrapolation="extend", _state=live)
        basis = np.column_stack(list(columns.values()))
    for key, value in live.items():
        state[key] = (
            {str(i): float(v) for i, v in value.items()} if isinstance(value, dict) else np.asarray(value).tolist()
        )
    return basis


def _choose_knots(x: np.ndarray, count: int) -> list[float]:
    """Inner knots at quantiles of all rows, as in R, or of the distinct values if ties make knots coincide."""
    probabilities = np.linspace(0, 1, count + 2)
    knots = np.quantile(x, probabilities)
    if not np.diff(knots).all():
        knots = np.quantile(np.unique(x), probabilities)
    return knots[1:-1].tolist()

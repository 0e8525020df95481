"""Two straight lines that meet at the knot `k`. `b2` is the change in slope there, not the second slope."""

from typing import Any, Literal

from pydantic import FiniteFloat

from bayesplug import RegistryModel, Spec, Strict

_SLOPE_SD = "5 * spread(y) / spread(x)"
# a is the first line at x = 0, which may be far from the data, so allow for what b1 adds on the way.
_INTERCEPT_SD = "5 * spread(y) * (1 + abs(mean(x)) / spread(x))"


class Options(Strict):
    knot: Literal["estimated", "searched"] | FiniteFloat = "estimated"
    """estimated, with the other parameters; searched, by least squares, and then fixed; or a number."""


def spec(options: Options) -> dict[str, Any]:
    slope_prior = f"normal(0, {_SLOPE_SD})"
    return {
        "response": "y",
        "family": "normal",
        "structure": ["mu = a + b1 * x + b2 * max(x - k, 0)"],
        "priors": {
            "a": f"normal(mean(y), {_INTERCEPT_SD})",
            "b1": slope_prior,
            "b2": slope_prior,
            "k": "uniform(min(x), max(x))" if isinstance(options.knot, str) else options.knot,
            "sigma": "half_student_t(3, spread(y))",
        },
        "derived": {"slope_below": "b1", "slope_above": "b1 + b2"},
    }


def adapt(options: Options, given: Spec, table: Any) -> dict[str, Any]:
    """Keeps the knot within the data, and searches for it if asked."""
    keys = spec(options)
    keys["kinds"] = {name: {"kind": "slope", "per": "x"} for name in ("slope_below", "slope_above")}
    has_line = any(_defines_knot(line) for line in given.structure)
    if options.knot != "estimated" and (has_line or "k" in given.priors):
        raise ValueError(f"knot is {options.knot}, but the spec gives k a prior or a line too. Keep one of the two.")
    if table is None or not (table.has("x") or options.knot == "searched"):
        return keys
    keys["bounds"] = {"k": {"lower": "min(x)", "upper": "max(x)"}}
    if has_line:
        keys["remarks"] = ["k has a line of its own, so only that line can keep it within the range of x."]
    elif options.knot == "searched":
        knot = _search(given, table)
        keys["priors"]["k"] = knot
        keys["remarks"] = [
            f"The knot {knot:.6g} was found by least squares of y on x alone, and then fixed. Its uncertainty is "
            "ignored, so the intervals are too narrow."
        ]
    elif (fixed := _number(given.priors.get("k", options.knot))) is not None:
        x = table.select({"x": "number"}).frame["x"]
        if not x.min() < fixed < x.max():
            raise ValueError(f"the knot {fixed:g} must lie inside the range of x, {x.min():g} to {x.max():g}. Move it.")
    elif not given.structure and given.priors.keys() <= {"sigma"} and given.inits.keys() <= {"k", "sigma"}:
        return keys if given.prior_only else keys | _by_heights(keys)
    return keys


def _by_heights(keys: dict[str, Any]) -> dict[str, Any]:
    """The same model and priors, in terms of how much more each segment rises than a single fitted line does.

    The data pin down a rise wherever the knot is, whereas the slope of a short segment swings with the knot.
    """
    # The margin keeps a rise's prior from closing to a point as the knot nears an end.
    below, above = (f"({width} + spread(x) / 50)" for width in ("k - min(x)", "max(x) - k"))
    trend = "mean((x - mean(x)) * (y - mean(y))) / spread(x)^2"
    return {
        "structure": [
            *keys["structure"],
            "a = first_height - b1 * min(x)",
            f"b1 = {trend} + extra_rise_below / {below}",
            f"b2 = {trend} + extra_rise_above / {above} - b1",
        ],
        "priors": {
            "first_height": f"normal(mean(y) + b1 * min(x), {_INTERCEPT_SD})",
            "extra_rise_below": f"normal(-{trend} * {below}, {_SLOPE_SD} * {below})",
            "extra_rise_above": f"normal((b1 - {trend}) * {above}, {_SLOPE_SD} * {above})",
            **{name: keys["priors"][name] for name in ("k", "sigma")},
        },
    }


def _defines_knot(line: str) -> bool:
    left = "".join(line.replace("~", "=").partition("=")[0].split())
    return left == "k" or left.endswith("(k)")


def _number(given: str | float) -> float | None:
    try:
        return float(given)
    except ValueError:
        return None


def _search(given: Spec, table: Any) -> float:
    from bayesplug_models.segmented_search import least_squares_knot

    if given.response and given.response.model_dump(exclude_none=True) != {"value": "y"}:
        raise ValueError("the search is for a plain response y. Leave response out, or estimate the knot.")
    frame = table.select({"x": "number", "y": "number"}).frame
    if (distinct := frame["x"].nunique()) < 4:
        raise ValueError(f"a search needs 4 distinct values of x, and there are {distinct}. Give knot a number.")
    return least_squares_knot(frame["x"].to_numpy(), frame["y"].to_numpy())


def example() -> dict[str, Any]:
    from bayesplug_models.trials import questionnaires

    return {"model": "segmented", "data": {"values": questionnaires(people=800).columns}}


MODEL = RegistryModel(
    name="segmented",
    description="A regression whose slope changes at an estimated, given or searched knot. Columns: x, y.",
    options=Options,
    spec=spec,
    example=example,
    columns=("x", "y"),
    adapt=adapt,
)

"""Core's own part of layer 1: its terms, its changes of variables and its reading of the table."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise

import numpy as np

from bayesplug.conformance.check import Check
from bayesplug.conformance.stated import Stated, derivative
from bayesplug.errors import listing
from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import ZERO, total
from bayesplug.model.model import Block, Factor, Model
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.sheet import Sheet
from bayesplug.tuning.coordinates import Coordinates, join
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.spike import find_spike

# Looser than between backends, since the other side has quadrature and finite differences in it.
_TOLERANCE = 1e-6


def check_terms(model: Model, values: Values) -> Iterator[Check]:
    """Each prior, and each row's likelihood in both of its forms, against what the spec states."""
    stated = Stated(model, values)
    for parameter in model.sampled:
        [ours] = stated.at([sum((total(term.value) for term in parameter.prior.terms), ZERO)])
        theirs = stated.prior(parameter).sum(axis=1, keepdims=True)
        wrong = _differs(ours, theirs)
        detail = f"core gives {ours[wrong][0]:.9g}, not {theirs[wrong][0]:.9g}, for" if wrong.any() else "it is"
        yield Check(
            "density", f"prior of {parameter.node.value}", None, not wrong.any(), f"{detail} {parameter.prior.text}"
        )
    for block in _counted(model):
        row_terms = [term for term in block.terms if not (model.selection and term in model.selection.terms)]
        by_kind = model.space.sum(model.space.sum_to(term.value, block.level) for term in row_terms)
        theirs = stated.likelihood(block)
        wrong = np.any([_differs(ours, theirs) for ours in stated.at([by_kind, block.pointwise])], axis=(0, 1))
        family = block.density.family.name
        detail = (
            f"it is not that of {family} in {block.rows.where(wrong)}" if wrong.any() else f"each row's is {family}"
        )
        yield Check("density", f"likelihood of {_response(block)}", None, not wrong.any(), detail)
    if selection := model.selection:
        theirs = stated.compute_selection(selection)
        by_term = model.space.sum(model.space.sum_to(term.value, selection.unit) for term in selection.terms)
        by_level = model.space.sum(model.space.sum_to(tilt, selection.unit) for tilt in selection.log_tilts.values())
        passed = not any(_differs(ours, theirs).any() for ours in stated.at([by_term, by_level]))
        detail = f"it is {'' if passed else 'not '}the mean over the effects of each {selection.unit}"
        yield Check("density", "marginal probability of entry", None, passed, detail)


def check_coordinates(form: str, coordinates: Coordinates, points: np.ndarray) -> Check:
    """The target is the stated density times the Jacobian, which is found here by finite differences."""
    model, subject = coordinates.model, f"the {form} model is the stated one"
    stated = Stated(model, values := coordinates.values(points))
    if not np.allclose(coordinates.points(values), points, rtol=1e-5, atol=1e-5):
        return Check("density", subject, None, False, "its change of variables is not undone by its inverse")
    if moved := _unexpected_dependence(coordinates.unfenced, points):
        return Check("density", subject, None, False, f"the effects of one {moved} move other parameters")
    fence, before = coordinates.fence, coordinates.unfenced.values(points)
    if fence and not all(np.allclose(values[x], before[x]) for x in values if x is not fence.coefficient):
        return Check("density", subject, None, False, f"the fence of {fence.coefficient} moves other parameters")
    parts = [*map(stated.prior, model.sampled), *map(stated.effects, model.factors)]
    parts += map(stated.likelihood, _counted(model))
    for parameter in model.sampled:
        if spike := find_spike(parameter.prior):
            parts.append(spike.compute_log_weight(values[parameter.node]))
    if model.selection:
        parts.append(stated.compute_selection(model.selection))
    (jacobian, slopes), (rougher, _) = (_log_jacobian(coordinates, points, step) for step in (1e-3, 2.3e-3))
    gaps = Objective.of(coordinates.target).value(points) - jacobian - sum(part.sum(axis=1) for part in parts)
    size = sum(np.abs(part).sum(axis=1) for part in parts)
    allowed = 10 * _TOLERANCE + _TOLERANCE / 10 * (size + points.shape[1]) + 10 * np.abs(jacobian - rougher).max()
    usable = np.isfinite(gaps) & np.isfinite(allowed)
    if not usable.any():
        return Check("density", subject, None, False, "the stated density is not finite at any point tried")
    if (np.abs(gaps) <= allowed)[usable].all():
        detail = f"priors, likelihood and a numerical Jacobian match it within {np.abs(gaps[usable]).max():.1g}"
        return Check("density", subject, None, True, detail)
    missing = [name for name, slope in slopes.items() if np.allclose(gaps, -slope, atol=1e-4)]
    cause = f", which is the log Jacobian of {listing(missing)}" if missing else ""
    detail = f"it differs from the priors times the likelihood and the Jacobian by {np.abs(gaps[usable]).max():.3g}"
    return Check("density", subject, None, False, detail + cause)


def check_table(model: Model) -> Iterator[Check]:
    """Each row has the group, the response and the censoring that the table gives it."""
    for block in model.blocks:
        wrong = _misread(block)
        detail = f"misread in {block.rows.where(wrong)}" if wrong.any() else "as in the table"
        yield Check("density", f"values and censoring of {_response(block)}", None, not wrong.any(), detail)
        for factor in (factor for factor in model.factors if model.space.refines(block.level, factor.level)):
            wrong = _mislabelled(model, block, factor)
            detail = f"{block.rows.where(wrong)} get another group's effects" if wrong.any() else "as in the table"
            yield Check("density", f"labels of {factor.level}", None, not wrong.any(), detail)


def _counted(model: Model) -> tuple[Block, ...]:
    return () if model.resolved.prior_only else model.blocks


def _response(block: Block) -> str:
    return block.observed.response.value or block.observed.name or "the response"


def _differs(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Where a probability has rounded to 0 or 1 the stated density is not finite, and says nothing."""
    return np.isfinite(theirs) & ~np.isclose(ours, theirs, rtol=_TOLERANCE, atol=_TOLERANCE)


def _spans(coordinates: Coordinates) -> tuple[int, Mapping[str, tuple[slice, int]]]:
    """How many leading coordinates are mixed, and for each later factor its place and its number of effects."""
    model, dense = coordinates.model, coordinates.geometry.dense if coordinates.geometry else 0
    population = sum(len(parameter.names) for parameter in model.sampled)
    ends = list(accumulate((len(f.labels) * len(f.effects) for f in model.factors), initial=population))[dense:]
    later = zip(model.factors[dense:], pairwise(ends), strict=True)
    return ends[0], {factor.level: (slice(*span), len(factor.effects)) for factor, span in later}


def _to_model(coordinates: Coordinates, points: np.ndarray) -> np.ndarray:
    flat = points.reshape(-1, points.shape[-1])
    return join(coordinates.values(flat), coordinates.model.leaves).reshape(points.shape)


def _log_jacobian(
    coordinates: Coordinates, points: np.ndarray, step: float
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """log |det| at each point, and each population parameter's own share of it where they aren't mixed.

    The matrix is block triangular, with a small block for each group. Groups don't move each other, so one
    difference for each of a factor's effects serves all of its groups. A fence comes last, and moves one parameter.
    """
    if fence := coordinates.fence:
        inner, leaf, nudge = coordinates.unfenced, fence.coefficient, step * fence.unit
        before, (jacobian, slopes) = inner.values(points), _log_jacobian(inner, points, step)
        slope = derivative(lambda k: coordinates.values(inner.points(before | {leaf: before[leaf] + k * nudge}))[leaf])
        own = np.log(slope[:, 0] / nudge)
        return jacobian + own, slopes | {f"the fence of {leaf.value}": own}
    steps = step * np.maximum(1, np.abs(points))
    leading, factors = _spans(coordinates)

    def columns(where: slice, count: int) -> np.ndarray:
        """Entry [i, point, j, group] is the derivative of the group's value j in its coordinate i."""
        moves = np.zeros((count, *points.shape))
        own = steps[:, where].reshape(len(points), count, -1)
        moves[..., where] = (np.eye(count)[:, None, :, None] * own).reshape(count, len(points), -1)
        found = derivative(lambda k: _to_model(coordinates, points + k * moves)[..., where])
        return found.reshape(count, *own.shape) / own.transpose(1, 0, 2)[:, :, None]

    spans = [(slice(leading), leading)] * bool(leading) + list(factors.values())
    blocks = [columns(*span).transpose(1, 3, 0, 2) for span in spans]
    names = [name for parameter in coordinates.model.sampled for name in parameter.names]
    slopes = {name: np.log(np.abs(blocks[0][:, 0, i, i])) for i, name in enumerate(names)}
    return sum((np.linalg.slogdet(block)[1].sum(axis=1) for block in blocks), np.zeros(len(points))), slopes


def _unexpected_dependence(coordinates: Coordinates, points: np.ndarray) -> str | None:
    """A factor for which the Jacobian lacks the blocks that `_log_jacobian` takes it to have."""
    before = _to_model(coordinates, points)
    for level, (where, count) in _spans(coordinates)[1].items():
        moved = np.zeros(points.shape, bool)
        chosen = np.random.default_rng(0).random((len(points), (where.stop - where.start) // count)) < 0.5
        moved[:, where] = np.tile(chosen, count)
        same = np.isclose(_to_model(coordinates, points + 0.1 * moved), before, rtol=1e-12, atol=0)
        if not (same | moved)[:, : where.stop].all():
            return level
    return None


def _misread(block: Block) -> np.ndarray:
    read = ResponseReader(block.observed, Sheet.alone(block.rows)).read
    outcome = block.outcome
    if (value := read("value")) is None:
        ends = np.array([read("lower"), read("upper")], dtype=float)
        lower, upper = np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)
    else:
        event, censored = read("event"), read("censored")
        is_event = event == 1 if event is not None else censored == 0 if censored is not None else True
        lower, upper = value, np.where(is_event, value, np.inf)
        if (left_censored := read("left_censored")) is not None:
            lower = np.where(left_censored == 1, -np.inf, value)
    lower = np.where(lower == upper, lower, np.maximum(lower, outcome.floor))
    return (outcome.lower != lower) | (outcome.upper != np.minimum(upper, outcome.ceiling))


def _mislabelled(model: Model, block: Block, factor: Factor) -> np.ndarray:
    frame, space = block.rows.frame, model.space
    columns = [factor.level] if factor.level in frame else factor.level.split(":")
    cells = zip(*(frame[column] for column in columns), strict=True)
    labels = np.array([":".join(f"{x:.15g}" if isinstance(x, float) else str(x) for x in row) for row in cells])
    # A row reaches its group directly, or through a finer group.
    routes = [
        space.index(finer.level, factor.level)[space.index(block.level, finer.level)]
        for finer in model.factors
        if space.refines(block.level, finer.level) and space.refines(finer.level, factor.level)
    ]
    reported = {factor.labels, *(q.labels for q in model.quantities if q.node in {e.node for e in factor.effects})}
    return np.any([np.array(names)[index] != labels for names in reported for index in routes], axis=0)

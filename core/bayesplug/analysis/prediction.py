"""Predictions of the mean, a new observation or any quantity, on fitted rows, new rows or a grid."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesplug.analysis.prediction_draws import Groups, Predictive
from bayesplug.analysis.prediction_graph import NewScope
from bayesplug.analysis.prediction_rows import RowSource
from bayesplug.analysis.prediction_table import Collector, identified
from bayesplug.analysis.sample import Sample
from bayesplug.errors import SpecError
from bayesplug.graph.node import Node
from bayesplug.language.parser import parse_expression
from bayesplug.model.distribution import Distribution
from bayesplug.model.model import Block, Model
from bayesplug.model.uses import names_in
from bayesplug.spec.family import Family

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit


@dataclass(frozen=True)
class _Wanted:
    """`finish` makes a quantity's draws from those of its `nodes`."""

    name: str
    nodes: Callable[[NewScope], list[Node]]
    finish: Callable[..., np.ndarray] = np.asarray


def predict(
    fit: Fit,
    rows: Any = None,
    *,
    what: str | Sequence[str] = "mean",
    grid: Mapping[str, Any] | None = None,
    groups: Groups = "known",
    prior: bool = False,
    prob: float = 0.95,
    draws: int | None = None,
    seed: int | None = None,
    summary: bool = True,
    response: str | None = None,
) -> pd.DataFrame:
    """A line for each row and quantity: the row's columns, `quantity`, then mean, sd, median, lower and upper. With
    `summary=False`, a line for each draw too, with `draw` and `value`. `attrs["notes"]` says what was assumed.

    `rows` is a frame or a file, and by default the fitted rows. `grid` maps columns to values, which are crossed with
    each other and with any `rows`; without `rows`, other columns are held at their median or commonest level.
    `what` is "mean", "observation", "categories", a name or an expression, or a list of them. `groups` is "known",
    "new" or "typical", or a mapping such as {"id": "new"} that leaves the other groupings known.
    """
    model = fit.model
    texts = [what] if isinstance(what, str) else list(what)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise SpecError('what is a text or a list of texts, such as "mean" or ["ks", "kg"].')
    block = model.block(response or _response_of(model, texts))
    source, sample = RowSource(model, block, rows, grid), Sample.of(fit, prior, draws, seed)
    running = bool(block.hazard and {"mean", "observation"} & set(texts))
    if running and set(texts) != {"observation"}:
        raise SpecError(
            'this hazard changes with time, so its mean may be infinite, and "observation" is asked for alone. '
            "survival gives medians and restricted means."
        )
    wanted = [one for text in dict.fromkeys(texts) for one in _read(text, block, source, sample)]
    counts: list[int] = []

    def nodes(scope: NewScope) -> list[Node]:
        parts = [one.nodes(scope) for one in wanted]
        counts[:] = map(len, parts)
        return [node for part in parts for node in part]

    predictive = Predictive(model, block, source, nodes, groups, sample, whole_course=running)
    quantities = pd.DataFrame({"quantity": [one.name for one in wanted]})
    collector = Collector(identified(predictive.frame, source.is_table), quantities, sample.size, prob, summary)
    rng = sample.stream("observation")
    for course in predictive.courses(60) if running else ():
        ((_, (floor, ceiling, *_)),) = predictive.chunks(course.rows)
        collector.add(course.rows, 0, course.draw(rng, floor[0], ceiling[0]))
    for where, arrays in () if running else predictive.chunks():
        remaining = iter(arrays)
        for position, (one, count) in enumerate(zip(wanted, counts, strict=True)):
            collector.add(where, position, one.finish(*islice(remaining, count)))
    notes = predictive.notes
    if "mean" in texts and (block.observed.response.truncate or block.observed.response.entry):
        notes.append("The mean is that before truncation. Observations are drawn within it.")
    if "observation" in texts and model.selection and predictive.has_new_groups:
        notes.append("New groups are drawn from the population at time 0, not from those that survive to their entry.")
    table = collector.table(fit, prior, notes)
    table.attrs["held"] = dict(predictive.held)
    return table


def _response_of(model: Model, texts: Sequence[str]) -> str | None:
    """The response that names such as survival.rate belong to, if they agree."""
    found = {model.resolved.prefix_of(text) for text in texts} - {""}
    return found.pop()[:-1] if len(found) == 1 else None


def family_arguments(scope: NewScope) -> list[Node]:
    return list(scope.density().args.values())


def distribution_at(family: Family, args: Sequence[np.ndarray]) -> Distribution:
    return Distribution(family, dict(zip(family.arguments, args, strict=True)))


def _read(text: str, block: Block, source: RowSource, sample: Sample) -> list[_Wanted]:
    family = block.observed.family
    if text == "mean" and family.mean:
        return [_Wanted(text, lambda scope: [scope.density().expression("mean")])]
    if text == "mean":
        return [_Wanted(text, family_arguments, lambda *args: distribution_at(family, args).mean())]
    if text == "observation":
        rng, entry = sample.stream("observation"), block.observed.response.entry
        columns = names_in(entry, block.rows.frame) if entry else []
        with_entry = all(source.has(name) for name in columns if name in block.rows.frame)

        def observe(floor: np.ndarray, ceiling: np.ndarray, *args: np.ndarray) -> np.ndarray:
            return distribution_at(family, args).draw(rng, floor.shape, floor, ceiling)

        return [_Wanted(text, lambda scope: [*scope.limits(with_entry), *family_arguments(scope)], observe)]
    if text == "categories" and family.cuts and family.cuts.categories:

        def chance(value: float, *args: np.ndarray) -> np.ndarray:
            return np.exp(distribution_at(family, args).log_density(value))

        return [
            _Wanted(f"P({label})", family_arguments, partial(chance, family.cuts.at[0] + i))
            for i, label in enumerate(family.cuts.categories)
        ]
    return [_Wanted(text, partial(_compile, text))]


def _compile(text: str, scope: NewScope) -> list[Node]:
    known = scope.structure.known
    is_name = text in known or text in known.derived or text in scope.sheet
    node = scope.name(text, None) if is_name else scope.compile(parse_expression(text))
    if not scope.space.refines(scope.sheet.level, node.level):
        raise SpecError(f"{text} has several values, which are not the rows'. Name one of them.")
    return [node]

"""A Fit from a model and its posterior."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING

from bayesplug.results.arrays import SAMPLE, Arrays
from bayesplug.results.description import Description
from bayesplug.results.fit import Fit
from bayesplug.results.record import Record, fingerprint

if TYPE_CHECKING:
    import numpy as np

    from bayesplug.model.model import Block, Model
    from bayesplug.sampling.session import Posterior


def fingerprint_of(model: Model, backend: str, method: str = "auto") -> str:
    """What `Fit.fingerprint` will be, known before sampling."""
    rows = {block.observed.name: block.rows for block in model.blocks}
    return fingerprint(
        model.resolved.model_dump(exclude_unset=True), rows, f"{backend} {method} {version('bayesplug')}"
    )


def assemble(
    model: Model, posterior: Posterior, backend: str, versions: Mapping[str, str], method: str = "auto"
) -> Fit:
    """`versions` are the engine's. `method` is the one requested, and `posterior.method` the algorithm that ran."""
    ours = {name: version(name) for name in ("bayesplug", "numpy", "scipy")}
    record = Record(
        backend=backend,
        seed=model.resolved.spec.sampler.seed,
        fingerprint=fingerprint_of(model, backend, method),
        versions={**ours, "python": platform.python_version(), **versions},
        problems=list(posterior.soundness.problems),
        remarks=[*model.remarks, *posterior.remarks],
        kinds={quantity.name: quantity.kind for quantity in model.quantities},
        starts={name: values.tolist() for name, values in posterior.starts.items()},
        runs=[asdict(plan) for plan in posterior.plans],
        resolved=model.resolved.model_dump(exclude_unset=True),
        learned=dict(model.learned),
        description=Description.of(model),
        method=posterior.method,
        unsound_columns=list(model.unsound_columns),
    )
    groups = {
        "posterior": _posterior(model, posterior),
        "sample_stats": Arrays(posterior.statistics, dict.fromkeys(posterior.statistics, SAMPLE)),
        "observed_data": _observed(model),
    }
    return Fit(record, groups, {block.observed.name: block.rows for block in model.blocks}, model)


def _row_dimension(model: Model, block: Block) -> str:
    return _unused(f"{block.observed.prefix}row", {factor.level for factor in model.factors})


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _row_labels(block: Block) -> list[str | int]:
    numbers = block.rows.frame.index.tolist()
    if block.rows.sheets is None:
        return numbers
    return [f"{sheet}:{number}" for sheet, number in zip(block.rows.sheets, numbers, strict=True)]


def _posterior(model: Model, posterior: Posterior) -> Arrays:
    blocks = {block.level: block for block in model.blocks}
    levels = {quantity.node.level for quantity in model.quantities}
    dimensions: dict[str, tuple[str, ...]] = {}
    labels: dict[str, list[str | int]] = {}
    for quantity in model.quantities:
        dimensions[quantity.name] = SAMPLE
        if level := quantity.node.level:
            if level in blocks:
                name = _row_dimension(model, blocks[level])
            else:
                name = _unused(level, {*SAMPLE, *filter(None, levels - {level})})
            labels[name] = _row_labels(blocks[level]) if level in blocks else list(quantity.labels)
            dimensions[quantity.name] = (*SAMPLE, name)
    return Arrays(posterior.draws, dimensions, labels)


def _observed(model: Model) -> Arrays:
    values: dict[str, np.ndarray] = {}
    dimensions: dict[str, tuple[str, ...]] = {}
    labels = {}
    for block in model.blocks:
        name, outcome = block.observed.prefix + (block.observed.response.value or "y"), block.outcome
        own = {name: outcome.values}
        if not outcome.exact.all():
            own |= {f"{name}.lower": outcome.lower, f"{name}.upper": outcome.upper}
        values |= own
        dimensions |= dict.fromkeys(own, (_row_dimension(model, block),))
        labels[_row_dimension(model, block)] = _row_labels(block)
    return Arrays(values, dimensions, labels)

"""The default priors of one statement `link(name) ~ formula`, which the fit keeps among what it has learned."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesplug.graph.node import Node
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import names, spelling
from bayesplug.model.defaults import (
    LINK_SCALE,
    PredictorScales,
    compute_reach,
    estimate_scales,
    estimate_unknown_level,
    measure_unit,
    round_scale,
    select_distinct_rows,
)
from bayesplug.model.design import INTERCEPT, Column
from bayesplug.model.effect_basis import compute_basis
from bayesplug.model.joint_prior import compute_joint_normal
from bayesplug.model.links import Link
from bayesplug.model.model import JointNormal
from bayesplug.model.parameters import default_prior
from bayesplug.model.prior_draws import compute_prior_medians
from bayesplug.model.priors import compute_central_quantiles
from bayesplug.spec.resolve import Entry

if TYPE_CHECKING:
    from bayesplug.model.scope import Scope


class PredictorPriors:
    """`columns` is the population design of the statement for `name`, and `offsets` are added to it."""

    def __init__(self, scope: Scope, name: str, link: Link, columns: Sequence[Column], offsets: Sequence[Node]) -> None:
        self._scope = scope
        self._structure = scope.structure
        self._name = name
        self._link = link
        self._columns = columns
        self._offsets = offsets
        self._saved: dict[str, str] = scope.structure.learned.setdefault("priors", {})

    def choose_for_coefficients(self, columns: Mapping[str, Column]) -> tuple[dict[str, Entry], JointNormal | None]:
        """The entries for the coefficients of `columns`, by name, and the joint prior that replaces some of them."""
        for name, column in columns.items():
            if column.multipliers and name not in self._saved:
                scale = self._scales.group / measure_unit(column.values) / min(1, self._measure_multipliers(column))
                self._saved[name] = f"normal(0, {round_scale(scale)})"
        unsaved = {name: column for name, column in columns.items() if name not in self._saved}
        joint = self._compute_joint(unsaved) if unsaved else None
        if joint and len(unsaved) == 1:
            arguments = f"{joint.mean[0]:.12g}, {joint.root[0, 0]:.12g}"
            is_location = self._link.name == "identity" and unsaved[joint.names[0]].name == INTERCEPT
            self._saved[joint.names[0]] = f"student_t(3, {arguments})" if is_location else f"normal({arguments})"
            joint = None
        entries = {}
        for name, column in columns.items():
            # Equal entries form a vector, whose length must not depend on whether two scales happen to agree.
            is_vector = column.categorical or name not in self._saved
            entry_name = f"{self._name}.{column.term}" if is_vector else name
            entries[name] = default_prior(self._saved.get(name, "0"), entry_name)
        return entries, joint

    def choose_for_sd(self, name: str, column: Column, term_columns: Sequence[Column]) -> Entry:
        """The prior of the sd `name`, of the effects on `column`, which is one of a group term's `term_columns`."""
        if name not in self._saved:
            scale = self._scales.group / measure_unit(column.values)
            if column.name == INTERCEPT:
                scale = math.hypot(scale, compute_reach(term_columns, self._scales.group))
            self._saved[name] = f"half_student_t(3, {round_scale(scale)})"
        return default_prior(self._saved[name])

    def choose_basis(self, sd_names: Sequence[str], columns: Sequence[Column], level: str) -> np.ndarray | None:
        """The orthonormal basis for the correlated effects of `level` on `columns`, whose sds have default priors.

        It is None if the model refers to the sds `sd_names`, or to correlations, as they are reported.
        """
        bases = self._structure.learned.setdefault("effect_bases", {})
        if sd_names[0] not in bases and sd_names[0] not in self._saved and not self._is_stated(sd_names, level):
            basis = compute_basis(columns)
            if basis is not None:
                bases[sd_names[0]] = {"sd_names": list(sd_names), "matrix": basis.tolist()}
                self._saved |= dict.fromkeys(sd_names, f"half_student_t(3, {self._scales.group})")
        return np.array(bases[sd_names[0]]["matrix"]) if sd_names[0] in bases else None

    def compute_reach(self) -> float:
        """The sd of the predictor's mean over the rows, if its intercept is 0."""
        return math.hypot(compute_reach(self._columns, self._scales.group), self._sum_offsets().mean())

    def _is_stated(self, sd_names: Sequence[str], level: str) -> bool:
        priors = self._structure.resolved.priors
        keys = [spelling(entry.name) for entry in priors]
        if any(key == "cor(*)" or (key.startswith("cor(") and key.endswith(spelling(f"|{level})"))) for key in keys):
            return True
        entries = [*self._structure.known.lines.values(), *priors]
        used = {spelling(name) for entry in entries for name in names(entry.tree)}
        return not used.isdisjoint(map(spelling, sd_names))

    def _compute_joint(self, columns: Mapping[str, Column]) -> JointNormal:
        own_names = {column.name for column in columns.values()}
        further = [column for column in self._columns if column.name not in own_names and not column.multipliers]
        design = select_distinct_rows([*columns.values(), *further])
        scales = self._scales
        # A term that depends on parameters moves the mean of the rest.
        shifts = [
            scales.group * max(1, self._measure_multipliers(column)) for column in self._columns if column.multipliers
        ]
        scales = replace(scales, level=math.hypot(scales.level, *shifts))
        has_level = any(column.name == INTERCEPT or column.categorical for column in self._columns)
        if not has_level:
            scales = replace(scales, effect=max(scales.effect, math.hypot(scales.centre, scales.level)))
        return compute_joint_normal(list(columns), design, scales)

    def _measure_multipliers(self, column: Column) -> float:
        """The magnitude of a column's factors that depend on parameters, at the medians of their priors."""
        magnitude = 1.0
        for node in column.multipliers:
            typical = self._structure.groups.typical(node)
            medians = compute_prior_medians(self._structure.parameters.made, self._scope.space)
            values = self._scope.space.evaluator([typical], list(medians))(medians)[0]
            magnitude *= float(np.sqrt(np.mean(values**2)))
        return magnitude if 0 < magnitude < math.inf else 1.0

    @cached_property
    def _scales(self) -> PredictorScales:
        saved = self._structure.learned.setdefault("predictor_scales", {})
        if self._name not in saved:
            of_family = self._name in self._structure.responses
            scales = estimate_scales(self._link, *self._estimate_level(), self._sum_offsets(), of_family)
            saved[self._name] = asdict(scales)
        return PredictorScales(**saved[self._name])

    def _sum_offsets(self) -> np.ndarray:
        space = self._scope.space
        return space.value(space.sum(node for node in self._offsets if not node.varies), self._scope.sheet.level)

    def _estimate_level(self) -> tuple[float, float]:
        """The mean and sd of the whole predictor, from the prior that the quantity would have had as a scalar."""
        structure = self._structure
        entry = structure.parameters.keys.find([self._name], layers=("model", "family"))
        if entry:
            compiler = self._scope.for_prior(entry)
            quantiles = compute_central_quantiles(entry, structure.support(self._name), structure.resolved, compiler)
            if quantiles is not None:
                low, centre, high = self._link.of_numbers(quantiles)
                level = (high - low) / 2
                if entry.origin == "family" and self._link.name != "identity":
                    level = max(level, LINK_SCALE)
                if entry.origin == "family" and (text := structure.centres.get(self._name)):
                    centre = self._link.of_numbers(self._scope.space.value(compiler.compile(parse_expression(text))))[0]
                if np.isfinite([centre, level]).all():
                    return float(centre), float(level)
        return 0.0, estimate_unknown_level(self._link, self._scope.sheet.rows.frame)

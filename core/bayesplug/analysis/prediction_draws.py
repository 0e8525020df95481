"""Draws of a model's quantities on any rows, a few rows at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from bayesplug.analysis.by_group import find_level
from bayesplug.analysis.patient_paths import Paths
from bayesplug.analysis.prediction_graph import NewScope, groupings_of
from bayesplug.analysis.prediction_rows import Chosen, RowSource
from bayesplug.analysis.sample import Sample
from bayesplug.errors import DataError, SpecError, listing, suggest
from bayesplug.graph.node import Node, leaves, substitute
from bayesplug.graph.workspace import Workspace
from bayesplug.model.course import Course
from bayesplug.model.model import Block, Effect, Factor, Model
from bayesplug.model.readout import evaluate
from bayesplug.model.uses import names_in, response_entries

type Groups = str | Mapping[str, str]
MODES = {"known": "the fitted ones", "new": "new ones, drawn from the population", "typical": "zero"}
_CELLS_AT_ONCE = 500_000
_MOST_EFFECTS = 20_000_000
_COPY_SEPARATOR = "\x1f"
"""The ASCII unit separator, which stands between a group's id and the number of its copy."""


class Predictive:
    """The nodes that `wanted` compiles, on the rows of `source`. `frame` has those rows, and `notes` says what was
    assumed of them. `extra` are further columns to read. With `whole_course`, the rows need no time, and `courses`
    follows their running hazard. If they are to be `averaged`, `weights` has that of each row's patient, and
    `episodes` the patients of start-stop rows."""

    def __init__(
        self,
        model: Model,
        block: Block,
        source: RowSource,
        wanted: Callable[[NewScope], list[Node]],
        groups: Groups,
        sample: Sample,
        extra: Collection[str] = (),
        whole_course: bool = False,
        averaged: bool = False,
    ) -> None:
        self._model, self._block, self._sample = model, block, sample
        self._groupings = groupings_of(model, block)
        # The fitted rows tell which columns are needed, and settle any summary of them that is new.
        trial = NewScope(model, block, block.rows)
        used = set(leaves(trial.under(wanted(trial)), "parameter"))
        modes = _modes(groups, model.factors)
        self._factors = [(f, modes[f.level]) for f in model.factors if any(e.node in used for e in f.effects)]
        ids = [column for grouping in self._groupings for column in grouping.columns]
        limits = [text for part, (text, _) in response_entries(block.observed).items() if part.startswith("truncate")]
        open_ended = [name for text in limits for name in names_in(text, trial.sheet)]
        clocks = trial.sheet.read & trial.sheet.clocks if whole_course else set()
        self._read, self._scale = sorted(trial.sheet.read - clocks), float(np.abs(block.outcome.values).max())
        if averaged:
            chosen = source.select_patients(self._read, ids, extra)
        else:
            chosen = source.select([*self._read, *extra], ids, open_ended, counted=bool(trial.reductions))
        self.weights = np.ones(len(chosen.rows)) if chosen.weights is None else chosen.weights
        self.episodes = chosen.episodes
        self._check_levels(chosen, trial.sheet.read - set(ids))
        self.frame = chosen.rows.frame
        frame = self._split_groups(self._with_ids(chosen))
        rows = replace(chosen.rows, frame=frame.assign(**dict.fromkeys(clocks, self._scale)))
        self._scope = NewScope(model, block, rows, trial.structure.learned)
        self._nodes = [self._scope.space.lift(node, self._scope.sheet.level) for node in wanted(self._scope)]
        self._positions = {f.level: self._find_members(f) for f, mode in self._factors if mode == "known"}
        borrowed = self._scope.borrowed
        found = evaluate(model, list(borrowed.values()), sample.values, sample.stream("borrowed"))
        effects = {effect.node for effect in model.effects}
        self._population = {leaf: value for leaf, value in sample.values.items() if leaf not in effects}
        self._population |= dict(zip(borrowed, found, strict=True))
        self._reductions: dict[Node, np.ndarray] = {}
        for leaf in self._scope.reductions:
            self._reductions[leaf] = self._reduce_rows(leaf)
        self.held = chosen.held
        self.has_new_groups = any(mode == "new" for _, mode in self._factors)
        self.notes = [f"Effects of {factor.level}: {MODES[mode]}." for factor, mode in self._factors]
        if chosen.held:
            held = (f"{k} = {v if isinstance(v, str) else format(v, '.6g')}" for k, v in chosen.held.items())
            self.notes.append(f"Held at the fitted rows' median or commonest level: {', '.join(held)}.")
        if chosen.episodes is not None:
            self.notes.append("Each patient counts once, and their survival follows their start-stop rows.")
        if chosen.rows.dropped is not block.rows.dropped:
            self.notes += [f"{count:,} rows were left out ({why})." for why, count in chosen.rows.dropped.items()]

    def chunks(
        self, rows: np.ndarray | None = None, splits: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """The positions of a few of the `rows`, and for each node an array of shape (draws, those rows). `splits` has
        the indices in `rows` at which a chunk may start, by default all."""
        return self._evaluate_chunks(self._nodes, self._by_group() if rows is None else rows, splits)

    def courses(self, times: int, rows: np.ndarray | None = None, splits: np.ndarray | None = None) -> Iterator[Course]:
        """The running hazard of a few `rows` at a time, to be followed to about so many `times`. `splits` is as for
        `chunks`."""
        scope, values = self._scope, dict(self._population)
        for factor, mode in self._factors:
            if (size := len(scope.sheet.groups[factor.level])) * self._sample.size > _MOST_EFFECTS:
                raise SpecError(
                    f"{size:,} of {factor.level} in {self._sample.size:,} draws are too many. Use fewer of either."
                )
            values |= self._effects(factor, mode, np.arange(size), scope.space)
        rows, hazard = np.arange(len(self.frame)) if rows is None else rows, scope.hazard()
        step = max(1, 8 * _CELLS_AT_ONCE // (self._sample.size * (times + 20)))
        for batch in _split_rows(rows, step, splits):
            yield Course(hazard, values, batch, self._scale)

    def find_paths(self, weights: np.ndarray) -> Paths:
        """The distinct covariate paths of the patients, in proportion to the `weights` of their rows."""
        frame = self._scope.sheet.rows.frame
        levels = [factor.level for factor, mode in self._factors if mode != "typical"]
        keys = [frame[name].to_numpy() for name in self._read]
        keys += [self._scope.space.index(self._scope.sheet.level, level) for level in levels]
        codes = pd.MultiIndex.from_arrays([np.zeros(len(frame)), *keys]).factorize()[0]
        return Paths.from_rows(codes, weights, self.episodes)

    def _evaluate_chunks(
        self, nodes: list[Node], rows: np.ndarray, splits: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        scope, sample = self._scope, self._sample
        sds = [effect.sd for effect in scope.structure.groups.effects.values()]
        everything, rng = [*scope.under([*self._nodes, *nodes]), *sds], sample.stream("draw")
        for where in _split_rows(rows, max(1, _CELLS_AT_ONCE // sample.size), splits):
            space, members = scope.narrowed(everything, where)
            values = self._population | {leaf: x[:, where] if leaf.level else x for leaf, x in self._reductions.items()}
            for factor, mode in self._factors:
                values |= self._effects(factor, mode, members[factor.level], space)
            randoms = []
            if scope.reductions:
                # Every pass over the rows must make the same random draws, so that `x / sum(x)` adds up to 1.
                rng = sample.stream("draw", where[0])
                pending = [x for leaf, x in scope.reductions.items() if leaf not in self._reductions]
                randoms = [random.node for random in scope.random[: pending[0].random_count if pending else None]]
            found = evaluate(replace(self._model, space=space, scope=scope), [*nodes, *randoms], values, rng)
            yield where, [np.broadcast_to(array, (sample.size, len(where))) for array in found[: len(nodes)]]

    def _reduce_rows(self, leaf: Node) -> np.ndarray:
        """The draws of a sum or an extreme over all rows, as a column, or those of a running total in each row."""
        reduction = self._scope.reductions[leaf]
        chunks = self._evaluate_chunks([reduction.operand], self._by_group(), None)
        if reduction.function == "cumsum":
            terms = np.empty((self._sample.size, len(self.frame)))
            for where, (values,) in chunks:
                terms[:, where] = values
            return terms.cumsum(axis=1)
        combine = {"sum": np.add, "min": np.minimum, "max": np.maximum}[reduction.function]
        return reduce(combine, (combine.reduce(values, axis=1, keepdims=True) for _, (values,) in chunks))

    def _by_group(self) -> np.ndarray:
        """All rows, with those of a group together, so that its own values are computed once."""
        if not self._factors:
            return np.arange(len(self.frame))
        index = self._scope.space.index(self._scope.sheet.level, self._factors[-1][0].level)
        return np.argsort(pd.factorize(index)[0], kind="stable")

    def _effects(self, factor: Factor, mode: str, members: np.ndarray, space: Workspace) -> dict[Node, np.ndarray]:
        sample, compiled = self._sample, self._scope.structure.groups.effects
        effects = [(e, row) for e, row in zip(factor.effects, factor.cholesky, strict=True) if e.name in compiled]
        if mode == "typical":
            return {effect.node: np.zeros((1, len(members))) for effect, _ in effects}
        if mode == "known":
            positions = self._positions[factor.level][members]
            return {effect.node: self._rescale_effect(effect, positions, space) for effect, _ in effects}
        # Each group has a stream of its own, so its effects don't depend on which rows come with it.
        labels = self._scope.sheet.groups[factor.level]
        shape = len(factor.effects), sample.size
        noise = np.stack(
            [sample.stream(factor.level, _strip_copy_suffix(labels[i])).standard_normal(shape) for i in members],
            axis=-1,
        )
        found = {}
        for effect, row in effects:
            own = substitute(row, {effect.sd: compiled[effect.name].sd})
            entries = space.evaluator([own[entry] for entry in row], list(self._population))(self._population)
            found[effect.node] = np.sum([entry * z for entry, z in zip(entries, noise, strict=False)], axis=0)
        return found

    def _rescale_effect(self, effect: Effect, positions: np.ndarray, space: Workspace) -> np.ndarray:
        """The draws of the fitted groups at `positions`. Under gr(id, by=arm), a group that is given another arm keeps
        its standardised effect, and so takes that arm's sd."""
        draws = self._sample.values[effect.node].take(positions, axis=1)
        if effect.sd.level is None:
            return draws
        inputs = list(self._population)
        sd = self._scope.structure.groups.effects[effect.name].sd
        (new_sd,) = space.evaluator([sd], inputs)(self._population)
        fitted_space = self._model.space.copy()
        fitted_space.sizes["chosen groups"] = len(positions)
        index = fitted_space.add("chosen groups", positions, "chosen groups", "index")
        (fitted_sd,) = fitted_space.evaluator([Node("take", (effect.sd, index), index.level)], inputs)(self._population)
        return draws * (new_sd / fitted_sd)

    def _split_groups(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Under gr(id, by=arm) a group has one sd, so one that `frame` has in several arms gets a copy for each."""
        for grouping in self._groupings:
            if grouping.by in frame:
                by_codes = pd.Series(pd.factorize(frame[grouping.by])[0], frame.index)
                members = [frame[name].to_numpy() for name in grouping.columns]
                if by_codes.groupby(members).nunique().max() > 1:
                    name = grouping.columns[-1]
                    suffixes = _COPY_SEPARATOR + by_codes.astype(str).to_numpy(object)
                    frame = frame.assign(**{name: pd.Categorical(frame[name].to_numpy(object) + suffixes)})
        return frame

    def _check_levels(self, chosen: Chosen, columns: Collection[str]) -> None:
        for name, column in chosen.rows.frame.items():
            if name in columns and isinstance(column.dtype, pd.CategoricalDtype):
                levels = self._block.rows.frame[name].cat.categories
                if (unseen := ~column.isin(levels)).any():
                    raise DataError(
                        f"{name} is {column[unseen].iloc[0]} in {chosen.rows.where(unseen)}, a level that the fit "
                        f"has not seen. Its levels are {listing(levels, 12)}."
                    )

    def _with_ids(self, chosen: Chosen) -> pd.DataFrame:
        """Where ids aren't given, each row of the table is a group, shared by the grid's rows that come of it."""
        frame, fitted = chosen.rows.frame.copy(), self._block.rows.frame
        ids = list(dict.fromkeys(column for grouping in self._groupings for column in grouping.columns))
        given, known = [name for name in ids if name in frame], [f.level for f, m in self._factors if m == "known"]
        for name in ids:
            if name not in given:
                own = [grouping for grouping in self._groupings if name in grouping.columns]
                if any(grouping.name in known for grouping in own):
                    raise DataError(
                        f"the rows don't say which {name} they are for. Give {name}, or set groups to typical or new."
                    )
                # A patient's rows are at one site, and a group has one sd.
                finer = [x for x in given if fitted.groupby(x, observed=True)[name].nunique().max() == 1]
                nested = [x for g in own for x in g.columns[g.columns.index(name) + 1 :] if x in given]
                finer += [x for x in nested if frame[x].groupby(chosen.origin).nunique().max() == 1]
                keys = [frame[x].to_numpy() for x in finer] or [chosen.origin]
                keys += [frame[grouping.by].to_numpy() for grouping in own if grouping.by in frame]
                frame[name] = pd.MultiIndex.from_arrays(keys).factorize()[0].astype(str)
                frame[name] = frame[name].astype("category")
            elif isinstance(frame[name].dtype, pd.CategoricalDtype):
                frame[name] = frame[name].cat.remove_unused_categories()
        return frame

    def _find_members(self, factor: Factor) -> np.ndarray:
        sheet = self._scope.sheet
        labels = [_strip_copy_suffix(label) for label in sheet.groups[factor.level]]
        positions = pd.Index(factor.labels).get_indexer(pd.Index(labels))
        if (unseen := positions < 0).any():
            raise DataError(
                f"{factor.level} is {labels[unseen.argmax()]} in "
                f"{sheet.rows.where(unseen[sheet.space.index(sheet.level, factor.level)])}, which the fit has not "
                'seen. Set groups="new" (--groups new) to draw its effects, or "typical" to set them to zero.'
            )
        return positions


def _split_rows(rows: np.ndarray, batch_size: int, splits: np.ndarray | None) -> list[np.ndarray]:
    """Batches of about `batch_size` of the `rows`, each of which starts at one of the indices `splits`, if given."""
    starts = np.arange(0, len(rows), batch_size)
    if splits is not None:
        starts = np.unique(splits[np.searchsorted(splits, starts, "right") - 1])
    return np.split(rows, starts[1:])


def _strip_copy_suffix(label: str) -> str:
    return re.sub(rf"{_COPY_SEPARATOR}\d+", "", label)


def _modes(groups: Groups, factors: tuple[Factor, ...]) -> dict[str, str]:
    levels = [factor.level for factor in factors]
    given = {find_level(name, factors): mode for name, mode in groups.items()} if isinstance(groups, Mapping) else {}
    for mode in given.values() if isinstance(groups, Mapping) else [groups]:
        if not isinstance(mode, str) or mode not in MODES:
            raise SpecError(f"groups is {mode}. Choose known, new or typical.")
    for level in given:
        if level not in levels:
            raise SpecError(f"the model has no effects for {level}.{suggest(level, levels)}")
    return {level: groups if isinstance(groups, str) else given.get(level, "known") for level in levels}

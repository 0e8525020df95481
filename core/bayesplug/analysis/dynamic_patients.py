"""The patients of a dynamic prediction, each with what is known of them at their landmark."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.analysis.counterfactual import ColumnRelations
from bayesplug.analysis.patient_paths import extend_episodes
from bayesplug.analysis.prediction_rows import RowSource
from bayesplug.data.column import as_text
from bayesplug.data.rows import Rows
from bayesplug.errors import DataError, SpecError, listing, suggest
from bayesplug.model.auxiliary import join_auxiliary
from bayesplug.model.clock import origins
from bayesplug.model.episodes import Episodes, list_response_columns, read_start_times
from bayesplug.model.groups import Grouping
from bayesplug.model.matching import ROUNDING, ids_of, time_column
from bayesplug.model.model import Block, Factor, Model, Outcome
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.sharing import columns_of
from bayesplug.model.sheet import Sheet
from bayesplug.model.uses import names_in, response_entries

type Evidence = dict[str, tuple[Rows, Outcome | None]]
"""By response, some of a patient's rows. With no outcome, they only supply covariates."""


@dataclass(frozen=True)
class Joint:
    """The response to predict, the patients' factor, and for each measured response the column of its times."""

    model: Model
    block: Block
    factor: Factor
    clocks: dict[str, str]

    @classmethod
    def of(cls, model: Model, response: str | None) -> Joint:
        block, refines = model.block(response, timed=True), model.space.refines
        measured = [other for other in model.blocks if not other.observed.is_timed]
        shared = [f for f in model.factors if any(refines(other.level, f.level) for other in measured)]
        if not (shared := [f for f in shared if refines(block.level, f.level)]) or not block.observed.is_timed:
            raise SpecError(
                "dynamic prediction needs a joint model, in which a time to an event shares group effects with "
                "measurements. Use survival or predict for this fit."
            )
        factor, clocks = shared[-1], {}
        for finer in model.factors:
            if len(finer.labels) > len(factor.labels) and refines(finer.level, factor.level):
                raise SpecError(f"dynamic prediction can't yet integrate over {finer.level}, within {factor.level}.")
        for other in (other for other in measured if refines(other.level, factor.level)):
            if (column := time_column(block.observed, other.observed, other.rows)) is None:
                raise SpecError(
                    f"nothing says when the rows of {other.observed.name} were measured. Name that column as the "
                    f"clock of {block.observed.name}, and fit again."
                )
            clocks[other.observed.name] = column
        return cls(model, block, factor, clocks)

    def needed(self, response: str) -> list[str]:
        """The columns that a response's lines take from its rows."""
        used = columns_of(self.model.learned["tables"][response]["lines"], self.model.scope.structure.known)
        return [column for column in self.blocks[response].rows.frame if column in used]

    def check_curve(self, response: str) -> None:
        """Refuse to follow a measured response in time if part of its curve would stay behind."""
        clock = self.clocks[response]
        relations = self.relations[response]
        own = origins(clock, relations.data.derive)
        tied = [x for x in self.needed(response) if x != clock and (x in own or relations.is_derived(x, own))]
        # They can be followed if they can be computed from a time that no row has.
        later = relations.frame[:1].drop(columns=[*tied, *own], errors="ignore")
        later[clock] = relations.frame[clock].max() + 1
        with suppress(DataError):
            later = relations.update_dependents(later, [clock], tied)
        if tied := [name for name in tied if name not in later]:
            raise SpecError(
                f"{response} can't be followed in {clock}, since it also uses {tied[0]}, a column that changes with "
                f"it. Define {tied[0]} under structure, in terms of {clock}, and fit again."
            )

    @cached_property
    def relations(self) -> dict[str, ColumnRelations]:
        """How the columns of each response's table depend on each other."""
        return {name: ColumnRelations(self.model, block) for name, block in self.blocks.items()}

    @property
    def scale(self) -> float:
        return float(self.block.outcome.values.max())

    @property
    def blocks(self) -> dict[str, Block]:
        return {block.observed.name: block for block in self.model.blocks}

    @property
    def key(self) -> Grouping:
        return Grouping.named(self.factor.level, self.block.rows.frame)


@dataclass(frozen=True)
class Patient:
    """`known` is what the prediction rests on. `fitted` is all that the fit saw of them, which must be taken out.
    `ahead` has the hazard's covariates from the landmark on, each row from its time in `starts`."""

    label: str
    landmark: float
    measurements: int
    known: Evidence
    fitted: Evidence
    ahead: Rows
    starts: np.ndarray


class Patients:
    """`rows` is None for the fitted patients, or a table of measurements, or a mapping of tables by response."""

    def __init__(self, joint: Joint, rows: Any) -> None:
        self._joint, self._blocks, self._name = joint, joint.blocks, joint.block.observed.name
        self._level, self.notes = joint.factor.level, list[str]()
        own = [name for name, b in self._blocks.items() if joint.model.space.refines(b.level, self._level)]
        self._fitted_ids = {name: ids_of(self._blocks[name].rows, joint.key) for name in own}
        self._sources = {} if rows is None else self._by_response(rows)
        self._labels = {name: self._read_ids(name) for name in self._sources}
        self._tables = {name: self._blocks[name].rows for name in [*joint.clocks, self._name]}
        if self._sources:
            given = [name for name in joint.clocks if name in self._sources]
            self._tables = {name: self._read(name) for name in given} | {self._name: self._covariates()}
        self._ids = {name: ids_of(table, joint.key) for name, table in self._tables.items()}
        if ignored := [name for name in own if name != self._name and name not in joint.clocks]:
            self.notes.append(f"Nothing is used of {listing(ignored)}.")

    def chosen(self, ids: Iterable[object] | object | None, landmark: float | None) -> list[Patient]:
        labels, outcome = list(dict.fromkeys(self._ids[self._name])), self._joint.block.outcome
        if not self._sources and len(labels) < len(outcome.lower) and not self._has_one_follow_up_each():
            raise DataError(f"{self._name} has several rows for a patient. Give the patients' own tables as rows.")
        if ids is not None:
            asked = [as_text(x) for x in (ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])]
            if unknown := [label for label in asked or ["(none given)"] if label not in labels]:
                raise DataError(f"there is no {self._level} {unknown[0]}.{suggest(unknown[0], labels)}")
            labels = list(dict.fromkeys(asked))
        if not self._sources and landmark is not None:
            followed = self._ids[self._name][outcome.lower > landmark]
            dead = set(self._ids[self._name][outcome.upper <= landmark])
            if ids is not None and (gone := [label for label in labels if label in dead]):
                raise DataError(
                    f"{self._level} {listing(gone)} had the event by {landmark:g}. Choose an earlier landmark."
                )
            if not (labels := list(dict.fromkeys(followed)) if ids is None else labels):
                raise DataError(f"no {self._level} was followed past {landmark:g}. Choose an earlier landmark.")
        if self._sources and (again := [label for label in labels if label in self._joint.factor.labels]):
            self.notes.append(
                f"Taken to be in the fit, with these rows in place of theirs: {self._level} {listing(again)}."
            )
        return [self._patient(label, landmark) for label in labels]

    def _patient(self, label: str, landmark: float | None) -> Patient:
        own = {name: rows.subset(self._ids[name] == label) for name, rows in self._tables.items()}
        times = {
            name: own[name].frame[x].to_numpy() for name, x in self._joint.clocks.items() if len(own.get(name, ()))
        }
        landmark = float(max([0, *(x.max() for x in times.values())]) if landmark is None else landmark)
        known: Evidence = {}
        for name, when in times.items():
            seen = when <= landmark * (1 + ROUNDING)
            rows = own[name].subset(seen if seen.any() else when == when.min())
            reader = ResponseReader(self._blocks[name].observed, Sheet.alone(rows))
            known[name] = rows, reader.outcome() if seen.any() else None
        fitted: Evidence = {}
        for name, ids in self._fitted_ids.items():
            if (mine := ids == label).any():
                whole = self._outcomes[name]
                parts = {f.name: x[mine] for f in fields(whole) if (x := getattr(whole, f.name)) is not None}
                fitted[name] = self._blocks[name].rows.subset(mine), replace(whole, **parts)
        count = sum(len(rows) for rows, outcome in known.values() if outcome)
        history, starts = self._read_history(own[self._name], landmark)
        known[self._name] = self._survive_to_landmark(label, history, starts, landmark)
        return Patient(label, landmark, count, known, fitted, *self._look_ahead(history, starts))

    @cached_property
    def _outcomes(self) -> dict[str, Outcome]:
        """Each response's outcome. Where entry has selected the effects, the survival up to it is evidence of them."""
        outcomes = {name: block.outcome for name, block in self._blocks.items()}
        selection = self._joint.model.selection
        for name, entry in selection.entries.items() if selection else ():
            outcomes[name] = replace(outcomes[name], floor=np.where(entry.counts > 0, -np.inf, outcomes[name].floor))
        return outcomes

    def _has_one_follow_up_each(self) -> bool:
        """Whether the fitted rows of each patient are start-stop rows, of which only the last may have an event."""
        episodes = self._joint.relations[self._name].episodes
        if episodes is None or episodes.is_last.sum() > len(set(self._fitted_ids[self._name])):
            return False
        return bool(np.isinf(self._joint.block.outcome.upper[~episodes.is_last]).all())

    def _read_history(self, rows: Rows, landmark: float) -> tuple[pd.DataFrame, np.ndarray]:
        """Those of a patient's `rows` of the event that have started by the `landmark`, in order, and their starts."""
        starts = read_start_times(self._joint.block.observed, rows)
        starts = np.zeros(1) if starts is None else starts
        order = np.argsort(starts)[: max(1, (starts <= landmark).sum())]
        # The time of their own event must not stay in the row.
        frame = join_auxiliary(rows).assign(**dict.fromkeys(self._clock_columns, landmark or self._joint.scale))
        return frame.iloc[order], starts[order]

    def _survive_to_landmark(
        self, label: str, history: pd.DataFrame, starts: np.ndarray, landmark: float
    ) -> tuple[Rows, Outcome | None]:
        """The rows of `history` as evidence that the patient was alive from their entry until the `landmark`."""
        entry = self._outcomes[self._name].floor[self._fitted_ids[self._name] == label]
        floor = np.r_[entry.min() if len(entry) else -np.inf, starts[1:]]
        stop = np.r_[starts[1:], landmark]
        at_risk = stop > np.maximum(floor, 0)
        history = history[[name for name in history if name in self._joint.block.rows.frame]]
        if not at_risk.any():
            return Rows(history[:1]), None
        never = np.full(at_risk.sum(), np.inf)
        return Rows(history[at_risk]), Outcome(stop[at_risk], never, floor[at_risk], never, None)

    def _look_ahead(self, history: pd.DataFrame, starts: np.ndarray) -> tuple[Rows, np.ndarray]:
        """The last row of `history`, and a copy for each later change in a column that is a function of time."""
        episodes = Episodes(np.zeros(1, int), np.zeros(1), starts[-1:])
        relations = self._joint.relations[self._name]
        _, frame, extended = extend_episodes(relations, history[-1:], episodes, self._joint.needed(self._name), ())
        order = np.argsort(extended.start)
        frame = frame[[name for name in frame if name in self._joint.block.rows.frame]]
        return Rows(frame.iloc[order]), extended.start[order]

    @property
    def _clock_columns(self) -> list[str]:
        return [name for name in self._joint.block.observed.clocks if name in self._joint.block.rows.frame]

    def _by_response(self, rows: Any) -> dict[str, Any]:
        allowed = [*self._joint.clocks, self._name]
        if isinstance(rows, Mapping):
            for name in rows or ["nothing"]:
                if name not in allowed:
                    raise DataError(f"there are rows for {name}, which is not a response.{suggest(str(name), allowed)}")
            return dict(rows)
        if len(self._joint.clocks) > 1:
            raise DataError(f"say which of {listing(self._joint.clocks)} these rows are, as in rows={{NAME: table}}.")
        return {allowed[0]: rows}

    def _source(self, steps: str, name: str) -> RowSource:
        """One response's new table, prepared as that of the response `steps` was."""
        return RowSource(self._joint.model, self._blocks[steps], self._sources[name], None)

    def _read_ids(self, name: str) -> pd.DataFrame:
        return self._source(name, name).select(self._joint.key.columns, [], []).rows.frame

    def _read(self, name: str) -> Rows:
        block, source = self._blocks[name], self._source(name, name)
        parts = {part: text for part, (text, _) in response_entries(block.observed).items()}
        own = [x for text in parts.values() for x in names_in(text, block.rows.frame) if x in block.rows.frame]
        blank = [x for x in own if block.rows.frame[x].isna().any() or x in (parts.get("lower"), parts.get("upper"))]
        own += [self._joint.clocks[name], *(column for column in self._joint.needed(name) if source.has(column))]
        rows = self._completed(name, source.select(own, [], blank).rows)
        return source.add_inputs(rows, self._joint.needed(name))

    def _covariates(self) -> Rows:
        """A row for each patient in any of the new tables, or their start-stop rows if the event's table has such."""
        key = self._joint.key
        ids = pd.concat([frame.astype(str) for frame in self._labels.values()]).drop_duplicates()
        rows = Rows(ids.reset_index(drop=True).astype("category"), "the new rows")
        split = self._read_start_stop_rows()
        if split is None:
            return self._completed(self._name, rows)
        others = rows.subset(~np.isin(ids_of(rows, key), ids_of(split, key)))
        frames = [split.frame, self._completed(self._name, others).frame] if len(others) else [split.frame]
        label_types = dict.fromkeys(split.frame.select_dtypes("category"), "category")
        return Rows(pd.concat(frames, ignore_index=True).astype(label_types), rows.source)

    def _read_start_stop_rows(self) -> Rows | None:
        """The new table of the event, if it has entry times and several rows for a patient."""
        if self._name not in self._sources or not self._labels[self._name].duplicated().any():
            return None
        source = self._source(self._name, self._name)
        entry = list_response_columns(self._joint.block.observed, self._joint.block.rows.frame, ["entry"])
        if not entry or not all(map(source.has, entry)):
            return None
        needed = [x for x in self._joint.needed(self._name) if source.has(x) and x not in self._clock_columns]
        chosen = source.select([*self._joint.key.columns, *entry, *needed], [], entry, counted=True)
        return self._completed(self._name, chosen.rows)

    def _completed(self, name: str, rows: Rows) -> Rows:
        """With the columns that are constant for a patient: from any new table, or else from the fit."""
        block, ids, frame = self._blocks[name], ids_of(rows, self._joint.key), rows.frame.copy()
        for column in self._joint.needed(name):
            if column in frame or (name == self._name and column in self._clock_columns):
                continue
            values = self._constants(name, column)
            if absent := [label for label in dict.fromkeys(ids) if label not in values]:
                raise DataError(
                    f"{name} needs {column}, and the new rows have none for {self._level} {listing(absent)}."
                )
            frame[column] = pd.Series([values[label] for label in ids], frame.index)
        for column in block.rows.frame.select_dtypes("category"):
            if column in frame:
                frame[column], levels = frame[column].astype("category"), block.rows.frame[column].cat.categories
                if column not in self._joint.key.columns and len(
                    unseen := frame[column].cat.categories.difference(levels)
                ):
                    raise DataError(
                        f"{column} is {unseen[0]}, which the fit has not seen. It has {listing(levels, 12)}."
                    )
        return replace(rows, frame=frame)

    def _constants(self, name: str, column: str) -> dict[str, Any]:
        fitted = pd.Series(np.asarray(self._blocks[name].rows.frame[column]), self._fitted_ids[name])
        found = {label: own.iloc[0] for label, own in fitted.groupby(level=0) if own.nunique() == 1}
        lent = column in self._joint.model.learned["tables"][name]["borrowed"]
        for given in sorted(self._sources, key=lambda given: given == name):
            source = self._source(given if lent and column in self._blocks[given].rows.frame else name, given)
            if source.has(column):
                values = source.select([column], [], []).rows.frame[column]
                values = values[values.index.isin(self._labels[given].index)]
                groups = values.groupby(ids_of(Rows(self._labels[given].loc[values.index]), self._joint.key))
                if len(changing := (counts := groups.nunique()).index[counts > 1]):
                    raise DataError(
                        f"{column} changes within {self._level} {listing(changing)}. Give one value for each."
                    )
                found |= {str(label): value for label, value in groups.first().items()}
        return found

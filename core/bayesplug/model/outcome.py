"""Reading and checking a response: its values, censoring, truncation and weights."""

import numpy as np

from bayesplug.errors import DataError, Key, SpecError, at_key
from bayesplug.graph.node import Node
from bayesplug.language.compiler import CONSTANTS, Bound, Guard
from bayesplug.model.model import Outcome
from bayesplug.model.priors import within
from bayesplug.model.sheet import Sheet
from bayesplug.model.uses import names_in, response_entries, response_tree
from bayesplug.spec.family import SUPPORTS
from bayesplug.spec.resolve import Observed


class _ColumnsOnly(Bound):
    def __init__(self, sheet: Sheet) -> None:
        super().__init__(sheet.space, {})
        self._sheet = sheet

    def name(self, text: str, guard: Guard) -> Node:
        return super().name(text, guard) if text in CONSTANTS and text not in self._sheet else self._sheet.column(text)

    def has_label(self, column: str, label: str) -> Node:
        return self._sheet.indicator(column, label, list(self._sheet.labels(column).categories))


class ResponseReader:
    def __init__(self, block: Observed, sheet: Sheet) -> None:
        self._block, self._sheet, self._entries = block, sheet, response_entries(block)
        self._support, self._size = block.family.values, len(sheet.rows.frame)

    def trials(self) -> np.ndarray | None:
        family, trials = self._block.family, self.read("trials")
        if (trials is None) == ("trials" in family.arguments):
            fault = "needs" if trials is None else "takes no"
            raise SpecError(f"{family.name} {fault} trials in its response.", (*self._block.key, "response"))
        if trials is not None:
            self._require("trials", within(SUPPORTS["count"], trials), trials, SUPPORTS["count"].words)
        return trials

    def outcome(self) -> Outcome:
        support, words = self._support, f"{self._support.words} for {self._block.family.name}"
        lower, upper = self.read_interval()
        exact, part = lower == upper, "value" if "value" in self._entries else "lower"
        self._require(part, ~exact | within(support, lower), lower, words)
        for name, ends in ((part, lower), (part.replace("lower", "upper"), upper)):
            on_edge = (ends == support.lower) if name == part else (ends == support.upper)
            self._require(name, exact | np.isinf(ends) | on_edge | within(support, ends), ends, words)
        if (trials := self.trials()) is not None:
            self._require(part, lower < trials + exact, lower, "at most the number of trials")
        weights = self.read("weights")
        if weights is not None:
            self._require("weights", within(SUPPORTS["nonnegative"], weights), weights, "0 or more")
            self._require("weights", np.full(self._size, weights.any()), weights, "above 0 somewhere")
        floor, ceiling = self._truncation(lower, upper)
        lower, upper = (np.where(exact, lower, np.maximum(lower, floor)), np.minimum(upper, ceiling))
        return Outcome(lower, upper, floor, ceiling, weights)

    @property
    def has_events(self) -> bool:
        """Whether any row is not right-censored."""
        return bool(np.isfinite(self.read_interval()[1]).any())

    def read_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of each row's interval, before truncation. They are equal for an exact value."""
        if (value := self.read("value")) is None:
            lower, upper = self._end("lower", -np.inf), self._end("upper", np.inf)
            self._require("lower", lower <= upper, lower, "at most upper")
            self._require("lower", np.isfinite(lower) | np.isfinite(upper), lower, "given where upper is blank")
            return lower, upper
        self._require("value", np.isfinite(value), value, "a finite number")
        observed = np.ones(self._size, bool)
        if (event := self.read("event")) is not None:
            self._require("event", within(SUPPORTS["binary"], event), event, "1 for an event or 0 for censoring")
            observed = event == 1
        if (code := self.read("censored")) is not None:
            self._require("censored", within(SUPPORTS["count"], code), code, "0 for an event or a positive whole code")
            observed = code == 0
        is_below = np.zeros(self._size, bool)
        if (flag := self.read("left_censored")) is not None:
            self._require("left_censored", within(SUPPORTS["binary"], flag), flag, "1 below the limit or 0 otherwise")
            is_below = flag == 1
            self._require("left_censored", observed | ~is_below, flag, "0 where the row is right-censored")
            if not self._support.discrete:
                words = f"above {self._support.lower:g} where it is the limit of a left-censored row"
                self._require("value", ~is_below | (value > self._support.lower), value, words)
        return np.where(is_below, -np.inf, value), np.where(observed, value, np.inf)

    def _truncation(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        exact = lower == upper
        least, ceiling = self._end("truncate lower", -np.inf), self._end("truncate upper", np.inf)
        entry = self._end("entry", -np.inf)
        floor = least
        if self._support.discrete:
            floor, ceiling, entry = np.ceil(least) - 1, np.floor(ceiling), np.floor(entry)
        self._require("truncate lower", (upper > floor) | (exact & (upper == least)), least, "at most the response")
        below_ceiling = (lower < ceiling) | (exact & (lower == ceiling))
        self._require("truncate upper", below_ceiling, ceiling, "at least the response")
        in_time = (entry < upper) & ((entry <= lower) | np.isfinite(upper))
        self._require("entry", in_time, entry, "before the row's time")
        floor = np.maximum(floor, entry)
        self._require("truncate upper", floor < ceiling, ceiling, "above the lower bound")
        return floor, ceiling

    def _end(self, part: str, open_end: float) -> np.ndarray:
        """A blank cell is an open end. An expression that has no value, such as log(-1), is not."""
        if (values := self.read(part)) is None:
            return np.full(self._size, open_end)
        text = self._entries[part][0]
        columns = [name for name in names_in(text, self._sheet) if name in self._sheet]
        blank = self._sheet.rows.frame[columns].isna().any(axis=1).to_numpy(bool)
        self._require(part, blank | ~np.isnan(values), values, "a number")
        return np.where(np.isnan(values), open_end, values)

    def read(self, part: str) -> np.ndarray | None:
        if part not in self._entries:
            return None
        text, key = self._entries[part]
        cuts, sheet = self._block.family.cuts, self._sheet
        if part == "value" and cuts and cuts.categories and text in sheet and sheet.is_categorical(text):
            labels = sheet.labels(text)
            if set(labels.categories) <= set(cuts.categories):
                return np.array([cuts.at[0] + cuts.categories.index(x) for x in labels.categories], float)[labels.codes]
        with at_key(*key):
            node = _ColumnsOnly(self._sheet).compile(response_tree(text, text in self._sheet))
        return self._sheet.space.value(node, self._sheet.level)

    def _require(self, part: str, fine: np.ndarray, values: np.ndarray, words: str) -> None:
        if not fine.all():
            text, key = self._entries[part]
            raise refusal(self._sheet, text, ~fine, values, words, key)


def refusal(sheet: Sheet, name: str, wrong: np.ndarray, values: np.ndarray, words: str, key: Key) -> DataError:
    return DataError(
        f"{name} must be {words}, and is not in {sheet.rows.where(wrong)} (the first has {values[wrong][0]:g}). "
        "Correct them, or use data.recode or data.where.",
        key,
    )

"""Removal of patient ids from a page that is shared without the data.

The finished page is redacted, so the rule covers every section, and fits saved by any release. Ids are often small
integers, and those of dropped rows are not in the fit at all, so a search for known ids is not enough. A value is also
removed wherever its position marks it as one: in a subscript, in a comparison, or in a note on the data.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from bayesplug.language.syntax import unparse
from bayesplug.results.page import Figure, Page, Part, Table

if TYPE_CHECKING:
    from bayesplug.model.model import Model

PLACEHOLDER = "…"
MAX_PUBLIC_LEVELS = 10
"""A factor with more levels may identify patients, as the fixed subject effects of a crossover trial do."""
MAX_SERIAL_LEVELS = 4
"""The same limit for a factor whose levels all end in a serial number, such as `S-101`. Few trials have more arms."""

_ID_COLUMN_NAME = re.compile(r"(?i)id|(u?subj(ect)?|pat(ient)?|pt|participant|person)[\W_]?(id|no|number)?")
_SERIAL_LABEL = re.compile(r".*[^\d.]\d{2,}")
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_LITERAL = rf"""(?:"[^"]*"|'[^']*'|(?<![\w.]){_NUMBER})"""
_COLUMN = r"(?P<column>(?<![\w.])[^\W\d][\w.]*|`[^`]+`)?"
_OPERATOR = r"\s*(?P<operator>[=!<>]=|[<>])\s*"
_COMPARISONS = (
    re.compile(rf"{_COLUMN}{_OPERATOR}\(*(?P<value>{_LITERAL})"),
    re.compile(rf"(?P<value>{_LITERAL})\)*{_OPERATOR}{_COLUMN}"),
)
_SUBSCRIPT = re.compile(r"(?P<name>(?<![\w.])[\w.]+(?:\((?:[^()]|\([^()]*\))*\))?)?\[(?P<value>[^\[\]]*)\]")
_GROUP_TERM_END = re.compile(r"\|[^|]*\)$")
_DATA_VALUES_START = re.compile(r"""(?<=:) | (?=["'])""")


@dataclass(frozen=True)
class Redactor:
    """Removes one model's patient ids from text and pages.

    `id_columns` may identify patients, and `ids` has their values. `public_columns` are the other fitted columns, and
    `public_subscripts` the parts of population quantities' names, such as `mu.dose[10]`. `private_words` are removed
    wherever they occur. `data_remarks` are the model's notes on its tables.
    """

    id_columns: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()
    public_columns: frozenset[str] = frozenset()
    public_subscripts: frozenset[str] = frozenset()
    private_words: frozenset[str] = frozenset()
    data_remarks: tuple[str, ...] = ()

    @classmethod
    def from_model(cls, model: Model, data_remarks: Iterable[str]) -> Self:
        """Build the redactor of `model`. `data_remarks` come from its description, since a model that is rebuilt
        from a saved fit lacks those that were made while its tables were read."""
        columns = [(str(name), values) for block in model.blocks for name, values in block.rows.frame.items()]
        id_columns = _find_id_columns(model)
        ids = {label for factor in model.factors for label in factor.labels}
        public_levels: set[str] = set()
        for name, values in columns:
            if values.dtype == "category":
                (ids if name in id_columns else public_levels).update(values.cat.categories)
        public_columns = {name for name, _ in columns} - id_columns
        redactor = cls(frozenset(id_columns), frozenset(ids), frozenset(public_columns))
        public_subscripts = {
            match[0]
            for quantity in model.quantities
            for match in _SUBSCRIPT.finditer(quantity.name)
            if match["name"]
            and not redactor._mentions_id_column(match["name"])
            and (quantity.kind == "parameter" or match["value"] in public_levels)
        }
        redactor = replace(redactor, public_subscripts=frozenset(public_subscripts))
        private_words = {*filter(_is_distinctive, ids - public_levels), *redactor._find_patient_names(model)}
        return replace(redactor, private_words=frozenset(private_words), data_remarks=tuple(data_remarks))

    def redact_page(self, page: Page) -> Page:
        """Return `page` with all its text redacted. A figure whose description has an id is left out."""
        return [
            self._redact_part(part)
            for part in page
            if not (isinstance(part, Figure) and self.contains_id(part.description))
        ]

    def redact_text(self, text: str) -> str:
        """Return `text` with `PLACEHOLDER` for each value that may be a patient's id."""
        for remark in self.data_remarks:
            # A note on a table gives values from it after a colon or in quotes.
            if remark in text and (start := _DATA_VALUES_START.search(remark)):
                text = text.replace(remark, f"{remark[: start.start()]} {PLACEHOLDER}")
        text = self._redact_id_lists(text)
        text = self._redact_subscripts(text)
        text = self._redact_comparisons(text)
        return self._private_word_pattern.sub(PLACEHOLDER, text) if self.private_words else text

    def contains_id(self, text: str) -> bool:
        """Whether `redact_text` changes `text`."""
        return self.redact_text(text) != text

    def _redact_part(self, part: Part) -> Part:
        if isinstance(part, Figure):
            return part
        if isinstance(part, Table):
            rows = [[self.redact_text(cell) for cell in row] for row in part.rows]
            return replace(part, header=[self.redact_text(cell) for cell in part.header], rows=rows)
        return replace(part, text=self.redact_text(part.text))

    def _redact_id_lists(self, text: str) -> str:
        """Remove the rest of a line from a list such as `id 7, 9` or `groups of id: 7, 9`."""
        for column in self.id_columns:
            for match in reversed(list(re.finditer(rf"(?<!\w){re.escape(column)}:? (?=([^\s,]+)(.*))", text))):
                if match[1].strip("'\".:;)") in self.ids:
                    text = text[: match.end()] + re.sub(".*", PLACEHOLDER, text[match.end() :], count=1)
        return text

    def _redact_subscripts(self, text: str) -> str:
        def redact_match(match: re.Match[str]) -> str:
            labels = {match["value"], *re.split(r"\s*[,:]\s*", match["value"])}
            has_id = any(label.strip(" '\"") in self.ids for label in labels)
            is_private = has_id or self._mentions_id_column(match["name"] or "")
            return _replace_value(match) if is_private and match[0] not in self.public_subscripts else match[0]

        return _SUBSCRIPT.sub(redact_match, text) if "[" in text else text

    def _redact_comparisons(self, text: str, id_columns_only: bool = False) -> str:
        def redact_match(match: re.Match[str]) -> str:
            column = (match["column"] or "").strip("`")
            # The fit does not have a column that only a filter uses, so that column may hold ids.
            selects_label = match["operator"] in ("==", "!=") or match["value"].startswith(("'", '"'))
            may_be_id = selects_label and column not in self.public_columns
            is_id = column in self.id_columns or _ID_COLUMN_NAME.fullmatch(column)
            return _replace_value(match) if is_id or (may_be_id and not id_columns_only) else match[0]

        for pattern in _COMPARISONS:
            text = pattern.sub(redact_match, text)
        return text

    def _mentions_id_column(self, name: str) -> bool:
        """Whether `name` is a term of an id column, as `mu.id` is. The grouping in `sd(mu | id)` does not count."""
        term = _GROUP_TERM_END.sub("", name)
        return any(re.search(rf"(?<!\w){re.escape(column)}(?!\w)", term) for column in self.id_columns)

    def _find_patient_names(self, model: Model) -> Iterator[str]:
        """Yield the names that users numbered after a patient, such as `ks_588` in `ks_588 = ks[588]`."""
        resolved = model.resolved
        definitions = [(e.name, unparse(e.tree)) for e in (*resolved.lines.values(), *resolved.derived.values())]
        definitions.extend(item for observed in resolved.observed for item in observed.data.derive.items())
        for name, expression in definitions:
            redacted = self._redact_comparisons(self._redact_subscripts(expression), id_columns_only=True)
            removed_numbers = set(re.findall(r"\d+", expression)) - set(re.findall(r"\d+", redacted))
            if removed_numbers & set(re.findall(r"\d+", name)):
                yield name

    @cached_property
    def _private_word_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.private_words, key=len, reverse=True)
        return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first))})(?![^\W_])")


def _find_id_columns(model: Model) -> set[str]:
    """Return the columns of groupings, subjects and joins, those named as ids are, and factors with many levels."""
    id_columns = {column for factor in model.factors for column in (factor.level, *factor.level.split(":"))}
    for block in model.blocks:
        id_columns.update(join.id for join in block.observed.data.from_fit.values() if join.id)
        for name, values in block.rows.frame.items():
            levels = list(values.cat.categories) if values.dtype == "category" else []
            max_levels = MAX_SERIAL_LEVELS if all(map(_SERIAL_LABEL.fullmatch, levels)) else MAX_PUBLIC_LEVELS
            is_subject = name == block.observed.response.subject
            if is_subject or len(levels) > max_levels or _ID_COLUMN_NAME.fullmatch(str(name)):
                id_columns.add(str(name))
    return id_columns


def _is_distinctive(label: str) -> bool:
    """Whether `label` can be removed wherever it occurs. A number or a label such as `A` has other meanings."""
    return not re.fullmatch(rf"{_NUMBER}|\D{{0,2}}", label)


def _replace_value(match: re.Match[str]) -> str:
    text = match.string
    return text[match.start() : match.start("value")] + PLACEHOLDER + text[match.end("value") : match.end()]

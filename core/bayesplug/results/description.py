"""What a spec came to mean, as plain values: what `check` shows, and what a saved fit keeps without its model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from bayesplug.results.page import Page, Paragraph, Shown, Table

if TYPE_CHECKING:
    from bayesplug.model.model import Block, Model
    from bayesplug.spec.resolve import Entry

_STATUSES = {
    "event": ("Events", ""),
    "observed": ("Observed", ""),
    "right-censored": ("Right-censored", " above the recorded value"),
    "left-censored": ("Left-censored", " at or below the recorded value"),
    "interval-censored": ("Interval-censored", ""),
}
"""The heading of each status, and what it says of the response."""


@dataclass(frozen=True)
class PriorInForce:
    """The prior of the parameters in `names`. `origin` is spec, model, family or default."""

    names: list[str]
    text: str
    exact_text: str
    origin: str
    fixed: bool


@dataclass(frozen=True)
class Definition:
    """A line of structure, or a derived quantity."""

    text: str
    origin: str


@dataclass(frozen=True)
class Observations:
    """A response, its family and its rows. `dropped` counts the rows left out for each reason. `statuses` counts
    the events and the censored rows of each kind by the values that made them so, where any could be."""

    name: str
    response: str
    family: str
    source: str
    rows: int
    censored: int
    dropped: dict[str, int]
    statuses: dict[str, dict[str, int]] = field(default_factory=dict)

    def format_statuses(self) -> list[list[str]]:
        """Return a heading and a description for each status that some rows have."""
        lines = []
        for status, counts in self.statuses.items():
            heading, meaning = _STATUSES[status]
            total = sum(counts.values())
            reasons = [reason + f" ({count:,})" * (len(counts) > 1) for reason, count in counts.items()]
            lines.append([heading, f"{total:,} row{'s' * (total != 1)}{meaning}, with {', '.join(reasons)}"])
        return lines


@dataclass(frozen=True)
class Grouping:
    name: str
    size: int
    effects: list[str]


@dataclass(frozen=True, repr=False)
class Description(Shown):
    model: str | None
    prior_only: bool
    responses: list[Observations]
    structure: list[Definition]
    priors: list[PriorInForce]
    derived: list[Definition]
    groups: list[Grouping]
    remarks: list[str]

    @classmethod
    def of(cls, model: Model) -> Description:
        resolved = model.resolved
        reported = {quantity.name.partition("[")[0] for quantity in model.quantities}
        return cls(
            model=resolved.spec.model,
            prior_only=resolved.prior_only,
            responses=[_observations(block) for block in model.blocks],
            structure=[_definition(entry) for entry in resolved.lines.values()],
            priors=[
                PriorInForce(list(p.names), p.prior.text, p.prior.exact_text, p.prior.origin, not p.node.varies)
                for p in model.parameters
            ],
            derived=[_definition(e) for e in resolved.derived.values() if e.name.partition("[")[0] in reported],
            groups=[Grouping(f.level, len(f.labels), [effect.name for effect in f.effects]) for f in model.factors],
            remarks=list(model.remarks),
        )

    @classmethod
    def from_dict(cls, given: Mapping[str, Any]) -> Description:
        """The inverse of `dataclasses.asdict`."""
        parts = {
            "responses": Observations,
            "structure": Definition,
            "priors": PriorInForce,
            "derived": Definition,
            "groups": Grouping,
        }
        return cls(**{**given, **{key: [kind(**item) for item in given[key]] for key, kind in parts.items()}})

    @property
    def rows(self) -> int:
        return sum(response.rows for response in self.responses)

    def format_statuses(self) -> list[str]:
        """Return a sentence for each status of each response's rows, for a summary."""
        return [
            f"{heading}{' in ' * bool(part.name)}{part.name}: {text}."
            for part in self.responses
            for heading, text in part.format_statuses()
        ]

    def get_statuses(self) -> list[dict[str, Any]]:
        """Return a record for each status of each response's rows, for JSON."""
        return [
            {"response": part.name, "status": status, "rows": sum(counts.values()), "by_value": counts}
            for part in self.responses
            for status, counts in part.statuses.items()
        ]

    def page(self) -> Page:
        facts = [["Model", self.model]] if self.model else []
        for part in self.responses:
            facts += [["Response", f"{part.name}: " * bool(part.name) + part.response], ["Family", part.family]]
            used = f"{part.rows:,} used" + f" from {part.source}" * bool(part.source)
            facts.append(["Rows", used + f", {part.censored:,} of them censored" * bool(part.censored)])
            facts += part.format_statuses()
            facts += [["Dropped", f"{count:,} {reason}"] for reason, count in part.dropped.items()]
        facts += [["Groups", f"{g.size:,} of {g.name}, with {', '.join(g.effects)}"] for g in self.groups]
        return [
            Table((), facts),
            Table(("Structure", "Given by"), [[line.text, line.origin] for line in self.structure]),
            Table(
                ("Parameter", "Prior", "Given by"),
                [[name, prior.text, prior.origin] for prior in self.priors for name in prior.names],
            ),
            Table(("Derived", "Given by"), [[line.text, line.origin] for line in self.derived]),
            *([Paragraph("The likelihood is left out: a fit samples the prior.")] if self.prior_only else []),
            *(Paragraph(f"Note: {remark}") for remark in self.remarks),
        ]


def _definition(entry: Entry) -> Definition:
    from bayesplug.language.syntax import unparse

    if entry.link is None:
        return Definition(f"{entry.name} = {unparse(entry.tree)}", entry.origin)
    left = entry.name if entry.link == "identity" else f"{entry.link}({entry.name})"
    return Definition(f"{left} ~ {unparse(entry.tree)}", entry.origin)


def _observations(block: Block) -> Observations:
    from bayesplug.model.censoring import count_statuses

    observed = block.observed
    given = observed.response.model_dump(exclude_none=True)
    ends = {f"truncated at {end}": text for end, text in given.pop("truncate", {}).items()}
    return Observations(
        name=observed.name,
        response=", ".join(text if key == "value" else f"{key}: {text}" for key, text in (given | ends).items()),
        family=f"{observed.family.name}({', '.join(observed.parameters)})",
        source=block.rows.source,
        rows=len(block.rows),
        censored=int((~block.outcome.exact).sum()),
        dropped={reason: int(count) for reason, count in block.rows.dropped.items()},
        statuses=count_statuses(block),
    )

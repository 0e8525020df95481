"""How well a fit predicts what was left out of it, and how far that can be believed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.errors import listing
from bayesplug.results.page import Page, Paragraph, Shown, Table

MOST_K = 0.7
LEAST_ESS = 25
"""With fewer effective draws, a unit's Monte Carlo error is over 0.2."""


def standard_error(pointwise: np.ndarray) -> float:
    """Of the sum, over the sampling of units."""
    return float(np.sqrt(len(pointwise) * np.var(pointwise, ddof=1)))


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Shown):
    """`labels` names the units and `scores` has their numbers. `failures` says why each failed refit did, and
    `warnings` what else speaks against the result."""

    unit: str
    method: str
    labels: pd.DataFrame
    scores: pd.DataFrame
    converged: bool
    refits: int = 0
    failures: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    has_start_stop_rows: bool = False

    @property
    def pointwise(self) -> pd.DataFrame:
        """A row for each unit."""
        labels = self.labels.rename(columns={name: f"{name} label" for name in self.scores})
        return labels.join(self.scores)

    @property
    def elpd(self) -> float:
        """The sum of each unit's log density given the rest. Higher is better. It is NaN if a unit has none."""
        return float(self.scores["elpd"].sum(skipna=False))

    @property
    def se(self) -> float:
        return standard_error(self.scores["elpd"].to_numpy())

    @property
    def p(self) -> float:
        """How much better the units are predicted when they are fitted too: the effective number of parameters."""
        return float(self.scores["p"].sum(skipna=False))

    @property
    def mcse(self) -> float:
        """The Monte Carlo error of `elpd`, were draws and units independent."""
        return float(np.sqrt((self.scores["mcse"] ** 2).sum(skipna=False)))

    @property
    def unreliable(self) -> int:
        return int((~self.scores["reliable"]).sum())

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints. A number that isn't finite is None."""
        numbers = {name: x if math.isfinite(x := getattr(self, name)) else None for name in ("elpd", "se", "p", "mcse")}
        facts = ("unit", "method", "converged", "unreliable", "refits", "failures", "warnings")
        return {**numbers, "units": len(self.scores), **{name: getattr(self, name) for name in facts}}

    def page(self) -> Page:
        count = len(self.scores)
        units = "rows" if self.unit == "row" else f"groups of {self.unit}"
        merged = " The start-stop rows of one follow-up count as one row." if self.has_start_stop_rows else ""
        title = {
            "integrated": f"Leave-one-{self.unit}-out, with group effects integrated out",
            "psis": f"Leave-one-{self.unit}-out, by plain PSIS",
            "kfold": f"{self.refits}-fold cross-validation by {self.unit}",
        }[self.method]
        page: Page = [
            *(Paragraph(warning, "bad") for warning in self.warnings),
            Paragraph(f"{title}: {count:,} {units}.{merged}"),
            Table(
                ["", "elpd", "se", "p", "mcse"],
                [["total", *(f"{x:,.1f}" for x in (self.elpd, self.se, self.p)), f"{self.mcse:.2f}"]],
                numbers=True,
            ),
        ]
        if "pareto_k" in self.scores:
            high = int((self.scores["pareto_k"] > MOST_K).sum())
            refitted = f" {self.refits - len(self.failures):,} were refitted." if self.refits else ""
            page.append(Paragraph(f"Pareto k is over {MOST_K} for {high:,} ({high / count:.1%}).{refitted}"))
        if self.failures:
            lines = [f"{len(self.failures):,} of {self.refits:,} refits failed.", *self.failures]
            page.append(Paragraph("\n  ".join(lines), "bad"))
        if self.unreliable:
            which = self.labels.loc[~self.scores["reliable"], self.unit]
            advice = "" if self.refits else " Refit them with refit=True (--refit), or use k-fold."
            page.append(Paragraph(f"Unreliable for {self.unreliable:,} {units}: {listing(which)}.{advice}", "bad"))
        return page

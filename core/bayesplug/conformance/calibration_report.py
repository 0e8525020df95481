"""What a calibration found: its verdict, its tables and its plots."""

import html
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bayesplug.conformance.calibration_ranks import DRAWS, SHARES, band, counts, folded, p_value
from bayesplug.errors import listing
from bayesplug.results.destination import Where
from bayesplug.results.document import DocumentKind, PageSource
from bayesplug.results.page import Figure, Heading, Page, Paragraph, Shown, Table

type Verdict = Literal["calibrated", "not calibrated", "inconclusive"]

CALIBRATION_PAGE = DocumentKind("a calibration page", "Simulation-based calibration")
LEVEL = 0.01
"""The most that a correct model risks being called not calibrated, over all quantities together."""
LEAST_SOUND = 100
MOST_LOST = 0.05
"""The share of fits that may fail or be unsound in a model that is called calibrated."""


@dataclass(frozen=True)
class Simulation:
    """`redrawn` counts the attempts set aside before it, and `problems` says why its fit is unsound, if it is."""

    ranks: Mapping[str, int] = field(default_factory=dict)
    redrawn: int = 0
    problems: Sequence[str] = ()
    failure: str | None = None


@dataclass(frozen=True)
class Uniformity:
    """`p_value` is corrected for all the quantities tested. `in_50` and `in_90` are the shares of central posterior
    intervals that held the truth."""

    name: str
    p_value: float
    in_50: float
    in_90: float
    finding: str

    @property
    def passed(self) -> bool:
        return self.p_value > LEVEL


@dataclass(frozen=True, repr=False)
class Calibration(Shown):
    """`priors` are those in force for the real table, and so in every simulation. `source` is for `save`."""

    backend: str
    seed: int
    fingerprint: str
    versions: Mapping[str, str]
    priors: Mapping[str, str]
    remarks: Sequence[str]
    simulations: Sequence[Simulation]
    source: PageSource = field(default_factory=PageSource)

    @cached_property
    def counts(self) -> dict[str, int]:
        failed = sum(each.failure is not None for each in self.simulations)
        unsound = sum(bool(each.problems) for each in self.simulations)
        redrawn = sum(each.redrawn for each in self.simulations)
        sound = len(self.simulations) - failed - unsound
        return {"sound": sound, "unsound": unsound, "failed": failed, "redrawn": redrawn}

    @cached_property
    def ranks(self) -> dict[str, np.ndarray]:
        """Each quantity's ranks in the sound fits."""
        sound = [each.ranks for each in self.simulations if each.failure is None and not each.problems]
        return {name: np.array([ranks[name] for ranks in sound]) for name in (sound[0] if sound else ())}

    @cached_property
    def quantities(self) -> list[Uniformity]:
        return [_uniformity(name, ranks, 2 * len(self.ranks)) for name, ranks in self.ranks.items()]

    @property
    def verdict(self) -> Verdict:
        if not all(quantity.passed for quantity in self.quantities):
            return "not calibrated"
        return "inconclusive" if self._doubts() else "calibrated"

    def as_dict(self) -> dict[str, Any]:
        quantities = [asdict(quantity) | {"passed": quantity.passed} for quantity in self.quantities]
        found = {"verdict": self.verdict, "reason": self._reason(), "counts": self.counts, "quantities": quantities}
        fields = asdict(self)
        del fields["source"]
        return found | {"level": LEVEL, "draws": DRAWS} | fields

    def save(self, path: Where) -> None:
        """Write a self-contained HTML page, with no patient ids."""
        page = self.source.redactor.redact_page(self.page())
        CALIBRATION_PAGE.write_page(path, page, self.source.input_files)

    def page(self) -> Page:
        tally = "{sound:,} sound, {unsound:,} unsound and {failed:,} failed.".format(**self.counts)
        if redrawn := self.counts["redrawn"]:
            tally += f" {redrawn:,} draws from the priors were replaced, since their responses overflowed or were "
            tally += "undefined."
        tests = [[q.name, f"{q.in_50:.0%}", f"{q.in_90:.0%}", _p_text(q.p_value), q.finding] for q in self.quantities]
        versions = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        return [
            Paragraph(f"{self.verdict.upper()}. {self._reason()}", "good" if self.verdict == "calibrated" else "bad"),
            Paragraph(f"Simulations on {self.backend}: {tally}"),
            Table(["quantity", "in 50% interval", "in 90% interval", "corrected p", "finding"], tests, numbers=True),
            *self._figures(),
            Table(["fits", "not ranked, because"], self._losses()),
            *map(Paragraph, self.remarks),
            Heading("Priors, as set by the real table"),
            Table([], [[name, text] for name, text in self.priors.items()]),
            Paragraph(f"Seed {self.seed}. Fingerprint {self.fingerprint}.\n{versions}"),
        ]

    def _doubts(self) -> list[str]:
        sound, total, doubts = self.counts["sound"], len(self.simulations), []
        if total - sound > MOST_LOST * total:
            doubts.append(
                f"{total - sound:,} of {total:,} fits failed or were unsound, and at most {MOST_LOST:.0%} may. "
                "Very wide priors are a common cause: they simulate tables unlike any real one."
            )
        if sound < LEAST_SOUND:
            doubts.append(f"It takes {LEAST_SOUND} sound fits to show calibration, and there are {sound}.")
        return doubts

    def _reason(self) -> str:
        if failing := [quantity.name for quantity in self.quantities if not quantity.passed]:
            return f"On {self.backend}, the ranks of {listing(failing)} are not uniform."
        return " ".join(self._doubts()) or f"No quantity's ranks depart from uniform, at the {LEVEL:.0%} level overall."

    def _losses(self) -> list[list[str]]:
        failures = Counter(f"failed: {each.failure}" for each in self.simulations if each.failure is not None)
        rows = [[f"{count:,}", reason] for reason, count in failures.most_common()]
        if unsound := [each.problems[0] for each in self.simulations if each.problems]:
            rows.append([f"{len(unsound):,}", f"unsound, as in: {' '.join(unsound[:3])}"])
        return rows

    def _figures(self) -> list[Figure]:
        if not self.ranks:
            return []
        limits = band(self.counts["sound"], LEVEL / (2 * len(self.ranks)))
        return [_figure(quantity, self.ranks[quantity.name], limits) for quantity in self.quantities]


def _uniformity(name: str, ranks: np.ndarray, tests: int) -> Uniformity:
    plain, inwards = p_value(ranks), p_value(folded(ranks))
    corrected = min(1.0, tests * min(plain, inwards))
    depth, place = (folded(ranks) + 0.5) / (DRAWS + 1), (ranks + 0.5) / (DRAWS + 1)
    if corrected > LEVEL:
        finding = "uniform"
    elif abs(place.mean() - 0.5) > abs(depth.mean() - 0.5):
        finding = "posterior too low" if place.mean() > 0.5 else "posterior too high"
    else:
        finding = "posterior too wide" if depth.mean() > 0.5 else "posterior too narrow"
    return Uniformity(name, corrected, float((depth > 0.5).mean()), float((depth > 0.1).mean()), finding)


def _p_text(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.2g}"


def _figure(quantity: Uniformity, ranks: np.ndarray, limits: tuple[np.ndarray, np.ndarray]) -> Figure:
    """The ECDFs of the ranks and of the folded ranks, less the uniform's, in the band that both must keep to."""
    low, high, plain, inwards = (
        np.append(0, count / len(ranks) - SHARES) for count in (*limits, counts(ranks), counts(folded(ranks)))
    )
    reach = np.abs([low, high, plain, inwards]).max()

    def points(gaps: np.ndarray) -> list[str]:
        return [
            f"{x:.1f},{90 - 60 * gap / reach:.1f}" for x, gap in zip(np.linspace(45, 305, len(gaps)), gaps, strict=True)
        ]

    line = f'fill="none" stroke="{"#0550ae" if quantity.passed else "#cf222e"}" stroke-width="1.6"'
    title = "".join(filter(str.isprintable, quantity.name))
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="320" height="195" font-family="sans-serif" font-size="11">'
        '<rect width="320" height="195" fill="#fff"/>'
        f'<text x="45" y="18" font-size="13" font-weight="bold">{html.escape(title)}</text>'
        f'<polygon points="{" ".join(points(low) + points(high)[::-1])}" fill="#e1e6eb"/>'
        '<path d="M45 30V150H305M45 90H305" fill="none" stroke="#8c959f"/>'
        f'<polyline points="{" ".join(points(plain))}" {line}/>'
        f'<polyline points="{" ".join(points(inwards))}" {line} stroke-dasharray="4 3"/>'
        f'<g text-anchor="end"><text x="41" y="34">{reach:+.2f}</text><text x="41" y="94">0</text>'
        f'<text x="41" y="152">{-reach:+.2f}</text></g><g text-anchor="middle"><text x="45" y="164">0</text>'
        '<text x="305" y="164">1</text><text x="175" y="164">fractional rank</text>'
        '<text x="175" y="181">ECDF less uniform; dashed: folded ranks</text></g></svg>'
    )
    return Figure(svg, f"Rank ECDF of {quantity.name}: {quantity.finding}")

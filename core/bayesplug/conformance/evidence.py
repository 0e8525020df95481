"""What a validation found, and all that is needed to repeat it."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bayesplug.conformance.check import Layer
from bayesplug.conformance.density import DensityReport
from bayesplug.conformance.posterior import Comparison, Source, Verdict, overall
from bayesplug.conformance.reference import Reference
from bayesplug.results.description import Description
from bayesplug.results.document import DocumentKind, PageSource
from bayesplug.results.page import Page, Shown, as_html

REFERENCE = "reference"
VALIDATION_PAGE = DocumentKind("a validation page", "Validation of ")


@dataclass(frozen=True)
class Attempt:
    """One fit. `draws` counts those of one chain, and `failure` says why there are none. `algorithm` is
    "nuts" or "hmc", or None if the fit failed."""

    backend: str
    round: int
    seed: int
    chains: int
    draws: int = 0
    divergences: int = 0
    problems: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    failure: str | None = None
    algorithm: str | None = None


@dataclass(frozen=True)
class Finding:
    """A disagreement. `backend` is the one at fault, or None if that can't be told among `backends`."""

    layer: Layer
    subject: str
    backend: str | None
    backends: tuple[str, ...]
    text: str


@dataclass(frozen=True, repr=False)
class Validation(Shown):
    """`density` is None if that layer was left out. `posteriors` has each backend's last fit, and `attempts` has all.
    `fingerprint` is a hash of the spec and the rows used. `source` is for `save`."""

    name: str
    backends: tuple[str, ...]
    density: DensityReport | None
    comparison: Comparison
    posteriors: Mapping[str, Source]
    reference: Reference | None
    attempts: tuple[Attempt, ...]
    fixed_draws: bool
    description: Description
    seed: int
    fingerprint: str
    versions: Mapping[str, Mapping[str, str]]
    finished: str
    source: PageSource = field(default_factory=PageSource)

    @property
    def verdict(self) -> Verdict:
        return overall(self.layers.values())

    @property
    def layers(self) -> dict[Layer, Verdict]:
        """The verdict of each layer that was run. Comparisons with a reference are the truth layer."""
        found: dict[Layer, list[Verdict]] = {}
        if self.density:
            found["density"] = ["agree" if self.density.passed else "disagree"]
        failed: list[Verdict] = ["inconclusive" for _ in self.failures]
        if len(self.backends) > 1:
            found["posterior"] = failed + [d.verdict for d in self.comparison.differences if REFERENCE not in d.pair]
        if self.reference:
            found["truth"] = failed + [d.verdict for d in self.comparison.differences if REFERENCE in d.pair]
            if self.reference.mismatch:
                found["truth"].append("inconclusive")
        return {layer: overall(verdicts) for layer, verdicts in found.items()}

    @property
    def failures(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.failure]

    @property
    def disagreements(self) -> list[Finding]:
        checks = [check for check in self.density.checks if not check.passed] if self.density else []
        found = [Finding(c.layer, c.subject, c.backend or "core", (c.backend or "core",), str(c)) for c in checks]
        among_backends = {d.name for d in self.comparison.with_verdict("disagree") if REFERENCE not in d.pair}
        for d in self.comparison.disagreements:
            layer: Layer = "posterior" if d.name in among_backends else "truth"
            found.append(Finding(layer, d.name, d.odd_one_out, d.backends, f"{layer} layer, {d.describe()}"))
        return found

    @property
    def reasons(self) -> list[str]:
        """Why the verdict isn't agree, in sentences."""
        failures = [f"The fit on {attempt.backend} failed: {attempt.failure}" for attempt in self.failures]
        if self.reference and self.reference.mismatch:
            failures.append(self.reference.mismatch)
        return failures + ([finding.text for finding in self.disagreements] or self.comparison.reasons)

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints. Group effects are listed only where they don't agree."""
        tolerance, differences = self.comparison.tolerance, self.comparison.differences
        shown = [d for d in differences if d.statistic != "group mean" or d.verdict != "agree"]
        keys = ("name", "statistic", "pair", "value", "mcse", "rounding", "tolerance", "clipped", "verdict")
        density = self.density and {"checks": list(map(asdict, self.density.checks)), "natives": self.density.natives}
        reference = self.reference and {
            key: getattr(self.reference, key) for key in ("files", "matched", "unmatched", "absent")
        }
        return _plain(
            {
                "verdict": self.verdict,
                "layers": self.layers,
                "backends": self.backends,
                "reasons": self.reasons,
                "disagreements": list(map(asdict, self.disagreements)),
                "tolerance": asdict(tolerance)
                | {"tail": tolerance.of("lower tail"), "group": tolerance.of("group mean")},
                "density": density,
                "comparisons": len(differences),
                "differences": [{key: getattr(d, key) for key in keys} for d in shown],
                "reference": reference,
                "fits": list(map(asdict, self.attempts)),
                "failed_fits": len(self.failures),
                "rows": self.description.rows,
                "seed": self.seed,
                "fingerprint": self.fingerprint,
                "versions": self.versions,
                "finished": self.finished,
            }
        )

    def page(self, full: bool = False) -> Page:
        """The `full` page adds the figures, each density check and the model."""
        from bayesplug.conformance.evidence_page import evidence_page

        return evidence_page(self, full)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the full page as one HTML file. It holds no rows of the data, and no patient ids."""
        page = self.source.redactor.redact_page(self.page(full=True))
        return VALIDATION_PAGE.write_page(path, page, self.source.input_files, self.name)

    def _repr_html_(self) -> str:
        return as_html(self.page(full=True))


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if hasattr(value, "dtype"):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""A validation for people to read."""

import math
from collections.abc import Sequence

import numpy as np

from bayesplug.conformance.evidence import Validation
from bayesplug.conformance.evidence_figures import overlay
from bayesplug.conformance.posterior import CLIPPED, Difference, overall
from bayesplug.errors import listing
from bayesplug.results.page import Heading, Page, Paragraph, Table

_MOST_REASONS = 8
_MOST_FIGURES = 60


def evidence_page(found: Validation, full: bool) -> Page:
    page = [*_verdict(found), *_posterior(found)]
    if full:
        names = _population(found)
        ranked = sorted(names, key=lambda name: overall(d.verdict for d in names[name]) == "agree")[:_MOST_FIGURES]
        page += filter(None, (overlay(name, found.posteriors) for name in ranked))
        page += [Paragraph(f"{len(ranked)} of {len(names):,} parameters are drawn.")] * (len(ranked) < len(names))
    page += [*_reference(found), *_density(found, full), *_record(found, full)]
    return [*page, Heading("Model"), *found.description.page()] if full else page


def _verdict(found: Validation) -> Page:
    *others, last = [*found.backends, *["the reference"] * bool(found.reference)]
    who, tolerance = f"{', '.join(others)} and {last}", found.comparison.tolerance
    limits = f"{tolerance.mean:g} sd on population means and {100 * tolerance.sd:g}% on their sds"
    headline = {
        "agree": f"AGREE. {who} give the same posterior, to within {limits}.",
        "disagree": f"DISAGREE. {who} don't all give the same answer.",
        "inconclusive": f"INCONCLUSIVE. {who} are not shown to agree to within {limits}, nor to differ.",
    }[found.verdict]
    page: Page = [Paragraph(headline, "good" if found.verdict == "agree" else "bad")]
    if reasons := found.reasons:
        rest = [f"And {len(reasons) - _MOST_REASONS:,} more."] * (len(reasons) > _MOST_REASONS)
        page.append(Paragraph("\n".join(f"- {reason}" for reason in [*reasons[:_MOST_REASONS], *rest])))
    if found.verdict == "inconclusive" and found.fixed_draws:
        page.append(Paragraph("The spec fixes sampler.draws, so no more were taken. Raise it, or leave it out."))
    layers = {"density": "not checked"} | {str(layer): str(verdict) for layer, verdict in found.layers.items()}
    return [*page, Table(("Layer", "Verdict"), list(layers.items()))]


def _population(found: Validation) -> dict[str, list[Difference]]:
    by_name: dict[str, list[Difference]] = {}
    for difference in found.comparison.differences:
        if difference.statistic != "group mean":
            by_name.setdefault(difference.name, []).append(difference)
    return by_name


def _posterior(found: Validation) -> Page:
    if not found.comparison.differences:
        return []
    by_name, tolerance = _population(found), found.comparison.tolerance
    clipped = [name for name, differences in by_name.items() if any(d.clipped for d in differences)]
    estimates = [[name, *(_estimate(found, source, name) for source in found.posteriors)] for name in by_name]
    if effects := [d for d in found.comparison.differences if d.statistic == "group mean"]:
        by_name[f"{len({d.name for d in effects}):,} group effects"] = effects
    rows = [
        [name, *(_largest(own, statistic) for statistic in ("mean", "sd", "tail")), overall(d.verdict for d in own)]
        for name, own in by_name.items()
    ]
    rows.append(
        ["Tolerance", f"{tolerance.mean:g}", f"{100 * tolerance.sd:g}%", f"{tolerance.of('lower tail'):.3f}", ""]
    )
    notes = ["Each is the largest difference between any two, ± its Monte Carlo error."]
    notes += [f"The tolerance for a group effect's mean is {tolerance.of('group mean'):g} sd."] * bool(effects)
    notes += [f"Heavy tails, so {CLIPPED:.1%} is clipped at each end for the mean and sd: {listing(clipped)}."] * bool(
        clipped
    )
    return [
        Heading("Posterior"),
        Table(("mean (sd)", *found.posteriors), estimates, numbers=True),
        Table(("Difference in", "mean, in sds", "sd", "5% tails", "verdict"), rows, numbers=True),
        Paragraph("\n".join(notes)),
    ]


def _estimate(found: Validation, source: str, name: str) -> str:
    if (given := found.posteriors[source].population.get(name)) is None:
        return ""
    mean, sd = (given.mean(), given.std(ddof=1)) if isinstance(given, np.ndarray) else (given.mean, given.sd)
    if not (1e-6 < sd < math.inf and abs(mean) < 1e9):
        return f"{mean:.4g} ({sd:.3g})"
    places = max(2 - math.floor(math.log10(sd)), 0)
    return f"{mean:.{places}f} ({sd:.{places}f})"


def _largest(differences: Sequence[Difference], statistic: str) -> str:
    if not (own := [d for d in differences if d.statistic.endswith(statistic)]):
        return ""
    worst = max(own, key=lambda d: (d.verdict == "disagree", d.verdict != "agree", abs(d.value)))
    if statistic == "sd":
        return f"{np.expm1(abs(worst.value)):.0%} ± {worst.mcse:.0%}"
    places = 2 if statistic == "mean" else 3
    return f"{abs(worst.value):.{places}f} ± {worst.mcse:.{places}f}"


def _reference(found: Validation) -> Page:
    if not (reference := found.reference):
        return []
    renamed = [f"{their} as {our}" for their, our in reference.matched.items() if their != our]
    facts = {
        "From": ", ".join(reference.files),
        "Matched": f"{len(reference.matched):,} names",
        "Read": listing(renamed, 20),
        "Unmatched, and not compared": listing(reference.unmatched, 20),
        "Not in the reference": listing(reference.absent, 20),
    }
    return [Heading("Reference"), Table((), [fact for fact in facts.items() if fact[1]])]


def _density(found: Validation, full: bool) -> Page:
    if not (report := found.density):
        return []
    passed = sum(check.passed for check in report.checks)
    natives = [[term, ", ".join(backends) or "none"] for term, backends in report.natives.items()]
    checks = [[c.subject, c.backend or "core", "passed" if c.passed else "FAILED", c.detail] for c in report.checks]
    return [
        Heading("Density"),
        Paragraph(f"{passed} of {len(report.checks)} checks passed."),
        Table(("Term", "Checked independently by the native distribution of"), natives),
        Table(("Check", "Of", "Result", "Found"), checks if full else []),
    ]


def _record(found: Validation, full: bool) -> Page:
    fits = [
        [
            fit.backend,
            fit.algorithm or "",
            str(fit.round),
            str(fit.seed),
            "" if fit.failure else f"{fit.chains} x {fit.draws:,}",
            f"FAILED: {fit.failure}" if fit.failure else " ".join(fit.problems) or "converged",
        ]
        for fit in found.attempts
    ]
    facts = [["Spec and data", f"SHA-256 {found.fingerprint}"], ["Seed", str(found.seed)]]
    if full:
        facts += [["Finished", found.finished]]
        facts += [[part, ", ".join(map(" ".join, versions.items()))] for part, versions in found.versions.items()]
    remarks = dict.fromkeys(remark for fit in found.attempts for remark in fit.remarks)
    return [
        Heading(f"Fits: {len(fits)}, of which {len(found.failures) or 'none'} failed"),
        Table(("Backend", "Algorithm", "Round", "Seed", "Draws", "Result"), fits),
        *(Paragraph(f"Note: {remark}") for remark in remarks),
        Table((), facts),
    ]

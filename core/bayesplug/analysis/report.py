"""One self-contained HTML page on one or more fits."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bayesplug.analysis import plots
from bayesplug.analysis.loo_units import ROW, has_unit
from bayesplug.analysis.plots import form
from bayesplug.analysis.plots.canvas import image
from bayesplug.analysis.plots.chains import parameters
from bayesplug.analysis.sensitivity import THRESHOLD
from bayesplug.errors import PluginError, SpecError
from bayesplug.results.destination import Where
from bayesplug.results.document import DocumentKind
from bayesplug.results.fit import Fit
from bayesplug.results.input_files import collect_fit_inputs
from bayesplug.results.page import Figure, Heading, Page, Paragraph, Part, Table
from bayesplug.results.record import ALGORITHM_NAMES
from bayesplug.results.redaction import PLACEHOLDER, Redactor
from bayesplug.results.summary import summary_table

_SHOWS_ROWS = (
    "This page shows patient-level data: its plots have single observations, and may have ids. "
    "Share it as you would the data."
)
_SHOWS_NO_ROWS = (
    f"Plots of the observations are left out of this page, and {PLACEHOLDER} replaces values that may be patient ids."
)
_REPORT = DocumentKind("a report", "Report on ")


def report(
    fit: Fit,
    *more: Fit,
    output: Where,
    titles: Sequence[str] | None = None,
    loo: bool = False,
    observations: bool = True,
) -> Path:
    """Write the page, with every fit's verdict first. `titles` names the fits, `loo` adds cross-validation, and
    `observations=False` leaves out patient ids and every plot of the data. A plot or a check that fails is replaced
    by a note, with the reason if observations are shown."""
    fits = [fit, *more]
    if not all(isinstance(each, Fit) for each in fits):
        raise SpecError("report takes fits, and then output=FILE. Open a saved fit with bayesplug.load.")
    if titles is None:
        subjects = [" and ".join(part.name or part.response for part in x.description.responses) for x in fits]
        titles = [f"Fit {i + 1}: " * bool(more) + subject for i, subject in enumerate(subjects)]
    if len(titles) != len(fits):
        raise SpecError(f"there are {len(titles)} titles for {len(fits)} fits. Give one for each.")
    input_files = collect_fit_inputs(*fits)
    _REPORT.check_output(output, input_files)
    redactors = [None if observations else Redactor.from_model(each.model, each.description.remarks) for each in fits]
    titles = [
        redactor.redact_text(title) if redactor else title for title, redactor in zip(titles, redactors, strict=True)
    ]
    page: Page = [Heading("Convergence")]
    for title, each, redactor in zip(titles, fits, redactors, strict=True):
        page += [Heading(title, 3)] * bool(more) + _redact_page(_verdict(each), redactor)
    page.append(Paragraph(_SHOWS_ROWS if observations else _SHOWS_NO_ROWS))
    for title, each, redactor in zip(titles, fits, redactors, strict=True):
        parts = _redact_page(list(_sections(each, loo, redactor)), redactor)
        page += (
            [Heading(title), *(replace(p, level=3) if isinstance(p, Heading) else p for p in parts)] if more else parts
        )
    return _REPORT.write_page(output, page, input_files, ", ".join(titles))


def _redact_page(page: Page, redactor: Redactor | None) -> Page:
    return redactor.redact_page(page) if redactor else page


def _hide_patient_parameters(fit: Fit, redactor: Redactor) -> Fit:
    """Return a copy of `fit` whose plots leave out the parameters that are named after a patient. The labels of a
    plot are pixels, which `Redactor.redact_page` cannot change."""
    kinds = {name: kind for name, kind in fit.record.kinds.items() if not redactor.contains_id(name)}
    return Fit(replace(fit.record, kinds=kinds), fit.groups, fit.tables, fit.model)


def _verdict(fit: Fit) -> Page:
    page = fit.page(parameters(fit)[:1])[:1]
    if not fit.approximate and parameters(fit):
        table = fit.summary(parameters(fit))
        facts = (
            f"Among the population parameters, the highest R-hat is {table['r_hat'].max():.3f} and the fewest "
            f"effective draws {table[['ess_bulk', 'ess_tail']].min(axis=None):,.0f}. Divergences: {fit.divergences:,}."
        )
        page.append(Paragraph(facts))
    return page + [Paragraph("These are draws from the prior alone.", "bad")] * fit.description.prior_only


def _sections(fit: Fit, loo: bool, redactor: Redactor | None) -> Iterator[Part]:
    """Yield the sections on one fit. With a `redactor`, they show no observations."""
    observations = redactor is None
    attempt = partial(_attempt, show_reason=observations)
    plotted_fit = _hide_patient_parameters(fit, redactor) if redactor else fit
    draw_figure = partial(_figure, plotted_fit, show_reason=observations)
    described = fit.description
    facts, structure, priors, derived, *_ = described.page()
    assert isinstance(facts, Table)
    of_model = ("Model", "Response", "Family")
    yield from (Heading("Model"), Table((), [row for row in facts.rows if row[0] in of_model]), structure, derived)
    yield from (Paragraph(f"Note: {remark}") for remark in dict.fromkeys([*described.remarks, *fit.remarks]))
    yield from (Heading("Priors"), priors)
    yield from (
        Heading("Data used"),
        Table((), [*(row for row in facts.rows if row[0] not in of_model), *_steps(fit, redactor)]),
    )
    yield from (Heading("Estimates"), *([] if fit.converged else _verdict(fit)[:1]), summary_table(fit.summary(), 0.95))
    if len(described.responses) > 1:
        for observed in (observed for observed in fit.resolved.observed if observed.is_timed):
            yield from attempt("The table of survival", partial(_survival, fit, observed.name))
    responses = [response.name or None for response in described.responses] if observations else []
    yield Heading("Plots")
    for response in responses:
        yield from attempt("The fitted curve", partial(_curves, fit, response))
    if observations:
        yield from _own_figures(fit)
    for kind in ["forest", "prior"] if parameters(plotted_fit) else []:
        yield from draw_figure(kind)
    yield Heading("Checks")
    for response in responses if fit.rows > 1 else []:
        yield from draw_figure("check", response=response)
    if not (fit.approximate or described.prior_only):
        yield from attempt("The check of sensitivity to the priors", partial(_sensitivity, fit))
    if loo:
        yield from attempt("Cross-validation", lambda: fit.loo(_unit(fit)).page())
    for kind in ["trace", "rank"] if parameters(plotted_fit) and not fit.approximate else []:
        yield from draw_figure(kind)
    if fit.divergences and len(parameters(plotted_fit)) > 1:
        yield from draw_figure("pairs")
    yield from (Heading("Provenance"), *_provenance(fit))


def _survival(fit: Fit, response: str) -> Page:
    """Survival and the hazard ratio at a few round times, for the whole trial under each arm or the like."""
    block = fit.model.block(response)
    by, last = form.splitter(fit.model, block), block.outcome.values.max()
    options = {"times": [float(f"{last * share:.2g}") for share in (0.25, 0.5, 0.75)], "by": by, "response": response}
    tables = [
        fit.survival(standardise=by and "all", **options),
        *([fit.survival(what="hazard_ratio", **options)] if by else []),
    ]
    rows = [
        [
            f"hazard ratio against {row['reference']}" if "reference" in row else "survival",
            *([str(row.iloc[0])] if by else []),
            *(f"{row[column]:.3g}" for column in ("time", "median", "lower", "upper")),
        ]
        for table in tables
        for _, row in table.iterrows()
    ]
    head = ["", *([by] if by else []), "time", "median", "2.5%", "97.5%"]
    return [Heading(f"Survival: {response}"), Table(head, rows), Paragraph(" ".join(tables[0].attrs["notes"]))]


def _unit(fit: Fit) -> str:
    """With several responses, a patient is left out of all of them at once."""
    shared = [factor.level for factor in fit.model.factors if has_unit(fit.model, factor.level)]
    return shared[-1] if shared and len(fit.model.blocks) > 1 else ROW


def _steps(fit: Fit, redactor: Redactor | None) -> Iterator[list[str]]:
    for observed in fit.resolved.observed:
        data = observed.data
        yield from (["Column", f"{observed.prefix}{name} is {source}"] for name, source in data.columns.items())
        for name, changes in data.recode.items():
            values = ", ".join(f"{a} to {'missing' if b is None else b}" for a, b in changes.items())
            is_public = redactor is None or name in redactor.public_columns
            yield ["Recoded", f"{name}: {values if is_public else PLACEHOLDER}"]
        yield from (["Derived", f"{observed.prefix}{name} = {text}"] for name, text in data.derive.items())
        yield from [["Kept where", data.where]] if data.where else []


def _attempt(what: str, make: Callable[[], Page], show_reason: bool = True) -> Page:
    """The verdict and the estimates are worth having whatever becomes of one plot or check. An error can quote any
    value in the data, so it is shown only with `show_reason`."""
    try:
        return make()
    except Exception as error:
        reason = error if show_reason else "the report with observations gives the reason."
        return [Paragraph(f"{what} is missing: {reason}", "bad")]


def _figure(fit: Fit, kind: str, show_reason: bool = True, **options: Any) -> Page:
    def make() -> Page:
        draw = plots.KINDS.get(kind) or plots.own_plots(fit)[kind]
        caption = " ".join((inspect.getdoc(draw) or kind).partition("\n\n")[0].split())
        return [Figure(image(plots.plot(fit, kind, **options), "png"), caption), Paragraph(caption)]

    return _attempt(f"The {kind} plot", make, show_reason)


def _curves(fit: Fit, response: str | None) -> Page:
    return [part for kind in plots.kinds_by_form(fit, response) for part in _figure(fit, kind, response=response)]


def _own_figures(fit: Fit) -> Page:
    try:
        kinds = plots.own_plots(fit)
    except PluginError:
        return [Paragraph(f"The model {fit.description.model} isn't installed, so any plots of its own are left out.")]
    return [part for kind in kinds for part in _figure(fit, kind)]


def _sensitivity(fit: Fit) -> Page:
    table = fit.sensitivity()[["name", "prior", "likelihood", "diagnosis"]]
    rows = [[name, f"{prior:.3f}", f"{likelihood:.3f}", words] for name, prior, likelihood, words in table.values]
    return [
        Paragraph(f"How far each estimate moves as the priors or the likelihood are scaled. Over {THRESHOLD} counts."),
        Table(["", "prior", "likelihood", "diagnosis"], rows),
    ]


def _provenance(fit: Fit) -> Page:
    chains, draws = fit.shape
    facts = [
        [
            "Method",
            "an approximation" if fit.approximate else f"{ALGORITHM_NAMES[fit.record.method]}, on {fit.backend}",
        ],
        ["Draws", f"{chains} x {draws:,}"],
        ["Seed", str(fit.seed)],
        ["Fingerprint", fit.fingerprint],
        ["Versions", ", ".join(f"{name} {version}" for name, version in fit.versions.items())],
    ]
    for number, run in enumerate(fit.record.runs, 1):
        facts.append(
            [f"Run {number}", ", ".join(f"{k}: {x:.4g}" if type(x) is float else f"{k}: {x}" for k, x in run.items())]
        )
    return [Table((), facts)]

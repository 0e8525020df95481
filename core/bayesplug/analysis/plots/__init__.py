"""Plots of a fit. Each kind is a function that draws on a figure, and a registry model may bring its own."""

import inspect
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from bayesplug.analysis.dynamic_patients import Joint
from bayesplug.analysis.plots import chains, checks, curves, estimates, form, joint
from bayesplug.analysis.plots.canvas import ALARM, SAVED_PLOT, Plot, format_of, save, styled
from bayesplug.errors import BayesplugError, PluginError, SpecError, listing, suggest
from bayesplug.results.destination import Where, check_writable
from bayesplug.results.fit import APPROXIMATE, NOT_CONVERGED, Fit
from bayesplug.results.input_files import collect_fit_inputs
from bayesplug.results.summary import check_prob

type Drawing = Callable[..., object]
KINDS: dict[str, Drawing] = {
    "trace": chains.trace,
    "rank": chains.rank,
    "pairs": chains.pairs,
    "forest": estimates.forest,
    "prior": estimates.prior,
    "check": checks.check,
    "curve": curves.curve,
    "groups": curves.groups,
    "survival": curves.survival,
    "hazard_ratio": joint.hazard_ratio,
    "dynamic": joint.dynamic,
}


def plot(fit: Fit, kind: str, *, output: Where | None = None, **options: Any) -> Figure:
    """A matplotlib figure, which is also written to `output` if that names a .png, .svg or .pdf file.

    The kinds are trace, rank, pairs, forest and prior, which take `names`; check; curve, which takes `x` and `by`;
    groups, which takes `x` and `ids`; survival and hazard_ratio, which take `by`; dynamic, which takes `ids` and
    `landmark`; and those that the fit's registry model brings.
    """
    if output is not None:
        format_of(output)
        check_writable(output, SAVED_PLOT, collect_fit_inputs(fit))
    draw = KINDS.get(kind) or _brought(fit, kind)
    if unknown := options.keys() - (known := list(inspect.signature(draw).parameters)[2:]):
        raise SpecError(f"the {kind} plot takes no {min(unknown)}. It takes {listing(known) or 'no options'}.")
    check_prob(options.get("prob", 0.5))
    with styled():
        figure = Plot(layout="constrained")
        try:
            draw(fit, figure, **options)
        except Exception as error:
            if kind in KINDS or isinstance(error, BayesplugError):
                raise
            message = f"the {kind} plot of {fit.description.model} failed: {type(error).__name__}: {error}"
            raise PluginError(message) from error
        if not fit.converged:
            warning = APPROXIMATE if fit.approximate else NOT_CONVERGED
            figure.suptitle(f"{warning}\n{figure.get_suptitle()}".strip(), color=ALARM)
    if output is not None:
        save(figure, output, collect_fit_inputs(fit))
    return figure


def own_plots(fit: Fit) -> dict[str, Drawing]:
    """Those of the fit's registry model. It is a PluginError if that model isn't installed."""
    if fit.description.model is None:
        return {}
    from bayesplug.registry.registry import default_registry

    brought = default_registry().model(fit.description.model).plots
    return {kind: draw for kind, draw in brought.items() if kind not in KINDS}


def _brought(fit: Fit, kind: str) -> Drawing:
    try:
        own = own_plots(fit)
    except PluginError as error:
        raise PluginError(f"{kind} is not among {listing(KINDS, 12)}, and {error.message}") from None
    if kind not in own:
        raise SpecError(f"there is no plot called {kind}.{suggest(kind, [*KINDS, *own])}")
    return own[kind]


def kinds_by_form(fit: Fit, response: str | None = None) -> list[str]:
    """Which of the plots of the fit over its data suit the model."""
    model, block = fit.model, fit.model.block(response)
    if block.observed.is_timed:
        compared = len(model.blocks) > 1 and form.splitter(model, block) is not None
        return ["survival", *["hazard_ratio"] * compared, *["dynamic"] * _is_joint(fit, response)]
    # A table that the registry model made for itself isn't the user's to recognise.
    if model.resolved.rows is not None:
        return []
    factor = form.finest_factor(model, block)
    suited = {"curve": form.abscissa(model, block), "groups": factor and form.abscissa(model, block, factor)}
    return [kind for kind, x in suited.items() if x]


def _is_joint(fit: Fit, response: str | None) -> bool:
    try:
        Joint.of(fit.model, response)
    except SpecError:
        return False
    return True

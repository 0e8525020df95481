"""Every check that needs no spec from a user, over all that is registered or over one plugin."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from bayesplug.api import fit_model, model_of, spec_of
from bayesplug.conformance.check import Check, Layer
from bayesplug.conformance.closed_forms import CLOSED_FORMS, check_closed_form
from bayesplug.conformance.density import check_density
from bayesplug.conformance.families import check_family
from bayesplug.conformance.formulas import check_formulas
from bayesplug.conformance.functions import check_functions
from bayesplug.conformance.posterior import compare_posteriors
from bayesplug.errors import PluginError, reason, suggest
from bayesplug.registry.registry import Kind, default_registry
from bayesplug.results.page import Page, Paragraph, Shown, Table

_KINDS: tuple[Kind, ...] = ("families", "models", "backends")
_DEFAULT_BACKEND = "numpyro"
_DRAWS = (None, 4000, 16_000)
"""Draws a chain for an example, from the default upwards, while its comparison is inconclusive."""


@dataclass(frozen=True)
class Case:
    """Checks that are run together."""

    name: str
    layer: Layer
    backend: str | None
    checks: Callable[[], Sequence[Check]]

    def run(self) -> tuple[Check, ...]:
        """A plugin's code may raise anything. That fails this case, and leaves the others to run."""
        try:
            return tuple(self.checks())
        except Exception as error:
            return (Check(self.layer, self.name, self.backend, False, reason(error)),)


@dataclass(frozen=True, repr=False)
class SuiteReport(Shown):
    """The checks of each case, by its name."""

    cases: dict[str, tuple[Check, ...]]

    @property
    def checks(self) -> list[Check]:
        return [check for checks in self.cases.values() for check in checks]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    def as_dict(self) -> dict[str, Any]:
        checks = [{"case": name, **asdict(check)} for name, checks in self.cases.items() for check in checks]
        return {"passed": self.passed, "checks": checks}

    def page(self) -> Page:
        rows = [
            (name, f"{sum(check.passed for check in checks)} of {len(checks)}") for name, checks in self.cases.items()
        ]
        total, failed = len(self.checks), len(self.failures)
        verdict = Paragraph(f"{failed} of {total} checks failed.", "bad")
        return [
            Table(("case", "checks passed"), rows, numbers=True),
            *(Paragraph(f"Failed: {check}") for check in self.failures),
            verdict if failed else Paragraph(f"All {total} checks passed.", "good"),
        ]


def run_suite(
    plugin: str | None = None,
    backends: Sequence[str] | None = None,
    seed: int = 1,
    announce: Callable[[str], None] = lambda message: None,
) -> SuiteReport:
    """Run `suite_cases`. `announce` is told each one's name before it begins."""
    results = {}
    for case in suite_cases(plugin, backends, seed):
        announce(case.name)
        results[case.name] = case.run()
    return SuiteReport(results)


def suite_cases(plugin: str | None = None, backends: Sequence[str] | None = None, seed: int = 1) -> list[Case]:
    """A plugin's families and models meet each of `backends`, by default all. Its own backends meet everything.

    `plugin` is an entry point's name, a module's name, or the name of a registered file.
    """
    registry, provider = default_registry(), None if plugin is None else _provider(plugin)
    every = {kind: list(dict.fromkeys(offer.name for offer in registry.offers(kind))) for kind in _KINDS}
    own = {kind: [o.name for o in registry.offers(kind) if provider in (None, o.provider)] for kind in _KINDS}
    chosen = list(dict.fromkeys(registry.backend(name).name for name in backends or every["backends"]))
    tested = [name for name in chosen if name in own["backends"]]
    cases = [
        Case(f"plugin {name}", "density", None, partial(_broken, name, why))
        for name, why in registry.broken.items()
        if provider in (None, name)
    ]
    if provider is None:
        cases.append(Case("functions", "density", None, lambda: list(check_functions())))
    cases += [
        Case(f"family {name}", "density", None, partial(_family, name)) for name in dict.fromkeys(own["families"])
    ]
    for backend in chosen:
        if families := (every if backend in tested else own)["families"]:
            formulas = partial(_formulas, backend, families, backend in tested)
            cases.append(Case(f"formulas on {backend}", "density", backend, formulas))
    for backend in tested:
        for name in CLOSED_FORMS:
            cases.append(
                Case(f"{name} on {backend}", "truth", backend, partial(check_closed_form, name, backend, seed))
            )
    # Another's model needs only one other backend for the plugin's to be compared with.
    others = sorted(set(chosen) - set(tested), key=lambda name: (name != _DEFAULT_BACKEND, name))
    for name in every["models"] if tested else own["models"]:
        where = chosen if name in own["models"] else [*tested, *others[:1]]
        cases.append(Case(f"model {name}", "posterior", None, partial(_example, name, where, seed)))
    if not cases:
        raise PluginError(f"the plugin {plugin} offers nothing to check on {', '.join(chosen)}. Add its backend.")
    return cases


def _provider(plugin: str) -> str:
    registry = default_registry()
    providers = [*(offer.provider for kind in _KINDS for offer in registry.offers(kind)), *registry.broken]
    files = [provider for provider in providers if provider.endswith(".py")]
    names = {point.name: point.value for point in entry_points(group="bayesplug")}
    names |= {Path(file).stem: file for file in files}
    for provider in (names.get(plugin), plugin, str(Path(plugin).resolve())):
        if provider in providers:
            return provider
    raise PluginError(f"there is no plugin called {plugin}.{suggest(plugin, names)}")


def _broken(name: str, why: str) -> list[Check]:
    return [Check("density", f"plugin {name}", None, False, f"it can't be loaded: {why}")]


def _family(name: str) -> list[Check]:
    return check_family(default_registry().family(name))


def _formulas(backend: str, families: Sequence[str], functions: bool) -> list[Check]:
    return check_formulas(backend, [default_registry().family(name) for name in families], functions)


def _example(name: str, backends: Sequence[str], seed: int) -> list[Check]:
    """Its density, a sound fit on each backend, each with a seed of its own, and the fits' agreement."""
    spec = spec_of(default_registry().model(name).example())
    checks = [
        Check(check.layer, f"model {name}: {check.subject}", check.backend, check.passed, check.detail)
        for check in check_density(model_of(spec), backends, seed).checks
    ]
    if not all(check.passed for check in checks):
        return checks
    for draws in _DRAWS[:1] if spec.sampler.draws else _DRAWS:
        fits = {}
        for offset, backend in enumerate(backends):
            sampler = spec.sampler.model_copy(update={"seed": seed + offset} | ({"draws": draws} if draws else {}))
            fits[backend] = fit_model(model_of(spec.model_copy(update={"sampler": sampler})), backend, progress=False)
        comparison = compare_posteriors(fits) if len(fits) > 1 and all(f.converged for f in fits.values()) else None
        if comparison is None or comparison.verdict != "inconclusive":
            break
    checks += [
        Check("posterior", f"model {name}: a sound fit", backend, fit.converged, " ".join(fit.problems) or "converged")
        for backend, fit in fits.items()
    ]
    if comparison is not None:
        odd = next((found.odd_one_out for found in comparison.disagreements), None)
        detail = " ".join([f"{', '.join(backends)}: {comparison.verdict}.", *comparison.reasons[:3]])
        checks.append(Check("posterior", f"model {name}: the fits agree", odd, comparison.verdict == "agree", detail))
    return checks

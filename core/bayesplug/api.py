"""The Python API. Each function imports what it needs, so that listing models costs no more than it must."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from bayesplug.errors import Key, SpecError
from bayesplug.registry.registry import default_registry
from bayesplug.sampling.progress import Progress
from bayesplug.spec.schema import FromFit, Sampler, Spec

if TYPE_CHECKING:
    from bayesplug.backend import Target
    from bayesplug.data.joining import Lookup
    from bayesplug.model.model import Model
    from bayesplug.registry.descriptors import Backend, RegistryModel
    from bayesplug.results.description import Description
    from bayesplug.results.fit import Fit
    from bayesplug.sampling.session import Posterior
    from bayesplug.spec.family import Family

type SpecSource = Spec | Mapping[str, Any] | str | os.PathLike[str]
type Method = Literal["auto", "nuts", "approximate"]


class ConvergenceWarning(UserWarning):
    """A fit is not sound, and its estimates can't be relied on."""


def fit(
    spec: SpecSource,
    data: Any = None,
    backend: str = "numpyro",
    seed: int | None = None,
    progress: bool | Progress = True,
    method: Method = "auto",
) -> Fit:
    """Sample until the fit is sound or the budget is spent, and warn in the second case.

    `data`, a path or a pandas or Polars frame, replaces the spec's table, and `seed` its seed. With several
    responses, `data` maps their names to tables. `method` "auto" lets the backend choose between NUTS and static HMC,
    "nuts" runs the engine's own NUTS, and "approximate" gives a Laplace approximation or raises ApproximationError.
    """
    default_registry().backend(backend)
    result = fit_model(model_of(spec_of(spec, seed), data), backend, progress, method)
    if result.problems:
        warnings.warn(f"The fit has not converged. {' '.join(result.problems)}", ConvergenceWarning, stacklevel=2)
    return result


def check(spec: SpecSource, data: Any = None) -> Description:
    """Read the spec and its data as a fit would, and say what they came to mean. Nothing is tuned or sampled."""
    from bayesplug.results.description import Description
    from bayesplug.sampling.size import check_size
    from bayesplug.spec.source import located
    from bayesplug.tuning.information import reject_uninformed_parameters
    from bayesplug.tuning.inits import Inits

    model = model_of(spec, data)
    with located(model.resolved.spec):
        Inits(model, model.resolved.spec.sampler.chains)
        check_size(model, model.resolved.spec.sampler)
        reject_uninformed_parameters(model)
    return Description.of(model)


def code(spec: SpecSource, data: Any = None, backend: str = "numpyro", with_data: bool = False) -> dict[str, str]:
    """The program that a fit runs, by file name, the main file first. `with_data` adds what it needs to run alone."""
    from bayesplug.sampling.session import require_support

    engine = default_registry().backend(backend).load()
    require_support(backend, engine, target := target_of(spec, data))
    return engine.code(target, with_data)


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit. It needs neither the plugins nor the backend that made it."""
    from bayesplug.results.fit import Fit
    from bayesplug.results.storage import read

    return Fit(*read(path))


def register(*plugins: object) -> None:
    """Add modules or objects with hooks, paths of .py files, or Family, RegistryModel and Backend instances."""
    default_registry().register(*plugins)


def models() -> dict[str, RegistryModel]:
    return {offer.name: offer.item for offer in default_registry().offers("models")}


def families() -> dict[str, Family]:
    return {offer.name: offer.item for offer in default_registry().offers("families")}


def backends() -> dict[str, Backend]:
    return {offer.name: offer.item for offer in default_registry().offers("backends")}


def json_schema() -> dict[str, Any]:
    """The spec's JSON Schema, for editors."""
    return Spec.model_json_schema()


def spec_of(spec: SpecSource, seed: int | None = None) -> Spec:
    """The validated spec, with `seed` in place of its own."""
    from bayesplug.spec.source import explain, load_spec

    spec = load_spec(spec)
    if seed is None:
        return spec
    try:
        sampler = Sampler.model_validate({**spec.sampler.model_dump(exclude_unset=True), "seed": seed})
    except ValidationError as error:
        raise explain(error, Sampler) from None
    return spec.model_copy(update={"sampler": sampler})


def model_of(spec: SpecSource, data: Any = None) -> Model:
    from bayesplug.model.preparation import prepare
    from bayesplug.results.input_files import attach_input_files
    from bayesplug.spec.source import located

    with located(spec := spec_of(spec)):
        return attach_input_files(prepare(spec, data, default_registry(), _lookup), data)


def _lookup(wanted: FromFit, key: Key) -> Lookup:
    from bayesplug.analysis.by_group_column import lookup

    return lookup(wanted, key)


def target_of(spec: SpecSource, data: Any = None) -> Target:
    """The tuned model, as a backend sees it."""
    from bayesplug.spec.source import located
    from bayesplug.tuning.search import tune

    model = model_of(spec, data)
    settings = model.resolved.spec.sampler
    with located(model.resolved.spec):
        return tune(model, settings.chains, settings.seed, settings.tune_geometry).coordinates.target


def fit_model(model: Model, backend: str, progress: bool | Progress = True, method: Method = "auto") -> Fit:
    """`fit` for a model that is built already. It gives no warning."""
    from bayesplug.filesystem.temporary import remove_stale_files
    from bayesplug.model.refinement import sampled_accurately
    from bayesplug.results.assembly import assemble
    from bayesplug.results.display import progress_display
    from bayesplug.sampling.approximation import approximate
    from bayesplug.sampling.session import Session
    from bayesplug.spec.source import located
    from bayesplug.tuning.information import reject_uninformed_parameters

    if method not in ("auto", "nuts", "approximate"):
        raise SpecError(f"there is no method {method}. Choose auto, nuts or approximate.")
    remove_stale_files()
    progress = progress_display(progress)
    settings, versions = model.resolved.spec.sampler, dict[str, str]()
    if method == "nuts":
        settings = settings.model_copy(update={"algorithm": "nuts"})

    def sample(model: Model) -> Posterior:
        if method == "approximate":
            return approximate(model, settings)
        session = Session(model, backend, settings, progress)
        versions.update(session.engine.versions())
        return session.sample()

    with located(model.resolved.spec):
        reject_uninformed_parameters(model)
        return assemble(*sampled_accurately(model, sample, progress.announce), backend, versions, method)

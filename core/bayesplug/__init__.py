"""One Bayesian model spec, fitted and cross-checked on Stan, NumPyro and PyMC."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesplug.analysis.comparison import compare as compare
    from bayesplug.analysis.report import report as report
    from bayesplug.api import ConvergenceWarning as ConvergenceWarning
    from bayesplug.api import backends as backends
    from bayesplug.api import check as check
    from bayesplug.api import code as code
    from bayesplug.api import families as families
    from bayesplug.api import fit as fit
    from bayesplug.api import json_schema as json_schema
    from bayesplug.api import load as load
    from bayesplug.api import models as models
    from bayesplug.api import register as register
    from bayesplug.conformance.calibration import calibrate as calibrate
    from bayesplug.conformance.validation import validate as validate
    from bayesplug.errors import BayesplugError as BayesplugError
    from bayesplug.registry.descriptors import Backend as Backend
    from bayesplug.registry.descriptors import RegistryModel as RegistryModel
    from bayesplug.registry.hooks import hookimpl as hookimpl
    from bayesplug.results.fit import Fit as Fit
    from bayesplug.sampling.progress import Progress as Progress
    from bayesplug.spec.family import Family as Family
    from bayesplug.spec.schema import Spec as Spec
    from bayesplug.spec.strict import Strict as Strict

# Names load on first use, so that the command line starts without NumPy, pandas or a sampler.
_MODULES = {
    "ConvergenceWarning": "api",
    "backends": "api",
    "check": "api",
    "code": "api",
    "families": "api",
    "fit": "api",
    "json_schema": "api",
    "load": "api",
    "models": "api",
    "register": "api",
    "compare": "analysis.comparison",
    "report": "analysis.report",
    "calibrate": "conformance.calibration",
    "validate": "conformance.validation",
    "Fit": "results.fit",
    "Progress": "sampling.progress",
    "BayesplugError": "errors",
    "Backend": "registry.descriptors",
    "RegistryModel": "registry.descriptors",
    "hookimpl": "registry.hooks",
    "Family": "spec.family",
    "Spec": "spec.schema",
    "Strict": "spec.strict",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayesplug")
    if name not in _MODULES:
        raise AttributeError(f"module 'bayesplug' has no attribute {name!r}")
    return getattr(import_module(f"bayesplug.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""The built-in registry models. Each file has a model's options, its spec and its example, in that order."""

from bayesplug import RegistryModel, hookimpl
from bayesplug_models import (
    accrual,
    claret_bruno,
    emax,
    generalised_stein_fojo,
    joint_tgi_os,
    segmented,
    stein_fojo,
    weibull_ph,
)


@hookimpl
def bayesplug_models() -> list[RegistryModel]:
    modules = (stein_fojo, generalised_stein_fojo, claret_bruno, weibull_ph, joint_tgi_os, emax, accrual, segmented)
    return [module.MODEL for module in modules]

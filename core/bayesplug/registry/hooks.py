"""The hooks. A plugin is a module in the entry-point group `bayesplug` that implements any of them."""

from collections.abc import Iterable

import pluggy

from bayesplug.registry.descriptors import Backend, RegistryModel
from bayesplug.spec.family import Family

hookimpl = pluggy.HookimplMarker("bayesplug")
_hookspec = pluggy.HookspecMarker("bayesplug")


@_hookspec
def bayesplug_families() -> Iterable[Family]:
    """The families that the plugin offers."""
    return ()


@_hookspec
def bayesplug_models() -> Iterable[RegistryModel]:
    """The registry models that the plugin offers."""
    return ()


@_hookspec
def bayesplug_backends() -> Iterable[Backend]:
    """The backends that the plugin offers."""
    return ()

"""The PyMC backend: a pm.Model, compiled by Numba and sampled by nutpie."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesplug import Backend, hookimpl

if TYPE_CHECKING:
    from bayesplug.backend import Engine


def _load() -> Engine:
    from bayesplug_pymc.engine import PyMCEngine

    return PyMCEngine()


@hookimpl
def bayesplug_backends() -> list[Backend]:
    return [Backend("pymc", "A PyMC model, compiled by Numba and sampled by nutpie.", _load)]

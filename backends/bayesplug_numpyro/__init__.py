"""The NumPyro backend: a NumPyro model, compiled by JAX in float64."""

from typing import TYPE_CHECKING

from bayesplug import Backend, hookimpl

if TYPE_CHECKING:
    from bayesplug.backend import Engine


def _load() -> "Engine":
    from bayesplug_numpyro.engine import NumPyroEngine

    return NumPyroEngine()


@hookimpl
def bayesplug_backends() -> list[Backend]:
    return [Backend("numpyro", "NumPyro on JAX, in float64. The default.", _load)]

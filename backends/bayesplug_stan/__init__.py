"""The Stan backend: writes a Stan program, compiles it with CmdStan and runs its NUTS."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesplug import Backend, hookimpl

if TYPE_CHECKING:
    from bayesplug.backend import Engine


def _load() -> Engine:
    from bayesplug_stan.engine import StanEngine

    return StanEngine()


@hookimpl
def bayesplug_backends() -> list[Backend]:
    return [Backend("stan", "A readable Stan program, compiled and sampled by CmdStan", _load)]

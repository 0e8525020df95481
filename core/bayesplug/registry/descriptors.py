"""What hooks return, besides `Family`. Making one must import no sampler."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from bayesplug.spec.strict import Strict

if TYPE_CHECKING:
    from bayesplug.backend import Engine
    from bayesplug.spec.schema import Spec


class NoOptions(Strict):
    """The options of a model that has none."""


@dataclass(frozen=True)
class RegistryModel:
    """A partial spec with typed options.

    `spec` takes an instance of `options` and returns keys of a spec, as they would stand in YAML. The user's
    keys, and lines of the same name, replace them. `example` returns a whole spec that uses the model, with a
    small simulated table under `data.values`. `columns` are those that it expects in the user's table.

    A model with several `responses` names each column with its response, as in `tumour.sld`, and its `adapt` gets a
    mapping of the tables by response.

    `adapt`, if given, is called in place of `spec` when a model is built. It also gets the user's spec and their
    prepared table, or None, and may raise ValueError to refuse them. Besides keys of a spec it may return `rows`,
    `bounds`, `remarks` and `kinds`, which `Resolved` describes.

    `plots` has, by name, functions of a fit and of a blank matplotlib figure to draw on.
    """

    name: str
    description: str
    spec: Callable[[Any], Mapping[str, Any]] = field(repr=False)
    example: Callable[[], Mapping[str, Any]] = field(repr=False)
    options: type[Strict] = field(default=NoOptions, repr=False)
    columns: tuple[str, ...] = ()
    adapt: Callable[[Any, Spec, Any], Mapping[str, Any]] | None = field(default=None, repr=False)
    plots: Mapping[str, Callable[..., object]] = field(default_factory=dict, hash=False, repr=False)


@dataclass(frozen=True)
class Backend:
    """A sampler. `load` imports it, and is called only when it is used."""

    name: str
    description: str
    load: Callable[[], Engine] = field(repr=False)

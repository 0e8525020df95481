"""One fit as data that can be sent to another process or machine, and what that process does with it."""

import hashlib
import json
import pickle
import platform
import sys
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.machinery import PathFinder
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import cloudpickle

from bayesplug.data.rows import Rows
from bayesplug.errors import PluginError, SpecError, reason
from bayesplug.execution.store import pack
from bayesplug.model.build import build
from bayesplug.model.model import Model
from bayesplug.model.refinement import sampled_accurately
from bayesplug.registry.registry import FILE_PREFIX, default_registry
from bayesplug.results.codec import encode
from bayesplug.results.record import fingerprint
from bayesplug.sampling.plan import TARGET_ACCEPT
from bayesplug.sampling.session import Session
from bayesplug.spec.resolve import Resolved
from bayesplug.spec.schema import Sampler

type Work = Callable[[Model, str, Sampler], Any]
type Answer = bytes | str | SpecError

_THIS_PROCESS = uuid.uuid4()


def draws_of(model: Model, backend: str, settings: Sampler, target_accept: float = TARGET_ACCEPT) -> dict[str, Any]:
    """Sample until sound, as a fit does. Gives `draws`, `statistics`, `problems`, `remarks`, `versions`, the
    `algorithm` that ran, and the `target_accept` that it ended with, at which a later fit can begin."""
    _, posterior = sampled_accurately(model, lambda each: Session(each, backend, settings).sample(target_accept))
    return {
        "draws": dict(posterior.draws),
        "statistics": dict(posterior.statistics),
        "problems": list(posterior.soundness.problems),
        "remarks": list(posterior.remarks),
        "algorithm": posterior.method,
        "target_accept": posterior.plans[-1].target_accept,
        "versions": default_registry().backend(backend).load().versions(),
    }


@dataclass(frozen=True)
class Task:
    """A worker builds the model from `resolved`, `rows` and `learned`, and calls `work`. It reads no file."""

    resolved: Resolved
    rows: Mapping[str, Rows]
    learned: Mapping[str, Any]
    backend: str
    settings: Sampler
    work: Work = draws_of
    label: str = ""

    @classmethod
    def of(
        cls, model: Model, backend: str, work: Work = draws_of, settings: Sampler | None = None, label: str = ""
    ) -> Self:
        """By default with the spec's own settings."""
        rows = {block.observed.name: block.rows for block in model.blocks}
        settings = settings or model.resolved.spec.sampler
        return cls(model.resolved, rows, model.learned, backend, settings, work, label)

    def fingerprint(self, software: str) -> str:
        """A hash of all that decides the result. `software` is `software_of` the backend."""
        data = fingerprint(self.resolved.model_dump(exclude_unset=True), self.rows, self.backend)
        parts = [data, self.learned, self.settings.model_dump(exclude={"cores"}), software]
        return hashlib.sha256(json.dumps(encode(parts)).encode() + _pickled(self.work, self.work)).hexdigest()

    def parcel(self, cores: int) -> bytes:
        """The argument of `perform`. It carries the backend, which a worker may not have been told of."""
        backend = default_registry().backend(self.backend)
        return _pickled((self, backend, cores, _THIS_PROCESS), self.work, backend.load)


@dataclass(frozen=True)
class Result:
    """What a task's work returned or else, in `failure`, why it didn't. `resumed` says it was found on disk."""

    label: str
    value: Any = None
    failure: str | None = None
    resumed: bool = False


def software_of(name: str) -> str:
    """The versions that decide a backend's draws. A plugin that isn't installed has none, so its code stands in."""
    backend = default_registry().backend(name)
    provider = next(offer.provider for offer in default_registry().offers("backends") if offer.item is backend)
    in_file = Path(provider).is_absolute() and Path(provider).is_file()
    code = Path(provider).read_bytes() if in_file else _pickled(backend, backend.load)
    ours = [version(package) for package in ("bayesplug", "numpy", "scipy")]
    return repr([ours, platform.python_version(), backend.load().versions(), hashlib.sha256(code).hexdigest()])


def perform(parcel: bytes) -> Answer:
    """In a worker: the packed result, or the reason why there is none."""
    try:
        task, backend, cores, sender = pickle.loads(parcel)
        if sender != _THIS_PROCESS:
            default_registry().adopt(backend)
        model = build(task.resolved, task.rows, dict(task.learned))
        return pack(task.work(model, task.backend, task.settings.model_copy(update={"cores": cores})))
    except SpecError as error:
        return error
    except (Exception, SystemExit) as error:
        return reason(error)


def _pickled(value: object, *functions: Callable[..., Any]) -> bytes:
    """Code that a worker couldn't import, from a notebook or a plugin's file, travels whole."""
    homes = {(function.func if isinstance(function, partial) else function).__module__ for function in functions}
    names = {name for name in homes if name != "__main__" and not PathFinder.find_spec(name.partition(".")[0])}
    names |= {name for name in list(sys.modules) if name.startswith(FILE_PREFIX)}
    modules = [sys.modules[name] for name in (names & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise PluginError(
            f"a plugin can't be sent to the workers: {error}. Make such objects inside the backend's `load`, or "
            "install the plugin as a package."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)

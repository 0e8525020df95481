"""Collects what plugins offer. One broken plugin never stops the rest."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import pluggy

from bayesplug.errors import PluginError, suggest
from bayesplug.registry import hooks
from bayesplug.registry.descriptors import Backend, RegistryModel
from bayesplug.spec.family import Family

type Kind = Literal["families", "models", "backends"]

_KINDS: dict[Kind, tuple[type, str]] = {
    "families": (Family, "family"),
    "models": (RegistryModel, "model"),
    "backends": (Backend, "backend"),
}
_HOOKS = [f"bayesplug_{kind}" for kind in _KINDS]
_BY_HAND = "register()"
FILE_PREFIX = "bayesplug_file_"
"""How the name of a module that was registered by its path begins."""


@dataclass(frozen=True)
class Offer:
    """A family, model or backend, and the plugin that it came from."""

    name: str
    provider: str
    item: Any


class Registry:
    """Families, models and backends by name. With `installed=False` it starts empty."""

    def __init__(self, installed: bool = True) -> None:
        self.broken: dict[str, str] = {}
        """Why each plugin that offers nothing could not be used."""
        self._offers: list[Offer] = []
        self._providers: list[tuple[object, str]] = []
        points = entry_points(group="bayesplug") if installed else ()
        for module in sorted({point.value for point in points}):
            self._add(module, next(point for point in points if point.value == module).load)

    def family(self, name: str) -> Family:
        return self._find("families", name)

    def model(self, name: str) -> RegistryModel:
        return self._find("models", name)

    def backend(self, name: str) -> Backend:
        return self._find("backends", name)

    def offers(self, kind: Kind) -> list[Offer]:
        """Everything of this kind, sorted by name. A name offered twice is listed twice."""
        found = [offer for offer in self._offers if isinstance(offer.item, _KINDS[kind][0])]
        return sorted(found, key=lambda offer: (offer.name, offer.provider))

    def register(self, *items: object) -> None:
        """Add modules or objects with hooks, paths of .py files, or Family, RegistryModel and Backend instances.

        Registering the same plugin, or an instance of the same name, again replaces the earlier one. A broken
        plugin is a PluginError here, since it was asked for by name; the other items are still added.
        """
        providers = []
        for item in items:
            if isinstance(item, Family | RegistryModel | Backend):
                kind = next(kind for kind, _ in _KINDS.values() if isinstance(item, kind))
                self._offers = [
                    offer
                    for offer in self._offers
                    if not (offer.provider == _BY_HAND and offer.name == item.name and isinstance(offer.item, kind))
                ]
                self._offers.append(Offer(item.name, _BY_HAND, item))
            elif isinstance(item, str | os.PathLike):
                path = Path(item).expanduser().resolve()
                providers.append(self._add(str(path), partial(_import_file, path)))
            else:
                providers.append(self._add(self._name_of(item), partial(lambda plugin: plugin, item)))
        if failed := [provider for provider in providers if provider in self.broken]:
            raise PluginError(self._breakage(failed).strip())

    def adopt(self, backend: Backend) -> None:
        """In a worker, take on the backend that a task brought along, unless a plugin here offers it."""
        offers = self._offers
        same = [offer for offer in offers if offer.name == backend.name and isinstance(offer.item, Backend)]
        if all(offer.provider == _BY_HAND for offer in same):
            # In one assignment, since a worker's other threads may be looking it up.
            self._offers = [*(offer for offer in offers if offer not in same), Offer(backend.name, _BY_HAND, backend)]

    def _name_of(self, plugin: object) -> str:
        if isinstance(plugin, ModuleType):
            return plugin.__name__
        owner = plugin if isinstance(plugin, type) else type(plugin)
        name = f"{owner.__module__}.{owner.__qualname__}"
        # Two instances of one class are two plugins, but a class that is defined again replaces itself.
        self._providers.append((plugin, name))
        alike = list(dict.fromkeys(id(other) for other, _ in self._providers if type(other) is owner))
        return f"{name} #{alike.index(id(plugin)) + 1}" if id(plugin) in alike[1:] else name

    def _add(self, provider: str, load: Callable[[], object]) -> str:
        self._offers = [offer for offer in self._offers if offer.provider != provider]
        self.broken.pop(provider, None)
        try:
            self._offers += [Offer(item.name, provider, item) for item in _items(load())]
        except PluginError as error:
            self.broken[provider] = error.message
        except (Exception, SystemExit) as error:
            self.broken[provider] = f"{type(error).__name__}: {error}"
        return provider

    def _breakage(self, providers: list[str]) -> str:
        return "".join(f" The plugin {name} is broken: {self.broken[name].rstrip('.')}." for name in providers)

    def _find(self, kind: Kind, name: str) -> Any:
        offers, noun = self.offers(kind), _KINDS[kind][1]
        found = [offer for offer in offers if offer.name == name]
        if not found:
            hint = suggest(name, [offer.name for offer in offers])
            raise PluginError(f"there is no {noun} called {name}.{hint}{self._breakage(list(self.broken))}")
        if len(found) > 1:
            providers = " and by ".join(offer.provider for offer in found)
            raise PluginError(f"the {noun} {name} is offered by {providers}. Rename one, or uninstall its plugin.")
        return found[0].item


def _items(plugin: object) -> list[Any]:
    """All that a plugin offers. It has a manager to itself, so that any failure is known to be its own."""
    manager = pluggy.PluginManager("bayesplug")
    manager.add_hookspecs(hooks)
    manager.register(plugin, "plugin")
    marked = [caller.name for caller in manager.get_hookcallers(plugin) or ()]
    if unknown := [name for name in marked if name not in _HOOKS]:
        raise PluginError(f"there is no hook called {unknown[0]}.{suggest(unknown[0], _HOOKS)}")
    if unmarked := [name for name in _HOOKS if hasattr(plugin, name) and name not in marked]:
        raise PluginError(f"{unmarked[0]} is not marked as a hook. Put @bayesplug.hookimpl above it.")
    if not marked:
        raise PluginError(f"it has no hooks. Define one of {', '.join(_HOOKS)}, with @bayesplug.hookimpl above it.")
    items = []
    for hook, (kind, _) in zip(_HOOKS, _KINDS.values(), strict=True):
        if hook not in marked:
            continue
        for result in getattr(manager.hook, hook)() or [None]:
            if isinstance(result, kind | str) or not hasattr(result, "__iter__"):
                raise PluginError(f"{hook} must return a list of {kind.__name__}, not {type(result).__name__}.")
            for item in result:
                if not isinstance(item, kind):
                    raise PluginError(f"{hook} must return only {kind.__name__}, but gave {type(item).__name__}.")
                items.append(item)
    return items


def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"{FILE_PREFIX}{path.stem}", path)
    if spec is None or not path.is_file():
        raise PluginError("there is no Python file at this path.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    # Not the loader's exec_module: its bytecode cache misses an edit of the same size within one second.
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module


@cache
def default_registry() -> Registry:
    """The registry of this process: the installed plugins, and whatever has been registered since."""
    return Registry()

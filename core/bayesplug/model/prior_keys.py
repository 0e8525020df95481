"""Finding each parameter's prior among the keys of the spec, the registry model and the family."""

import re
from collections.abc import Iterable, Sequence

from bayesplug.errors import SpecError, suggest
from bayesplug.language.syntax import spelling
from bayesplug.spec.resolve import Entry, Origin

_LAYERS: tuple[Origin, ...] = ("spec", "model", "family")


def key_spelling(name: str) -> str:
    """What all ways of typing a key of `priors` share."""
    if (base := remove_square(name)) != name:
        name = f"square({base})"
    return spelling(name).replace("inv_logit(", "logistic(")


def remove_square(key: str) -> str:
    """The name that a `key` such as `sigma^2` is the square of. Any other key is returned as it is."""
    match = re.fullmatch(r"(.*\S)\s*(?:\^|\*\*)\s*2\s*|square\((.*)\)", key)
    return (match[1] or match[2] or key) if match else key


def list_spellings(name: str) -> list[str]:
    """The keys for a prior of the positive parameter `name`: on itself, and on its square."""
    return [name, f"square({name})"]


class PriorKeys:
    """The user's key beats the registry model's, which beats the family's. Within a layer the most specific wins."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries: dict[tuple[Origin, str], Entry] = {}
        for entry in entries:
            key = entry.origin, key_spelling(entry.name)
            if key in self._entries:
                raise SpecError(f"{self._entries[key].name} already has a prior. Keep one of the two.", entry.key)
            self._entries[key] = entry
        self._unmatched = {key: entry for key, entry in self._entries.items() if entry.origin == "spec"}
        self._offered: dict[str, None] = {}

    def find(self, *keys: Sequence[str], layers: Sequence[Origin] = _LAYERS) -> Entry | None:
        """`keys` goes from most to least specific. Each lists spellings that are equally specific."""
        found = None
        for layer in layers:
            for spellings in keys:
                self._offered.update(dict.fromkeys(spellings[:1] if layer == "spec" else ()))
                hits = list(
                    dict.fromkeys(key for name in spellings if (key := (layer, spelling(name))) in self._entries)
                )
                if len(hits) > 1:
                    first, second = (self._entries[key] for key in hits[:2])
                    raise SpecError(f"{first.name} is a prior for the same parameter. Keep one of the two.", second.key)
                for key in hits:
                    self._unmatched.pop(key, None)
                    found = found or self._entries[key]
        return found

    def check_all_matched(self, predictors: Iterable[str], lines: Iterable[str]) -> None:
        for entry in self._unmatched.values():
            advice = suggest(entry.name, self._offered)
            if entry.name in lines:
                advice = f" {entry.name} is defined under structure. Keep either that line or the prior."
            if entry.name in predictors:
                advice = f" {entry.name} has a predictor: give priors to {entry.name}.Intercept or {entry.name}.*."
            raise SpecError(f"no parameter has this name.{advice}", entry.key)

"""Labelled arrays under their real names, and the names that they have in netCDF and in a DataTree."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

import numpy as np

SAMPLE = ("chain", "draw")


@dataclass(frozen=True, eq=False)
class Arrays:
    """One group of a fit. `dimensions` has each variable's, and `labels` each dimension's other than chain and draw."""

    values: Mapping[str, np.ndarray]
    dimensions: Mapping[str, Sequence[str]]
    labels: Mapping[str, Sequence[str | int]] = field(default_factory=dict)

    def stored_names(self) -> dict[str, str]:
        taken = set(self._stored_dimensions().values())
        return {name: escape(name, taken) for name in self.values}

    def variables(self) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        """Each variable's dimensions and values, with all names escaped."""
        dimensions = self._stored_dimensions()
        return {
            stored: (tuple(dimensions[d] for d in self.dimensions[name]), self.values[name])
            for name, stored in self.stored_names().items()
        }

    def coordinates(self) -> dict[str, np.ndarray]:
        stored = self._stored_dimensions()
        sizes = {d: n for name, x in self.values.items() for d, n in zip(self.dimensions[name], x.shape, strict=True)}
        return {stored[d]: np.array(self.labels[d]) if d in self.labels else np.arange(n) for d, n in sizes.items()}

    def _stored_dimensions(self) -> dict[str, str]:
        return {name: name for name in SAMPLE} | {name: escape(name) for name in self.labels if name not in SAMPLE}


def escape(name: str, taken: Container[str] = ()) -> str:
    """Percent-encode what netCDF or a DataTree can't hold, and then the name's end until it isn't `taken`."""
    head, tail = name, ""
    while True:
        escaped = re.sub(r"[%/\x00-\x1f\x7f]|^[. ]| \Z", lambda match: _percent(match[0]), head) + tail
        if escaped not in taken:
            return escaped
        head, tail = head[:-1], _percent(head[-1]) + tail


def unescape(name: str) -> str:
    """The real name of a variable or a dimension of `Fit.draws`."""
    return unquote(name)


def _percent(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())

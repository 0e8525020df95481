"""Everything in a fit that isn't an array, as plain values."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from bayesplug.data.rows import Rows
from bayesplug.results.codec import encode
from bayesplug.results.description import Description

ALGORITHM_NAMES = {"nuts": "NUTS", "hmc": "static HMC"}
"""How a sampled fit's `method` is shown."""


@dataclass(frozen=True)
class Record:
    """`resolved` has the keys that were set in the Resolved spec, `kinds` says what each quantity is, `starts` has
    each population parameter's start in each chain, and `runs` has the sampler's settings in each run.
    `method` is the algorithm: nuts, hmc or approximate. `unsound_columns` is as in Model."""

    backend: str
    seed: int
    fingerprint: str
    versions: dict[str, str]
    problems: list[str]
    remarks: list[str]
    kinds: dict[str, str]
    starts: dict[str, list[float]]
    runs: list[dict[str, Any]]
    resolved: dict[str, Any]
    learned: dict[str, Any]
    description: Description
    method: str
    unsound_columns: list[str]

    def as_dict(self) -> dict[str, Any]:
        return {**vars(self), "description": asdict(self.description)}

    @classmethod
    def from_dict(cls, given: Mapping[str, Any]) -> Self:
        return cls(**{**given, "description": Description.from_dict(given["description"])})


def fingerprint(resolved: Mapping[str, Any], rows: Mapping[str, Rows], backend: str) -> str:
    """A hash of the spec, the rows used and the backend. Where the files lie and the number of cores play no part."""
    spec = dict(resolved["spec"])
    spec["data"], spec["sampler"] = _placeless(spec.pop("data", {})), _without(spec.pop("sampler", {}), "cores")
    if parts := spec.pop("responses", None):
        spec["responses"] = {name: {**part, "data": _placeless(part.get("data", {}))} for name, part in parts.items()}
    digest = hashlib.sha256(json.dumps(encode([{**resolved, "spec": spec}, backend])).encode())
    for response, used in rows.items():
        digest.update(used.frame.index.to_numpy("<i8").tobytes())
        for name, column in [*used.frame.items(), *used.auxiliary.items()]:
            levels = list(column.cat.categories) if column.dtype == "category" else str(column.dtype)
            digest.update(json.dumps([response, name, levels]).encode())
            digest.update((column.cat.codes if column.dtype == "category" else column).to_numpy().tobytes())
    return digest.hexdigest()


def _placeless(data: Mapping[str, Any]) -> dict[str, Any]:
    joins = {name: _without(join, "path") for name, join in data.get("from_fit", {}).items()}
    return _without(data, "path") | ({"from_fit": joins} if joins else {})


def _without(section: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in section.items() if name != key}

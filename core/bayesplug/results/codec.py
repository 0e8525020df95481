"""Python values as strict JSON, without loss. What JSON lacks is written as an object with one key, a tag."""

import datetime
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

_READERS: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": tuple,
    "$pairs": dict,
    "$date": datetime.date.fromisoformat,
    "$datetime": datetime.datetime.fromisoformat,
    "$array": lambda parts: np.array(parts[1], parts[0]),
}


def encode(value: Any) -> Any:
    match value:
        case np.ndarray():
            return {"$array": [value.dtype.str, encode(value.tolist())]}
        case np.generic():
            return encode(value.item())
        case float() if not math.isfinite(value):
            return {"$float": repr(value)}
        case None | str() | int() | float():
            return value
        case datetime.date():
            return {"$datetime" if isinstance(value, datetime.datetime) else "$date": value.isoformat()}
        case Mapping() if all(isinstance(key, str) and key not in _READERS for key in value):
            return {key: encode(item) for key, item in value.items()}
        case Mapping():
            return {"$pairs": [[encode(key), encode(item)] for key, item in value.items()]}
        case tuple():
            return {"$tuple": [encode(item) for item in value]}
        case list():
            return [encode(item) for item in value]
    # Only a registry model's options can hold other types, and its class reads them back from their JSON form.
    return encode(to_jsonable_python(value, fallback=lambda other: np.asarray(other).tolist()))


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    items = {key: decode(item) for key, item in value.items()}
    tag = next(iter(items), "")
    return _READERS[tag](items[tag]) if tag in _READERS else items

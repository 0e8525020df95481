"""Finished tasks on disk, until their run completes. They may hold patients' values, so only the user can read them."""

import io
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bayesplug.backend import cache_folder
from bayesplug.filesystem.temporary import remove_stale_files, reserve_temporary_path
from bayesplug.results.codec import decode, encode

KEPT_DAYS = 7
"""How long the results of a run that is never resumed are kept."""
_ARRAY = "$stored"


def pack(value: Any) -> bytes:
    """Plain data as an .npz archive: JSON, and the arrays beside it. Nothing in it is pickled."""
    arrays: dict[str, Any] = {}

    def lifted(part: Any) -> Any:
        if isinstance(part, np.ndarray) and not part.dtype.hasobject:
            arrays[name := str(len(arrays))] = part
            return {_ARRAY: name}
        if isinstance(part, Mapping):
            return {key: lifted(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return (tuple if isinstance(part, tuple) else list)(map(lifted, part))
        return part

    text = json.dumps(encode(lifted(value))).encode()
    np.savez(file := io.BytesIO(), json=np.frombuffer(text, np.uint8), **arrays)
    return file.getvalue()


def unpack(packed: bytes) -> Any:
    with np.load(io.BytesIO(packed), allow_pickle=False) as archive:
        text = archive["json"].tobytes()
        return decode(json.loads(text, object_hook=lambda part: archive[part[_ARRAY]] if _ARRAY in part else part))


class Store:
    def __init__(self) -> None:
        self._folder = cache_folder("unfinished")
        self._used: set[Path] = set()
        remove_stale_files(self._folder)
        for path in self._folder.glob("*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > KEPT_DAYS * 86_400:
                    path.unlink()

    def load(self, fingerprint: str) -> Any:
        """The saved value, or KeyError."""
        try:
            return unpack(self._path(fingerprint).read_bytes())
        except Exception:
            # Whatever is wrong with an entry, running its task again mends it.
            raise KeyError(fingerprint) from None

    def save(self, fingerprint: str, packed: bytes) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with reserve_temporary_path(self._folder) as temporary_path:
            temporary_path.touch(0o600, exist_ok=False)
            temporary_path.write_bytes(packed)
            temporary_path.replace(self._path(fingerprint))

    def clear(self) -> None:
        """Remove this run's results, and no other's."""
        for path in self._used:
            with suppress(OSError):
                path.unlink()

    def _path(self, fingerprint: str) -> Path:
        self._used.add(path := self._folder / f"{fingerprint}.npz")
        return path

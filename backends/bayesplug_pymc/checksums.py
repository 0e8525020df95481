"""Checksums for Numba's cache, which has none. Loading damaged machine code crashes the process or gives wrong draws.

They cover the entry of a whole model, and the entries of single operations that PyTensor keeps in its own directory.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock

_CHECKSUM_SIZE = hashlib.sha256().digest_size


class _ChecksummedCacheFile(caching.IndexDataCacheFile):
    """Appends a SHA-256 to each pickle. Unpickling ignores trailing bytes, so plain Numba can still read the files."""

    def _dump(self, value: Any) -> bytes:
        content = super()._dump(value)
        return content + hashlib.sha256(content).digest()

    def _load_data(self, name: str) -> Any:
        content = Path(self._data_path(name)).read_bytes()
        if hashlib.sha256(content[:-_CHECKSUM_SIZE]).digest() != content[-_CHECKSUM_SIZE:]:
            # Numba treats None as a cache miss, and overwrites the entry after compiling.
            return None
        return super()._load_data(name)

    def _load_index(self) -> dict[Any, str]:
        try:
            return super()._load_index()
        except Exception:  # A damaged pickle can raise any error.
            return {}


@contextmanager
def enable_checksums() -> Iterator[None]:
    """Give checksums to the cache of each function that Numba defines within the block."""
    with global_compiler_lock:
        original_class = caching.IndexDataCacheFile
        caching.IndexDataCacheFile = _ChecksummedCacheFile
        try:
            yield
        finally:
            caching.IndexDataCacheFile = original_class

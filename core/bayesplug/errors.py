"""Every error that bayesplug raises on purpose. Each says where, what was found and what to do."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

type Key = tuple[str | int, ...]
"""A path into a spec, such as ("priors", "ec50") or ("structure", 2)."""


class BayesplugError(Exception):
    """The root class. `key` is the place in the spec at fault, and `place` its file and line, once known."""

    def __init__(self, message: str, key: Key = (), place: str = "") -> None:
        super().__init__(message, key, place)
        self.message, self.key, self.place = message, key, place

    def __str__(self) -> str:
        key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in self.key).lstrip(".")
        where = " ".join(filter(None, [self.place, key]))
        # A name may be as long as the file that it came from.
        return re.sub(r"(\S{500})\S+", r"\1...", f"{where}: {self.message}" if where else self.message)


class _InputError(BayesplugError):
    def _render_traceback_(self) -> list[str]:
        """What a notebook shows. The message names the fault's place, which is not in our stack."""
        return [f"{type(self).__name__}: {self}"]


class SpecError(_InputError):
    """The spec can't be read, or doesn't describe a model."""


class DataError(_InputError):
    """The table can't be read, or doesn't suit the model."""


class PluginError(BayesplugError):
    """A family, model or backend is missing, broken or offered twice."""


class BackendError(BayesplugError):
    """An engine can't be installed, can't express the model, or failed while running."""


class ApproximationError(BayesplugError):
    """An approximate fit failed its diagnostic."""


class StorageError(BayesplugError):
    """A fit can't be saved or opened."""


@contextmanager
def at_key(*key: str | int) -> Iterator[None]:
    """Blame this key for any error from the block that doesn't name one itself."""
    try:
        yield
    except BayesplugError as error:
        error.key = error.key or key
        raise


def reason(error: BaseException) -> str:
    """Any error as text. One that isn't ours is named by its class too."""
    return str(error) if isinstance(error, BayesplugError) else f"{type(error).__name__}: {error}"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them. It starts with a space."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.6):
        return f" Did you mean {by_folded[nearest[0]]}?"
    return f" Choose from: {listing(by_folded.values(), 12)}." if by_folded else ""


def listing(items: Iterable[object], most: int = 5) -> str:
    """'a, b, c and 7 more'."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest

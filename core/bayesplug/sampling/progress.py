"""How a running fit tells of its progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Says nothing. A subclass shows messages and bars."""

    def announce(self, message: str) -> None:
        """A slow step is about to begin, or a run has to be repeated."""

    @contextmanager
    def chains(self, count: int, iterations: int) -> Iterator[Callable[[int, int], None]]:
        """For the length of one run, a function to call with a chain's number and its finished iterations."""
        yield lambda chain, done: None

"""Whether ranks are uniform, by simultaneous bands on their ECDF (Säilynoja, Bürkner and Vehtari, 2022)."""

import numpy as np
from scipy import special

DRAWS = 199
"""The draws that a true value is ranked among, so that ranks run from 0 to 199."""
BINS = 20
SHARES = np.arange(1, BINS + 1) / BINS
"""Where the ECDF is looked at."""


def rank(truth: float, draws: np.ndarray, rng: np.random.Generator) -> int:
    """How many draws lie below the truth. Ties are broken at random."""
    return int((draws < truth).sum() + rng.integers((draws == truth).sum() + 1))


def folded(ranks: np.ndarray) -> np.ndarray:
    """Ranks from the outside inwards. They too are uniform, and show a posterior of the wrong width sooner."""
    return np.minimum(2 * ranks, 2 * (DRAWS - ranks) + 1)


def counts(ranks: np.ndarray) -> np.ndarray:
    """How many ranks lie below each of SHARES."""
    return np.bincount(ranks * BINS // (DRAWS + 1), minlength=BINS).cumsum()


def p_value(ranks: np.ndarray) -> float:
    """The exact probability that the ECDF of uniform ranks is, somewhere, as extreme as this one's is anywhere."""
    tails = _tails(len(ranks))
    least = tails[np.arange(BINS), counts(ranks)].min()
    return max(_chance_of_leaving(tails > least * (1 + 1e-9)), float(least))


def band(size: int, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest count at each of SHARES for which `p_value` is above `level`."""
    tails = _tails(size)
    low, high = level / (2 * BINS), level
    for _ in range(25):
        middle = (low + high) / 2
        low, high = (middle, high) if _chance_of_leaving(tails > middle) <= level else (low, middle)
    inside = tails > low
    return inside.argmax(axis=1), size - inside[:, ::-1].argmax(axis=1)


def _tails(size: int) -> np.ndarray:
    """For each of SHARES and each count, the smaller binomial tail."""
    count, share = np.arange(size + 1), SHARES[:, None]
    return np.minimum(special.bdtr(count, size, share), special.bdtrc(count - 1, size, share))


def _chance_of_leaving(inside: np.ndarray) -> float:
    """Multinomial counts are independent Poisson counts given their total, so each bin is one convolution."""
    size = inside.shape[1] - 1

    def poisson(count: np.ndarray | int, mean: float) -> np.ndarray:
        return np.exp(special.xlogy(count, mean) - mean - special.gammaln(count + 1))

    step, paths = np.trim_zeros(poisson(np.arange(size + 1), size / BINS), "b"), np.ones(1)
    for allowed in inside:
        paths = np.convolve(paths, step)[: size + 1]
        paths *= allowed[: len(paths)]
    return float(np.clip(1 - paths[size:].sum() / poisson(size, size), 0, 1))

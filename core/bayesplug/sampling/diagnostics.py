"""R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).

They equal ArviZ's. They are written here for many quantities at once, since importing ArviZ and looping over
thousands of group effects would take longer than sampling them. Draws have shape (quantities, chains, draws).
"""

import numpy as np
from scipy import special

_AT_ONCE = 64


def r_hat(draws: np.ndarray) -> np.ndarray:
    """The larger of the rank-normalised split R-hats of the draws and of their distances from the median."""
    results = [np.empty(0)]
    for start in range(0, len(draws), _AT_ONCE):
        halves = _split(draws[start : start + _AT_ONCE])
        folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        results.append(np.maximum(_plain_r_hat(_normal_scores(halves)), _plain_r_hat(_normal_scores(folded))))
    return np.concatenate(results)


def ess_bulk(draws: np.ndarray) -> np.ndarray:
    return _ess(_normal_scores(_split(draws)))


def ess_tail(draws: np.ndarray) -> np.ndarray:
    """The smaller of the effective sample sizes of the 5% and 95% quantiles."""
    low, high = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
    return np.minimum(ess_mean(draws <= low), ess_mean(draws <= high))


def ess_mean(draws: np.ndarray) -> np.ndarray:
    return _ess(_split(draws.astype(float)))


def mcse_mean(draws: np.ndarray) -> np.ndarray:
    return draws.std(axis=(1, 2), ddof=1) / np.sqrt(ess_mean(draws))


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(draws).reshape(len(draws), -1)
    count, order = flat.shape[1], np.argsort(flat, axis=1)
    order += count * np.arange(len(flat))[:, None]
    ranked, places = flat.ravel()[order], np.arange(count)
    # Ties, as when a chain stays put, share their mean rank: half the sum of the first and the last.
    rises = np.diff(ranked, axis=1) != 0
    edge = np.ones((len(flat), 1), bool)
    first = np.maximum.accumulate(np.hstack([edge, rises]) * places, axis=1)
    last = np.minimum.accumulate(np.where(np.hstack([rises, edge]), places, count)[:, ::-1], axis=1)[:, ::-1]
    scores = np.empty(flat.size)
    scores[order] = special.ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25))[first + last]
    return scores.reshape(draws.shape)


def _plain_r_hat(draws: np.ndarray) -> np.ndarray:
    length = draws.shape[2]
    with np.errstate(all="ignore"):
        ratio = draws.mean(axis=2).var(axis=1, ddof=1) / draws.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(ratio + (length - 1) / length)


def _ess(draws: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence."""
    quantities, chains, length = draws.shape
    spectrum = np.fft.rfft(draws - draws.mean(axis=2, keepdims=True), 2 * length)
    covariances = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1))[:, :length] / length
    pooled = covariances[:, :1] + draws.mean(axis=2).var(axis=1, ddof=1, keepdims=True)
    with np.errstate(all="ignore"):
        correlations = 1 - (covariances[:, :1] * length / (length - 1) - covariances) / pooled
    correlations[:, 0] = 1
    most = max((length - 3) // 2, 0)
    pairs = correlations[:, 0 : 2 * most + 2 : 2] + correlations[:, 1 : 2 * most + 2 : 2]
    kept = np.minimum(np.logical_and.accumulate(pairs > 0, axis=1).sum(axis=1), most)
    within = np.arange(most + 1) < kept[:, None]
    each = np.arange(quantities)
    next_even = correlations[each, 2 * kept]
    next_even = np.where((next_even > 0) | (pairs[each, kept] >= 0), next_even, 0)
    time = -1 + 2 * (np.minimum.accumulate(pairs, axis=1) * within).sum(axis=1) + next_even
    sizes = chains * length / np.maximum(time, 1 / np.log10(chains * length))
    return np.where(np.ptp(draws, axis=(1, 2)) == 0, chains * length, sizes)

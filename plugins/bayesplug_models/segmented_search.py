"""The knot that minimises the residual sum of squares of y = a + b1 x + b2 max(x - k, 0)."""

import numpy as np


def least_squares_knot(x: np.ndarray, y: np.ndarray) -> float:
    """The exact minimum over k, from the second smallest to the second largest value of x. Beyond those it is flat.

    Between neighbouring values of x the hinge is u - k v, where v marks the rows above and u = x v. With 1 and x
    projected out, it lowers the sum of squares by (uy - k vy)^2 / (uu - 2 k uv + k^2 vv). That has one peak, so the
    best k of each interval is there or at an end.
    """
    centre, scale, n = x.mean(), x.std(), len(x)
    values, index = np.unique(x, return_inverse=True)
    z = (x - centre) / scale
    residual = y - y.mean() - z * (z @ (y - y.mean())) / n
    count, first, second, vy, uy = (
        np.cumsum(np.bincount(index, weights)[::-1])[::-1][2:-1]
        for weights in (np.ones(n), z, z * z, residual, z * residual)
    )
    uu = second - (first**2 + second**2) / n
    uv = first - (first * count + second * first) / n
    vv = count - (count**2 + first**2) / n
    lower, upper = values[1:-2], values[2:-1]
    with np.errstate(all="ignore"):
        peak = centre + scale * (vy * uu - uy * uv) / (vy * uv - uy * vv)
        knots = np.stack([lower, upper, np.clip(peak, lower, upper)])
        k = (knots - centre) / scale
        gain = (uy - k * vy) ** 2 / (uu - 2 * k * uv + k**2 * vv)
    return float(knots.flat[np.where(np.isfinite(gain), gain, -1).argmax()])

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from bayesplug.sampling import diagnostics


def chains(correlation, length, rounded=False, shift=0.0):
    noise = np.random.default_rng(3).standard_normal((5, 4, length))
    draws = signal.lfilter([1], [1, -correlation], noise) + shift * np.arange(4)[:, None]
    return draws.round() if rounded else draws


CASES = [
    chains(0.0, 500),
    chains(0.9, 501),
    chains(-0.6, 200),
    chains(0.5, 300, rounded=True),
    chains(0.3, 40, shift=2),
]


@pytest.mark.parametrize("draws", CASES)
def test_diagnostics_equal_arviz(draws):
    np.testing.assert_allclose(diagnostics.r_hat(draws), array_stats.rhat(draws), rtol=1e-9)
    np.testing.assert_allclose(diagnostics.ess_bulk(draws), array_stats.ess(draws, method="bulk"), rtol=1e-9)
    np.testing.assert_allclose(diagnostics.mcse_mean(draws), array_stats.mcse(draws, method="mean"), rtol=1e-9)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(diagnostics.ess_tail(draws), tail, rtol=1e-9)

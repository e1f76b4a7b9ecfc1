import numpy as np
import pytest
from scipy.signal import lfilter

import twinloop as tl


def test_a_slow_error_under_white_noise_widens_the_standard_error():
    """The variance of a mean is (σ² + s²·(1 + ρ)/(1 − ρ))/n. Neighbours alone suggest a fourteenth of it."""
    count, rho, slow, random = 40_000, 0.98, 0.5, np.random.default_rng(0)
    drift = lfilter([slow * np.sqrt(1 - rho**2)], [1, -rho], random.normal(size=count))
    measured = tl.Experiment(5 + drift + random.normal(size=count), period=1.0)
    fit = tl.fit(lambda time, level: np.full(len(time), level), measured, {"level": (1, 10)}, starts=1)
    expected = np.sqrt((1 + slow**2 * (1 + rho) / (1 - rho)) / count)
    assert fit.standard_errors["level"] == pytest.approx(expected, rel=0.2)

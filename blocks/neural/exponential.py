"""Exponentials as plain arithmetic, so that a loop over units or kernels vectorises where a libm call would not."""

import math

_NEGLIGIBLE = -40.0  # exp(−40) is below the rounding error of 1.


def decay_minus_one(x: float) -> float:
    """exp(x) − 1 for x ≤ 0, to within 1e-15: a series at x/64, doubled six times. NaN stays NaN."""
    z = (_NEGLIGIBLE if x < _NEGLIGIBLE else x) * (1 / 64)
    tail = 1 / 120 + z * (1 / 720 + z * (1 / 5040 + z * (1 / 40320)))
    e = z + z * z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * tail)))
    e = e * (e + 2.0)
    e = e * (e + 2.0)
    e = e * (e + 2.0)
    e = e * (e + 2.0)
    e = e * (e + 2.0)
    return e * (e + 2.0)


def fast_tanh(x: float) -> float:
    """tanh(x), to within 2e-15."""
    e = decay_minus_one(-2.0 * abs(x))
    return math.copysign(e / (e + 2.0), x)

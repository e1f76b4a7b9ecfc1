"""Sine, cosine and arctangent as plain arithmetic, good to 2e-15.

The compiler can run these on several points at once, which it cannot do with calls to the C library.
"""

import math

import numpy as np

_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(8)))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in reversed(range(8)))
_ARCTANGENT = tuple((-1) ** n / (2 * n + 1) for n in reversed(range(20)))
_TAN_EIGHTH = math.tan(math.pi / 8)


def _series(coefficients: tuple[float, ...], x: float) -> float:
    """A polynomial with an even number of coefficients, highest first, as two chains that run side by side."""
    square = x * x
    odd, even = coefficients[0], coefficients[1]
    for n in range(1, len(coefficients) // 2):
        odd = odd * square + coefficients[2 * n]
        even = even * square + coefficients[2 * n + 1]
    return odd * x + even


def cos_sin(angle: float) -> tuple[float, float]:
    half_turns = np.rint(angle * (1 / math.pi))
    half = 0.5 * (angle - half_turns * math.pi)  # Within 45°, where the series are short.
    sign = 1.0 - 4.0 * abs(0.5 * half_turns - np.rint(0.5 * half_turns))
    cosine, sine = _series(_COSINE, half * half), half * _series(_SINE, half * half)
    doubled = 2.0 * sign * sine
    return sign - doubled * sine, doubled * cosine


def angle_of(cosine: float, sine: float) -> float:
    """atan2(sine, cosine)."""
    steep = abs(sine) > abs(cosine)
    short, long = (abs(cosine), abs(sine)) if steep else (abs(sine), abs(cosine))
    wide = short > _TAN_EIGHTH * long
    tangent = (short - long if wide else short) / ((short + long if wide else long) + 1e-300)
    angle = tangent * _series(_ARCTANGENT, tangent * tangent) + (math.pi / 4 if wide else 0.0)
    angle = math.pi / 2 - angle if steep else angle
    return math.copysign(math.pi - angle if cosine < 0 else angle, sine)

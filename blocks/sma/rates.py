"""Thermally activated transition rates, along a line of evenly spaced stresses.

Every rate is a multiple of g(z) = 1/erfcx(z). It is approximated with no table, call or branch, so that it is
smooth and the loops vectorise: within 0.05% above z = −3, and 1% at z = −4.5, where g is 1e-9.
"""

import math

from twinloop.block import smooth
from twinloop.fields import Array

_ROOT_PI = math.sqrt(math.pi)

# Below 0, g is the eighth power of this polynomial, which falls to zero at _CUTOFF.
_CUTOFF = -5.5
_TAIL = (
    0.14018647818140573,
    -0.04164276018376756,
    -0.008773629508824363,
    -0.019078390173420733,
    -0.012743916368992738,
    -0.0034157104441186956,
    -0.00042558693462214345,
    -2.0723992606097334e-05,
)
# Above 0, g = √π·z + (1 + √π·_C·z)/(1 + _Q1·z + _Q2·z²).
_C, _Q1, _Q2 = 0.15512515664768062, 0.9152669779017697, 0.3365971874558169
_P1, _P2, _P3 = _ROOT_PI * (1.0 + _C), _ROOT_PI * _Q1, _ROOT_PI * _Q2


def activation(z: float) -> tuple[float, float]:
    """The numerator and denominator of g(z), apart so that callers need only one division."""
    above = z if z > 0.0 else 0.0
    below = z if z < 0.0 else 0.0
    below = below if below > _CUTOFF else _CUTOFF
    c, square = _TAIL, below * below
    low = (c[0] + c[1] * below) + square * (c[2] + c[3] * below)
    high = (c[4] + c[5] * below) + square * (c[6] + c[7] * below)
    tail = 1.0 + below * (low + square * square * high)
    tail *= tail
    tail *= tail
    return tail * tail * (1.0 + above * (_P1 + above * (_P2 + above * _P3))), 1.0 + above * (_Q1 + above * _Q2)


@smooth
def fill_forming(forming: Array, first: float, step: float, scale: float) -> None:
    """scale·g(z) at z = first, first + step, ...: martensite formed in one step, per unit of austenite."""
    for i in range(len(forming)):
        numerator, denominator = activation(first + step * i)
        forming[i] = scale * numerator / denominator


@smooth
def fill_surviving(surviving: Array, first: float, step: float, scale: float) -> None:
    """1/(1 + scale·g(z)): the share of martensite that survives one implicit step."""
    for i in range(len(surviving)):
        numerator, denominator = activation(first + step * i)
        surviving[i] = denominator / (denominator + scale * numerator)


@smooth
def fill_forming_slopes(slopes: Array, forming: Array, first: float, step: float, scale: float) -> None:
    """d(forming)/dz, from g′ = 2·g·(g/√π − z)."""
    to_g = 1.0 / (scale * _ROOT_PI)
    for i in range(len(slopes)):
        slopes[i] = 2.0 * forming[i] * (forming[i] * to_g - (first + step * i))


@smooth
def fill_surviving_slopes(slopes: Array, surviving: Array, first: float, step: float, scale: float) -> None:
    """−d(ln surviving)/dz."""
    to_g = 1.0 / (scale * _ROOT_PI)
    for i in range(len(slopes)):
        lost = 1.0 - surviving[i]
        slopes[i] = 2.0 * lost * (lost / surviving[i] * to_g - (first + step * i))

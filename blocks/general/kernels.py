"""Small numerical functions that the general blocks share. All stay in bounds when fed NaN."""

import math

import numpy as np

from twinloop.fields import Array
from twinloop.ticks import slack

STEPS_PER_CYCLE = 32
TINY = 1e-300
"""Taken off a guard that must fall at exactly zero."""

# sin(2πr)/r in powers of r², for |r| ≤ 1/4: the Taylor series, economised with Chebyshev polynomials.
_SINE = (
    6.28318530717958,
    -41.34170224039508,
    81.60524927502529,
    -76.70585964739314,
    42.05868830240238,
    -15.094471554054136,
    3.8169967608105932,
    -0.6909330342703184,
)


def sine_of_turns(turns: float) -> float:
    """sin(2π·turns) to a few 1e-16, with no branch and no call, so that it inlines and vectorises."""
    r = turns - np.rint(turns)
    r = math.copysign(min(abs(r), 0.5 - abs(r)), r)
    c, square = _SINE, r * r
    fourth = square * square
    low = (c[1] + c[2] * square) + fourth * (c[3] + c[4] * square)
    high = (c[5] + c[6] * square) + fourth * c[7]
    return r * (c[0] + square * (low + fourth * fourth * high))


def step_for(frequency: float) -> float:
    """The longest step that resolves a smooth cycle of this frequency."""
    return 1.0 / (STEPS_PER_CYCLE * max(abs(frequency), TINY))


def clip(value: float, lower: float, upper: float) -> float:
    """The value, held within the limits. NaN passes through."""
    return upper if value > upper else lower if value < lower else value


def check_limits(lower: float, upper: float) -> None:
    """Refuse limits that cross."""
    if np.any(np.greater(lower, upper)):
        raise ValueError(f"lower is {lower}, which is above upper, {upper}. Swap them.")


def side_holds(margin: float, above: bool) -> float:
    """The guard of a mode that remembers whether `margin` is above zero."""
    return margin - TINY if above else -margin


def later(t: float, when: float) -> float:
    """`when` if it is still to come at `t`, else infinity."""
    return when if when > t + slack(t) else math.inf


def cycles(t: float, begin: float, length: float) -> float:
    """How many whole cycles of this length have passed since `begin`, forgiving rounding."""
    return float(np.floor((t + slack(t) - begin) / length))


def locate(grid: Array, x: float) -> int:
    """The last index whose grid value is at most x, or 0. Takes constant time on an even grid."""
    low, high = 0, len(grid) - 1
    if not x >= grid[0]:
        return low
    if x >= grid[high]:
        return high
    guess = min(int((x - grid[0]) / (grid[high] - grid[0]) * high + 1e-6), high - 1)
    if grid[guess] <= x < grid[guess + 1]:
        return guess
    while high - low > 1:
        middle = (low + high) // 2
        if grid[middle] <= x:
            low = middle
        else:
            high = middle
    return low

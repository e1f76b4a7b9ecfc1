"""One implicit Euler step of every cell, and how the mean fractions that it gives depend on the driving stresses.

Arrays with a first axis of 2 hold the plus variant and then the minus one.
"""

from twinloop.block import smooth
from twinloop.fields import Array

_FLOOR = 1e-30
"""Keeps decaying fractions clear of denormal numbers, which are slow."""


@smooth
def step_cells(
    after: Array, before: Array, forming: Array, surviving: Array, weights: Array, stride: int
) -> tuple[float, float]:
    """Solve x±′ = surviving±·(x± + forming±·x_A′) in each cell, and return the means of x₊′ and x₋′."""
    rows, columns = weights.shape
    mean_plus = mean_minus = 0.0
    for r in range(rows):
        keep_plus, keep_minus = surviving[0, stride * r :], surviving[1, stride * (rows - 1 - r) :]
        for i in range(columns):
            plus, minus = keep_plus[i] * before[0, r, i] + _FLOOR, keep_minus[i] * before[1, r, i] + _FLOOR
            to_plus, to_minus = keep_plus[i] * forming[0, i], keep_minus[i] * forming[1, i]
            austenite = (1.0 - plus - minus) / (1.0 + to_plus + to_minus)
            plus += to_plus * austenite
            minus += to_minus * austenite
            after[0, r, i], after[1, r, i] = plus, minus
            mean_plus += weights[r, i] * plus
            mean_minus += weights[r, i] * minus
    return mean_plus, mean_minus


@smooth
def sensitivities(
    after: Array,
    forming: Array,
    surviving: Array,
    forming_slopes: Array,
    surviving_slopes: Array,
    weights: Array,
    stride: int,
) -> tuple[float, float, float, float]:
    """What a unit rise in the z of its forming rate wins for each variant, from austenite and from the other variant.

    In order: plus from austenite, minus from austenite, plus from minus, minus from plus.
    """
    rows, columns = weights.shape
    plus_gain = minus_gain = plus_swap = minus_swap = 0.0
    for r in range(rows):
        up, down = stride * r, stride * (rows - 1 - r)
        keep_plus, keep_minus = surviving[0, up:], surviving[1, down:]
        hold_plus, hold_minus = surviving_slopes[0, up:], surviving_slopes[1, down:]
        for i in range(columns):
            plus, minus = after[0, r, i], after[1, r, i]
            austenite = 1.0 - plus - minus
            to_plus, to_minus = keep_plus[i] * forming[0, i], keep_minus[i] * forming[1, i]
            share = weights[r, i] / (1.0 + to_plus + to_minus)
            more_plus = share * (keep_plus[i] * forming_slopes[0, i] * austenite + hold_plus[i] * plus)
            more_minus = share * (keep_minus[i] * forming_slopes[1, i] * austenite + hold_minus[i] * minus)
            plus_gain += more_plus
            minus_gain += more_minus
            plus_swap += more_plus * to_minus
            minus_swap += more_minus * to_plus
    return plus_gain, minus_gain, plus_swap, minus_swap

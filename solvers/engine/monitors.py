"""A monitor holds one signal's samples over a stretch of time: at five even nodes, and at a test off that grid."""

import math
from collections.abc import Sequence

import numpy as np

from twinloop.fields import Array

NODES = 5
# A monitor is a row: a signal's value at each node and at the test, and then these.
TEST, WORD, LOWEST, HIGHEST, NOISE, STRIKES, ELEMENTS, MONITOR_COLUMNS = range(NODES, NODES + 8)

TEST_AT = (3 - math.sqrt(5)) / 8
"""In the first quarter, where interpolation is worst, and at the share of it that is furthest from any fraction."""
_, _W1, _W2, _W3, _W4 = (
    math.prod((4 * TEST_AT - other) / (node - other) for other in range(NODES) if other != node)
    for node in range(NODES)
)


def monitors_of(fields: Sequence[Sequence[int]]) -> Array:
    """New monitors for the words of some fields. The first of each field says how many ELEMENTS it has."""
    monitors = np.zeros((sum(map(len, fields)), MONITOR_COLUMNS))
    monitors[:, WORD] = [word for words in fields for word in words]
    monitors[:, ELEMENTS] = [len(words) * (word == words[0]) for words in fields for word in words]
    monitors[:, LOWEST], monitors[:, HIGHEST] = math.inf, -math.inf
    return monitors


def misfit(row: Array) -> float:
    """How far the value at the test is from the quartic through the nodes."""
    base = row[0]
    fitted = _W1 * (row[1] - base) + _W2 * (row[2] - base) + _W3 * (row[3] - base) + _W4 * (row[4] - base)
    return float(abs(row[TEST] - base - fitted))


def extent(row: Array) -> tuple[float, float]:
    """The lowest and highest value at the nodes."""
    return min(row[0], row[1], row[2], row[3], row[4]), max(row[0], row[1], row[2], row[3], row[4])


def bend(row: Array) -> float:
    """The largest second difference over the stretch, from those at the inner nodes."""
    first, second, third = row[0] - 2 * row[1] + row[2], row[1] - 2 * row[2] + row[3], row[2] - 2 * row[3] + row[4]
    return float(max(abs(2 * first - second), abs(second), abs(2 * third - second)))


def may_dip(row: Array) -> bool:
    """Whether a margin that has one sign at all nodes bends enough towards zero to reach it between them."""
    sign = 1.0 if row[0] + row[2] + row[4] >= 0.0 else -1.0
    first, second, third = row[0] - 2 * row[1] + row[2], row[1] - 2 * row[2] + row[3], row[2] - 2 * row[3] + row[4]
    towards = max(sign * (2 * first - second), sign * second, sign * (2 * third - second))
    lowest, highest = extent(row)
    return bool(min(abs(lowest), abs(highest)) < towards + abs(first - 2 * second + third))


def quartic(row: Array) -> tuple[float, float, float, float]:
    """The coefficients of s to s⁴ in the quartic through the nodes, where s counts nodes from the first."""
    a, b, c, d = row[1] - row[0], row[2] - row[1], row[3] - row[2], row[4] - row[3]
    second, third, fourth = b - a, c - 2 * b + a, d - 3 * c + 3 * b - a
    c1, c2 = a - second / 2 + third * (1 / 3) - fourth / 4, (second - third) / 2 + fourth * (11 / 24)
    return c1, c2, third * (1 / 6) - fourth / 4, fourth * (1 / 24)


def root_near(row: Array, share: float) -> float:
    """A share of the stretch at which the quartic through a margin's nodes is zero, by Halley's method."""
    (c1, c2, c3, c4), s = quartic(row), 4 * share
    for _ in range(3):
        value = row[0] + s * (c1 + s * (c2 + s * (c3 + s * c4)))
        slope = c1 + s * (2 * c2 + s * (3 * c3 + s * 4 * c4))
        s -= value * slope / (slope * slope - value * (c2 + s * (3 * c3 + s * 6 * c4)))
    return s / 4


def nearest_to_zero(row: Array) -> float:
    """The share of the stretch at which the quartic through a margin's nodes dips closest to zero, or −1."""
    sign, (c1, c2, c3, c4) = 1.0 if row[0] + row[2] + row[4] >= 0.0 else -1.0, quartic(row)
    c1, c2, c3, c4 = sign * c1, sign * c2, sign * c3, sign * c4
    best, least = -1.0, math.inf
    for eighth in range(8):
        low, high = eighth / 2, (eighth + 1) / 2
        falls = c1 + low * (2 * c2 + low * (3 * c3 + low * 4 * c4)) < 0.0
        if falls and c1 + high * (2 * c2 + high * (3 * c3 + high * 4 * c4)) >= 0.0:
            for _ in range(24):
                s = (low + high) / 2
                low, high = (s, high) if c1 + s * (2 * c2 + s * (3 * c3 + s * 4 * c4)) < 0.0 else (low, s)
            value = low * (c1 + low * (c2 + low * (c3 + low * c4)))
            if value < least:
                best, least = low / 4, value
    return best

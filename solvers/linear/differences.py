"""Jacobians by differences, for functions of unknown scale that may have corners."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinloop.fields import Array

_FIRST_STEP, _SHRINK = 1e-3, 7.0
_AGREEMENT = 1e-7
_ROUNDING = 8 * np.finfo(float).eps


class Jacobian(NamedTuple):
    """Slopes by result and argument. At a corner or jump the slope is the mean of the two sides."""

    slopes: Array
    corners: NDArray[np.bool_]


def differentiate(function: Callable[[Array], Array], point: Array, varied: NDArray[np.bool_]) -> Jacobian:
    """The Jacobian at a point, with zeros for the arguments that are not `varied`."""
    centre = function(point)
    jacobian = Jacobian(np.zeros((len(centre), len(point))), np.zeros((len(centre), len(point)), bool))
    with np.errstate(all="ignore"):
        for index in np.flatnonzero(varied).tolist():
            jacobian.slopes[:, index], jacobian.corners[:, index] = _column(function, point, centre, index)
    return jacobian


def _column(function: Callable[[Array], Array], point: Array, centre: Array, index: int) -> Jacobian:
    """Shrink the step until two in turn agree. Each result keeps the longest step that does, which rounds least."""

    def one_sided(step: float) -> Array:
        moved = point.copy()
        moved[index] += step
        change = function(moved) - centre
        slope: Array = np.where(abs(change) <= _ROUNDING * abs(centre), 0.0, change) / (moved[index] - point[index])
        return slope

    step = _FIRST_STEP * max(abs(point[index]), 1.0)
    shortest = max(1e-9 * abs(point[index]), 1e-12)
    sides = np.array([one_sided(step), one_sided(-step)])
    largest = np.nan_to_num(abs(sides)).max(0)
    best, least = np.zeros(len(centre)), np.full(len(centre), np.inf)
    done = np.zeros(len(centre), bool)
    while not done.all() and step > shortest:
        step /= _SHRINK
        earlier, sides = sides, np.array([one_sided(step), one_sided(-step)])
        coarse, fine = earlier.mean(0), sides.mean(0)
        error, gap = abs(fine - coarse), abs(sides[0] - sides[1])
        smooth = (gap <= 0.5 * abs(earlier[0] - earlier[1])) | (gap <= 1e-4 * abs(fine))
        # A change lost in rounding also gives two zeros, so they count only if nothing was seen before but a far edge.
        better = ~done & smooth & (error < least) & ((fine != 0) | (coarse == 0))
        best[better], least[better] = (fine + (fine - coarse) / (_SHRINK**2 - 1))[better], error[better]
        done |= better & (error <= _AGREEMENT * abs(fine))
    if done.all():
        return Jacobian(best, ~done)
    steady = (abs(sides - earlier) <= 0.01 * abs(sides).max(0)).all(0)
    jumps = (abs(sides) * step > 1e-9 * (abs(centre) + 1e-3)) & (abs(sides) > 0.9 * _SHRINK * abs(earlier))
    corners = ~done & ((steady & (gap > 0.02 * abs(sides).max(0))) | jumps.any(0) | ~np.isfinite(fine))
    best[~done & (abs(best) < 1e-6 * largest) & (abs(sides) < 0.5 * abs(earlier)).all(0)] = 0.0
    best[corners] = np.where(steady, fine, 0.0)[corners]
    return Jacobian(best, corners)

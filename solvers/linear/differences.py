"""Jacobians by differences, for functions of unknown scale that may have corners."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinloop.fields import Array

# Steps form a ladder. Level 0 is a thousandth of the argument or of 1, and each level below is shorter by a
# factor that is not whole, lest rounding errors agree.
_FIRST_STEP, _SHRINK = 1e-3, math.e**2
_LONGEST_STEP, _SHORTEST_STEP, _SHORTEST_SHARE = 1e13, 1e-30, 1e-9
_FAR = -7
"""A level at which a result moves even if the argument is of 1e15."""
_WIDEST_STAIR = 0.4
"""Finer stairs than this are taken for rounding, as of an argument that is added to 1e15."""
_AGREEMENT, _ROUGH_AGREEMENT = 1e-7, 1e-4
_ROUNDING = 8 * np.finfo(float).eps


class Jacobian(NamedTuple):
    """Slopes by result and argument. At a corner the slope is the mean of the two sides, and at a jump 0."""

    matrix: Array
    corners: NDArray[np.bool_]


class _Plateau(NamedTuple):
    """A slope that stays the same from the level above to this one."""

    level: int
    slope: float
    error: float
    is_corner: bool


def differentiate(function: Callable[[Array], Array], point: Array, varied: NDArray[np.bool_]) -> Jacobian:
    """The Jacobian at a point, with zeros for the arguments that are not `varied`."""
    centre = function(point)
    jacobian = Jacobian(np.zeros((len(centre), len(point))), np.zeros((len(centre), len(point)), bool))
    with np.errstate(all="ignore"):
        for index in np.flatnonzero(varied).tolist():
            jacobian.matrix[:, index], jacobian.corners[:, index] = _Ladder(function, point, centre, index).column()
    return jacobian


class _Ladder:
    """The differences along one argument. Long steps round least, so a slope stands unless short ones refute it."""

    def __init__(self, function: Callable[[Array], Array], point: Array, centre: Array, index: int) -> None:
        self._function, self._point, self._centre, self._index = function, point, centre, index
        size = abs(point[index]) if math.isfinite(point[index]) else 0.0
        self._first = _FIRST_STEP * max(size, 1.0)
        self._top = min(self._level_of(_LONGEST_STEP), _FAR)
        self._near = min(self._level_of(_WIDEST_STAIR), 0)
        self._bottom = self._level_of(_SHORTEST_SHARE * size)
        self._rounding = _ROUNDING * abs(centre)
        self._known: dict[int, Array] = {}

    def column(self) -> Jacobian:
        """Results that are straight lines, as most are, need no search."""
        slopes, corners = self._sides(0).mean(0), np.zeros(len(self._centre), bool)
        plain = self._rounding <= _AGREEMENT * abs(slopes) * self._step(0)
        plain &= (abs(self._sides(1) - slopes) <= 1e-2 * _AGREEMENT * abs(slopes)).all(0)
        plain &= (abs(self._sides(self._bottom) - slopes) <= _ROUGH_AGREEMENT * abs(slopes)).all(0)
        plain &= (abs(self._sides(self._near) - slopes) <= _AGREEMENT * abs(slopes)).all(0)
        if (still := ~(self._sides(0).any(0) | self._sides(self._bottom).any(0))).any():
            plain |= still & ~self._sides(_FAR).any(0)
        for row in np.flatnonzero(~plain).tolist():
            slopes[row], corners[row] = self._slope(row)
        return Jacobian(slopes, corners)

    def _slope(self, row: int) -> tuple[float, bool]:
        found = self._plateau(row, 0, self._bottom)
        wide = self._plateau(row, self._top, 2) if self._may_be_rounded(row, found) else None
        if wide and (wide.slope or wide.is_corner):
            found = wide
        while found and (level := self._finer_detail(row, found)) is not None:
            found = self._plateau(row, level, self._bottom)
        if found:
            return found.slope, found.is_corner
        # Slopes that only fade are those of a power at zero. Any other result jumps.
        last, before = (abs(self._sides(self._bottom - k)[:, row]).max() for k in (0, 1))
        return 0.0, not last < 0.5 * before

    def _may_be_rounded(self, row: int, found: _Plateau | None) -> bool:
        """Whether rounding may have hidden some of the slope, in the result or in terms that cancel within it."""
        near, far = self._sides(self._near)[:, row], self._sides(_FAR)[:, row]
        size = abs(far).max()
        if not size > 0 or (found and found.is_corner):
            return False
        if found and found.error < _AGREEMENT * abs(found.slope):
            # A term that is lost entirely leaves a straight line, and comes back in full.
            if found.error > 1e-11 * abs(found.slope) or abs(near - found.slope).min() <= abs(near - far).max():
                return False
        elif self._rounding[row] > _AGREEMENT * size * self._step(0):
            return True
        return bool(abs(np.append(near, far) - far.mean()).max() <= 0.35 * size)

    def _plateau(self, row: int, start: int, stop: int) -> _Plateau | None:
        """The first level at which two slopes in turn agree, or come closest before rounding parts them."""
        best = None
        for level in range(start + 1, min(stop, self._bottom) + 1):
            earlier, sides = self._sides(level - 1)[:, row].tolist(), self._sides(level)[:, row].tolist()
            fine, rounding = sum(sides) / 2, self._rounding[row] / self._step(level)
            change, gap, size = fine - sum(earlier) / 2, abs(sides[0] - sides[1]), max(map(abs, sides))
            if not math.isfinite(change) or (any(earlier) and not any(sides)):
                continue
            if best and (abs(change) >= best.error or not size):
                break
            if gap <= 0.5 * abs(earlier[0] - earlier[1]) or gap <= _ROUGH_AGREEMENT * abs(fine):
                slope = fine + change / (_SHRINK**2 - 1) if abs(fine) > rounding else 0.0
                plateau = _Plateau(level, slope, max(abs(change), rounding), False)
                if abs(change) <= _AGREEMENT * abs(fine) + rounding:
                    return plateau
                best = plateau if abs(change) <= 10 * _ROUGH_AGREEMENT * abs(fine) else None
            elif gap > 0.02 * size and all(abs(a - b) <= 1e-3 * size for a, b in zip(sides, earlier, strict=True)):
                return _Plateau(level, fine, 0.0, True)
        return best

    def _finer_detail(self, row: int, found: _Plateau) -> int | None:
        """The level beneath which the function truly bends away from a plateau, if it does."""
        upper = self._sides(found.level)[:, row] if found.is_corner else np.full(2, found.slope)
        size, rounding = abs(upper).max(), self._rounding[row]
        deep = min(self._level_of(10 * rounding / _ROUGH_AGREEMENT / size), self._bottom) if size else self._bottom
        if deep <= found.level:
            return None
        gaps = abs(self._sides(deep)[:, row] - upper)
        side = int(np.argmax(gaps))
        allowed = (100 if found.is_corner else 1) * _ROUGH_AGREEMENT * size + 10 * found.error
        if not gaps[side] > allowed or (not size and gaps[side] <= abs(self._sides(deep - 1)[side, row]) / 2):
            return None
        slope, gap, level = upper[side], min(gaps[side], size or math.inf), found.level
        while level + 1 < deep and abs(self._sides(level + 1)[side, row] - slope) <= 0.02 * gap:
            level += 1
        # Just above a true bend the slope is near the plateau's, or ripples about it. Rounding makes flat stairs.
        for step in (1 - 2 * side) * self._step(level) * np.array([1.0, 1.4, 1.9]):
            (near, at_near), (far, at_far) = self._moved(step), self._moved(step * (1 + 1e-4))
            local = (at_far[row] - at_near[row]) / (far - near)
            ripples = gaps[side] < size and abs(local - self._sides(deep)[side, row]) > 0.1 * gap
            if abs(local - slope) <= (1.05 if ripples else 0.3) * gap:
                return level + 1
        return None

    def _sides(self, level: int) -> Array:
        """The slopes forwards and backwards, by side and result."""
        if level not in self._known:
            moves = [self._moved(sign * self._step(level)) for sign in (1, -1)]
            self._known[level] = np.array([np.where(abs(by) <= self._rounding, 0.0, by / step) for step, by in moves])
        return self._known[level]

    def _moved(self, step: float) -> tuple[float, Array]:
        """The step as rounded, and the change in the results."""
        moved = self._point.copy()
        moved[self._index] += step
        return moved[self._index] - self._point[self._index], self._function(moved) - self._centre

    def _step(self, level: int) -> float:
        return float(self._first / _SHRINK**level)

    def _level_of(self, step: float) -> int:
        """The last level whose step is at least this long."""
        return math.floor(math.log(self._first / min(max(step, _SHORTEST_STEP), 1e300), _SHRINK))

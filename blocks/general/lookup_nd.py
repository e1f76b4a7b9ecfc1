"""A look-up table of any dimension, as a tensor product of B-splines."""

import math
from typing import Any

import numpy as np

from twinloop.block import Block
from twinloop.blocks.general.maths import numbered
from twinloop.blocks.general.tables import check_grid
from twinloop.blocks.kernels.scalars import clip, locate
from twinloop.fields import Array, Field, Input, Inputs, Option, Output, Table, Workspace

MAX_DIMENSIONS = 10
# The columns of `axes`: where an axis's knots begin, its points, its splines' degree, and its stride among the values.
_FIRST, _COUNT, _DEGREE, _STRIDE = range(4)


def _grids(block: "LookupND") -> list[Array]:
    shape = np.shape(block.values)
    try:
        if any(hasattr(each, "units") for each in block.points):  # NumPy would drop them.
            raise TypeError
        grids = [np.array(each, float) for each in block.points]
    except (TypeError, ValueError):
        raise ValueError("points must hold a list of plain numbers for each axis. Give input_unit apart.") from None
    if len(grids) != len(shape) or not 1 <= len(shape) <= MAX_DIMENSIONS:
        raise ValueError(
            f"points has {len(grids)} lists, and values {len(shape)} axes. Give one list for each, "
            f"of 1 to {MAX_DIMENSIONS} axes."
        )
    for axis, grid in enumerate(grids):
        check_grid(f"points[{axis}]", grid, shape[axis : axis + 1], fewest=2)
        if not np.isfinite(grid).all():
            raise ValueError(f"points[{axis}] holds NaN or infinity. Give finite numbers.")
    return grids


def _degree(block: "LookupND", grid: Array) -> int:
    return min(1 if block.interpolation == "linear" else 3, len(grid) - 1)


def _knots(block: "LookupND", grid: Array) -> Array:
    """Each end repeats. Cubics leave out the second and the last but one point, so that they need no end slopes."""
    degree = _degree(block, grid)
    inner = grid[1:-1] if degree == 1 else grid[2:-2]
    return np.concatenate([np.repeat(grid[0], degree + 1), inner, np.repeat(grid[-1], degree + 1)])


def _axes(block: "LookupND") -> Any:
    rows, first = [], 0
    for axis, grid in enumerate(_grids(block)):
        rows.append((first, len(grid), _degree(block, grid), math.prod(block.values.shape[axis + 1 :])))
        first += len(_knots(block, grid))
    return rows


def _coefficients(block: "LookupND") -> Array:
    found = block.values
    for axis, grid in enumerate(_grids(block)):
        if (degree := _degree(block, grid)) > 1:
            from scipy.interpolate import make_interp_spline

            found = np.moveaxis(make_interp_spline(grid, found, degree, _knots(block, grid), axis=axis).c, 0, axis)
    return found.ravel()


def _inputs(block: "LookupND") -> dict[str, Field]:
    count, given = np.ndim(block.values), block.input_unit
    units = given if isinstance(given, tuple) else (given or "",) * count
    if len(units) != count:
        raise ValueError(f"input_unit has {len(units)} entries for {count} axes. Give one, or one for each.")
    return numbered(count, lambda k: Input(units[k]))


class LookupND(Block):
    """y = values at u1, u2, … among the points, by straight lines, or by cubic splines with no kink in two derivatives.

    Splines may overshoot a table that bends sharply. Along an axis of three points they are parabolas.
    """

    elementwise = True
    points: Option[tuple[Any, ...]] = Option(doc="a rising list for each axis")
    values: Table[Array] = Table(unit="{unit}", doc="values[i, j, …] is at points[0][i], points[1][j], …")
    interpolation: Option[str] = Option("linear", choices=("linear", "cubic"))
    extrapolate: Option[bool] = Option(False, doc="continue the end slopes, in place of holding the end values")
    input_unit: Option[str | tuple[str, ...]] = Option(None, doc="unit of the points, or one for each axis")
    unit: Option[str] = Option("", doc="unit of the values; left out, that of a quantity or of the port it feeds")
    axes: Table[Any] = Table(None, dtype=np.int64, derive=_axes)
    knots: Table[Array] = Table(None, derive=lambda block: np.concatenate([_knots(block, x) for x in _grids(block)]))
    coefficients: Table[Array] = Table(None, derive=_coefficients)
    u: tuple[float, ...] = Inputs(_inputs)
    y: float = Output("{unit}")
    weights: Array = Workspace(shape=lambda block: (len(block.axes), 4))

    def _store(self, name: str, value: Any, where: str, assumed: str = "") -> None:
        """Points are kept as tuples, which can be compared and saved."""
        if name == "points" and isinstance(value, list | tuple | np.ndarray):
            value = [tuple(np.ravel(x).tolist()) if isinstance(x, list | range | np.ndarray) else x for x in value]
        super()._store(name, value, where, assumed)

    def weigh(self, axis: int, u: float) -> int:
        """Fill one row of `weights` by de Boor's recurrence. Returns the first coefficient that they weigh."""
        first, count, degree = self.axes[axis, _FIRST], self.axes[axis, _COUNT], self.axes[axis, _DEGREE]
        x = clip(u, self.knots[first], self.knots[first + count])
        beyond = u - x if self.extrapolate else 0.0
        piece = min(locate(self.knots[first + degree : first + count + 1], x), count - degree - 1)
        k = first + degree + piece
        self.weights[axis, 0] = 1.0
        for order in range(1, degree + 1):
            # In the last round, moving x on by `degree` times as far adds each spline's slope.
            at, carried = x + degree * beyond if order == degree else x, 0.0
            for j in range(order):
                low, high = self.knots[k + j + 1 - order], self.knots[k + j + 1]
                share = self.weights[axis, j] / (high - low)
                self.weights[axis, j], carried = carried + (high - at) * share, (at - low) * share
            self.weights[axis, order] = carried
        return piece

    def output(self, t: float) -> None:
        inputs, corner, terms = self.u, 0, 1
        for axis in range(len(inputs)):
            corner += self.weigh(axis, inputs[axis]) * self.axes[axis, _STRIDE]
            terms *= self.axes[axis, _DEGREE] + 1
        total = 0.0
        for term in range(terms):
            weight, place, rest = 1.0, corner, term
            for axis in range(len(inputs)):
                j = rest % (self.axes[axis, _DEGREE] + 1)
                rest //= self.axes[axis, _DEGREE] + 1
                weight *= self.weights[axis, j]
                place += j * self.axes[axis, _STRIDE]
            total += weight * self.coefficients[place]
        self.y = total

"""NumPy's functions that are written in Python, and compiled with the method that calls them."""

import math
from typing import Any

import numpy as np

from twinloop.solvers.frontend.rules import EMPTY

_MOST_SORTED = 32


def outweighs(a: float, b: float) -> bool:
    """Compiled, it compares bits. A change of pivot is then not taken for a branch of the model."""
    return abs(a) > abs(b)


def decline(reason: str) -> None:
    """Compiled, it leaves the method to numba."""
    raise NotImplementedError(reason)


def _square(a: Any) -> Any:
    a = np.asarray(a, float)
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        decline("linear algebra on anything but one square matrix")
    return a


def _eliminate(rows: Any) -> Any:
    """Make the first columns upper triangular, and return the determinant's sign. Rows swap without branches."""
    sign = 1.0
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            swap = outweighs(rows[i, k], rows[k, k])
            sign = np.where(swap, -sign, sign)  # type: ignore[assignment]
            for j in range(k, rows.shape[1]):
                upper, lower = rows[k, j], rows[i, j]
                rows[k, j], rows[i, j] = np.where(swap, lower, upper), np.where(swap, upper, lower)
        inverse = np.where(rows[k, k] == 0.0, 0.0, 1.0 / rows[k, k])
        for i in range(k + 1, len(rows)):
            factor = rows[i, k] * inverse
            for j in range(k + 1, rows.shape[1]):
                rows[i, j] -= factor * rows[k, j]
    return sign


def solve(a: Any, b: Any) -> Any:
    a, b = _square(a), np.asarray(b, float)
    n = len(a)
    if b.ndim > 2 or len(b) != n:
        decline("a right-hand side of another shape")
    rows = np.empty((n, n + b.size // n))
    rows[:, :n], rows[:, n:] = a, b if b.ndim == 2 else b[:, None]
    _eliminate(rows)
    if np.any(np.diagonal(rows) == 0.0):
        raise np.linalg.LinAlgError("Singular matrix")
    for k in range(n - 1, -1, -1):
        inverse = 1.0 / rows[k, k]
        for j in range(n, rows.shape[1]):
            rows[k, j] *= inverse
            for i in range(k):
                rows[i, j] -= rows[i, k] * rows[k, j]
    return rows[:, n:].copy() if b.ndim == 2 else rows[:, n].copy()


def inv(a: Any) -> Any:
    return solve(a, np.eye(len(a)))


def det(a: Any) -> Any:
    rows = _square(a).copy()
    return _eliminate(rows) * np.prod(np.diagonal(rows))


def cholesky(a: Any) -> Any:
    a = _square(a)
    lower = np.zeros(a.shape)
    for j in range(len(a)):
        for i in range(j, len(a)):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = rest
        if lower[j, j] <= 0.0:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        root = math.sqrt(lower[j, j])
        for i in range(j, len(a)):
            lower[i, j] /= root
    return lower


def matrix_power(a: Any, n: int) -> Any:
    base = inv(a) if n < 0 else np.asarray(a)
    result = np.eye(len(base)).astype(base.dtype)
    for _ in range(abs(n)):
        result = result @ base
    return result


def _position(a: Any, v: float, right: bool) -> int:
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        before = a[middle] <= v if right else a[middle] < v
        if before | ((v != v) & (right | (a[middle] == a[middle]))):  # NaN sorts last.
            low = middle + 1
        else:
            high = middle
    return low


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if np.ndim(a) != 1 or np.ndim(v) > 1 or side not in ("left", "right"):
        decline("searchsorted with these arguments")
    if np.ndim(v):
        return np.array([_position(np.asarray(a), each, side == "right") for each in v])
    return _position(np.asarray(a), v, side == "right")


def _interpolated(x: float, xp: Any, fp: Any, left: Any, right: Any) -> Any:
    k = _position(xp, x, True) - 1
    if x != x:
        return x
    if k < 0:
        return fp[0] if left is None else left
    if xp[k] == x:
        return fp[k]
    if k == len(xp) - 1:
        return fp[k] if right is None else right
    return (fp[k + 1] - fp[k]) / (xp[k + 1] - xp[k]) * (x - xp[k]) + fp[k]


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    if np.ndim(x) > 1 or xp.ndim != 1 or fp.ndim != 1:
        decline("interp of more than one dimension")
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("the points and the values of np.interp must be equally many, and at least one")
    if not np.ndim(x):
        return _interpolated(float(x), xp, fp, left, right)
    values = np.array(x, float)
    for k in range(len(values)):
        values[k] = _interpolated(values[k], xp, fp, left, right)
    return values


def _place_of_extreme(a: Any, sign: int) -> Any:
    flat = np.ravel(a)
    if len(flat) == 0:
        raise ValueError(EMPTY)
    place, best = 0, flat[0]
    for k in range(1, len(flat)):
        beats = ((flat[k] > best if sign > 0 else flat[k] < best) | (flat[k] != flat[k])) & (best == best)
        place, best = np.where(beats, k, place), np.where(beats, flat[k], best)  # type: ignore[assignment]
    return place


def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2 or np.shape(val) not in ((), (min(a.shape),)):
        decline("fill_diagonal with these arguments")
    for k in range(min(a.shape)):
        a[k, k] = val[k] if np.ndim(val) else val


def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    if axis is not None and axis != 0:
        decline("np.take along a later axis")
    picked = np.asarray(indices) * 1  # Bools are no mask here.
    return np.ravel(a)[picked] if axis is None else np.asarray(a)[picked].copy() if np.ndim(a) > 1 else a[picked]


def _put(a: Any, ind: Any, v: Any) -> None:
    places, values = np.ravel(ind).copy(), np.ravel(v).copy()
    for k in range(len(places)):
        a.flat[places[k]] = values[k % len(values)]


def _sort(a: Any) -> Any:
    """A network of comparisons, with NaN last."""
    line = np.array(a)
    if line.ndim != 1 or len(line) > _MOST_SORTED:
        decline("sorting more than one short line")
    for end in range(1, len(line)):
        for k in range(end, 0, -1):
            line[k - 1], line[k] = np.fmin(line[k - 1], line[k]), np.maximum(line[k - 1], line[k])
    return line


def _median(a: Any) -> Any:
    line = _sort(np.array(a).ravel())
    middle = np.mean(line[(len(line) - 1) // 2 : len(line) // 2 + 1])
    return np.where(np.isnan(line[-1]), line[-1], middle)


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    if np.ndim(start) or np.ndim(stop):
        decline("linspace between arrays")
    points = start + np.arange(num) * ((stop - start) / max(num - endpoint, 1))
    if endpoint and num > 1:
        points[-1] = stop
    return points


def _round(a: Any, decimals: int = 0) -> Any:
    if np.asarray([a]).dtype.kind != "f":
        if decimals < 0:
            decline("rounding integers")
        return np.positive(a)
    scale = 10.0 ** abs(decimals)
    return np.rint(np.multiply(a, scale)) / scale if decimals >= 0 else np.rint(np.divide(a, scale)) * scale


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = np.where(condition, choice, default)
    return default


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(np.where(np.equal(a, b), 0.0, -np.abs(np.subtract(a, b)))))


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return (np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)) & np.isfinite(b) | np.equal(a, b)


FORMS: dict[Any, Any] = {
    np.linalg.solve: solve,
    np.linalg.inv: inv,
    np.linalg.det: det,
    np.linalg.cholesky: cholesky,
    np.linalg.matrix_power: matrix_power,
    np.searchsorted: searchsorted,
    np.interp: interp,
    np.argmax: lambda a: _place_of_extreme(a, 1),
    np.argmin: lambda a: _place_of_extreme(a, -1),
    np.fill_diagonal: _fill_diagonal,
    np.take: _take,
    np.put: _put,
    np.sort: _sort,
    np.median: _median,
    np.linspace: _linspace,
    np.round: _round,
    np.around: _round,
    np.select: _select,
    np.logaddexp: _logaddexp,
    np.isclose: _isclose,
    np.allclose: lambda a, b, rtol=1e-5, atol=1e-8: np.all(_isclose(a, b, rtol, atol)),
    np.sinc: lambda x: np.where(np.equal(x, 0), 1.0, np.sin(np.multiply(np.pi, x)) / np.multiply(np.pi, x)),
    math.dist: lambda p, q: float(np.linalg.norm(np.subtract(p, q))),
}
TAKE_INDICES = (_take, _put)
"""Only these check theirs."""

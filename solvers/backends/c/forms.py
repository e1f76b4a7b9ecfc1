"""Python's and NumPy's operations that C lacks, as plain loops. They are translated like any block's code."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_LARGEST = 2**63 - 1


def fail() -> None:
    """Give the step the status BLOCK_ERROR, and carry on."""


def require(condition: bool, reason: str) -> None:
    """Refuse the export if a condition is known to be false, and else fail the step when it is."""


def moved(function: Any, a: Any, *arguments: Any) -> Any:
    """A function that only moves an array's elements. The translator works out a table of where each comes from."""
    return function(a, *arguments)


def checked_index(index: int, size: int) -> int:
    """An index as Python reads it. One that is out of bounds fails the step."""
    if index < -size or index >= size:
        fail()
        return 0
    return index + size if index < 0 else index


def slice_end(index: int, size: int) -> int:
    """One end of a slice, as Python reads it."""
    return max(index + size, 0) if index < 0 else min(index, size)


def to_integer(value: float) -> int:
    """NaN and what no integer holds fail the step."""
    if not abs(value) < 9.2e18:
        fail()
        return 0
    return int(np.int64(value))


def checked_sum(a: int, b: int) -> int:
    """A result of more than 64 bits fails the step."""
    if a > _LARGEST - b if b > 0 else a < -_LARGEST - b:
        fail()
        return 0
    return a + b


def checked_product(a: int, b: int) -> int:
    """A result of more than 64 bits fails the step."""
    if (abs(a) | abs(b)) >> 31 and b != 0 and abs(a) > truncated_quotient(_LARGEST, abs(b)):
        fail()
        return 0
    return a * b


def divisor(value: int) -> int:
    """Dividing an integer by zero fails the step."""
    if value == 0:
        fail()
        return 1
    return value


def quotient(a: int, b: int) -> int:
    """a // b, which rounds down where C rounds towards zero."""
    whole = truncated_quotient(a, b)
    return whole - 1 if whole * b != a and (a < 0) != (b < 0) else whole


def remainder(a: int, b: int) -> int:
    """a % b, which has the sign of b."""
    rest = a - truncated_quotient(a, b) * b
    return rest + b if rest != 0 and (rest < 0) != (b < 0) else rest


def truncated_quotient(a: int, b: int) -> int:
    """C's own division."""
    return int(a / b)


def real_remainder(a: float, b: float) -> float:
    """a % b, which has the sign of b."""
    rest = math.fmod(a, b)
    if rest == 0.0:
        return math.copysign(0.0, b)
    return rest + b if (rest < 0.0) != (b < 0.0) else rest


def real_quotient(a: float, b: float) -> float:
    """a // b."""
    return a / b if b == 0.0 else float(np.floor((a - real_remainder(a, b)) / b + 0.5))


def long_remainder(a: float, b: float) -> float:
    """fmod, for double precision in software."""
    return float(a - b * np.trunc(a / b)) if abs(a) >= abs(b) else a


def integer_power(base: int, exponent: int) -> int:
    """base ** exponent, by squaring."""
    if exponent < 0:
        fail()
    result, factor = int(np.int64(1)), int(np.int64(base))
    while exponent > 0:
        result = checked_product(result, factor) if exponent & 1 else result
        exponent >>= 1
        factor = checked_product(factor, factor) if exponent > 0 else factor
    return result


def shift_left(value: int, bits: int) -> int:
    """value << bits."""
    return checked_product(value, integer_power(2, bits))


def shift_right(value: int, bits: int) -> int:
    """value >> bits."""
    if bits < 0:
        fail()
    return value >> (min(bits, 63) & 31) >> (32 if bits >= 32 else 0)


def lesser(a: Any, b: Any) -> Any:
    """Python's min."""
    return b if b < a else a


def greater(a: Any, b: Any) -> Any:
    """Python's max."""
    return b if b > a else a


def minimum(a: Any, b: Any) -> Any:
    """NumPy's minimum, which passes NaN on."""
    return b if b < a or b != b else a


def maximum(a: Any, b: Any) -> Any:
    """NumPy's maximum, which passes NaN on."""
    return b if b > a or b != b else a


def sign(x: Any) -> Any:
    """−1, 0 or 1."""
    return 1 if x > 0 else -1 if x < 0 else x


def heaviside(x: float, at_zero: float) -> float:
    """The unit step."""
    return 1.0 if x > 0.0 else 0.0 if x < 0.0 else at_zero if x == 0.0 else x


def nearest(x: float) -> float:
    """rint: the nearest whole number, and of two the even one."""
    low = float(np.floor(x))
    return low + 1.0 if x - low > 0.5 or (x - low == 0.5 and math.fmod(low, 2.0) != 0.0) else low


def exp_less_one(x: float) -> float:
    """expm1, by Kahan's formula."""
    grown = math.exp(x)
    return x if grown == 1.0 else grown - 1.0 if abs(x) > 1.0 else (grown - 1.0) * x / math.log(grown)


def log_of_one_plus(x: float) -> float:
    """log1p, by Kahan's formula."""
    total = 1.0 + x
    return x if total == 1.0 or total == math.inf else math.log(total) * x / (total - 1.0)


ABSENT_ON_AVR: dict[str, Callable[[float], float] | None] = {
    "rint": nearest,
    "expm1": exp_less_one,
    "log1p": log_of_one_plus,
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: math.log(x) / math.log(2.0),
    **dict.fromkeys(("asinh", "acosh", "atanh", "erf", "erfc", "tgamma", "lgamma")),
}


def searchsorted(a: Any, v: float, side: str = "left") -> int:
    """How many entries of a sorted array lie before v."""
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        if v < a[middle] if side == "right" else v <= a[middle]:
            high = middle
        else:
            low = middle + 1
    return low


def interp(x: float, xp: Any, fp: Any, left: Any = None, right: Any = None) -> float:
    """Linear interpolation, level beyond the ends."""
    last = len(xp) - 1
    if x < xp[0]:
        return float(fp[0] if left is None else left)
    if x > xp[last]:
        return float(fp[last] if right is None else right)
    if not x < xp[last]:
        return float(fp[last] if x == x else x)
    k = searchsorted(xp, x, "right") - 1
    return float((fp[k + 1] - fp[k]) / (xp[k + 1] - xp[k]) * (x - xp[k]) + fp[k])


def polyval(p: Any, x: float) -> float:
    """A polynomial by Horner's rule, highest power first."""
    total = 0.0
    for coefficient in p:
        total = total * x + coefficient
    return total


def argmin(a: Any) -> int:
    """Where the least entry is, or the first NaN."""
    best = 0
    for k in range(1, len(a)):
        if a[best] == a[best] and not a[k] >= a[best]:
            best = k
    return best


def argmax(a: Any) -> int:
    """Where the greatest entry is, or the first NaN."""
    return argmin(-a)


difference: Callable[[Any, Any], Any] = lambda a, b: a != b if a.dtype == bool else a - b  # noqa: E731
"""As np.diff takes it. A lambda is written out in place."""


def cumsum(a: Any) -> Any:
    """Running sums."""
    sums = a + 0
    for k in range(1, len(sums)):
        sums[k] += sums[k - 1]
    return sums


def cumprod(a: Any) -> Any:
    """Running products."""
    products = a + 0
    for k in range(1, len(products)):
        products[k] *= products[k - 1]
    return products


def convolve(a: Any, v: Any, mode: str) -> Any:
    """The discrete convolution."""
    dropped = 0 if mode == "full" else (min(len(a), len(v)) - 1) * (2 if mode == "valid" else 1)
    sums = np.zeros(len(a) + len(v) - 1 - dropped)
    for i in range(len(a)):
        for j in range(len(v)):
            if 0 <= i + j - dropped // 2 < len(sums):
                sums[i + j - dropped // 2] += a[i] * v[j]
    return sums


def sort(a: Any) -> Any:
    """By insertion."""
    ordered = a.copy()
    for i in range(1, len(ordered)):
        value, k = ordered[i], i
        while k > 0 and (ordered[k - 1] > value or ordered[k - 1] != ordered[k - 1]):
            ordered[k] = ordered[k - 1]
            k -= 1
        ordered[k] = value
    return ordered


def median(a: Any) -> float:
    """The middle entry, or the mean of two."""
    ordered, size = sort(a.ravel()), a.size
    last = ordered[size - 1]
    return float(0.5 * (ordered[(size - 1) // 2] + ordered[size // 2]) if last == last else last)


def cross(a: Any, b: Any) -> Any:
    """The cross product, of vectors or of rows."""
    require(a.shape[-1] == b.shape[-1] == 3, "np.cross takes vectors of 3 elements")
    if a.ndim > 1 or b.ndim > 1:
        return np.roll(a * np.roll(b, -1, -1) - np.roll(a, -1, -1) * b, -1, -1)
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def eliminate(matrix: Any, right: Any) -> float:
    """Gauss–Jordan elimination with partial pivoting, in place. Returns the determinant."""
    determinant = 1.0
    for k in range(len(matrix)):
        pivot = k
        for row in range(k + 1, len(matrix)):
            if abs(matrix[row, k]) > abs(matrix[pivot, k]):
                pivot = row
        if matrix[pivot, k] == 0.0:
            return 0.0
        determinant *= matrix[pivot, k] if pivot == k else -matrix[pivot, k]
        scale = 1.0 / matrix[pivot, k]
        for side in (matrix, right):
            for column in range(side.shape[1]):
                side[pivot, column], side[k, column] = side[k, column], side[pivot, column] * scale
        for row in range(len(matrix)):
            factor = matrix[row, k] if row != k else 0.0
            for side in (matrix, right):
                for column in range(side.shape[1]):
                    side[row, column] -= factor * side[k, column]
    return determinant if determinant != 0.0 else 1e-300


def solve(a: Any, b: Any) -> Any:
    """x in a·x = b. A singular matrix fails the step."""
    x = b.astype(float)
    if eliminate(a.astype(float), x if b.ndim == 2 else x[:, None]) == 0.0:
        fail()
    return x


def det(a: Any) -> float:
    """The determinant."""
    return eliminate(a.astype(float), np.zeros((len(a), 1)))


def cholesky(a: Any) -> Any:
    """The lower factor. A matrix that is not positive definite fails the step."""
    lower = np.zeros(a.shape)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = float(a[i, j])
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if i == j and rest <= 0.0:
                fail()
            lower[i, j] = math.sqrt(rest) if i == j else rest / lower[j, j]
    return lower


def matrix_power(a: Any, n: int) -> Any:
    """A matrix multiplied by itself."""
    power, factor = np.eye(len(a)), a.astype(float) if n >= 0 else np.linalg.inv(a)
    for _ in range(abs(n)):
        power[:] = power @ factor
    return power


def ordered_norm(x: Any, order: Any, axis: Any) -> Any:
    """The norm of order 1, 2 or infinity, of vectors."""
    require(x.ndim == 1 or axis is not None, "the norm of a matrix takes no order in C")
    require(order in (1, 2, math.inf), "the order of a norm must be 1, 2 or infinity in C")
    if order == 2:
        return np.linalg.norm(x, axis=axis)
    return np.sum(np.abs(x), axis) if order == 1 else np.max(np.abs(x), axis)

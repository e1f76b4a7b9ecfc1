"""Sums, extremes, norms and matrix products. Each takes the code that it adds to, and then NumPy's arguments."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from twinloop.solvers.frontend.direct import arrays
from twinloop.solvers.frontend.direct.arrays import Array, Index
from twinloop.solvers.frontend.direct.code import Code, Unsupported
from twinloop.solvers.frontend.direct.indexing import view
from twinloop.solvers.frontend.direct.numbers import BOOL, FLOAT, INT, as_numpy, cast, is_known, kind_of, promoted
from twinloop.solvers.frontend.direct.scalar_functions import UFUNCS, absolute
from twinloop.solvers.frontend.direct.sequences import as_array, is_data, items
from twinloop.solvers.frontend.rules import EMPTY
from twinloop.solvers.ir.interface import LARGEST_FIXED

_MOST_PRODUCTS = 32**3
"""Beyond this many multiplications, BLAS is quicker."""


@contextlib.contextmanager
def _in_any_order(code: Code, shape: Index) -> Iterator[None]:
    """NumPy promises no order for a long sum either, and this lets its loop vectorise."""
    scope, flags = code.scope, code.scope.flags
    scope.flags = flags if arrays.is_small(shape) or "reassoc" in flags else f"{flags} reassoc"
    try:
        yield
    finally:
        scope.flags = flags


def _sum(code: Code, shape: Index, element: Callable[[Index], Any], kind: str) -> Any:
    with _in_any_order(code, shape):
        return arrays.fold(code, shape, element, operator.add, cast(0, promoted(kind, INT)))


def _along(reduce: Callable[[Array], Any], code: Code, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Reduce each line along an axis, or everything."""
    a = as_array(code, a if is_data(a) else (a,))
    axes = range(a.ndim) if axis is None else [range(a.ndim)[each] for each in np.atleast_1d(axis)]
    kept = [k for k in range(a.ndim) if k not in axes]

    def line(index: Index) -> Any:
        offset = a.offset + sum(each * a.strides[k] for each, k in zip(index, kept, strict=True))
        shape, strides = (tuple(each[k] for k in axes) for each in (a.shape, a.strides))
        return reduce(replace(a, offset=offset, shape=shape, strides=strides))

    work = math.prod(a.shape[k] for k in axes)
    result = arrays.build(code, tuple(a.shape[k] for k in kept), line, work if is_known(work) else LARGEST_FIXED)
    if not keepdims:
        return result
    if not kept:
        return arrays.from_items(code, [result], (1,) * a.ndim, kind_of(result))
    return view(result, tuple(slice(None) if k in kept else None for k in range(a.ndim)))


def _total(a: Array) -> Any:
    return _sum(a.code, a.shape, a.get, a.kind)


def _extreme(ufunc: Any, a: Array, element: Any = None) -> Any:
    a.code.fail_if(a.size == 0, ValueError, EMPTY)
    element = element or a.get
    return arrays.fold(a.code, a.shape, element, functools.partial(UFUNCS[ufunc], a.code), element((0,) * a.ndim))


def _mean(a: Array) -> Any:
    return UFUNCS[np.divide](a.code, _sum(a.code, a.shape, a.get, FLOAT), a.size)


def _squares(a: Array, about: Any = None) -> Any:
    def square(index: Index) -> Any:
        value = cast(a.get(index), FLOAT) if about is None else a.get(index) - about
        return value * value

    return _sum(a.code, a.shape, square, FLOAT)


def _variance(a: Array) -> Any:
    return UFUNCS[np.divide](a.code, _squares(a, _mean(a)), a.size)


def _norm(code: Code, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_array(code, x)
    of_vectors = x.ndim == 1 or isinstance(axis, int)

    def size(a: Array) -> Callable[[Index], Any]:
        return lambda index: absolute(code, cast(a.get(index), FLOAT))

    def norm(a: Array) -> Any:
        if ord is None or ord == (2 if of_vectors else "fro"):
            return UFUNCS[np.sqrt](code, _squares(a))
        if of_vectors and ord == 1:
            return _sum(code, a.shape, size(a), FLOAT)
        if of_vectors and ord == math.inf:
            return _extreme(np.maximum, a, size(a))
        raise Unsupported("this kind of norm")

    return _along(norm, code, x, axis, keepdims=keepdims)


def matmul(code: Code, a: Any, b: Any) -> Any:
    a, b = as_array(code, a), as_array(code, b)
    if not (isinstance(a, Array) and isinstance(b, Array)) or (kind := promoted(a.kind, b.kind)) == BOOL:
        raise Unsupported("a matrix product of numbers or of bools")
    rows, columns, inner = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else (), a.shape[-1]
    arrays.same_length(code, inner, b.shape[-1 - len(columns)], "the shapes in a matrix product do not fit")
    inner = inner if is_known(inner) else b.shape[-1 - len(columns)]
    stacked = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (arrays.broadcast(each, stacked + each.shape[-2:]) for each in (a, b))
    shape, depth = (*stacked, *rows, *columns), len(stacked) + len(rows)
    if shape and not (is_known(inner, *shape) and math.prod(shape) * inner <= _MOST_PRODUCTS):
        raise Unsupported("a product of matrices that are large, or whose shape is only known at run time")

    def element(index: Index) -> Any:
        left, above, right = index[:depth], index[: len(stacked)], index[depth:]
        return _sum(code, (inner,), lambda k: a.get((*left, *k)) * b.get((*above, *k, *right)), kind)

    return arrays.build(code, shape, element, inner)


def _product(code: Code, x: Any, y: Any) -> Any:
    x, y = as_numpy(x, False), as_numpy(y, False)
    return x & y if kind_of(x) == kind_of(y) == BOOL else x * y


def _dot(code: Code, a: Any, b: Any) -> Any:
    a, b = as_array(code, a), as_array(code, b)
    if not (isinstance(a, Array) and isinstance(b, Array)):
        return arrays.elementwise(code, functools.partial(_product, code), [a, b])
    if max(a.ndim, b.ndim) > 2:
        raise Unsupported("np.dot of more than two dimensions")
    return matmul(code, a, b)


def _outer(code: Code, a: Any, b: Any) -> Any:
    a, b = as_array(code, a), as_array(code, b)
    if (a.ndim, b.ndim) != (1, 1):
        raise Unsupported("np.outer of matrices")
    return arrays.build(code, (*a.shape, *b.shape), lambda index: _product(code, a.get(index[:1]), b.get(index[1:])))


def _truth(operation: Any, start: bool, a: Array) -> Any:
    return arrays.fold(a.code, a.shape, lambda index: cast(a.get(index), BOOL), operation, start)


_LINES: dict[Any, Callable[[Array], Any]] = {
    np.sum: _total,
    np.prod: lambda a: arrays.fold(a.code, a.shape, a.get, operator.mul, cast(1, promoted(a.kind, INT))),
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda a: UFUNCS[np.sqrt](a.code, _variance(a)),
    np.ptp: lambda a: _extreme(np.maximum, a) - _extreme(np.minimum, a),
    np.any: functools.partial(_truth, operator.or_, False),
    np.all: functools.partial(_truth, operator.and_, True),
    np.count_nonzero: lambda a: _sum(a.code, a.shape, lambda index: cast(a.get(index), BOOL), INT),
    **dict.fromkeys((np.max, np.amax), functools.partial(_extreme, np.maximum)),
    **dict.fromkeys((np.min, np.amin), functools.partial(_extreme, np.minimum)),
}
REDUCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(_along, reduce) for function, reduce in _LINES.items()},
    np.linalg.norm: _norm,
    np.matmul: matmul,
    np.dot: _dot,
    np.outer: _outer,
    np.linalg.multi_dot: lambda code, factors: functools.reduce(functools.partial(matmul, code), items(code, factors)),
}

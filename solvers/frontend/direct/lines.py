"""Joining, rolling and differencing, which become loops for long arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from twinloop.solvers.frontend.direct import arrays
from twinloop.solvers.frontend.direct.arrangements import by_numpy, viewed
from twinloop.solvers.frontend.direct.arrays import Array
from twinloop.solvers.frontend.direct.code import Code, Unsupported
from twinloop.solvers.frontend.direct.indexing import view
from twinloop.solvers.frontend.direct.numbers import (
    BOOL,
    INT,
    as_numpy,
    is_known,
    kind_of,
    promoted,
    select,
)
from twinloop.solvers.frontend.direct.scalar_functions import divide_with_remainder
from twinloop.solvers.frontend.direct.sequences import as_array, items


def _concatenate(code: Code, parts: Any, axis: int = 0) -> Any:
    parts = [as_array(code, each) for each in items(code, parts)]
    if axis is None or arrays.is_small((sum(each.size for each in parts),)):
        return by_numpy(np.concatenate, code, parts, axis)
    return arrays.joined(code, parts, range(parts[0].ndim)[axis], promoted(*(each.kind for each in parts)))


def _stacking(least: Any, axis: int) -> Callable[..., Any]:
    def stack(code: Code, parts: Any) -> Any:
        parts = [viewed(least, code, each) for each in items(code, parts)]
        return _concatenate(code, parts, min(axis, parts[0].ndim - 1))

    return stack


def _append(code: Code, arr: Any, values: Any, axis: Any = None) -> Any:
    parts = [viewed(np.ravel, code, each) if axis is None else each for each in (arr, values)]
    return _concatenate(code, parts, axis or 0)


def _along_a_line(function: Any, loop: Callable[..., Array]) -> Callable[..., Any]:
    """A long line, such as the nodes of a rod, has a form of its own that is not written out."""

    def call(code: Code, a: Any, *arguments: Any, **keywords: Any) -> Any:
        a = as_array(code, a)
        plain = len(arguments) == (function is np.roll) and not keywords
        if plain and a.ndim == 1 and a.kind != BOOL and not (arrays.is_small(a.shape) and is_known(*arguments)):
            return loop(a, *arguments)
        return by_numpy(function, code, a, *arguments, **keywords)

    return call


def _roll(a: Array, shift: Any) -> Any:
    first = divide_with_remainder(a.code, 0 - as_numpy(shift, False), a.size)[1]
    if kind_of(first) != INT:
        raise Unsupported("a shift that is no integer")
    if is_known(first):
        return arrays.joined(a.code, [view(a, (slice(first, None),)), view(a, (slice(first),))], 0, a.kind)
    return arrays.build(
        a.code, a.shape, lambda k: a.get((k[0] + select(k[0] + first < a.size, first, first - a.size),))
    )


def _diff(a: Array) -> Any:
    return arrays.build(a.code, (a.size - 1,), lambda k: a.get((k[0] + 1,)) - a.get(k))


def _cumsum(a: Array) -> Array:
    sums = arrays.copy(a)
    for (k,) in arrays.each_index(a.code, (a.size - 1,)):
        sums.set((k + 1,), sums.get((k,)) + a.get((k + 1,)))
    return sums


LINES: dict[Any, Callable[..., Any]] = {
    np.concatenate: _concatenate,
    np.hstack: _stacking(np.atleast_1d, 1),
    np.vstack: _stacking(np.atleast_2d, 0),
    np.r_: _stacking(np.atleast_1d, 0),
    np.append: _append,
    np.roll: _along_a_line(np.roll, _roll),
    np.diff: _along_a_line(np.diff, _diff),
    np.cumsum: _along_a_line(np.cumsum, _cumsum),
}

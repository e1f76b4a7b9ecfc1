"""Functions of NumPy and `math` that are written out in place, in terms of others."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from twinloop.solvers.backends.c import forms

SHORTHANDS: dict[Any, Callable[..., Any]] = {
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1.0 / x,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    math.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    math.degrees: lambda x: x * (180 / math.pi),
    math.floor: lambda x: int(np.floor(x)),
    math.ceil: lambda x: int(np.ceil(x)),
    math.trunc: lambda x: int(x),
    math.log: lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    math.dist: lambda p, q: np.linalg.norm(np.asarray(p) - np.asarray(q)),
    math.prod: lambda values: np.prod(values),
    round: lambda x, ndigits=None: int(np.rint(x)) if ndigits is None else np.round(x, ndigits),
    divmod: lambda a, b: (a // b, a % b),
    np.round: lambda a, decimals=0: np.rint(a * 10.0**decimals) / 10.0**decimals,
    np.clip: lambda a, a_min, a_max: (
        np.maximum(a, a_min)
        if a_max is None
        else np.minimum(a, a_max)
        if a_min is None
        else np.minimum(np.maximum(a, a_min), a_max)
    ),
    np.logical_and: lambda a, b: (a != 0) & (b != 0),
    np.logical_or: lambda a, b: (a != 0) | (b != 0),
    np.logical_xor: lambda a, b: (a != 0) ^ (b != 0),
    np.logical_not: lambda a: a == 0,
    np.count_nonzero: lambda a: np.sum(a != 0),
    np.isclose: lambda a, b, rtol=1e-5, atol=1e-8: (
        np.equal(a, b) | ((np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)) & np.isfinite(b))
    ),
    np.mean: lambda a, axis=None, *, keepdims=False: (
        np.sum(a, axis, keepdims=keepdims) / (np.size(a) if axis is None else np.shape(a)[axis])
    ),
    np.var: lambda a, axis=None: np.mean(np.subtract(a, np.mean(a, axis, keepdims=axis is not None)) ** 2, axis),
    np.std: lambda a, axis=None: np.sqrt(np.var(a, axis)),
    np.ptp: lambda a: np.max(a) - np.min(a),
    np.linalg.norm: lambda x, ord=None, axis=None: (
        np.sqrt(np.sum(np.asarray(x) ** 2, axis)) if ord is None else forms.ordered_norm(np.asarray(x), ord, axis)
    ),
    np.linalg.cholesky: lambda a: forms.cholesky(np.asarray(a)),
    np.linalg.matrix_power: lambda a, n: forms.matrix_power(np.asarray(a), n),
    np.linalg.inv: lambda a: forms.solve(np.asarray(a), np.eye(len(a))),
    np.linalg.solve: lambda a, b: forms.solve(np.asarray(a), np.asarray(b)),
    np.linalg.det: lambda a: forms.det(np.asarray(a)),
    np.cross: lambda a, b: forms.cross(np.asarray(a), np.asarray(b)),
    np.sort: lambda a: forms.sort(np.asarray(a)),
    np.median: lambda a: forms.median(np.asarray(a)),
    np.cumsum: lambda a: forms.cumsum(np.ravel(a)),
    np.cumprod: lambda a: forms.cumprod(np.ravel(a)),
    np.convolve: lambda a, v, mode="full": forms.convolve(np.asarray(a), np.asarray(v), mode),
    np.argmin: lambda a: forms.argmin(np.ravel(a)),
    np.argmax: lambda a: forms.argmax(np.ravel(a)),
    np.dot: lambda a, b: a @ np.asarray(b) if np.ndim(a) and np.ndim(b) else np.multiply(a, b),
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.trace: lambda a: np.sum(np.diag(a)),
    np.diff: lambda a, *, axis=-1: (
        forms.difference(np.asarray(a)[..., 1:], np.asarray(a)[..., :-1])
        if axis == -1
        else forms.difference(forms.moved(np.delete, a, 0, axis), forms.moved(np.delete, a, -1, axis))
    ),
    np.flip: lambda m, axis=None: (
        np.ravel(m)[::-1].reshape(np.shape(m)) if axis is None else forms.moved(np.flip, m, axis)
    ),
    np.tile: lambda a, reps: forms.moved(np.tile, a, reps),
    np.repeat: lambda a, repeats, axis=None: forms.moved(np.repeat, a, repeats, axis),
    np.append: lambda arr, values: np.concatenate((np.ravel(arr), np.ravel(values))),
    np.roll: lambda a, shift, axis=None: (
        np.ravel(a)[(np.arange(np.size(a)) - shift) % np.size(a)].reshape(np.shape(a))
        if axis is None
        else forms.moved(np.roll, a, shift, axis)
    ),
    np.zeros: lambda shape, dtype=float: np.full(shape, 0, dtype),
    np.empty: lambda shape, dtype=float: np.full(shape, 0, dtype),
    np.ones: lambda shape, dtype=float: np.full(shape, 1, dtype),
    np.zeros_like: lambda a, dtype=None: np.full_like(a, 0, dtype),
    np.empty_like: lambda a, dtype=None: np.full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: np.full_like(a, 1, dtype),
    np.full_like: lambda a, fill_value, dtype=None: np.full(a.shape, fill_value, a.dtype if dtype is None else dtype),
    np.linspace: lambda start, stop, num=50: start + np.arange(num) * ((stop - start) / max(num - 1, 1)),
    np.size: lambda a: math.prod(np.shape(a)),
    np.ndim: lambda a: len(np.shape(a)),
    np.ravel: lambda a: np.reshape(a, -1),
    np.copy: lambda a: np.array(a),
    np.hstack: lambda tup: np.concatenate([np.atleast_1d(each) for each in tup], min(max(np.ndim(tup[0]) - 1, 0), 1)),
    np.vstack: lambda tup: np.concatenate([np.atleast_2d(each) for each in tup]),
    np.stack: lambda arrays: np.array(arrays),
    np.column_stack: lambda tup: np.concatenate([np.reshape(each, (len(each), -1)) for each in tup], 1),
    np.atleast_1d: lambda a: np.asarray(a) if np.ndim(a) else np.reshape(a, 1),
    np.atleast_2d: lambda a: np.asarray(a) if np.ndim(a) > 1 else np.reshape(a, (1, -1)),
}

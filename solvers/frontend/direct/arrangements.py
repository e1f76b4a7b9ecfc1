"""New arrays, and rearranged ones. NumPy itself does the rearranging, on arrays of symbols or of positions."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from twinloop.solvers.frontend.direct import arrays
from twinloop.solvers.frontend.direct.arrays import Array
from twinloop.solvers.frontend.direct.code import Code, Unsupported
from twinloop.solvers.frontend.direct.numbers import (
    BOOL,
    DTYPES,
    INT,
    Number,
    as_numpy,
    cast,
    is_known,
    is_number,
    kind_of,
    kind_of_dtype,
)
from twinloop.solvers.frontend.direct.sequences import List, as_array, is_data, items

_MOVING = "dstack stack column_stack block tile repeat diag diagflat triu tril delete pad"
_COMPUTING = "cross kron trace inner vdot tensordot einsum polyval cumprod convolve correlate vander"
_OF_CONSTANTS = "eye identity arange logspace tri ix_ triu_indices tril_indices diag_indices"
_VIEWING = "reshape ravel squeeze expand_dims swapaxes moveaxis flip fliplr flipud rot90 diagonal broadcast_to"


def _replaced(code: Code, value: Any, convert: Callable[[Any], Any]) -> Any:
    """An argument, with something else for each array and each number that varies."""
    if isinstance(value, Array | Number):
        return convert(value)
    if not is_data(value):
        return value
    parts = [_replaced(code, each, convert) for each in items(code, value)]
    return tuple(parts) if isinstance(value, tuple) else parts


def by_numpy(function: Any, code: Code, *arguments: Any, **keywords: Any) -> Any:
    """A run on ones gives the result's kind, and a run on symbols its elements."""

    def run(convert: Callable[[Any], Any]) -> Any:
        named = {name: _replaced(code, each, convert) for name, each in keywords.items()}
        return function(*_replaced(code, arguments, convert), **named)

    def symbols(value: Any) -> Any:
        if value.kind == BOOL and function.__name__ in _COMPUTING.split():
            raise Unsupported(f"{function.__name__} of bools")
        return arrays.elements(value) if isinstance(value, Array) else value

    def ones(value: Any) -> Any:
        found = symbols(value)
        varies = isinstance(found, Number) or found.dtype == object
        return np.ones(np.shape(found), DTYPES[value.kind])[()] if varies else found

    if "out" in keywords:
        raise Unsupported(f"out= in {function.__name__}")
    made = _made(code, model := run(ones), run(symbols))
    is_view = function is np.einsum and isinstance(made, Array) and model.base is not None and len(arguments) == 2
    return replace(made, writable=False) if is_view else made


def _made(code: Code, model: Any, result: Any) -> Any:
    if isinstance(model, tuple):
        return tuple(_made(code, *pair) for pair in zip(model, result, strict=True))
    model, flat = np.asarray(model), list(np.asarray(result).flat)
    kind = kind_of_dtype(model.dtype)
    return arrays.from_items(code, flat, model.shape, kind) if model.ndim else cast(flat[0], kind)


def viewed(function: Any, code: Code, a: Any, *arguments: Any, **keywords: Any) -> Any:
    """The function is given an array with the same strides, which holds each element's position."""
    if any(isinstance(each, str) and each not in ("C", "F") for each in (*arguments, *keywords.values())):
        raise Unsupported("an order that follows the layout in memory")
    a = as_array(code, a if is_data(a) or function not in (np.ravel, np.atleast_1d, np.atleast_2d) else (a,))
    if not is_known(*a.shape, *a.strides):
        return _reshaped(function, a, *arguments, **keywords)
    reaches = [(length - 1) * stride for length, stride in zip(a.shape, a.strides, strict=True)]
    low, high = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
    store = np.arange(low, high + 1, dtype=np.int64)
    positions = np.ndarray(a.shape, np.int64, store, -8 * low, [8 * each for each in a.strides])
    if not is_known(*_flattened(arguments)):
        return _reshaped(function, a, *arguments, **keywords)
    result = function(positions, *_replaced(code, arguments, arrays.elements), **keywords)

    def from_positions(found: np.ndarray) -> Any:
        line = replace(a, shape=(high + 1,), strides=(1,))
        if not found.ndim or not np.may_share_memory(found, store):
            made = [line.get((each,)) for each in found.ravel().tolist()]
            return arrays.from_items(code, made, found.shape, a.kind) if found.ndim else made[0]
        strides, writable = tuple(each // 8 for each in found.strides), a.writable and found.flags.writeable
        return replace(a, offset=a.offset + int(found.flat[0]), shape=found.shape, strides=strides, writable=writable)

    return List(code, map(from_positions, result)) if isinstance(result, list) else from_positions(result)


def _flattened(arguments: tuple[Any, ...]) -> list[Any]:
    return [one for each in arguments for one in (each if isinstance(each, tuple) else (each,))]


def _reshaped(function: Any, a: Array, shape: Any = -1) -> Array:
    """For a contiguous array whose lengths vary."""
    contiguous = a.ndim <= 2 and is_known(a.strides[-1]) and a.strides[-1] == 1
    if function not in (np.ravel, np.reshape) or not (contiguous and (a.ndim == 1 or a.strides[0] is a.shape[1])):
        raise Unsupported(f"{function.__name__} of an array whose shape is only known at run time")
    shape = tuple(_flattened((shape,)))
    if len(shape) == 1 and is_known(*shape) and shape[0] == -1:
        return replace(a, shape=(a.size,), strides=(1,))
    if any(is_known(each) and each < 0 for each in shape):
        raise Unsupported("a length of -1 beside one that varies")
    result = replace(a, shape=shape, strides=arrays.row_major(shape))
    misfit = functools.reduce(lambda found, each: found | (each < 0), shape, result.size != a.size)
    a.code.fail_if(misfit, ValueError, "total size of new array must be unchanged")
    return result


def transpose(code: Code, a: Any, axes: Any = None) -> Any:
    a = as_array(code, a)
    order = range(a.ndim)[::-1] if axes is None else [range(a.ndim)[each] for each in items(code, axes)]
    if sorted(order) != list(range(a.ndim)):
        raise Unsupported("axes that do not match the array")
    return replace(a, shape=tuple(a.shape[k] for k in order), strides=tuple(a.strides[k] for k in order))


def _full(code: Code, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    shape = tuple(as_numpy(each, False) for each in (items(code, shape) if is_data(shape) else (shape,)))
    value = as_array(code, fill_value)
    kind = kind_of_dtype(dtype) if dtype else value.kind if isinstance(value, Array) else kind_of(value)
    if not shape or any(kind_of(each) != INT for each in shape):
        raise Unsupported("a shape that is not of integers")
    arrays.assign(made := arrays.empty(code, shape, kind), value)
    return made


def _full_like(code: Code, a: Any, fill_value: Any, dtype: Any = None) -> Array:
    a = as_array(code, a)
    return _full(code, a.shape, fill_value, dtype or DTYPES[a.kind])


def _asarray(code: Code, a: Any, dtype: Any = None) -> Any:
    kind = kind_of_dtype(dtype) if dtype else ""
    return cast(a, kind or kind_of(a)) if is_number(a) else as_array(code, a, kind)


def _array(code: Code, a: Any, dtype: Any = None) -> Any:
    return arrays.copy(made) if (made := _asarray(code, a, dtype)) is a and isinstance(a, Array) else made


def _eye(code: Code, n: Any, *arguments: Any, **keywords: Any) -> Any:
    """A large one is filled by a loop."""
    if arguments or keywords or arrays.is_small((n, n)):
        return by_numpy(np.eye, code, n, *arguments, **keywords)
    return arrays.build(code, (int(n), int(n)), lambda index: (index[0] == index[1]) * 1.0)


def _diag(code: Code, v: Any, k: int = 0) -> Any:
    v = as_array(code, v)
    return viewed(np.diagonal, code, v, k) if v.ndim == 2 else by_numpy(np.diag, code, v, k)


def _ascontiguous(code: Code, a: Any) -> Any:
    a = as_array(code, a)
    return a if a.strides == arrays.row_major(a.shape) else arrays.copy(a)


def _shape(code: Code, a: Any) -> tuple[Any, ...]:
    return as_array(code, a).shape if is_data(a) else ()


def _named(names: str, how: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
    return {getattr(np, name): functools.partial(how, getattr(np, name)) for name in names.split()}


def _filled_with(value: float, like: bool) -> Callable[..., Array]:
    if like:
        return lambda code, a, dtype=None: _full_like(code, a, value, dtype)
    return lambda code, shape, dtype=float: _full(code, shape, value, dtype)


ARRANGEMENTS: dict[Any, Callable[..., Any]] = {
    **_named(f"{_MOVING} {_COMPUTING} {_OF_CONSTANTS}", by_numpy),
    **_named(f"{_VIEWING} atleast_1d atleast_2d split hsplit vsplit", viewed),
    **{
        getattr(np, name + "_like" * like): _filled_with(float(name == "ones"), like)
        for name in ("zeros", "ones", "empty")
        for like in (False, True)
    },
    np.finfo: lambda code, dtype: np.finfo(dtype),
    np.full: _full,
    np.full_like: _full_like,
    np.array: _array,
    np.copy: _array,
    np.asarray: _asarray,
    np.ascontiguousarray: _ascontiguous,
    np.eye: _eye,
    np.identity: _eye,
    np.diag: _diag,
    np.transpose: transpose,
    np.shape: _shape,
    np.ndim: lambda code, a: len(_shape(code, a)),
    np.size: lambda code, a: as_array(code, a).size if is_data(a) else 1,
    np.copyto: lambda code, dst, src: arrays.assign(dst, as_array(code, src)),
}

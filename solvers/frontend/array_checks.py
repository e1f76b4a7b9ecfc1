"""Forms that make users' operations on arrays do what NumPy does, where numba would reach other memory or go wrong."""

import operator
from typing import Any

import numpy as np
from numba.core import types

from twinloop.solvers.frontend.forms import CHECKS, dimensions, element_type, is_sequence, written
from twinloop.solvers.frontend.primitives import Refusal
from twinloop.solvers.frontend.rules import NOT_INTEGER, OUT_OF_BOUNDS

IN_PLACE = {
    operator.iadd: np.add,
    operator.isub: np.subtract,
    operator.imul: np.multiply,
    operator.itruediv: np.true_divide,
    operator.ifloordiv: np.floor_divide,
    operator.imod: np.remainder,
    operator.ipow: np.power,
    operator.iand: np.bitwise_and,
    operator.ior: np.bitwise_or,
    operator.ixor: np.bitwise_xor,
    operator.ilshift: np.left_shift,
    operator.irshift: np.right_shift,
}
_UFUNCS = list({each for each in vars(np).values() if isinstance(each, np.ufunc) and each.nout == 1} - {np.matmul})
_LARGEST_INTEGER = 2.0**63


def _refuse_read_only(array: Any) -> None:
    if not array.mutable:
        raise Refusal("this writes to an array that the method may only read. Change a copy, as in x = x.copy()")


def _wrapped(index: int, length: int) -> int:
    if not -length <= index < length:
        raise IndexError(OUT_OF_BOUNDS)
    return index + length if index < 0 else index


def _check_indices(indices: Any, length: int) -> None:
    for index in indices.flat:
        _wrapped(index, length)


def _check_mask(mask: Any, shape: Any) -> None:
    if mask.shape != shape:
        raise IndexError("the boolean index does not have the shape of the array")


def _check_fits_integer(values: Any) -> None:
    for value in values.flat:
        if not abs(value) < _LARGEST_INTEGER:
            raise ValueError(NOT_INTEGER)


def _check_broadcast(shape: Any, target: Any) -> None:
    for axis in range(1, len(shape) + 1):
        if shape[len(shape) - axis] != 1 and shape[len(shape) - axis] != target[len(target) - axis]:
            raise ValueError("the operand does not fit the shape of the array that it changes")


def _extent(array: Any) -> tuple[int, int]:
    """Where its bytes begin and end, counted from its first element."""
    low, high = 0, array.itemsize
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


def _overlaps(a: Any, b: Any) -> bool:
    """Between two fields this is a constant once they are linked, so that it costs nothing."""
    distance = np.int64(b.ctypes.data) - np.int64(a.ctypes.data)
    (a_low, a_high), (b_low, b_high) = _extent(a), _extent(b)
    return bool(distance + b_low < a_high and a_low < distance + b_high)


_NAMES = {
    "np": np,
    **{
        each.__name__: each
        for each in (_wrapped, _check_indices, _check_mask, _check_fits_integer, _check_broadcast, _overlaps)
    },
}


def _index_checks(index: Any, ndim: int) -> list[str]:
    """The lines that check an index with arrays in it against `a`. numba checks other indices itself."""
    items = (
        {f"index[{k}]": each for k, each in enumerate(index)}
        if isinstance(index, types.BaseTuple)
        else {"index": index}
    )
    if any(isinstance(each, types.Boolean) for each in items.values()):
        raise Refusal("NumPy does not take True and False as the indices 1 and 0. Write int() around the index")
    if not any(isinstance(each, types.Array) for each in items.values()):
        return []

    def axes(kind: Any) -> int:
        is_mask = isinstance(kind, types.Array) and kind.dtype == types.boolean
        return int(kind.ndim if is_mask else kind not in (types.none, types.ellipsis))

    lines, axis = [], 0
    for name, kind in items.items():
        if kind == types.ellipsis:
            axis += ndim - sum(map(axes, items.values()))
        elif isinstance(kind, types.Integer):
            lines.append(f"_wrapped({name}, a.shape[{axis}])")
        elif isinstance(kind, types.Array) and kind.dtype == types.boolean:
            lines.append(f"_check_mask({name}, a.shape[{axis}:{axis + kind.ndim}])")
        elif isinstance(kind, types.Array):
            lines.append(f"_check_indices({name}, a.shape[{axis}])")
        axis += axes(kind)
    return lines


def _is_whole_mask(array: Any, index: Any) -> bool:
    arrays = isinstance(array, types.Array) and isinstance(index, types.Array)
    return arrays and index.dtype == types.boolean and index.ndim == array.ndim > 1


def _is_cut(value: Any, element: Any) -> bool:
    return isinstance(element, types.Integer) and isinstance(element_type(value), types.Float)


@CHECKS.of(operator.getitem)
def _read(operation: Any, holder: Any, index: Any) -> Any:
    if isinstance(holder, types.NumpyFlatType | types.List) and isinstance(index, types.Integer):
        return written("a, index", "return a[_wrapped(index, len(a))]", **_NAMES)
    if _is_whole_mask(holder, index):
        return written("a, index", "_check_mask(index, a.shape)", "return a.ravel()[index.ravel()]", **_NAMES)
    if isinstance(holder, types.Array) and (lines := _index_checks(index, holder.ndim)):
        return written("a, index", *lines, "return a[index]", **_NAMES)
    return None


@CHECKS.of(operator.setitem)
def _write(operation: Any, holder: Any, index: Any, value: Any) -> Any:
    if isinstance(holder, types.NumpyFlatType) and isinstance(index, types.Integer):
        _refuse_read_only(holder.array_type)
        whole = ["_check_fits_integer(np.asarray(value))"] * _is_cut(value, holder.array_type.dtype)
        return written("a, index, value", *whole, "a[_wrapped(index, len(a))] = value", **_NAMES)
    if isinstance(holder, types.List) and _is_cut(value, holder.dtype):
        raise Refusal("a float would be cut in a list of integers. Make the list of floats, as in [0.0, 0.0]")
    if not isinstance(holder, types.Array):
        return None
    _refuse_read_only(holder)
    if _is_whole_mask(holder, index):
        lines = ["_check_mask(index, a.shape)", "flat = a.flatten()", "flat[index.ravel()] = value"]
        return written("a, index, value", *lines, "a[...] = flat.reshape(a.shape)", checked=True, **_NAMES)
    lines = _index_checks(index, holder.ndim)
    if fancy := bool(lines):
        lines += ["index = index.copy()"] * (isinstance(index, types.Array) and index.dtype == holder.dtype)
        lines += ["value = value.copy()"] * isinstance(value, types.Array)
    if dimensions(value) and _is_cut(value, holder.dtype):
        lines.append("_check_fits_integer(np.asarray(value))")
        return written(
            "a, index, value", *lines, "a[index] = np.asarray(value).astype(np.int64)", checked=not fancy, **_NAMES
        )
    lines += ["_check_fits_integer(np.asarray(value))"] * (fancy and _is_cut(value, holder.dtype))
    return written("a, index, value", *lines, "a[index] = value", **_NAMES) if fancy else None


def _into(ufunc: Any, inputs: dict[str, Any], out: Any, parameters: str) -> Any:
    """A ufunc that writes into `out`, having read its inputs as if before it began."""
    _refuse_read_only(out)
    divides = ufunc is np.true_divide
    if isinstance(out.dtype, types.Integer) and (divides or _is_cut(types.Tuple(list(inputs.values())), out.dtype)):
        raise Refusal("the floats of this result would be cut in an array of integers. Make the array of floats")
    arrays = [name for name, kind in inputs.items() if dimensions(kind) and name != "out"]
    if any(dimensions(inputs[name]) > out.ndim for name in arrays):
        raise Refusal("the operand has more dimensions than the array that it changes")
    lines = [f"{name} = np.array({name})" for name in arrays if is_sequence(inputs[name])]
    lines += [f"_check_broadcast({name}.shape, out.shape)" for name in arrays]
    if arrays:
        copies = ", ".join(f"{name}.copy()" if name in arrays else name for name in inputs)
        lines += [
            f"if {' or '.join(f'_overlaps({name}, out)' for name in arrays)}:",
            f"    return ufunc({copies}, out)",
        ]
    return written(parameters, *lines, f"return ufunc({', '.join(inputs)}, out)", ufunc=ufunc, **_NAMES)


@CHECKS.of(*IN_PLACE)
def _in_place(operation: Any, out: Any, operand: Any) -> Any:
    if not isinstance(out, types.Array) or element_type(operand) is None:
        return None
    return _into(IN_PLACE[operation], {"out": out, "operand": operand}, out, "out, operand")


@CHECKS.of(*_UFUNCS)
def _ufunc(operation: Any, *arguments: Any, out: Any = None) -> Any:
    given = (*arguments, out) if out else arguments
    if len(given) != operation.nin + 1 or not isinstance(given[-1], types.Array):
        return None
    inputs = {f"given_{k}": each for k, each in enumerate(given[:-1])}
    return _into(operation, inputs, given[-1], ", ".join([*inputs, "out"]))


@CHECKS.of(np.dot)
def _dot_into(operation: Any, a: Any, b: Any, out: Any) -> Any:
    return written("a, b, out", "out[...] = a @ b", "return out", checked=True)


@CHECKS.of(np.power, operator.pow)
def _integer_power(operation: Any, base: Any, exponent: Any) -> Any:
    whole = isinstance(element_type(base, exponent), types.Integer)
    if not whole or not (dimensions(base) or dimensions(exponent) or operation is np.power):
        return None
    check = "if np.any(np.asarray(exponent) < 0): raise ValueError('an integer to a negative power is no integer')"
    return written("base, exponent", check, "return np.power(base, exponent)", np=np)


@CHECKS.of(operator.add)
def _sum_of_masks(operation: Any, a: Any, b: Any) -> Any:
    """numba adds arrays of bools as integers, and NumPy as a logical or."""
    masks = element_type(a, b) == types.boolean and (isinstance(a, types.Array) or isinstance(b, types.Array))
    return written("a, b", "return np.logical_or(a, b)", np=np) if masks else None


@CHECKS.of(divmod, pow)
def _as_operators(operation: Any, a: Any, b: Any) -> Any:
    source = "return a // b, a % b" if operation is divmod else "return a**b"
    return written("a, b", source, checked=True) if isinstance(element_type(a, b), types.Integer) else None


@CHECKS.of(np.fmod)
def _integer_fmod(operation: Any, a: Any, b: Any) -> Any:
    """numba's takes negative integers for unsigned ones."""
    integers = isinstance(element := element_type(a, b), types.Integer) and element.signed
    return written("a, b", "return np.sign(a) * (np.abs(a) % np.abs(b))", checked=True, np=np) if integers else None


@CHECKS.of(np.clip)
def _clip_number(operation: Any, a: Any, a_min: Any, a_max: Any) -> Any:
    """A limit that is NaN gives NaN."""
    floats = isinstance(a_min, types.Float) or isinstance(a_max, types.Float)
    return written("a, a_min, a_max", "return np.minimum(np.maximum(a, a_min), a_max)", np=np) if floats else None


@CHECKS.of(np.median, np.linalg.norm)
def _passing_nan(operation: Any, a: Any, ord: Any = None) -> Any:
    """numba's comparisons skip NaN."""
    compares = operation is np.median or ord not in (None, types.none)
    if not (compares and isinstance(a, types.Array) and isinstance(a.dtype, types.Float)):
        return None
    given = "a, ord" if ord else "a"
    return written(given, f"return np.nan if np.isnan(a).any() else reduce({given})", np=np, reduce=operation)


@CHECKS.of(np.take)
def _take(operation: Any, a: Any, indices: Any, axis: Any = None) -> Any:
    if not isinstance(a, types.Array):
        return None
    taken = "np.asarray(indices)" if is_sequence(indices) else "indices"
    taken = f"({taken} * 1)" if element_type(indices) == types.boolean else taken  # Bools are no mask here.
    if axis is None:
        return written("a, indices", f"return a.ravel()[{taken}]", checked=True, np=np)
    lines = ["length = a.shape[_wrapped(axis, a.ndim)]", "_check_indices(np.asarray(indices), length)"]
    return written("a, indices, axis", *lines, f"return np.take(a, {taken} % length, axis % a.ndim)", **_NAMES)


def _put(a: Any, ind: Any, v: Any) -> None:
    places, values = np.asarray(ind).flatten(), np.asarray(v).flatten()
    for k in range(len(places) if len(values) else 0):
        a.flat[_wrapped(places[k], a.size)] = values[k % len(values)]


@CHECKS.of(np.put)
def _checked_put(operation: Any, a: Any, ind: Any, v: Any) -> Any:
    _refuse_read_only(a)
    whole = ["_check_fits_integer(np.asarray(v))"] * _is_cut(v, a.dtype)
    return written("a, ind, v", *whole, "put(a, ind, v)", put=_put, **_NAMES)


@CHECKS.of(np.take_along_axis)
def _take_along(operation: Any, arr: Any, indices: Any, axis: Any) -> Any:
    length = "arr.size" if axis == types.none else "arr.shape[_wrapped(axis, arr.ndim)]"
    call = f"return np.take_along_axis(arr, indices % {length}, axis)"
    return written("arr, indices, axis", f"_check_indices(indices, {length})", call, **_NAMES)


@CHECKS.of("fill", "sort", np.fill_diagonal)
def _mutation(operation: Any, a: Any, *arguments: Any, **keywords: Any) -> None:
    if isinstance(a, types.Array):
        _refuse_read_only(a)


@CHECKS.of("ravel", np.ravel)
def _ravel(operation: Any, a: Any) -> Any:
    """numba's is a view that can be written, even of an array that cannot."""
    shared = isinstance(a, types.Array) and not a.mutable and a.layout == "C"
    return written("a", "return a.reshape(a.size)") if shared else None


@CHECKS.of("astype")
def _astype(operation: Any, a: Any, dtype: Any) -> Any:
    cut = _is_cut(a, getattr(dtype, "dtype", None))
    return written("a, dtype", "_check_fits_integer(a)", "return a.astype(dtype)", **_NAMES) if cut else None


@CHECKS.of(np.lib.stride_tricks.as_strided, np.nditer)
def _unchecked(operation: Any, *arguments: Any, **keywords: Any) -> None:
    raise Refusal(f"what {operation.__name__}() reaches cannot be checked. Use slices, or loop over indices")

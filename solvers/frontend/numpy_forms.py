"""Ordinary NumPy and Python that numba lacks."""

import operator
from typing import Any

import numpy as np
from numba.core import types
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.np.numpy_support import as_dtype

from twinloop.solvers.frontend.forms import (
    EXTENSIONS,
    NUMBER,
    SEQUENCE,
    Cast,
    dimensions,
    element_type,
    is_array,
    is_sequence,
    uniform,
    written,
)

_REDUCTIONS = (np.min, np.max, np.amin, np.amax, np.mean, np.std, np.var, np.prod, np.median, np.ptp, np.any, np.all)
_PRODUCTS = (operator.matmul, np.matmul, np.dot, np.inner, np.vdot, np.linalg.solve)


def _scalar_class(kind: Any) -> Any:
    return as_dtype(kind).type


def as_array(value: Any) -> Any:
    """An array as it is, and anything else as a new array."""
    return np.asarray(value)


@EXTENSIONS.of(np.array, np.asarray)
def _array(operation: Any, value: Any, dtype: Any = None) -> Any:
    element = element_type(value)
    if dtype is not None:
        if element is None or (is_array(value) and operation is np.asarray):
            return None
        return written("value, dtype", "return np.asarray(value).astype(dtype)", checked=True, np=np)
    if is_array(value):
        return written("value", "return value.copy()") if operation is np.array else None
    if isinstance(value, types.RangeType):
        return written("value", "return np.arange(value.start, value.stop, value.step)", np=np)
    if element is None or not isinstance(value, SEQUENCE):
        return None
    if cast := uniform(value, element):
        return None if cast == types.unliteral(value) else Cast((cast,))
    if dimensions(value) == 1:
        return None
    rows = [f"put_row(rows, {k}, as_array(value[{k}]))" for k in range(len(value))] if hasattr(value, "types") else []
    return written(
        "value",
        "rows = np.empty((len(value),) + as_array(value[0]).shape, element)",
        *(rows or ["for k in range(len(value)): put_row(rows, k, as_array(value[k]))"]),
        "return rows",
        checked=True,
        np=np,
        as_array=as_array,
        put_row=_put_row,
        element=_scalar_class(element),
    )


def _put_row(rows: Any, k: int, row: Any) -> None:
    if row.shape != rows.shape[1:]:
        raise ValueError("the rows of an array differ in length")
    rows[k] = row


@EXTENSIONS.of(np.concatenate, np.hstack, np.vstack, np.stack, np.column_stack)
def _join(operation: Any, parts: Any, axis: Any = None) -> Any:
    rest = "" if axis is None else ", axis"
    if isinstance(parts, types.List) and element_type(parts) is not None:
        if operation in (np.concatenate, np.hstack) and dimensions(parts) == 2 and axis is None:
            return _chain
        if operation in (np.vstack, np.stack) and dimensions(parts) == 2 and axis is None:
            return written("parts", "return np.array(parts)", np=np)
        return None
    if not isinstance(parts, types.BaseTuple) or is_array(*parts) or element_type(parts) is None:
        return None
    items = [
        f"np.array((parts[{k}],))" if isinstance(each, NUMBER) else f"np.asarray(parts[{k}])"
        for k, each in enumerate(parts)
    ]
    if operation is np.stack and dimensions(parts) == 1:
        return written("parts" + rest, "return np.array(parts)", np=np)
    return written("parts" + rest, f"return join(({', '.join(items)},){rest})", np=np, join=operation)


def _chain(parts: Any) -> Any:
    return np.array([each for part in parts for each in part])


@EXTENSIONS.of(np.block)
def _block(operation: Any, rows: Any) -> Any:
    if not isinstance(rows, types.BaseTuple) or not all(isinstance(row, types.BaseTuple) for row in rows):
        return None
    joined = [
        f"np.hstack(({''.join(f'np.atleast_2d(np.asarray(rows[{i}][{j}])), ' for j in range(len(row)))}))"
        for i, row in enumerate(rows)
    ]
    return written("rows", f"return np.vstack(({', '.join(joined)},))", np=np)


@EXTENSIONS.of(*_PRODUCTS)
def _product(operation: Any, a: Any, b: Any) -> Any:
    """numba's products take only arrays of one type of float."""
    element = element_type(a, b)
    if element is None or not (dimensions(a) and dimensions(b)):
        scales = element is not None and operation is np.dot
        return written("a, b", "return a * b") if scales and not is_sequence(a) and not is_sequence(b) else None
    if (operation is np.inner and dimensions(a) == dimensions(b) == 1) or operation is np.matmul:
        return written("a, b", "return np.asarray(a) @ np.asarray(b)", np=np)
    if is_array(a, b) and a.dtype == b.dtype and not isinstance(element, types.Integer | types.Boolean):
        if "A" not in (a.layout, b.layout) or operation is np.linalg.solve:
            return None
        call = "return product(np.ascontiguousarray(a), np.ascontiguousarray(b))"  # Else numba warns of its speed.
        return written("a, b", call, np=np, product=np.dot if operation is operator.matmul else operation)
    if isinstance(element, types.Integer | types.Boolean) and operation is not np.linalg.solve:
        return _INTEGER_PRODUCTS.get((dimensions(a), dimensions(b))) if isinstance(element, types.Integer) else None
    common = np.complex128 if isinstance(element, types.Complex) else np.float64
    call = "return product(np.asarray(a).astype(common), np.asarray(b).astype(common))"
    return written("a, b", call, np=np, common=common, product=np.dot if operation is operator.matmul else operation)


def _integer_product(a: Any, b: Any) -> Any:
    if a.shape[1] != b.shape[0]:
        raise ValueError("the shapes in a matrix product do not fit")
    product = np.zeros((a.shape[0], b.shape[1]), np.int64)
    for i, j, k in np.ndindex(a.shape[0], b.shape[1], a.shape[1]):
        product[i, j] += a[i, k] * b[k, j]
    return product


_INTEGER_PRODUCTS = {
    sizes: written("a, b", f"return product(np.asarray(a){a}, np.asarray(b){b}){take}", np=np, product=_integer_product)
    for sizes, (a, b, take) in {
        (1, 1): ("[None, :]", "[:, None]", "[0, 0]"),
        (1, 2): ("[None, :]", "", "[0]"),
        (2, 1): ("", "[:, None]", ".ravel()"),
        (2, 2): ("", "", ""),
    }.items()
}


@EXTENSIONS.of(np.linalg.multi_dot)
def _multi_dot(operation: Any, arrays: Any) -> Any:
    count = len(arrays) if isinstance(arrays, types.BaseTuple) else 0
    return written("arrays", "return " + " @ ".join(f"arrays[{k}]" for k in range(count))) if count > 1 else None


@EXTENSIONS.of(np.polyval)
def _polyval(operation: Any, p: Any, x: Any) -> Any:
    start = "y = np.zeros(np.shape(x))" if dimensions(x) else "y = 0"
    taken = "np.asarray(x)" if dimensions(x) else "x"
    each = "np.asarray(p)" if isinstance(p, types.List) else "p"
    return written("p, x", f"x = {taken}", start, f"for c in {each}: y = y * x + c", "return y", np=np)


def _along(reduce: Any, a: Any, axis: int, extra: Any) -> Any:
    """Reduce each line of an array along an axis."""
    if not -a.ndim <= axis < a.ndim:
        raise ValueError("the axis is out of bounds")
    axis %= a.ndim
    shape, before, after = a.shape[1:], 1, 1
    for k in range(axis):
        shape = tuple_setitem(shape, k, a.shape[k])
        before *= a.shape[k]
    for k in range(axis + 1, a.ndim):
        after *= a.shape[k]
    lines = np.ascontiguousarray(a).reshape((before, a.shape[axis], after))
    return np.array([reduce(lines[k // after, :, k % after], *extra) for k in range(before * after)]).reshape(shape)


def _reduction(operation: Any, a: Any, axis: Any, keepdims: Any, parameters: str, extra: str = "") -> Any:
    if not isinstance(axis, types.Integer) or element_type(a) is None or not dimensions(a):
        return None
    if keepdims is not None and not isinstance(keepdims, types.BooleanLiteral):
        return None
    line = written("line, *extra", f"return reduce(line{', extra[0]' * bool(extra)})", checked=True, reduce=operation)
    found = f"along(line, np.asarray(a), axis, ({extra}))"
    if dimensions(a) == 1:
        found = f"along(line, np.asarray(a)[None, :], axis + (axis >= 0), ({extra}))[0]"
    if keepdims is not None and keepdims.literal_value:
        found = f"np.expand_dims(np.asarray({found}), axis)"
    return written(parameters, f"return {found}", np=np, along=_along, line=line)


@EXTENSIONS.of(*_REDUCTIONS, np.sum, np.nanmin, np.nanmax, np.nanmean, np.nansum)
def _reduce_along(operation: Any, a: Any, axis: Any, *, keepdims: Any = None) -> Any:
    if operation is np.sum and keepdims is None and isinstance(axis, types.IntegerLiteral) and axis.literal_value >= 0:
        return None
    return _reduction(operation, a, axis, keepdims, "a, axis, keepdims=False")


@EXTENSIONS.of(np.linalg.norm)
def _norm(operation: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = None) -> Any:
    parameters = "a, ord=None, axis=None, keepdims=False"
    if axis is not None and isinstance(element_type(x), types.Integer):
        call = "return np.linalg.norm(np.asarray(a) * 1.0, ord, axis)"
        return written(parameters, call, np=np) if keepdims is None else None
    return _reduction(operation, x, axis, keepdims, parameters, "ord,")


@EXTENSIONS.of(np.cumsum, np.cumprod, np.sort, np.flip, np.diff)
def _map_along(operation: Any, a: Any, *, axis: Any) -> Any:
    if not isinstance(axis, types.Integer) or not is_array(a) or a.ndim > 2:
        return None
    lines = ["if not -a.ndim <= axis < a.ndim: raise ValueError('the axis is out of bounds')"]
    if a.ndim == 1:
        return written("a, axis", *lines, "return apply(a)", apply=operation)
    lines += ["source = np.ascontiguousarray(a) if axis % 2 else np.ascontiguousarray(a.T)"]
    lines += [
        "rows = stack([apply(source[k]) for k in range(len(source))])",
        "return rows if axis % 2 else rows.T.copy()",
    ]
    return written("a, axis", *lines, np=np, apply=operation, stack=as_array)


def _gradient(f: Any, step: float = 1.0) -> Any:
    if len(f) < 2:
        raise ValueError("a gradient needs at least two elements")
    slopes = np.empty(len(f))
    for k in range(len(f)):
        low, high = max(k - 1, 0), min(k + 1, len(f) - 1)
        slopes[k] = (f[high] - f[low]) / ((high - low) * step)
    return slopes


EXTENSIONS.of(np.gradient)(
    lambda _, f, step=types.float64: _gradient if dimensions(f) == 1 > dimensions(step) else None
)
EXTENSIONS.of(np.ndim)(lambda _, a: written("a", f"return {dimensions(a)}"))
EXTENSIONS.of(np.copyto)(lambda _, dst, src: written("dst, src", "dst[...] = src", checked=True))
EXTENSIONS.of(np.heaviside)(
    lambda _, x1, x2: written("x1, x2", "return np.maximum(np.sign(x1), 0.0) + (x1 == 0) * x2", np=np)
)
EXTENSIONS.of(operator.imatmul)(lambda _, a, b: written("a, b", "a[...] = a @ b", "return a", checked=True))


@EXTENSIONS.of(np.tile)
def _tile(operation: Any, a: Any, reps: Any) -> Any:
    if dimensions(a) > 1 or not isinstance(reps, types.Integer):
        return None
    return written(
        "a, reps", "return np.asarray(a).repeat(reps).reshape((np.size(np.asarray(a)), reps)).T.flatten()", np=np
    )


@EXTENSIONS.of(float)
def _float_of_bool(operation: Any, x: Any) -> Any:
    return written("x", "return 1.0 if x else 0.0") if isinstance(x, types.Boolean) else None


@EXTENSIONS.of(np.diagonal)
def _diagonal(operation: Any, a: Any) -> Any:
    return written("a", "return np.diag(a)", np=np) if dimensions(a) == 2 else None


@EXTENSIONS.of(np.clip)
def _clip(operation: Any, a: Any, a_min: Any, a_max: Any) -> Any:
    """numba's own takes neither a number with one limit, nor an array of integers with limits that are floats."""
    lines = [] if a_min == types.none else ["a = np.maximum(a, a_min)"]
    lines += [] if a_max == types.none else ["a = np.minimum(a, a_max)"]
    plain = all(isinstance(each, types.Float | types.Integer) for each in (a, a_min, a_max))
    return written("a, a_min, a_max", *lines, "return a", np=np) if lines and not plain else None


@EXTENSIONS.of(np.where)
def _where(operation: Any, condition: Any, x: Any, y: Any) -> Any:
    """An array without dimensions is of little use in numba."""
    numbers = all(isinstance(each, NUMBER) for each in (condition, x, y))
    return written("condition, x, y", "return x if condition else y") if numbers else None


@EXTENSIONS.of(np.select)
def _select(operation: Any, condlist: Any, choicelist: Any, default: Any = None) -> Any:
    """numba's own takes only arrays of one type, which a field and a result are not."""
    if not all(isinstance(each, types.BaseTuple) for each in (condlist, choicelist)):
        return None
    chosen = "default"
    for k in reversed(range(len(condlist))):
        chosen = f"np.where(condlist[{k}], choicelist[{k}], {chosen})"
    fits = len(condlist) == len(choicelist)
    return written("condlist, choicelist, default=0", f"return {chosen}", checked=True, np=np) if fits else None


def coercions(operation: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    """Forms to try once numba has refused a call: with arrays for sequences, and then with floats for integers."""
    given = {**{f"given_{k}": each for k, each in enumerate(arguments)}, **keywords}
    if getattr(operation, "__module__", "") == "_operator" and not any(map(is_array, arguments)):
        return []
    arrays = {name: f"np.asarray({name})" for name, kind in given.items() if is_sequence(kind) and name != "axis"}
    floats = {
        name: f"np.asarray({name}) * 1.0"
        for name, kind in given.items()
        if dimensions(kind) and isinstance(element_type(kind), types.Integer) and "linalg" in operation.__module__
    }
    first = dict(list(arrays.items())[:1])
    forms = []
    for changed in (arrays, first if len(arrays) > 1 else {}, floats and arrays | floats):
        passed = [f"{name}=" * (name in keywords) + changed.get(name, name) for name in given]
        if changed:
            call = f"return operation({', '.join(passed)})"
            forms.append(written(", ".join(given), call, checked=True, np=np, operation=operation))
    return forms

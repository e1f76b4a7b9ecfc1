"""Operators and built-in functions on values of every type. Each takes the code that it adds to."""

import enum
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from twinloop.fingerprint import MAPPINGS
from twinloop.solvers.frontend.direct import arrays, forms, sequences
from twinloop.solvers.frontend.direct.arrangements import ARRANGEMENTS
from twinloop.solvers.frontend.direct.arrays import Array
from twinloop.solvers.frontend.direct.code import Code, Unsupported
from twinloop.solvers.frontend.direct.complex_numbers import CMATH, ON_COMPLEX, is_complex
from twinloop.solvers.frontend.direct.lines import LINES
from twinloop.solvers.frontend.direct.numbers import (
    BOOL,
    DTYPES,
    FLOAT,
    INT,
    UINT,
    Number,
    as_numpy,
    cast,
    every,
    is_known,
    is_number,
    is_numpy,
    kind_of,
    larger,
    negate,
    promoted,
    smaller,
    typed,
)
from twinloop.solvers.frontend.direct.reductions import REDUCTIONS, matmul
from twinloop.solvers.frontend.direct.scalar_functions import MATH, OPERATORS, UFUNCS
from twinloop.solvers.frontend.direct.sequences import Lazy, List, as_array, items, length
from twinloop.solvers.frontend.rules import EMPTY

_WORDS = (str, enum.Enum, type(None))


def _on_numbers(function: Callable[..., Any], code: Code, numpy: bool, *operands: Any) -> Any:
    """Of the operands, only a bool need say whose it is."""
    given = [as_numpy(each, numpy and kind_of(each) == BOOL) for each in operands]
    return function(code, *given)


def _ufunc(function: Callable[..., Any], code: Code, operands: Any, out: Any = None) -> Any:
    operands, apply = [as_array(code, each) for each in operands], functools.partial(_on_numbers, function, code, True)
    if out is None:
        return arrays.elementwise(code, apply, operands)

    def fitting(*numbers: Any) -> Any:
        if promoted(kind_of(result := apply(*numbers)), out.kind) != out.kind:
            raise Unsupported("a result that would be cut")
        return result

    arrays.update(out, fitting, operands)
    return out


def _numpy_function(function: Any, code: Code, *operands: Any, out: Any = None) -> Any:
    if len(operands) == getattr(function, "nin", math.inf) + 1:
        *operands, out = operands  # type: ignore[assignment]
    return _ufunc(UFUNCS[function], code, operands, out)


def _clip(code: Code, a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    function = np.minimum if a_min is None else np.maximum if a_max is None else np.clip
    return _ufunc(UFUNCS[function], code, [each for each in (a, a_min, a_max) if each is not None], out)


def operate(code: Code, operation: Any, *operands: Any, in_place: bool = False) -> Any:
    first = operands[0]
    if operation is operator.matmul:
        product = matmul(code, *operands)
        if in_place and isinstance(first, Array):
            return _ufunc(lambda code, each: each, code, [product], first)
        return as_numpy(product, code.scope.users) if is_number(product) else product
    if all(map(is_number, operands)):
        numpy = code.scope.users and any(map(is_numpy, operands))
        return as_numpy(_on_numbers(OPERATORS[operation], code, numpy, *operands), numpy)
    if any(map(is_complex, operands)):
        return ON_COMPLEX[operation](code, *operands)
    if any(isinstance(each, Array) for each in operands):
        return _ufunc(OPERATORS[operation], code, operands, first if in_place and isinstance(first, Array) else None)
    if operation in (operator.eq, operator.ne):
        same = _equal(code, *operands)
        return same if operation is operator.eq else negate(same)
    return _on_sequences(code, operation, operands, in_place)


def _on_sequences(code: Code, operation: Any, operands: tuple[Any, ...], in_place: bool) -> Any:
    held = [each for each in operands if isinstance(each, List | list | tuple)]
    tuples = {isinstance(each, tuple) for each in held}
    if operation not in (operator.add, operator.mul) or len(tuples) != 1 or (in_place and type(operands[0]) is list):
        raise Unsupported(f"{operation.__name__} of these types")
    result = operation(*(each if is_number(each) else items(code, each) for each in operands))
    if not isinstance(result, tuple):
        raise Unsupported("a list and one of NumPy's numbers, which make an array")
    if in_place and isinstance(operands[0], List):
        operands[0].items = result
        return operands[0]
    return result if tuples == {True} else List(code, result)


def _equal(code: Code, a: Any, b: Any) -> Any:
    if is_number(a) and is_number(b):
        return operate(code, operator.eq, a, b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and every(_equal(code, *pair) for pair in zip(a, b, strict=True))
    if all(isinstance(each, (*_WORDS, tuple)) or is_number(each) for each in (a, b)):
        return is_known(a, b) and a == b
    raise Unsupported("a comparison of these types")


def contains(code: Code, holder: Any, value: Any) -> Any:
    if isinstance(holder, str):
        return value in holder
    return functools.reduce(operator.or_, [_equal(code, each, value) for each in items(code, holder)], False)


def identical(a: Any, b: Any) -> bool:
    if not (a is None or b is None or all(isinstance(each, bool | enum.Enum) or callable(each) for each in (a, b))):
        raise Unsupported("`is` on values")
    return a is b


def truth(code: Code, value: Any) -> Any:
    if is_number(value):
        return as_numpy(cast(value, BOOL), False)
    if isinstance(value, (*_WORDS, tuple, list, *MAPPINGS)):
        return bool(value)
    if isinstance(value, List):
        return bool(value.items)
    if isinstance(value, Array) and is_known(value.size) and value.size == 1:
        return truth(code, value.get((0,) * value.ndim))
    raise Unsupported(f"the truth of a {type(value).__name__}")


def unpacked(code: Code, values: Any, count: int) -> list[Any]:
    arrays.same_length(code, sequences.true_length(code, values), count, f"there are not {count} values to unpack")
    return [sequences.item(code, values, k) for k in range(count)]


def _extreme(choose: Any, code: Code, *given: Any) -> Any:
    if len(given) == 1 and isinstance(a := given[0], Array) and a.ndim == 1:
        code.fail_if(a.size == 0, ValueError, EMPTY)
        return as_numpy(arrays.fold(code, a.shape, a.get, choose, a.get((0,))), code.scope.users)
    values = items(code, *given) if len(given) == 1 else given
    result = functools.reduce(choose, [as_numpy(each, False) for each in values])
    return as_numpy(result, any(map(is_numpy, values)))


def _accumulate(operation: Any, code: Code, values: Any, start: Any) -> Any:
    if isinstance(values, Array) and values.ndim == 1 and not arrays.is_small(values.shape):
        total = REDUCTIONS[np.sum if operation is operator.add else np.prod](code, values)
        return operate(code, operation, start, as_numpy(total, code.scope.users))
    return functools.reduce(functools.partial(operate, code, operation), items(code, values), start)


def _zip(code: Code, *parts: Any, strict: bool = False) -> Lazy:
    for other in parts[1:] if strict else ():
        lengths = (sequences.true_length(code, each) for each in (parts[0], other))
        arrays.same_length(code, *lengths, "the arguments of zip() differ in length")  # type: ignore[call-arg]
    count = functools.reduce(smaller, [length(code, each) for each in parts])
    along = any(map(sequences.is_along_array, parts))
    return Lazy(lambda: count, lambda k: tuple(sequences.item(code, each, k) for each in parts), along_array=along)


def _enumerate(code: Code, values: Any, start: Any = 0) -> Lazy:
    along = sequences.is_along_array(values)
    return Lazy(lambda: length(code, values), lambda k: (start + k, sequences.item(code, values, k)), along_array=along)


def _reversed(code: Code, values: Any) -> Lazy:
    count, along = length(code, values), sequences.is_along_array(values)
    return Lazy(lambda: count, lambda k: sequences.item(code, values, count - 1 - k), along_array=along)


def _convert(kind: str, numpy: bool, code: Code, value: Any) -> Any:
    if isinstance(value, str):
        return as_numpy(float(value) if kind == FLOAT else int(value), numpy)
    if numpy and sequences.is_data(value):
        return as_array(code, value, kind)
    return as_numpy(cast(value, kind), numpy)


def _int32(code: Code, value: Any) -> Any:
    """Stock loops use it because only such integers become floats in vectors. Nothing here makes it wrap."""
    if code.scope.users:
        raise Unsupported("np.int32")
    return Number(code, INT, code.value(f"sext i32 {code.value(f'trunc {typed(cast(value, INT))} to i32')} to i64"))


def _is_instance(code: Code, value: Any, kinds: Any) -> bool:
    if not isinstance(value, Array | str | None):
        raise Unsupported("isinstance() of a value whose type may vary")
    return issubclass(np.ndarray if isinstance(value, Array) else type(value), kinds)


def _outweighs(code: Code, a: Any, b: Any) -> Any:
    if is_known(a, b):
        return abs(a) > abs(b)
    bits = [Number(code, UINT, code.value(f"bitcast {typed(each)} to i64")) & (2**63 - 1) for each in (a, b)]
    return cast(bits[0], INT) > cast(bits[1], INT)


def _decline(code: Code, reason: str) -> None:
    raise Unsupported(reason)


def _as_numpys(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(code: Code, *arguments: Any, **keywords: Any) -> Any:
        result = function(code, *arguments, **keywords)
        return as_numpy(result, code.scope.users) if is_number(result) else result

    return call


def _as_pythons(function: Callable[..., Any], code: Code, *operands: Any) -> Any:
    return as_numpy(_on_numbers(function, code, False, *operands), False)


_partial = functools.partial
_NUMPYS: dict[Any, Any] = {
    **{each: _partial(_numpy_function, each) for each in UFUNCS},
    np.clip: _clip,
    **REDUCTIONS,
    **LINES,
    **ARRANGEMENTS,
}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: _as_numpys(each) for function, each in _NUMPYS.items()},
    **{function: ARRANGEMENTS[function] for function in (np.ndim, np.size)},
    **{function: _partial(_as_pythons, each) for function, each in MATH.items()},
    **{dtype: _partial(_convert, kind, True) for kind, dtype in DTYPES.items()},
    **CMATH,
    np.int32: _int32,
    isinstance: _is_instance,
    float: _partial(_convert, FLOAT, False),
    int: _partial(_convert, INT, False),
    bool: truth,
    abs: lambda code, x: operate(code, operator.abs, x),
    pow: lambda code, a, b: operate(code, operator.pow, a, b),
    divmod: lambda code, a, b: (operate(code, operator.floordiv, a, b), operate(code, operator.mod, a, b)),
    min: _partial(_extreme, smaller),
    max: _partial(_extreme, larger),
    sum: lambda code, values, start=0: _accumulate(operator.add, code, values, start),
    math.prod: lambda code, values, start=1: _accumulate(operator.mul, code, values, start),
    any: lambda code, values: negate(every(negate(truth(code, each)) for each in items(code, values))),
    all: lambda code, values: every(truth(code, each) for each in items(code, values)),
    len: sequences.true_length,
    range: sequences.counting,
    zip: _zip,
    enumerate: _enumerate,
    reversed: _reversed,
    tuple: lambda code, values=(): items(code, values),
    list: lambda code, values=(): List(code, items(code, values)),
    slice: lambda code, *bounds: slice(*bounds),
    forms.outweighs: _outweighs,
    forms.decline: _decline,
}

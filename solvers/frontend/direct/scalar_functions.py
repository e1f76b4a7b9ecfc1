"""Python's operators, `math` and NumPy's ufuncs, on single numbers. Each takes the code that it adds to."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from twinloop.solvers.frontend.direct.code import Code, Unsupported
from twinloop.solvers.frontend.direct.numbers import (
    BOOL,
    COMPARISONS,
    FLOAT,
    INT,
    UINT,
    Number,
    as_numpy,
    call,
    cast,
    common_kind,
    compute,
    is_known,
    is_numpy,
    kind_of,
    larger,
    negate,
    select,
    smaller,
    text,
    typed,
)
from twinloop.solvers.frontend.rules import SHIFT_RANGE, SMALL_STEP, TOO_LARGE, ZERO_DIVISOR

_INTRINSICS = "sqrt sin cos exp exp2 log log2 log10 fabs floor ceil trunc rint copysign pow"
_IN_C = "tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh expm1 log1p cbrt hypot erf erfc lgamma nextafter"
_HIGHEST_POWER = 64
_LARGEST = sys.float_info.max


def _mathematical(name: str, code: Code, *arguments: Any) -> Any:
    arguments = tuple(cast(each, FLOAT) for each in arguments)
    if is_known(*arguments) and (ufunc := _ufunc(name)):
        return float(ufunc(*arguments))
    return call(code, f"llvm.{name}.f64" if name in _INTRINSICS.split() else name, FLOAT, *arguments)


def _ufunc(name: str) -> Any:
    return getattr(np, name, None)


def _instruction(code: Code, name: str, a: Any, b: Any) -> Number:
    kind = common_kind(a, b, 0)
    return Number(code, kind, code.value(f"{name} {typed(cast(a, kind))}, {text(cast(b, kind))}"))


def _is_checked(code: Code, *operands: Any) -> bool:
    return code.scope.users and common_kind(*operands, 0) == INT


def _arithmetic(operation: Any, code: Code, a: Any, b: Any) -> Any:
    if kind_of(a) == kind_of(b) == BOOL and (is_numpy(a) or is_numpy(b)) and operation is not operator.sub:
        return compute(code, operator.or_ if operation is operator.add else operator.and_, a, b)
    steps = operation is not operator.mul and any(is_known(each) and abs(each) < SMALL_STEP for each in (a, b))
    if _is_checked(code, a, b) and not steps and not is_known(a, b):
        name, pair = f"llvm.s{operation.__name__}.with.overflow.i64", "{i64, i1}"
        code.declare(name, pair, ["i64", "i64"])
        both = code.value(f"call {pair} @{name}({typed(cast(a, INT))}, {typed(cast(b, INT))})")
        code.fail_if(Number(code, BOOL, code.value(f"extractvalue {pair} {both}, 1")), OverflowError, TOO_LARGE)
    return compute(code, operation, a, b)


def divide_with_remainder(code: Code, a: Any, b: Any) -> tuple[Any, Any]:
    """The quotient is rounded down, and the remainder has the divisor's sign."""
    kind = common_kind(a, b, 0)
    a, b = cast(a, kind), cast(b, kind)
    if _is_checked(code, a, b):
        code.fail_if(b == 0, ZeroDivisionError, ZERO_DIVISOR)
    if is_known(a, b):
        quotient, rest = divmod(as_numpy(a), as_numpy(b))
        return as_numpy(quotient, False), as_numpy(rest, False)
    if kind == FLOAT:
        rest = _instruction(code, "frem", a, b)
        wrong_side = (rest != 0) & ((rest < 0) != (b < 0))
        quotient = _mathematical("floor", code, (a - rest) / b - wrong_side + 0.5)
        rest = select(rest == 0, _mathematical("copysign", code, 0.0, b), select(wrong_side, rest + b, rest))
        return select(b == 0, a / b, quotient), rest
    if kind == UINT:
        b = select(b == 0, 1, b)
        return _instruction(code, "udiv", a, b), _instruction(code, "urem", a, b)
    traps = (b == 0) | (b == -1)  # The processor would, for some dividends.
    safe = select(traps, 1, b)
    quotient, rest = _instruction(code, "sdiv", a, safe), _instruction(code, "srem", a, safe)
    wrong_side = (rest != 0) & ((rest < 0) != (b < 0))
    return select(traps, a * b, quotient - wrong_side), select(wrong_side, rest + b, rest)


def _power(code: Code, base: Any, exponent: Any) -> Any:
    kind, known = common_kind(base, exponent, 0), is_known(exponent)
    if kind == INT and known and exponent < 0:
        kind = FLOAT
    base = cast(base, kind)
    if known and kind_of(exponent) != FLOAT and abs(exponent) <= _HIGHEST_POWER and not is_known(base):
        result = cast(1, kind) if exponent == 0 else base
        for bit in bin(abs(exponent))[3:]:
            result = _arithmetic(operator.mul, code, result, result)
            result = _arithmetic(operator.mul, code, result, base) if bit == "1" else result
        return 1.0 / result if exponent < 0 else result
    if kind == FLOAT:
        return _mathematical("pow", code, base, exponent)
    if known and exponent <= _HIGHEST_POWER:
        return base**exponent
    raise Unsupported("an integer to a power that varies")


def _shift(operation: Any, code: Code, a: Any, b: Any) -> Any:
    kind = common_kind(a, b, 0)
    if kind == FLOAT:
        raise Unsupported("a shift of a float")
    if checked := _is_checked(code, a, b):
        code.fail_if((b < 0) | (b > 63), ValueError, SHIFT_RANGE)
    if is_known(a, b):
        return operation(cast(a, kind), cast(b, kind))
    result = _instruction(code, "shl" if operation is operator.lshift else "ashr" if kind == INT else "lshr", a, b)
    if checked and operation is operator.lshift:
        code.fail_if(_instruction(code, "ashr", result, b) != a, OverflowError, TOO_LARGE)
    return result


def _invert(code: Code, x: Any) -> Any:
    """Of a bool it is `not`, as in NumPy. Python's -2 is never what is meant."""
    if kind_of(x) == BOOL:
        return negate(x)
    return compute(code, operator.xor, x, -1 if kind_of(x) == INT else ~np.uint64(0))


def absolute(code: Code, x: Any) -> Any:
    if kind_of(x) == BOOL and is_numpy(x):
        return x
    return _mathematical("fabs", code, x) if kind_of(x) == FLOAT else select(x < 0, 0 - x, x)


def _truncated_remainder(code: Code, a: Any, b: Any) -> Any:
    """`np.fmod`, which has the dividend's sign."""
    if common_kind(a, b) == FLOAT:
        return _BY_NAME["fmod"](code, a, b)
    rest = divide_with_remainder(code, a, b)[1]
    return select((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _extreme(beats: Any, code: Code, a: Any, b: Any) -> Any:
    """NaN wins."""
    return select(beats(b, a) | (b != b), b, a)


def _rounding(name: str, code: Code, x: Any) -> Any:
    return _mathematical(name, code, x) if kind_of(x) == FLOAT else x


def _to_integer(name: str, code: Code, x: Any) -> Any:
    return cast(_rounding(name, code, x), INT)


def _logical(operation: Any, code: Code, a: Any, b: Any) -> Any:
    return compute(code, operation, cast(a, BOOL), cast(b, BOOL))


def _clip(code: Code, x: Any, low: Any, high: Any) -> Any:
    if not code.scope.users:  # Stock blocks have no NaN among their limits, and this is an instruction for each.
        return smaller(larger(x, low), high)
    return _extreme(operator.lt, code, _extreme(operator.gt, code, x, low), high)


def _finite(code: Code, x: Any) -> Any:
    if kind_of(x) != FLOAT:
        return x
    return select(x != x, 0.0, select(x == math.inf, _LARGEST, select(x == -math.inf, -_LARGEST, x)))


def _plain(operation: Any, code: Code, a: Any, b: Any) -> Any:
    return compute(code, operation, a, b)


_partial = functools.partial
OPERATORS: dict[Any, Callable[..., Any]] = {
    **{each: _partial(_arithmetic, each) for each in (operator.add, operator.sub, operator.mul)},
    **{each: _partial(_plain, each) for each in (operator.truediv, operator.and_, operator.or_, operator.xor)},
    **{each: _partial(_plain, each) for each in COMPARISONS},
    **{each: _partial(_shift, each) for each in (operator.lshift, operator.rshift)},
    operator.floordiv: lambda code, a, b: divide_with_remainder(code, a, b)[0],
    operator.mod: lambda code, a, b: divide_with_remainder(code, a, b)[1],
    operator.pow: _power,
    operator.neg: lambda code, x: -cast(x, common_kind(x, 0)),
    operator.pos: lambda code, x: cast(x, common_kind(x, 0)),
    operator.invert: _invert,
    operator.abs: absolute,
}
_AS_UFUNCS = (
    "add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:power neg:negative "
    "pos:positive abs:absolute lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal "
    "and_:bitwise_and or_:bitwise_or xor:bitwise_xor invert:invert lshift:left_shift rshift:right_shift"
)
_BY_NAME: dict[str, Callable[..., Any]] = {
    **{name: _partial(_mathematical, name) for name in f"{_INTRINSICS} {_IN_C}".split()},
    "gamma": _partial(_mathematical, "tgamma"),
    "fmod": lambda code, a, b: _instruction(code, "frem", cast(a, FLOAT), b),
    "isnan": lambda code, x: x != x,
    "isinf": lambda code, x: (x == math.inf) | (x == -math.inf),
    "isfinite": lambda code, x: (x != math.inf) & (x != -math.inf) & (x == x),
    "radians": lambda code, x: x * (math.pi / 180),
    "degrees": lambda code, x: x * (180 / math.pi),
}
MATH: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): each for name, each in _BY_NAME.items() if hasattr(math, name)},
    **{getattr(math, name): _partial(_to_integer, name) for name in ("floor", "ceil", "trunc")},
    math.log: lambda code, x, *base: functools.reduce(
        _partial(compute, code, operator.truediv), [_mathematical("log", code, each) for each in (x, *base)]
    ),
    math.hypot: lambda code, *sides: (
        functools.reduce(_partial(_mathematical, "hypot", code), sides[1:], sides[0])
        if len(sides) > 1
        else _mathematical("fabs", code, *sides)
    ),
    round: _partial(_to_integer, "rint"),
}
UFUNCS: dict[Any, Callable[..., Any]] = {
    **{_ufunc(name): each for name, each in _BY_NAME.items() if _ufunc(name) and name != "fmod"},
    **{
        _ufunc(ufunc): OPERATORS[getattr(operator, name)]
        for name, ufunc in (each.split(":") for each in _AS_UFUNCS.split())
    },
    **{_ufunc(name): _partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    **{
        _ufunc(f"logical_{name.rstrip('_')}"): _partial(_logical, getattr(operator, name))
        for name in ("and_", "or_", "xor")
    },
    np.logical_not: lambda code, x: negate(cast(x, BOOL)),
    np.fmod: _truncated_remainder,
    np.float_power: _partial(_mathematical, "pow"),
    np.deg2rad: _BY_NAME["radians"],
    np.rad2deg: _BY_NAME["degrees"],
    np.square: lambda code, x: x * x,
    np.maximum: _partial(_extreme, operator.gt),
    np.minimum: _partial(_extreme, operator.lt),
    np.fmax: lambda code, a, b: select((b > a) | (a != a), b, a),
    np.fmin: lambda code, a, b: select((b < a) | (a != a), b, a),
    np.sign: lambda code, x: select(x > 0, 1, select(x < 0, -1, select(x == 0, 0, x))),
    np.heaviside: lambda code, x, at_zero: select(x > 0, 1.0, select(x < 0, 0.0, select(x == 0, at_zero, x))),
    np.nan_to_num: _finite,
    np.where: lambda code, condition, x, y: select(cast(condition, BOOL), x, y),
    np.clip: _clip,
}
"""They give NumPy's scalars. Some are no ufuncs, but broadcast as those do."""

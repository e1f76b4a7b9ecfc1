"""Numbers that are only known at run time, and the instructions on them. Known numbers are computed at once."""

import functools
import operator
import struct
from typing import Any

import numpy as np

from twinloop.solvers.frontend.direct.code import Code, Loop, Unsupported
from twinloop.solvers.frontend.rules import NOT_INTEGER

BOOL, INT, UINT, FLOAT, POINTER = "b", "i", "u", "f", "p"
TYPES = {BOOL: "i1", INT: "i64", UINT: "i64", FLOAT: "double", POINTER: "ptr"}
DTYPES: dict[str, Any] = {BOOL: np.bool_, INT: np.int64, UINT: np.uint64, FLOAT: np.float64}
_PYTHON: dict[str, Any] = {BOOL: bool, INT: int, UINT: np.uint64, FLOAT: float}
_KINDS = {each: kind for table in (DTYPES, _PYTHON) for kind, each in table.items()}
_ARITHMETIC = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
COMPARISONS = {
    operator.lt: "lt",
    operator.le: "le",
    operator.gt: "gt",
    operator.ge: "ge",
    operator.eq: "eq",
    operator.ne: "ne",
}


def _method(operation: Any, *, reflected: bool = False) -> Any:
    def method(self: "Number", other: Any) -> Any:
        if not is_number(other):
            return NotImplemented
        return compute(self.code, operation, *((other, self) if reflected else (self, other)))

    return method


class Number:
    """A value in a register. Its operators let NumPy's own functions work on arrays of them."""

    __slots__ = ("code", "counts", "kind", "name", "natural", "numpy")

    def __init__(self, code: Code, kind: str, name: str, *, numpy: bool = False) -> None:
        self.code, self.kind, self.name = code, kind, name
        self.numpy = numpy
        """Whether Python would hold a NumPy scalar."""
        self.natural = False
        """Whether it is known not to be negative."""
        self.counts: Loop | None = None
        """The loop whose counter it follows."""

    __add__, __radd__ = _method(operator.add), _method(operator.add, reflected=True)
    __sub__, __rsub__ = _method(operator.sub), _method(operator.sub, reflected=True)
    __mul__, __rmul__ = _method(operator.mul), _method(operator.mul, reflected=True)
    __truediv__, __rtruediv__ = _method(operator.truediv), _method(operator.truediv, reflected=True)
    __and__, __rand__ = _method(operator.and_), _method(operator.and_, reflected=True)
    __or__, __ror__ = _method(operator.or_), _method(operator.or_, reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_method, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)

    def __neg__(self) -> Any:
        if self.kind != FLOAT:
            return 0 - self
        return Number(self.code, FLOAT, self.code.value(f"fneg {self.code.scope.flags} double {self.name}"))

    def __bool__(self) -> bool:
        raise Unsupported("a size or an order that depends on values")

    def conjugate(self) -> "Number":
        return self


def is_number(value: Any) -> bool:
    return isinstance(value, Number | int | float) or type(value) in _KINDS


def is_known(*values: Any) -> bool:
    return not any(isinstance(each, Number) for each in values)


def kind_of(value: Any) -> str:
    if isinstance(value, Number):
        return value.kind
    if kind := _KINDS.get(type(value)) or (isinstance(value, int) and INT):
        return kind
    raise Unsupported(f"a {type(value).__name__} in place of a number")


def kind_of_dtype(dtype: Any) -> str:
    if (dtype := np.dtype(dtype)) not in DTYPES.values():
        raise Unsupported(f"numbers of type {dtype}")
    return str(dtype.kind)


def is_numpy(value: Any) -> bool:
    return value.numpy if isinstance(value, Number) else isinstance(value, np.generic)


def as_numpy(value: Any, numpy: bool = True) -> Any:
    """The same number, as NumPy's or as Python's."""
    if is_numpy(value) == numpy:
        return value
    if isinstance(value, Number):
        same = Number(value.code, value.kind, value.name, numpy=numpy)
        same.natural, same.counts = value.natural, value.counts
        return same
    return (DTYPES if numpy else _PYTHON)[kind_of(value)](value)


def promoted(*kinds: str) -> str:
    """The kind that holds all of these."""
    return max(kinds, key=(BOOL, INT, UINT, FLOAT, POINTER).index)


def common_kind(*values: Any) -> str:
    kind = promoted(*map(kind_of, values))
    if kind == UINT and any(kind_of(each) == INT and (is_numpy(each) or not each >= 0) for each in values):
        raise Unsupported("signed and unsigned integers together")
    return kind


def text(value: Any) -> str:
    """A number as an operand."""
    if isinstance(value, Number):
        return value.name
    kind = kind_of(value)
    if kind == FLOAT:
        return "0x" + struct.pack(">d", value).hex()
    if kind == INT and not -(2**63) <= value < 2**63:
        raise Unsupported("an integer beyond 64 bits")
    return str(bool(value)).lower() if kind == BOOL else str(int(value))


def typed(value: Any) -> str:
    return f"{TYPES[kind_of(value)]} {text(value)}"


def cast(value: Any, kind: str) -> Any:
    """In users' code, a float must fit the integer that it becomes."""
    old = kind_of(value)
    if old == kind:
        return value
    if not isinstance(value, Number):
        return _PYTHON[kind](value)
    code = value.code
    if kind == BOOL:
        return value != 0
    if old == FLOAT and code.scope.users:
        limit = 2.0 ** (63 + (kind == UINT))
        fits = (value < limit) & (value >= -limit)
        code.fail_if(negate(fits), ValueError, NOT_INTEGER)
    if FLOAT in (old, kind):
        how = f"{'s' if old == INT else 'u'}itofp" if kind == FLOAT else f"fpto{'s' if kind == INT else 'u'}i"
    else:
        how = "zext" if old == BOOL else "bitcast"
    return Number(code, kind, code.value(f"{how} {typed(value)} to {TYPES[kind]}"))


def negate(truth: Any) -> Any:
    return compute(truth.code, operator.xor, truth, True) if isinstance(truth, Number) else not truth


def compute(code: Code, operation: Any, a: Any, b: Any) -> Any:
    """Arithmetic, a comparison or a bitwise operation, with no checks."""
    kind = FLOAT if operation is operator.truediv else common_kind(a, b)
    kind = INT if kind == BOOL and operation not in _BITWISE else kind
    a, b = cast(a, kind), cast(b, kind)
    if not isinstance(a, Number) and not isinstance(b, Number):
        return as_numpy(operation(*map(as_numpy, (a, b)) if kind == FLOAT else (a, b)), False)
    if kind in (BOOL, INT) and (simple := _simplified(operation, a, b)) is not None:
        return simple
    operands, flags = f"{typed(a)}, {text(b)}", code.scope.flags
    if operation in COMPARISONS:
        name = COMPARISONS[operation]
        if kind == FLOAT:
            return Number(code, BOOL, code.value(f"fcmp {flags} {'u' if name == 'ne' else 'o'}{name} {operands}"))
        sign = "" if name in ("eq", "ne") else "s" if kind == INT else "u"
        return Number(code, BOOL, code.value(f"icmp {sign}{name} {operands}"))
    if kind == FLOAT:
        name = "div" if operation is operator.truediv else _ARITHMETIC[operation]
        return Number(code, FLOAT, code.value(f"f{name} {flags} {operands}"))
    name = _BITWISE.get(operation) or _ARITHMETIC[operation] + " nsw" * (kind == INT)
    result = Number(code, kind, code.value(f"{name} {operands}"))
    if operation in _ARITHMETIC:
        result.counts = getattr(a, "counts", None) or getattr(b, "counts", None)
        result.natural = operation is not operator.sub and is_natural(a) and is_natural(b)
    return result


def is_natural(value: Any) -> bool:
    return bool(value.natural if isinstance(value, Number) else value >= 0)


def _simplified(operation: Any, a: Any, b: Any) -> Any:
    """Keeps offsets and conditions known wherever they can be."""
    known, other = (b, a) if isinstance(a, Number) else (a, b)
    if isinstance(known, Number):
        return None
    if other.kind == BOOL and operation is not operator.xor:
        return other if known == (operation is operator.and_) else bool(known)
    if known == 0 and (operation is operator.add or (operation is operator.sub and known is b)):
        return other
    if known == 0 and known is b and a.natural and operation in (operator.lt, operator.ge):
        return operation is operator.ge
    return (other if known else 0) if operation is operator.mul and known in (0, 1) else None


def select(condition: Any, yes: Any, no: Any) -> Any:
    kind = common_kind(yes, no)
    if not isinstance(condition, Number):
        return cast(yes if condition else no, kind)
    code, operands = condition.code, f"{typed(cast(yes, kind))}, {typed(cast(no, kind))}"
    return Number(code, kind, code.value(f"select i1 {condition.name}, {operands}"))


def larger(a: Any, b: Any) -> Any:
    """As Python's `max`, which keeps the first unless the second beats it."""
    return select(b > a, b, a)


def smaller(a: Any, b: Any) -> Any:
    return select(b < a, b, a)


def every(conditions: Any) -> Any:
    return functools.reduce(operator.and_, conditions, True)


def call(code: Code, name: str, kind: str, *arguments: Any) -> Number:
    """Call an intrinsic, or a pure function of C's library."""
    attributes = "" if name.startswith("llvm.") else "nounwind willreturn memory(none)"
    code.declare(name, TYPES[kind], [TYPES[kind_of(each)] for each in arguments], attributes)
    flags = code.scope.flags if kind == FLOAT else ""
    return Number(code, kind, code.value(f"call {flags} {TYPES[kind]} @{name}({', '.join(map(typed, arguments))})"))


def load(code: Code, kind: str, address: str) -> Number:
    """A bool takes a byte."""
    if kind == BOOL:
        return Number(code, BOOL, code.value(f"icmp ne i8 {code.value(f'load i8, ptr {address}')}, 0"))
    return Number(code, kind, code.value(f"load {TYPES[kind]}, ptr {address}, align 8"))


def store(code: Code, kind: str, value: Any, address: str) -> None:
    value = typed(cast(value, kind))
    if kind == BOOL:
        code.do(f"store i8 {code.value(f'zext {value} to i8')}, ptr {address}")
    else:
        code.do(f"store {value}, ptr {address}, align 8")


class Variable:
    """A number that changes from one block to the next. LLVM keeps it in a register."""

    def __init__(self, code: Code, kind: str) -> None:
        self._code, self.kind, self._address = code, kind, code.reserve(TYPES[kind])

    def get(self) -> Number:
        return Number(self._code, self.kind, self._code.value(f"load {TYPES[self.kind]}, ptr {self._address}"))

    def set(self, value: Any) -> None:
        self._code.do(f"store {typed(cast(value, self.kind))}, ptr {self._address}")

"""Lists, ranges and whatever else a loop can run over, and constants as compiled code holds them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twinloop.fingerprint import MAPPINGS, MAX_ITEMS
from twinloop.solvers.frontend.direct import arrays
from twinloop.solvers.frontend.direct.arrays import Array
from twinloop.solvers.frontend.direct.code import Code, Unsupported
from twinloop.solvers.frontend.direct.complex_numbers import is_complex
from twinloop.solvers.frontend.direct.numbers import (
    FLOAT,
    Number,
    as_numpy,
    is_known,
    is_number,
    is_numpy,
    kind_of,
    larger,
    promoted,
)
from twinloop.solvers.frontend.direct.scalar_functions import divide_with_remainder


class List:
    """A list that the method makes. Its items are on the heap, since they depend on the path."""

    def __init__(self, code: Code, items: Iterable[Any] = ()) -> None:
        self.code, self.items = code, tuple(items)

    @property
    def items(self) -> tuple[Any, ...]:
        if self not in self.code.heap:
            raise Unsupported("a list whose length is only known at run time")
        return self.code.heap[self]  # type: ignore[no-any-return]

    @items.setter
    def items(self, items: tuple[Any, ...]) -> None:
        self.code.heap[self] = items


@dataclass(frozen=True, eq=False)
class Lazy:
    """A range, a `zip` or the like. Its length may be negative, which stands for zero."""

    length: Callable[[], Any]
    item: Callable[[Any], Any]
    once: bool = True
    """Whether a loop uses it up. It is then not kept in a variable."""
    along_array: bool = False


@dataclass(frozen=True, eq=False)
class Flat:
    """`array.flat`."""

    array: Array

    def index(self, position: Any) -> tuple[Any, ...]:
        index: list[Any] = []
        for length in self.array.shape[:0:-1]:
            position, rest = divide_with_remainder(self.array.code, position, length)
            index.insert(0, rest)
        return (position, *index)


@dataclass(frozen=True, eq=False)
class Iterator:
    sequence: Any
    position: Any = 0


def lifted(code: Code, value: Any) -> Any:
    """A constant from outside. A list stays one of Python's, which cannot be written."""
    if type(value) is np.ndarray:
        array = arrays.constant(code, value)
        return array if array.ndim else element(array, ())
    if isinstance(value, (tuple, list, range, set, frozenset, *MAPPINGS)) and len(value) > MAX_ITEMS:
        raise Unsupported(f"a constant of more than {MAX_ITEMS:,} items")
    if type(value) is list:
        return [lifted(code, each) for each in value]
    return like(value, [lifted(code, each) for each in value]) if isinstance(value, tuple) else value


def like(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple, with the names of another if that has any."""
    return getattr(model, "_make", tuple)(items)


def element(array: Array, index: tuple[Any, ...]) -> Any:
    value = array.get(index)
    return value if is_complex(value) else as_numpy(value, array.code.scope.users)


def counting(code: Code, *given: Any) -> Lazy:
    """`range`."""
    start, stop, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    if len(given) > 3 or FLOAT in map(kind_of, given):
        raise Unsupported("a range of floats")
    start, stop, step = (as_numpy(each, False) + 0 for each in (start, stop, step))
    code.fail_if(step == 0, ValueError, "range() arg 3 must not be zero")
    if is_known(step) and abs(step) == 1:
        length = stop - start if step == 1 else start - stop
    else:
        length = -divide_with_remainder(code, start - stop, step)[0]
    return Lazy(lambda: length, lambda k: start + k * step, once=False)


def fixed_items(code: Code, value: Any) -> Any:
    """The items of what holds them already, or None."""
    if isinstance(value, List):
        return value.items
    if isinstance(value, (range, set, frozenset, *MAPPINGS)):
        return lifted(code, tuple(value))
    return value if isinstance(value, tuple | list) else None


def length(code: Code, value: Any) -> Any:
    """It may be negative."""
    if (held := fixed_items(code, value)) is not None:
        return len(held)
    if isinstance(value, Lazy):
        return value.length()
    if isinstance(value, Flat):
        return value.array.size
    if isinstance(value, Array) and value.ndim:
        return value.shape[0]
    raise Unsupported(f"a loop over a {type(value).__name__}")


def true_length(code: Code, value: Any) -> Any:
    return larger(length(code, value), 0) if isinstance(value, Lazy) else length(code, value)


def item(code: Code, value: Any, position: Any) -> Any:
    """The position is within bounds."""
    if (held := fixed_items(code, value)) is not None:
        return held[position] if is_known(position) else _any_item(code, held, position)
    if isinstance(value, Lazy):
        return value.item(position)
    if isinstance(value, Flat):
        return element(value.array, value.index(position))
    if value.ndim == 1:
        return element(value, (position,))
    offset = value.offset + position * value.strides[0]
    return replace(value, offset=offset, shape=value.shape[1:], strides=value.strides[1:])


def _any_item(code: Code, held: Any, position: Number) -> Any:
    """Items that are alike become tables."""
    first = held[0]
    if all(map(is_number, held)):
        return as_numpy(as_array(code, held).get((position,)), any(map(is_numpy, held)))
    if all(type(each) is type(first) and isinstance(each, tuple | list) and len(each) == len(first) for each in held):
        return like(first, [_any_item(code, column, position) for column in zip(*held, strict=True)])
    raise Unsupported("an index that varies into unlike items")


def items(code: Code, value: Any) -> tuple[Any, ...]:
    """All of them, if their number is known."""
    if (held := fixed_items(code, value)) is not None:
        return tuple(held)
    count = length(code, value)
    if not is_known(count) or count > arrays.MOST_WRITTEN_OUT:
        raise Unsupported("a list whose length is large, or only known at run time")
    return tuple(item(code, value, k) for k in range(count))


def is_along_array(value: Any) -> bool:
    return value.along_array if isinstance(value, Lazy) else True


def is_data(value: Any) -> bool:
    """Whether NumPy would take it as an array of at least one dimension."""
    return isinstance(value, Array | List | Flat | tuple | list | range) or (isinstance(value, Lazy) and not value.once)


def as_array(code: Code, value: Any, kind: str = "") -> Any:
    """`np.asarray`, except that a number stays one."""
    if isinstance(value, Array):
        return value if kind in ("", value.kind) else arrays.copy(value, kind)
    if not is_data(value):
        if not (is_number(value) or is_complex(value)):
            raise Unsupported(f"a {type(value).__name__} in place of a number")
        return value
    rows = [as_array(code, each) for each in items(code, value)]
    shapes = {each.shape if isinstance(each, Array) else () for each in rows}
    if len(shapes) > 1:
        code.fail(ValueError, "the rows of an array differ in length")
    kinds = [each.kind if isinstance(each, Array) else kind_of(each) for each in rows]
    shape = (len(rows), *next(iter(shapes), ()))
    kind = kind or promoted(*kinds or [FLOAT])
    if len(shape) > 1 and not arrays.is_small(shape):
        rows = [replace(each, shape=(1, *each.shape), strides=(0, *each.strides)) for each in rows]
        return arrays.joined(code, rows, 0, kind)
    flat = [one for each in rows for one in (arrays.elements(each).flat if isinstance(each, Array) else (each,))]
    return arrays.from_items(code, flat, shape, kind)

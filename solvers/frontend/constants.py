"""Lists, dicts and plain objects as constants of compiled code."""

import collections
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import models, register_model

from twinloop.fingerprint import MAPPINGS, MAX_ITEMS, is_record, stored_attribute
from twinloop.solvers.frontend.primitives import Proxy, Refusal

FROZEN = "constant "
"""How the name of a type begins that stands for an object which may have changed since it was last compiled."""


class Frozen(types.Opaque):  # type: ignore[misc]
    """The type of one dict or object. Compiled code takes what it needs of it while it is compiled."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"{FROZEN}{type(value).__name__}#{id(value):032x}")


register_model(Frozen)(models.OpaqueModel)


def frozen(value: Any, wrap: Callable[[Any], Any]) -> Any:
    """A value in a form that numba can make a constant of. `wrap` does the same for what it holds."""
    if is_record(value):
        return Proxy(Frozen(value))
    if isinstance(value, tuple) and hasattr(value, "_make") and any(isinstance(each, list) for each in value):
        return value._make(map(wrap, value))
    if type(value) not in (list, tuple, range, set, frozenset) and not isinstance(value, MAPPINGS):
        return value
    if len(value) > MAX_ITEMS:
        raise Refusal(f"a constant {type(value).__name__} may have at most {MAX_ITEMS:,} items. Make it an np.array")
    if isinstance(value, MAPPINGS):
        return Proxy(Frozen(value))
    if len(value) > 1 and len({type(each) for each in value}) == 1 and all(map(is_record, value)):
        return _rows(list(value), wrap)
    items = tuple(map(wrap, value))
    return value if type(value) is tuple and all(a is b for a, b in zip(items, value, strict=True)) else items


def _rows(records: Sequence[Any], wrap: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Objects of one class as named tuples of one type, so that a loop can run over them."""
    names = getattr(records[0], "__dict__", None) or getattr(records[0], "__slots__", ())
    columns = {}
    for name in (each for each in names if not each.startswith("_")):
        column = [stored_attribute(record, name, None) for record in records]
        if all(isinstance(each, numbers.Real) for each in column):
            columns[name] = np.array(column).tolist()
        elif all(isinstance(each, str | np.ndarray | tuple | list) for each in column):
            columns[name] = list(map(wrap, column))
    row = _row_class(type(records[0]).__name__, tuple(columns))
    return tuple(row(*(column[k] for column in columns.values())) for k in range(len(records)))


@functools.cache
def _row_class(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields)

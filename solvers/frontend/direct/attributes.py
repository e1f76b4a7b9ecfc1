"""`holder.name`, for everything that compiled code can hold."""

import enum
import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from twinloop.fingerprint import MAPPINGS, is_record, own_function, stored_attribute
from twinloop.solvers.frontend.direct import arrays, sequences
from twinloop.solvers.frontend.direct.arrangements import transpose
from twinloop.solvers.frontend.direct.arrays import Array
from twinloop.solvers.frontend.direct.code import Code, Unsupported
from twinloop.solvers.frontend.direct.complex_numbers import is_complex, parts
from twinloop.solvers.frontend.direct.fields import Builtin, Fields
from twinloop.solvers.frontend.direct.numbers import (
    DTYPES,
    FLOAT,
    INT,
    UINT,
    Number,
    as_numpy,
    is_number,
    kind_of,
    kind_of_dtype,
)
from twinloop.solvers.frontend.direct.operations import FUNCTIONS
from twinloop.solvers.frontend.direct.sequences import Flat, List, lifted

_MISSING = object()
_LIKE_FUNCTIONS = (
    "sum prod mean std var min max any all argmin argmax dot copy ravel squeeze swapaxes trace diagonal cumsum cumprod "
    "clip round take repeat searchsorted"
)


@dataclass(frozen=True, eq=False)
class Bound:
    """A function with its first argument. A property is `called` as soon as it is read."""

    function: Any
    receiver: Any
    called: bool = False


@dataclass(frozen=True, eq=False)
class Super:
    after: type
    receiver: Any


class _Ctypes(NamedTuple):
    data: Number

    @classmethod
    def of(cls, a: Array) -> "_Ctypes":
        return cls(Number(a.code, INT, a.code.value(f"ptrtoint ptr {_field(a).address(a.offset)} to i64")))


def _field(a: Array) -> Array:
    """Only of a field does the compiler assume nothing."""
    if any(each.temporary or each.contents is not None for each in a.memory.covers):
        raise Unsupported("the bytes of an array that is no field")
    return a


def _reinterpreted(code: Code, a: Array, dtype: Any) -> Array:
    if not {a.kind, kind_of_dtype(dtype)} <= {INT, UINT, FLOAT}:
        raise Unsupported("a view with elements of another size")
    return replace(_field(a), kind=kind_of_dtype(dtype))


def _packed(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments or None


def _as_list(code: Code, a: Array) -> List:
    items = sequences.items(code, a)
    return List(code, [_as_list(code, each) if a.ndim > 1 else as_numpy(each, False) for each in items])


def _extend(code: Code, held: List, values: Any) -> None:
    held.items += sequences.items(code, values)


_ARRAY_ATTRIBUTES: dict[str, Callable[[Array], Any]] = {
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a: a.size,
    "dtype": lambda a: np.dtype(DTYPES[a.kind]),
    "flat": Flat,
    "T": lambda a: transpose(a.code, a),
    "ctypes": _Ctypes.of,
}
_ARRAY_METHODS: dict[str, Callable[..., Any]] = {
    "astype": lambda code, a, dtype: arrays.copy(a, kind_of_dtype(dtype)),
    "view": _reinterpreted,
    "fill": lambda code, a, value: arrays.assign(a, value + 0),
    "flatten": lambda code, a: FUNCTIONS[np.ravel](code, arrays.copy(a)),
    "reshape": lambda code, a, *shape: FUNCTIONS[np.reshape](code, a, _packed(shape)),
    "transpose": lambda code, a, *axes: transpose(code, a, _packed(axes)),
    "item": lambda code, a: as_numpy(arrays.elements(a).item(), False),
    "tolist": _as_list,
}
_LIST_METHODS: dict[str, Callable[..., Any]] = {
    "append": lambda code, held, value: _extend(code, held, (value,)),
    "extend": _extend,
    "copy": lambda code, held: List(code, held.items),
}


def _of_mapping(name: str, code: Code, table: Any, *arguments: Any) -> Any:
    if name != "get":
        return lifted(code, tuple(getattr(table, name)(*arguments)))
    key, default, *_ = (*arguments, None)
    return lifted(code, table[key]) if key in table else default


def get_attribute(code: Code, holder: Any, name: str) -> Any:
    if isinstance(holder, Fields):
        return _of_self(code, holder, name)
    if isinstance(holder, types.ModuleType | type | np.finfo | np.dtype):
        return lifted(code, getattr(holder, name))
    if isinstance(holder, Array):
        if name in _ARRAY_ATTRIBUTES:
            return _ARRAY_ATTRIBUTES[name](holder)
        if name in _LIKE_FUNCTIONS.split() or name in _ARRAY_METHODS:
            return Bound(Builtin(_ARRAY_METHODS[name]) if name in _ARRAY_METHODS else getattr(np, name), holder)
    if name in ("real", "imag") and (is_complex(holder) or (is_number(holder) and kind_of(holder) == FLOAT)):
        return parts(holder)[name == "imag"]
    if name == "conjugate" and (is_complex(holder) or is_number(holder)):
        return Bound(np.conj if is_complex(holder) else np.positive, holder)
    if isinstance(holder, List) and name in _LIST_METHODS:
        return Bound(Builtin(_LIST_METHODS[name]), holder)
    if isinstance(holder, MAPPINGS) and name in ("get", "keys", "values", "items"):
        return Bound(Builtin(functools.partial(_of_mapping, name)), holder)
    if isinstance(holder, Super):
        receiver = holder.receiver
        order = (receiver.view.owner if isinstance(receiver, Fields) else type(receiver)).__mro__
        later = order[order.index(holder.after) + 1 :]
        return _member(code, receiver, next(vars(base)[name] for base in later if name in vars(base)))
    if name in getattr(holder, "_fields", ()) or (isinstance(holder, enum.Enum) and name in ("name", "value")):
        return lifted(code, getattr(holder, name))
    if not is_record(holder):
        raise Unsupported(f".{name}")
    member = stored_attribute(holder, name, _MISSING)
    return lifted(code, member) if name in getattr(holder, "__dict__", ()) else _member(code, holder, member)


def _of_self(code: Code, fields: Fields, name: str) -> Any:
    view = fields.view
    if fields.has(name):
        return fields.get(name)
    if name in view.constants:
        return lifted(code, view.constants[name])
    if name in view.refused or name in getattr(view.owner, "fields", ()):
        raise Unsupported(f"the field {name!r}")
    return _member(code, fields, inspect.getattr_static(view.owner, name, _MISSING))


def _member(code: Code, receiver: Any, member: Any) -> Any:
    """What a class stores, as one of its objects gives it."""
    if isinstance(member, property):
        return Bound(member.fget, receiver, called=True)
    if isinstance(member, functools.cached_property):
        return Bound(member.func, receiver, called=True)
    if isinstance(member, staticmethod):
        return member.__func__
    if isinstance(member, classmethod):
        return Bound(member.__func__, receiver.view.owner if isinstance(receiver, Fields) else type(receiver))
    if own_function(member):
        return Bound(member, receiver)
    if member is _MISSING or hasattr(type(member), "__get__"):
        raise Unsupported("an attribute that is missing, or is computed")
    return lifted(code, member)

"""How the engine's parts declare their fields. Like a block's, they live in the run's buffer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from twinloop.fingerprint import fingerprint
from twinloop.solvers.ir.interface import Interface, Signature, Slot, Storage, View

Integers: TypeAlias = NDArray[np.int64]


class Fields(Protocol):
    """The memory behind a part that ordinary Python uses."""

    def read_field(self, field: "Declared") -> Any: ...
    def write_field(self, field: "Declared", value: Any) -> None: ...


@dataclass(eq=False)
class Declared:
    """A field of a part. Its shape names sizes that the layout supplies."""

    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    storage: Storage
    saved: bool = True
    """Whether it is state of the model, which snapshots hold, and not of whoever drives it."""
    is_setting: bool = False
    """Whether only Python writes it, and then the same for all members of an ensemble."""
    is_scratch: bool = False
    """Whether compiled code writes it before it reads it, whenever the engine is entered."""
    name: str = ""
    is_float: bool = False

    def __fingerprint__(self) -> tuple[Any, ...]:
        """A method that names a base class, to call its method, reaches these."""
        return self.name, self.dtype.str, self.shape, self.storage

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.is_float = name, self.dtype.kind == "f"

    def __get__(self, part: "Part | None", owner: type) -> Any:
        return self if part is None else part._memory.read_field(self)

    def __set__(self, part: "Part", value: Any) -> None:
        part._memory.write_field(self, value)


def Cell(dtype: type, *shape: int | str, saved: bool = True) -> Any:
    """A number or array in the buffer."""
    return Declared(np.dtype(dtype), shape, Storage.BUFFER, saved)


def Setting(dtype: type, *shape: int | str, saved: bool = True) -> Any:
    """A cell that compiled code only reads."""
    return Declared(np.dtype(dtype), shape, Storage.BUFFER, saved, is_setting=True)


def Scratch(dtype: type, *shape: int | str) -> Any:
    """A cell that carries nothing over a pause."""
    return Declared(np.dtype(dtype), shape, Storage.BUFFER, saved=False, is_scratch=True)


def Store(dtype: type, ndim: int = 1, *, saved: bool = True, is_setting: bool = False) -> Any:
    """An array that Python provides, and may replace, during a run."""
    return Declared(np.dtype(dtype), (0,) * ndim, Storage.STORE, saved, is_setting)


def Constant() -> Any:
    """An integer that is known when linking, so that loops unroll and unused branches vanish."""
    return Declared(np.dtype(int), (), Storage.CONSTANT, saved=False)


def Hook(*arguments: type, returns: type | None = None) -> Any:
    """A routine that is written for each graph."""
    return Signature(arguments, returns)


class Part:
    """A piece of the engine. It sees its own fields and those of its bases, whose names no other part may use.

    The methods that hooks name are compiled. Others run as ordinary Python on `Part(machine)`.
    """

    fields: ClassVar[dict[str, Declared | Signature]] = {}

    def __init__(self, memory: Fields) -> None:
        self._memory = memory

    def __init_subclass__(cls) -> None:
        cls.fields = {
            name: value
            for base in reversed(cls.__mro__)
            for name, value in vars(base).items()
            if isinstance(value, Declared | Signature)
        }


T = TypeVar("T", Declared, Signature)


def fields_of(kind: type[T], *parts: type[Part]) -> dict[str, T]:
    """The fields or the hooks of some parts, in the order declared."""
    found: dict[str, T] = {}
    for part in parts:
        for name, field in part.fields.items():
            if isinstance(field, kind) and found.setdefault(name, field) != field:
                raise TypeError(f"{part.__name__}.{name} is named like a field of another part.")
    return found


_interfaces: dict[tuple[type, str, bool], Interface] = {}


def interface_of(part: type[Part], name: str, *, compiled: bool) -> Interface:
    """The interface of a part's method, whose annotations give its signature."""
    if (part, name, compiled) not in _interfaces:
        method: Callable[..., Any] = getattr(part, name)
        used = fingerprint(method, part).names
        slots = tuple(
            Slot(each, field.dtype, len(field.shape), field.storage)
            for each, field in fields_of(Declared, part).items()
            if each in used
        )
        view = View(
            part, slots, hooks={each: hook for each, hook in fields_of(Signature, part).items() if each in used}
        )
        *arguments, returns = method.__annotations__.values()
        _interfaces[part, name, compiled] = Interface(
            view, name, Signature(tuple(arguments), returns), python=not compiled
        )
    return _interfaces[part, name, compiled]

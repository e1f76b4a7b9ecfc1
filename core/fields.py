"""The fields that a block declares. docs/blocks.md explains each."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, overload

import numpy as np

from twinloop.field_base import REQUIRED as REQUIRED
from twinloop.field_base import SETTINGS as SETTINGS
from twinloop.field_base import Array as Array
from twinloop.field_base import Field as Field
from twinloop.field_base import Kind as Kind
from twinloop.field_base import Shape as Shape
from twinloop.field_base import ShapeSpec as ShapeSpec

T = TypeVar("T")


class _Setting(Field, Generic[T]):
    """A field that the constructor takes: it reads as T, and accepts whatever converts to T."""

    if TYPE_CHECKING:

        @overload
        def __get__(self, block: None, owner: type) -> Self: ...
        @overload
        def __get__(self, block: object, owner: type) -> T: ...
        def __get__(self, block: object, owner: type) -> Any: ...
        def __set__(self, block: object, value: Any) -> None: ...


class Param(_Setting[T]):
    """A number or array that can be overridden, swept, fitted or set by a process without recompiling."""

    def __init__(
        self,
        default: Any = REQUIRED,
        unit: str = "",
        *,
        bounds: tuple[float, float] = (-math.inf, math.inf),
        positive: bool = False,
        shape: ShapeSpec | None = None,
        dtype: Any = float,
        finite: bool = True,
        derive: Callable[[Any], Any] | None = None,
        doc: str = "",
    ) -> None:
        super().__init__(Kind.PARAM, default, unit, shape, dtype, doc, bounds, positive, derive=derive, finite=finite)


class Option(_Setting[T]):
    """A string, size, flag or function that shapes the code. With `derive`, it follows from the other settings."""

    def __init__(
        self,
        default: Any = REQUIRED,
        *,
        choices: Sequence[Any] = (),
        bounds: tuple[float, float] = (-math.inf, math.inf),
        derive: Callable[[Any], Any] | None = None,
        doc: str = "",
    ) -> None:
        super().__init__(Kind.OPTION, default, doc=doc, bounds=bounds, choices=choices, derive=derive)


class Table(_Setting[T]):
    """A read-only array that all ensemble members share. Its size is data, so a new one never recompiles."""

    def __init__(
        self,
        default: Any = REQUIRED,
        unit: str = "",
        *,
        shape: ShapeSpec | None = None,
        dtype: Any = float,
        finite: bool = True,
        derive: Callable[[Any], Any] | None = None,
        stored_as: str = "",
        doc: str = "",
    ) -> None:
        super().__init__(
            Kind.TABLE, default, unit, shape, dtype, doc, derive=derive, finite=finite, stored_as=stored_as
        )


# These are functions that return Any, so that a type checker reads `x: float = State(0.0)` as a float.
# `init` is only there to tell it that the constructor does not take them.


def Input(
    unit: str = "",
    *,
    shape: ShapeSpec = (),
    dtype: Any = float,
    default: Any = REQUIRED,
    group: str = "",
    absolute: bool = False,
    averaged: Literal["", "mean", "rms"] = "",
    finite: bool = True,
    doc: str = "",
    init: Literal[False] = False,
) -> Any:
    """An input port. With a `default` it may stay unwired; of a `group`, exactly one is wired.

    A generic input that is `absolute` takes degC and degF in kelvin, as sums and products must.
    A sampled plant steps on the mean or RMS over each period of an input that is `averaged`.
    A caller may set it to NaN or infinity only if `finite` is False.
    """
    default = 0 if group and default is REQUIRED else default
    return Field(
        Kind.INPUT, default, unit, shape, dtype, doc, group=group, absolute=absolute, averaged=averaged, finite=finite
    )


def Output(
    unit: str = "",
    *,
    shape: ShapeSpec = (),
    dtype: Any = float,
    finite: bool = True,
    typical: float = 0.0,
    guess: str = "",
    terms: Callable[[Any], Mapping[str, float]] | None = None,
    doc: str = "",
    init: Literal[False] = False,
) -> Any:
    """An output port. NaN or infinity in it stops the run, unless `finite` is False.

    Give a `typical` size if it is far above 1, so that an algebraic loop can tell rounding near zero from a residual.
    Such a loop starts from the parameter or derived value that `guess` names.
    `terms` gives the sign with which each input is added. Where temperatures cancel, the output is a difference.
    """
    return Field(Kind.OUTPUT, 0, unit, shape, dtype, doc, finite=finite, typical=typical, terms=terms, guess=guess)


def Inputs(ports: Callable[[Any], Mapping[str, Field]], *, flat: bool = False, init: Literal[False] = False) -> Any:
    """Input ports that follow from the block's options. Reads as a tuple of values, or of 1-D arrays if `flat`."""
    return Field(Kind.INPUTS, derive=ports, flat=flat)


def Outputs(ports: Callable[[Any], Mapping[str, Field]], *, flat: bool = False, init: Literal[False] = False) -> Any:
    """Output ports that follow from the block's options. Assign a tuple, or if `flat` fill its 1-D arrays."""
    return Field(Kind.OUTPUTS, derive=ports, flat=flat)


def Wired(port: str, *, init: Literal[False] = False) -> Any:
    """A constant that says whether an optional input is wired."""
    return Field(Kind.WIRED, port)


def InLoop(*, init: Literal[False] = False) -> Any:
    """Whether the block is part of an algebraic loop, whose solver needs an inner iteration to be far more exact."""
    return Field(Kind.DERIVED, 0, dtype=bool, optional=True, tells_loop=True)


def State(
    initial: Any = 0.0,
    unit: str = "",
    *,
    shape: ShapeSpec | None = None,
    mass: str = "",
    doc: str = "",
    init: Literal[False] = False,
) -> Any:
    """Continuous state, integrated from `derivative`.

    `mass` names a parameter or derived value M, which may be singular. `derivative` then gives M·dx/dt.
    """
    return Field(Kind.STATE, initial, unit, np.shape(initial) if shape is None else shape, float, doc, mass=mass)


def Algebraic(
    guess: Any = 0.0, unit: str = "", *, shape: ShapeSpec | None = None, doc: str = "", init: Literal[False] = False
) -> Any:
    """An algebraic unknown. In place of its rate `derivative` gives a residual, which the solver keeps at zero."""
    return Field(Kind.STATE, guess, unit, np.shape(guess) if shape is None else shape, float, doc, algebraic=True)


def Memory(
    initial: Any = 0.0,
    unit: str = "",
    *,
    shape: ShapeSpec | None = None,
    dtype: Any = None,
    warning: str = "",
    unbounds: str = "",
    optional: bool = False,
    bounds: tuple[float, float | None] | Callable[[Any], tuple[float, float | None]] | None = None,
    doc: str = "",
    init: Literal[False] = False,
) -> Any:
    """Discrete state, of the annotation's type if that is int or bool.

    If it has a `warning` and is not zero when the run ends, the run carries that warning. The output that it
    `unbounds` is then only a lower bound, so studies score it as infinite. A snapshot may lack one that is
    `optional`, as when the block has gained it since.
    `bounds`, or a function that gives them from the block, limit what `initial=`, a process or a sweep may set it to.
    """
    shape = np.shape(initial) if shape is None else shape
    limits = bounds if bounds is None or callable(bounds) else functools.partial(_fixed, bounds)
    return Field(
        Kind.MEMORY,
        initial,
        unit,
        shape,
        dtype or float,
        doc,
        warning=warning,
        unbounds=unbounds,
        optional=optional,
        limits=limits,
    )


def Alarm(warning: str, *, init: Literal[False] = False) -> Any:
    """Memory for the time at which something first went wrong, and −1 until then. The run warns with that time.

    A sweep counts the members that raised it. A snapshot may lack it.
    """
    return Field(Kind.MEMORY, -1.0, "s", doc="when, or −1", warning=warning, timed=True, optional=True)


def EventName(labels: Callable[[Any], Sequence[str]], *, init: Literal[False] = False) -> Any:
    """Memory that `reset` sets to the index of its event's text among `labels(block)`, or to −1 for no event."""
    return Field(Kind.MEMORY, -1.0, doc="the last event's number, or −1", labels=labels, optional=True)


def StartTime(*, init: Literal[False] = False) -> Any:
    """Memory for the time at which the block started: with the run, or when its scenario was last reset."""
    return Field(Kind.MEMORY, 0.0, "s", doc="when it started", counts_from_start=True, optional=True)


def from_start(field: T) -> T:
    """Mark memory that holds a time, and whose first value counts from the block's start."""
    assert isinstance(field, Field)
    field.counts_from_start = True
    return field


def added(field: T) -> T:
    """Mark a field of any kind that its block has gained since a release, so that snapshots may lack it."""
    assert isinstance(field, Field)
    field.optional = True
    return field


def _fixed(bounds: tuple[float, float | None], block: Any) -> tuple[float, float | None]:
    return bounds


def Derived(
    unit: str = "", *, shape: ShapeSpec = (), dtype: Any = float, doc: str = "", init: Literal[False] = False
) -> Any:
    """A value that `prepare` works out from the parameters."""
    return Field(Kind.DERIVED, 0, unit, shape, dtype, doc)


def Workspace(*, shape: ShapeSpec = (), dtype: Any = float, init: Literal[False] = False) -> Any:
    """Scratch space that any method may write. What `output` leaves in it is there for `update`."""
    return Field(Kind.WORKSPACE, 0, "", shape, dtype)


def Ring(columns: int, *, init: Literal[False] = False) -> Any:
    """Rows of history, indexed modulo their number, which is doubled whenever `crowded()` is true."""
    return Field(Kind.RING, 0, "", (columns,))


def Random(*, init: Literal[False] = False) -> Any:
    """The key of a stream for `uniform` and `normal`, from the seed, the member and the field's path."""
    return Field(Kind.RANDOM, 0, dtype=np.uint64)

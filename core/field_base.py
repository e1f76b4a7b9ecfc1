"""`Field`: what the engine knows of one field of a block, and the checks on a value for it."""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from twinloop.errors import ModelError, suggest

Array: TypeAlias = NDArray[np.float64]
Shape: TypeAlias = tuple[int, ...]
ShapeSpec: TypeAlias = int | str | tuple[int | str, ...] | Callable[[Any], int | Shape]


class _Absent(enum.Enum):
    """An enum keeps its identity when a block is sent to another process."""

    REQUIRED = enum.auto()


REQUIRED: Any = _Absent.REQUIRED


class Kind(enum.Enum):
    """What a field is for; the value is how messages name it."""

    PARAM = "parameter"
    OPTION = "option"
    TABLE = "table"
    INPUT = "input"
    OUTPUT = "output"
    INPUTS = "group of inputs"
    OUTPUTS = "group of outputs"
    WIRED = "wiring flag"
    STATE = "state"
    MEMORY = "memory"
    DERIVED = "derived value"
    WORKSPACE = "workspace"
    RING = "ring"
    RANDOM = "random stream"


SETTINGS = (Kind.PARAM, Kind.OPTION, Kind.TABLE)


@dataclass(eq=False)
class Field:
    """One declared field of a block."""

    kind: Kind
    default: Any = REQUIRED
    unit: str = ""
    shape: ShapeSpec | None = ()
    dtype: Any = float
    doc: str = ""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    positive: bool = False
    choices: Sequence[Any] = ()
    derive: Callable[[Any], Any] | None = None
    group: str = ""
    absolute: bool = False
    finite: bool = True
    averaged: str = ""
    optional: bool = False
    flat: bool = False
    warning: str = ""
    timed: bool = False
    """For memory with a warning: it holds the time at which that was raised, and is negative until then."""
    tells_loop: bool = False
    """For a derived flag: the model sets it, to whether the block is part of an algebraic loop."""
    unbounds: str = ""
    typical: float = 0.0
    terms: Callable[[Any], Mapping[str, float]] | None = None
    link: Callable[[Any], Any] | None = None
    """For a workspace that runs another model: gives its first contents, and the machine whose addresses they hold."""
    limits: Callable[[Any], tuple[float, Any]] | None = None
    """For memory: gives from the block the lowest and highest value that it may be set to from outside."""
    stored_as: str = ""
    """Its name in snapshots, if it has been renamed since a release stored it."""
    labels: Callable[[Any], Sequence[str]] | None = None
    """For memory in which `reset` leaves the index of its event's text: gives those texts from the block."""
    counts_from_start: bool = False
    """For memory that holds a time: the time at which its block starts is added to its first value."""
    follows: tuple[str, ...] | None = None
    """For an output that foreign code computes: the inputs that feed through to it."""
    algebraic: bool = False
    """For a state: what `derivative` gives for it is a residual, which the solver keeps at zero."""
    mass: str = ""
    """For a state: the field that holds its mass matrix."""
    guess: str = ""
    """For an output: the field that holds its first guess in an algebraic loop."""

    def __post_init__(self) -> None:
        self.dtype = np.dtype(self.dtype)
        low, high = self.bounds
        self.bounds = -math.inf if low is None else low, math.inf if high is None else high

    def raised(self, values: np.ndarray) -> NDArray[np.bool_]:
        """Which values of this memory raise its warning."""
        return np.asarray(values >= 0 if self.timed else values != 0)

    def number(self, value: Any, where: str) -> Any:
        """A plain number, or a read-only copy of an array, of this field's dtype."""
        if type(value) is float and self.dtype.kind == "f":
            return value
        try:
            given = np.array(value, order="C")
            if given.dtype.kind not in "biufO" or value is None:
                raise TypeError
            with np.errstate(invalid="ignore"):
                array = given.astype(self.dtype, copy=False)
        except (TypeError, ValueError, OverflowError):
            raise ModelError(f"{where} must be a number or an array of numbers, not {value!r:.60}.") from None
        if self.dtype.kind != "f" and not np.array_equal(array, given):
            wanted = "True or False" if self.dtype.kind == "b" else "a whole number"
            raise ModelError(f"{where} must be {wanted}, not {value!r:.60}.")
        array.flags.writeable = False
        return array if array.ndim else array.item()

    @property
    def lower_limit(self) -> float:
        """The lower bound, or 0 if that is higher and the field must be positive."""
        return max(self.bounds[0], 0.0) if self.positive else self.bounds[0]

    def check_bounds(self, value: Any, where: str, unit: str) -> None:
        """Refuse NaN, values out of bounds, and infinity unless the default is infinite too."""
        minimum = maximum = value
        if type(value) not in (int, float):
            numbers = np.asarray(value, float)
            minimum, maximum = numbers.min(initial=math.inf), numbers.max(initial=-math.inf)
        low, high = self.bounds
        unit = f" {unit}" if unit not in ("", "1") else ""
        if minimum != minimum and self.finite:
            raise ModelError(f"{where} {'is' if np.ndim(value) == 0 else 'holds'} NaN. Give a number.")
        if self.positive and minimum <= 0:
            raise ModelError(f"{where} is {minimum:g}{unit}, but must be above 0.")
        if minimum < low or maximum > high:
            allowed = (
                f"at least {low:g}"
                if high == math.inf
                else f"at most {high:g}"
                if low == -math.inf
                else f"within {low:g} to {high:g}"
            )
            raise ModelError(
                f"{where} is {minimum if minimum < low else maximum:g}{unit}, but must be {allowed}{unit}."
            )
        unlimited = isinstance(self.default, float) and math.isinf(self.default)
        if self.finite and not unlimited and (minimum == -math.inf or maximum == math.inf):
            raise ModelError(f"{where} is infinite. Give a finite number.")

    def check_choice(self, value: Any, where: str) -> None:
        """Refuse an option's value that is not one of its choices, or not of its default's type."""
        if self.choices and value not in self.choices:
            raise ModelError(f"{where} cannot be {value!r}. {suggest(value, map(str, self.choices))}")
        if type(self.default) in (int, bool, str) and type(value) is not type(self.default):
            raise ModelError(f"{where} must be of type {type(self.default).__name__}, not {value!r:.60}.")
        if type(value) in (int, float):
            self.check_bounds(value, where, "")

"""`Record`: one measurement of input and output, and the checks that a set of them can fix a model."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twinloop.blocks.hysteresis.base import INITIAL_STATES
from twinloop.blocks.hysteresis.operators import play
from twinloop.errors import ModelError, listing, suggest
from twinloop.fields import Array
from twinloop.signals import Signal
from twinloop.solvers import compile_function
from twinloop.studies.learning.samples import as_rows

MOST_ROWS = 5_000_000
_SMALLEST_REVERSAL = 0.02  # Of the input's range; anything less is taken for noise.
_CLOCK_JITTER = 0.25  # Of the period.


class Record:
    """Samples of an input `u` and an output `y`, as arrays or as signals, which bring their units and period.

    `extras` holds further inputs by name, each a number or one value for each sample. `initial` is the state before
    the first sample: "low", "high", "demagnetised", or the earlier turning points of the input, coming from "low".
    """

    def __init__(
        self,
        u: ArrayLike | Signal,
        y: ArrayLike | Signal,
        *,
        period: float | None = None,
        extras: Mapping[str, ArrayLike | Signal] | None = None,
        initial: str | ArrayLike | None = None,
        name: str = "the record",
    ) -> None:
        self.name, self.initial = name, initial
        self.begin = 0
        """The first row that counts. Earlier rows only set the model's state."""
        self.u, self.y = self._column(u, "input"), self._column(y, "output")
        self.extras = {
            key: self._column(value if isinstance(value, Signal) or np.ndim(value) else [value] * len(self.u), key)
            for key, value in (extras or {}).items()
        }
        for what, column in (("output", self.y), *self.extras.items()):
            if len(column) != len(self.u):
                raise ModelError(
                    f"In {name}, the input has {len(self.u)} samples but the {what} has {len(column)}. "
                    "Give one of each for every sample."
                )
        given = {"u": u, "y": y, **(extras or {})}
        self.units = {key: value.unit if isinstance(value, Signal) else "" for key, value in given.items()}
        clocks = [value.time for value in given.values() if isinstance(value, Signal)]
        if not all(np.allclose(clock, clocks[0], rtol=1e-9, atol=0) for clock in clocks):
            raise ModelError(f"The signals of {name} are sampled at different times. Resample them with Signal.at.")
        if period is not None and not 0 < period < np.inf:
            raise ModelError(f"The period of {name} is {period}, but must be a time in seconds above 0.")
        self.period = period or (_even_period(clocks[0]) if clocks else None)
        """Seconds between samples, or None if that is unknown or uneven."""
        self.uneven = bool(clocks) and self.period is None
        initial_settings(initial)

    def __len__(self) -> int:
        return len(self.u) - self.begin

    def __repr__(self) -> str:
        return f"<Record: {self.name}, {len(self)} samples>"

    def part(self, start: int = 0, stop: int | None = None) -> Self:
        """The rows from `start` up to `stop`. The input before them still sets a model's state."""
        first, last, _ = slice(start, stop).indices(len(self))
        if first >= last:
            raise ModelError(f"There are no rows from {start} to {stop} in {self.name}, which has {len(self)}.")
        other, end = copy.copy(self), self.begin + last
        other.u, other.y, other.begin = self.u[:end], self.y[:end], self.begin + first
        other.extras = {key: column[:end] for key, column in self.extras.items()}
        return other

    def split(self, share: float = 0.7) -> tuple[Self, Self]:
        """The first `share` of the rows, and the rest."""
        cut = round(share * len(self))
        return self.part(0, cut), self.part(cut)

    def _column(self, values: Any, what: str) -> Array:
        rows = as_rows(values.values if isinstance(values, Signal) else values, f"The {what} of {self.name}", 1)
        if len(rows) > MOST_ROWS:
            raise ModelError(f"There are {len(rows):,} samples in {self.name}; the limit is {MOST_ROWS:,}. Thin it.")
        return rows[:, 0].copy()


Records: TypeAlias = Record | Sequence[Record]


def _even_period(time: Array) -> float | None:
    period = (time[-1] - time[0]) / max(len(time) - 1, 1)
    even = period > 0 and np.all(np.abs(np.diff(time) - period) <= _CLOCK_JITTER * period)
    return float(f"{period:.6g}") if even else None


def initial_settings(initial: Any) -> dict[str, Any]:
    """A stated initial state as the settings of a block."""
    if initial is None:
        return {}
    if not isinstance(initial, str):
        return {"initial": "low", "history": as_rows(np.atleast_1d(initial), "The initial history", 1)[:, 0]}
    if initial not in INITIAL_STATES:
        raise ModelError(f"The initial state cannot be {initial!r}. {suggest(initial, INITIAL_STATES)}")
    return {"initial": initial, "history": ()}


def as_records(records: Records) -> list[Record]:
    """One record or several as a list, all with the same inputs in the same units."""
    found = [records] if isinstance(records, Record) else list(records) if isinstance(records, Sequence) else []
    if not found or not all(isinstance(record, Record) for record in found):
        raise ModelError(f"Give a Record(u, y) or a list of them, not {records!r:.60}.")
    for record in found:
        if record.units != found[0].units:
            shown = [listing(f"{key} [{unit}]" for key, unit in each.units.items()) for each in (record, found[0])]
            raise ModelError(f"The columns of {record.name} are {shown[0]}, unlike {shown[1]}. Make them alike.")
    return found


def counted(records: Sequence[Record], column: str) -> Array:
    """The rows that count of "u", "y" or a further input, from all the records."""
    return np.concatenate([({"u": each.u, "y": each.y} | each.extras)[column][each.begin :] for each in records])


def common_period(records: Sequence[Record]) -> float | None:
    """The period of the records, if they have the same one."""
    first = records[0].period
    return first if first and all(each.period and abs(each.period / first - 1) < 1e-3 for each in records) else None


@compile_function
def _number_branches(u: Array, radius: float, numbers: NDArray[np.int64]) -> None:
    state, direction, number = u[0], 0.0, 0
    for k in range(len(u)):
        step = play(state, u[k], radius) - state
        if step * direction < 0.0:
            number += 1
        if step != 0.0:
            state, direction = state + step, step
        numbers[k] = number


def branch_numbers(u: Array, span: float) -> NDArray[np.int64]:
    """For each sample, how many times the input has reversed by more than noise."""
    numbers = np.empty(len(u), dtype=np.int64)
    _number_branches(u, 0.5 * _SMALLEST_REVERSAL * span, numbers)
    return numbers


def distinct_branches(records: Sequence[Record]) -> int:
    """How many rising and falling branches start from different inputs. A loop has two, however often it is run."""
    span = float(np.ptp(counted(records, "u")))
    starts: dict[bool, list[float]] = {True: [], False: []}
    for record in records:
        u = record.u[max(record.begin - 1, 0) :]
        turns = np.flatnonzero(np.diff(branch_numbers(u, span)))
        for first, last in zip([0, *turns], [*turns, len(u) - 1], strict=True):
            if abs(u[last] - u[first]) > _SMALLEST_REVERSAL * span:
                starts[bool(u[last] > u[first])].append(u[first])
    count = 0
    for levels in starts.values():
        previous = -np.inf
        for level in sorted(levels):
            if level - previous > 2 * _SMALLEST_REVERSAL * span:
                count, previous = count + 1, level
    return count


def check_varied(records: Sequence[Record]) -> None:
    """Refuse records in which the output or an input never changes."""
    for column in records[0].units:
        values = counted(records, column)
        if np.ptp(values) <= 1e-12 * np.abs(values).max():
            what = {"u": "input", "y": "output"}.get(column, f"further input {column!r}")
            remedy = "Check the column, and record a sweep up and down." if column in ("u", "y") else "Leave it out."
            raise ModelError(f"The {what} is constant at {values[0]:g}, so there is nothing to fit to it. {remedy}")


def shortened(records: Sequence[Record], rows: int = 20_000) -> list[Record]:
    """At most about `rows` of the records, for a search: evenly chosen whole ones, or else the start of each."""
    stride = min(-(-sum(map(len, records)) // rows), max(len(records) // 8, 1))
    chosen = records[::stride]
    return [record.part(0, max(rows * len(record) // sum(map(len, chosen)), 2)) for record in chosen]


def hold_out(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Records to fit and records to score on: every fourth of many, or else the last 30% of each."""
    if len(records) >= 4:
        return [record for k, record in enumerate(records) if k % 4 != 2], list(records[2::4])
    first, rest = zip(*(record.split() for record in records), strict=True)
    return list(first), list(rest)

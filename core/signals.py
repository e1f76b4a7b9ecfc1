"""`Signal`: values over time, with a unit."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twinloop import filtering, units
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.ticks import seconds, slack
from twinloop.unit_arithmetic import Amount, multiplied, raised, summed

Origin: TypeAlias = datetime.datetime | datetime.timedelta
"""A date, or where that is unknown the time since midnight."""
_DAY = 86_400.0
_RULES: dict[Any, tuple[Callable[[Amount, Amount, int], Amount], int]] = {
    np.add: (summed, 1),
    np.subtract: (summed, -1),
    np.multiply: (multiplied, 1),
    np.divide: (multiplied, -1),
}


def _operator(operation: Any, *, reflected: bool = False) -> Callable[["Signal", Any], "Signal"]:
    return lambda own, other: _combined(operation, *((other, own) if reflected else (own, other)))


class Signal:
    """Samples of one quantity: `values[k]` is at `time[k]` seconds. A `held` signal keeps its value between samples.

    `origin` is what the wall clock showed at time 0, if that is known. Arithmetic with other signals, numbers and
    quantities such as "5 mm" keeps track of units and times.
    """

    __slots__ = ("held", "origin", "time", "unit", "values")

    def __init__(
        self, time: ArrayLike, values: ArrayLike, unit: str = "", *, held: bool = False, origin: Origin | None = None
    ) -> None:
        self.time: Array = np.asarray(time, dtype=float)
        self.values: NDArray[Any] = np.asarray(values)
        self.unit = unit
        self.held = held
        self.origin = origin
        if self.time.ndim != 1 or self.values.shape[:1] != self.time.shape:
            raise ModelError(
                f"A signal needs one value for each time, but got times of shape {self.time.shape} "
                f"and values of shape {self.values.shape}."
            )

    def __len__(self) -> int:
        return len(self.time)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)

    def __array_ufunc__(self, operation: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy's functions give arrays. Its scalars come here too, and must act as Python's numbers do."""
        if operation in _RULES and method == "__call__" and not options and np.ndim(inputs[0]) == 0:
            return _combined(operation, *inputs)
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        return getattr(operation, method)(*map(_plain, inputs), **options)

    __add__, __radd__ = _operator(np.add), _operator(np.add, reflected=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, reflected=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, reflected=True)

    def __pow__(self, exponent: float) -> "Signal":
        if not isinstance(exponent, int | float | np.integer | np.floating):
            raise ModelError(f"A signal's exponent must be a plain number, not {exponent!r:.60}.")
        return self._with(*raised(Amount(self.values.astype(float), self.unit), exponent))

    def __neg__(self) -> "Signal":
        return self * -1

    def __abs__(self) -> "Signal":
        return self._with(np.abs(self.values), self.unit)

    def __repr__(self) -> str:
        span = f" from {self.time[0]:g} to {self.time[-1]:g} s" if len(self) else ""
        return f"<Signal: {len(self)} samples{span}{f' in {self.unit}' if self.unit else ''}>"

    def to(self, unit: str) -> "Signal":
        """The same signal in another unit."""
        if not isinstance(unit, str):
            raise ModelError(f"Name a unit by a string such as 'mm', not by {unit!r:.60}.")
        if not self.unit:
            raise ModelError(f"Cannot convert a signal that has no unit to {unit}. Declare a unit on its port.")
        try:
            values = units.convert(self.values, self.unit, unit)
            unit = units.Difference(unit) if units.is_difference(self.unit) else unit
            return Signal(self.time, values, unit, held=self.held, origin=self.origin)
        except ModelError as error:
            raise ModelError(f"Cannot convert the signal: {str(error).rstrip('.')}.") from None

    def shifted(self, by: Any) -> "Signal":
        """The same samples later by some time, as for a clock that was slow by that much."""
        return Signal(self.time + seconds(by), self.values, self.unit, held=self.held, origin=self.origin)

    def between(self, start: Any = -np.inf, stop: Any = np.inf) -> "Signal":
        """The samples from `start` to `stop`, both included."""
        margin = slack(self.time[-1]) if len(self) else 0.0
        keep = (self.time >= seconds(start) - margin) & (self.time <= seconds(stop) + margin)
        if keep.all():
            return Signal(self.time.copy(), self.values.copy(), self.unit, held=self.held, origin=self.origin)
        return Signal(self.time[keep], self.values[keep], self.unit, held=self.held, origin=self.origin)

    def at(self, time: ArrayLike) -> Any:
        """The value at one time or several: the last sample if the signal is held, else a linear interpolation."""
        when = np.asarray(seconds(time) if isinstance(time, str) else time, dtype=float)
        margin = slack(self.time[-1]) if len(self) else 0.0
        if (
            not len(self)
            or np.any(when < self.time[0] - margin)
            or (not self.held and np.any(when > self.time[-1] + margin))
        ):
            raise ModelError(f"Cannot read {self!r} at times outside it.")
        before = np.searchsorted(self.time, when + margin, side="right") - 1
        if self.held or self.values.dtype.kind != "f":
            return self.values[before]
        after = np.minimum(before + 1, len(self) - 1)
        gap = self.time[after] - self.time[before]
        share = np.maximum(when - self.time[before], 0.0) / np.where(gap > 0, gap, np.inf)
        share = share.reshape(share.shape + (1,) * (self.values.ndim - 1))
        following = np.where(share > 0, self.values[after], self.values[before])  # A gap hides no sample beside it.
        return self.values[before] + share * (following - self.values[before])

    def resampled(self, period: "float | str | Signal") -> "Signal":
        """A sample every `period`, or at those of another signal's times that this one covers.

        What is too fast for the new rate is filtered out. A held signal gives its mean over each new interval.
        """
        own = self
        if isinstance(period, Signal):
            own, other = lined_up({"the signal": self, "the other": period}).values()
            time = np.unique(_shared_times(other, own))
        else:
            start, stop = self.time[[0, -1]] if len(self) else (0, 0)
            time = filtering.even_times(start, stop, seconds(period))
        if self.held and len(self) == 1:
            values = own.at(time)
        else:
            method = filtering.interval_means if self.held else filtering.resampled
            values = own._by_element(lambda t, y: method(t, y, time), time, steps=self.held)
        return Signal(time, values, self.unit, held=self.held, origin=own.origin)

    def smoothed(self, window: float | str) -> "Signal":
        """Each sample from the parabola that best fits the `window` of time about it, which keeps peaks in place."""
        return self._filtered(lambda t, y: filtering.local_parabolas(t, y, seconds(window), 0), self.unit)

    def derivative(self, window: float | str | None = None) -> "Signal":
        """The rate of change: from neighbouring samples, or that of the parabolas of `smoothed(window)`."""
        unit = units.fill("{a}/s", {"a": self.unit})
        if window is None:
            return self._filtered(lambda t, y: np.gradient(y, t, edge_order=2 if len(t) > 2 else 1), unit)
        return self._filtered(lambda t, y: filtering.local_parabolas(t, y, seconds(window), 1), unit)

    def _with(self, values: ArrayLike, unit: str) -> "Signal":
        return Signal(self.time, values, unit, held=self.held, origin=self.origin)

    def _filtered(self, method: Callable[[Array, Array], Array], unit: str) -> "Signal":
        values = self._by_element(lambda time, known: np.interp(self.time, time, method(time, known)), self.time)
        return Signal(self.time, np.where(np.isfinite(self.values), values, np.nan), unit, origin=self.origin)

    def _by_element(self, method: Callable[[Array, Array], Array], time: Array, *, steps: bool = False) -> Array:
        """Gaps are bridged, but nothing is made up before an element's first value, nor unless held after its last."""
        found = np.full((len(time), *self.values.shape[1:]), np.nan)
        for index in np.ndindex(self.values.shape[1:]):
            known = filtering.known_samples(self.time, self.values[:, *index].astype(float), last=steps)
            margin = slack(known[0][-1])
            inside = (time >= known[0][0] - margin) & (steps | (time <= known[0][-1] + margin))
            found[:, *index] = np.where(inside, method(*known), np.nan)
        return found


def _plain(value: Any) -> Any:
    return value.values if isinstance(value, Signal) else value


def scalar_samples(signal: Signal, what: str) -> tuple[Array, Array]:
    """The rising times and known values of a signal of single numbers."""
    if not isinstance(signal, Signal) or signal.values.ndim != 1:
        raise ModelError(f"{what} must be a Signal with one number at each time, not {signal!r:.60}.")
    return filtering.known_samples(signal.time, signal.values.astype(float), last=signal.held)


def _shared_times(signal: Signal, other: Signal) -> Array:
    """Those of a signal's times at which the other has a value."""
    time = signal.between(other.time[0], np.inf if other.held else other.time[-1]).time if len(other) else other.time
    if not len(time):
        raise ModelError(f"{signal!r} and {other!r} share no times. Put them on one clock with shifted().")
    return time


def on_shared_times(first: Signal, second: Signal) -> tuple[Signal, Signal]:
    """Both over the span that they share, at the times of the faster one, or if both are held, of both."""
    pair = first, second = tuple(lined_up({"the first signal": first, "the second": second}).values())
    if np.array_equal(first.time, second.time):
        return first, second
    if first.held and second.held and len(first) and len(second):
        time = np.union1d(first.time, second.time)
        time = time[time >= max(first.time[0], second.time[0])]
    else:
        sparse, dense = sorted(pair, key=lambda each: -filtering.typical_step(each.time) if len(each) > 1 else -np.inf)
        time = _shared_times(dense, sparse)
    first, second = (
        Signal(time, each._with(each.values.astype(float), "").at(time), each.unit, held=each.held, origin=each.origin)
        for each in pair
    )
    return first, second


def _combined(operation: Any, left: Any, right: Any) -> Signal:
    if isinstance(left, Signal) and isinstance(right, Signal):
        left, right = on_shared_times(left, right)
    signals = [each for each in (left, right) if isinstance(each, Signal)]
    (rule, sign), rank, amounts = _RULES[operation], max(each.values.ndim for each in signals), []
    for each in (left, right):
        value, unit = (each.values, each.unit) if isinstance(each, Signal) else units.split(each)
        if (values := np.asarray(value)).dtype.kind not in "biufc":
            raise ModelError(f"A signal combines with signals, numbers and quantities like '5 mm', not {each!r:.60}.")
        shape = values.shape + (1,) * (rank - values.ndim) * isinstance(each, Signal)
        amounts.append(Amount(values.reshape(shape) + 0.0, unit))
    try:
        np.broadcast_shapes(*(each.values.shape for each in amounts))
    except ValueError:
        shapes = " and ".join(str(each.values.shape) for each in amounts)
        raise ModelError(f"Cannot combine values of the shapes {shapes}. Give an array times, as a Signal.") from None
    origin = next((each.origin for each in signals if each.origin is not None), None)
    found = rule(amounts[0], amounts[1], sign)
    return Signal(signals[0].time, *found, held=all(each.held for each in signals), origin=origin)


def seconds_between(first: Origin, second: Origin) -> float:
    """A date with no time zone is in this computer's, if the other has one. A time of day is on the nearest day."""
    if isinstance(first, datetime.datetime) and isinstance(second, datetime.datetime):
        zoned = first.tzinfo or second.tzinfo
        return (second.astimezone() - first.astimezone() if zoned else second - first).total_seconds()
    return (_since_midnight(second) - _since_midnight(first) + _DAY / 2) % _DAY - _DAY / 2


def _since_midnight(origin: Origin) -> float:
    if isinstance(origin, datetime.timedelta):
        return origin.total_seconds()
    local = origin.astimezone() if origin.tzinfo else origin
    return (local - local.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds()


def lined_up(signals: Mapping[Any, Signal]) -> dict[Any, Signal]:
    """The signals with one origin, the earliest. Those that have none stay as they are."""
    origins = {key: each.origin for key, each in signals.items() if each.origin is not None and len(each)}
    if len(set(origins.values())) < 2:
        return dict(signals)
    some = next(iter(origins.values()))
    zero = min(origins.values(), key=lambda origin: seconds_between(some, origin))
    moved = {key: signals[key].shifted(seconds_between(zero, origin)) for key, origin in origins.items()}
    ended, began = min(moved, key=lambda key: moved[key].time[-1]), max(moved, key=lambda key: moved[key].time[0])
    if (gap := moved[began].time[0] - moved[ended].time[-1]) > 0 and not moved[ended].held:
        raise ModelError(
            f"By the clocks in their files, {began} begins {gap:g} s after {ended} ends. Correct a clock with "
            "signal.shifted(seconds), or set signal.origin = None to keep its times as they are."
        )
    for each in moved.values():
        each.origin = zero
    return dict(signals) | moved

"""`Recording`: a plant's inputs and outputs on one even grid of times."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from twinloop import units
from twinloop.blocks.identified.narx import Narx
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.signals import Signal
from twinloop.studies.learning.samples import as_rows
from twinloop.ticks import exact_seconds, seconds

Channels: TypeAlias = Signal | ArrayLike | Mapping[str, Signal | ArrayLike]

MOST_SAMPLES = 20_000_000
_LONGEST_GAP = 10
_SAME_PERIOD = 1e-3


class Ports(NamedTuple):
    """The name, number of columns and unit of each signal on one side of a plant."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    units: tuple[str, ...]

    @property
    def labels(self) -> list[str]:
        """A name for each column."""
        pairs = zip(self.names, self.sizes, strict=True)
        return [f"{name}[{i}]" if size > 1 else name for name, size in pairs for i in range(size)]

    @property
    def column_units(self) -> list[str]:
        return [unit for unit, size in zip(self.units, self.sizes, strict=True) for _ in range(size)]


class Recording:
    """One unbroken record of a plant's inputs and outputs.

    Each side is an array with one row for each sample, a `Signal`, or a dict of those, whose keys and units
    become the model's ports. Arrays need a `period`. Signals are read on an even grid over the time that
    they share, by default at their typical step.
    """

    def __init__(self, inputs: Channels, outputs: Channels, period: float | str | None = None) -> None:
        given = [
            dict(side) if isinstance(side, Mapping) else {name: side} for name, side in (("u", inputs), ("y", outputs))
        ]
        _check_names(*given)
        everything = given[0] | given[1]
        signals = {name: each for name, each in everything.items() if isinstance(each, Signal)}
        if signals and len(signals) < len(everything):
            raise ModelError("Give every input and output as a Signal, or every one as an array.")
        if period is None and not signals:
            raise ModelError("Arrays have no times. Give the period between their samples, in seconds.")
        if period is not None and not 0 < seconds(period) < np.inf:
            raise ModelError(f"The period is {period}, but must be above 0.")
        self.period = _typical_step(signals) if period is None else float(exact_seconds(period))
        values: Mapping[str, Any] = _resampled(signals, self.period) if signals else everything
        columns = {name: as_rows(each, f"The signal {name!r}") for name, each in values.items()}
        if len({len(each) for each in columns.values()}) > 1:
            lengths = ", ".join(f"{name} has {len(each)}" for name, each in columns.items())
            raise ModelError(f"The signals need the same number of samples, but {lengths}.")
        self.input_ports, self.output_ports = (
            Ports(
                tuple(side),
                tuple(columns[name].shape[1] for name in side),
                tuple(signals[name].unit if signals else "" for name in side),
            )
            for side in given
        )
        self.table: Array = np.hstack(list(columns.values()))
        """One row for each sample: the inputs, then the outputs."""

    @property
    def inputs(self) -> Array:
        return self.table[:, : sum(self.input_ports.sizes)]

    @property
    def outputs(self) -> Array:
        return self.table[:, sum(self.input_ports.sizes) :]

    @property
    def time(self) -> Array:
        return np.arange(len(self), dtype=np.float64) * self.period

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, samples: slice) -> Self:
        if not isinstance(samples, slice) or samples.step not in (None, 1):
            raise ModelError("Cut a recording by a range of samples, such as recording[100:500].")
        return self._with(self.table[samples], self.input_ports, self.output_ports)

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self.input_ports.names), ", ".join(self.output_ports.names)
        return f"<Recording: {len(self)} samples, {self.period:g} s apart, from {inputs} to {outputs}>"

    def inverted(self, lead: int) -> Self:
        """The recording that an inverse model learns from: the outputs, `lead` samples early, give the inputs."""
        if not 0 <= lead < len(self):
            raise ModelError(f"A record of {len(self)} samples cannot be led by {lead}. Record for longer.")
        table = np.hstack([self.outputs[lead:], self.inputs[: len(self) - lead]])
        return self._with(table, self.output_ports, self.input_ports)

    def matched(self, inputs: Ports, outputs: Ports, period: float) -> Self:
        """The same data in the order and units of a model's ports, which it must fit."""
        if abs(self.period / period - 1) > _SAME_PERIOD:
            raise ModelError(
                f"The record's period is {self.period:g} s where {period:g} s is needed. "
                f"Resample it: Recording(input_signals, output_signals, period={period:g})."
            )
        if (self.input_ports, self.output_ports) == (inputs, outputs):
            return self
        sides = (
            _rearranged(self.inputs, self.input_ports, inputs),
            _rearranged(self.outputs, self.output_ports, outputs),
        )
        return self._with(np.hstack(sides), inputs, outputs)

    def _with(self, table: Array, inputs: Ports, outputs: Ports) -> Self:
        other = copy.copy(self)
        other.table, other.input_ports, other.output_ports = table, inputs, outputs
        return other


def _check_names(inputs: Mapping[str, object], outputs: Mapping[str, object]) -> None:
    if not inputs or not outputs:
        raise ModelError("A recording needs at least one input and one output.")
    for name in (*inputs, *outputs):
        if (
            not (isinstance(name, str) and name.isidentifier())
            or name in Narx.fields
            or (name in inputs and name in outputs)
        ):
            raise ModelError(f"{name!r} cannot name a model's port: it is taken, or not a plain word. Choose another.")


def _typical_step(signals: Mapping[str, Signal]) -> float:
    """The longest of the signals' steps, in whole nanoseconds."""
    steps = []
    for name, signal in signals.items():
        gaps = _gaps(name, signal)
        # The mean undoes rounded time stamps, but only the median ignores dropped samples.
        steps.append(gaps.mean() if gaps.max() < 1.5 * gaps.mean() else np.median(gaps))
    return max(round(float(max(steps)), 9), 1e-9)


def _gaps(name: str, signal: Signal) -> Array:
    gaps = np.diff(signal.time)
    if not len(gaps) or not ((gaps > 0) & np.isfinite(gaps)).all():
        raise ModelError(f"The signal {name!r} needs at least two samples, at rising times.")
    return gaps


def _resampled(signals: Mapping[str, Signal], period: float) -> dict[str, Array]:
    steps = {name: _gaps(name, signal) for name, signal in signals.items()}
    begin, end = max(each.time[0] for each in signals.values()), min(each.time[-1] for each in signals.values())
    if not 1 <= (count := round((end - begin) / period) + 1) <= MOST_SAMPLES:
        raise ModelError(
            f"The signals share {max(count, 0):,} samples at {period:g} s, but need 1 to {MOST_SAMPLES:,}."
        )
    grid, values = begin + period * np.arange(count), {}
    for name, signal in signals.items():
        gaps = steps[name]
        if not signal.held and gaps.max() > _LONGEST_GAP * max(period, np.median(gaps)):
            raise ModelError(
                f"The signal {name!r} has a gap of {gaps.max():g} s at {signal.time[gaps.argmax()]:g} s. "
                "Split the record there, and give the parts as a list."
            )
        on_grid = len(signal) == count and np.abs(signal.time - grid).max() < period / 2
        values[name] = signal.values if on_grid else signal.at(grid[grid <= end + 1e-6 * period].clip(max=end))
    shortest = min(map(len, values.values()))
    return {name: each[:shortest] for name, each in values.items()}


def _rearranged(columns: Array, given: Ports, wanted: Ports) -> Array:
    """Signals are matched by name, unless there is only one."""
    same_names = sorted(zip(given.names, given.sizes, strict=True)) == sorted(
        zip(wanted.names, wanted.sizes, strict=True)
    )
    if same_names:
        order = [given.labels.index(label) for label in wanted.labels]
    elif len(given.names) == 1 and sum(given.sizes) == sum(wanted.sizes):
        order = list(range(sum(given.sizes)))
    else:
        raise ModelError(f"The record has {', '.join(given.labels)} where {', '.join(wanted.labels)} are needed.")
    converted = []
    for column, unit in zip(order, wanted.column_units, strict=True):
        scale, shift = units.conversion(given.column_units[column], unit)
        converted.append(scale * columns[:, column] + shift)
    return np.column_stack(converted)

"""Whole records of inputs and targets, evenly sampled, from runs, measured files or arrays."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from twinloop.errors import ModelError, suggest
from twinloop.fields import Array
from twinloop.results.measured import Measurements, read
from twinloop.results.run import Run
from twinloop.signals import Signal
from twinloop.studies.learning.samples import as_rows

Columns: TypeAlias = str | Sequence[str] | Mapping[str, str]
MOST_ROWS = 10_000_000


class Record(NamedTuple):
    """One unbroken experiment, with a row for each sample."""

    inputs: Array
    targets: Array
    period: float | None = None
    """Seconds between rows, if known."""


def read_records(
    sources: Sequence[Any], inputs: Columns, targets: Columns, *, period: float | None = None, begin: float = 0.0
) -> list[Record]:
    """A record from each run, file, `Measurements`, or mapping of names to signals or arrays.

    Signals are sampled each `period` seconds from `begin`; left out, the period is that of the first source's slowest
    signal. Columns without times are taken row by row, as being `period` apart. `inputs` and `targets` are names, or
    map names to the units that the network will work in; left out, each unit is that of the first source.
    """
    if period is not None and not 0 < period < math.inf:
        raise ModelError(f"The period is {period} s, but must be above 0 and finite.")
    if not 0 <= begin < math.inf:
        raise ModelError(f"begin is {begin} s, but must be at least 0 and finite.")
    ins, outs = _with_units(inputs), _with_units(targets)
    if not ins or not outs:
        raise ModelError("Name at least one input and one target.")
    names, wanted = map(list, zip(*ins, *outs, strict=True))
    records = []
    for number, source in enumerate(sources if isinstance(sources, Sequence) and not _is_path(sources) else [sources]):
        source = read(source) if _is_path(source) else source
        try:
            signals, timed = _signals(source, names)
            wanted = [unit or signal.unit for unit, signal in zip(wanted, signals, strict=True)]
            signals = [each.to(unit) if each.unit else each for each, unit in zip(signals, wanted, strict=True)]
            if timed and period is None:
                period = float(f"{max(np.median(np.diff(each.time)) for each in signals):.9g}")
            columns = _sampled(signals, period, begin) if timed and period else _row_by_row(signals, period, begin)
        except ModelError as error:
            where = source.path if isinstance(source, Measurements) else f"record {number}"
            raise ModelError(f"In {where}: {error}") from None
        records.append(Record(np.column_stack(columns[: len(ins)]), np.column_stack(columns[len(ins) :]), period))
    return records


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _with_units(columns: Columns) -> list[tuple[str, str]]:
    if isinstance(columns, Mapping):
        return list(columns.items())
    return [(name, "") for name in ([columns] if isinstance(columns, str) else columns)]


def _signals(source: Any, names: list[str]) -> tuple[list[Signal], bool]:
    """The named columns, all finite, and whether their times are seconds and not row numbers."""
    if isinstance(source, Measurements):
        for name in names:
            as_rows(source.values(name), f"column {name!r}")
        if all(map(source.timed, names)):
            return _long_enough(source.aligned(*names), names), True
        found = [Signal(np.arange(len(each := source.values(name))), each, source.unit(name)) for name in names]
        return _long_enough(found, names), False
    if not isinstance(source, Run | Mapping) and not hasattr(source, "columns"):
        raise ModelError(f"{source!r:.60} is not a run, a file, a table or a mapping of names to signals.")
    if not isinstance(source, Run) and (missing := [name for name in names if name not in source]):
        raise ModelError(f"there is no column {missing[0]!r}. {suggest(missing[0], map(str, source))}")
    found, timed = [], all(isinstance(source[name], Signal) for name in names)
    for name in names:
        column = source[name]
        rows = as_rows(column.values if isinstance(column, Signal) else column, repr(name))
        if timed and not np.all(np.diff(column.time) >= 0):
            raise ModelError(f"the times of {name!r} do not rise. Sort them.")
        if isinstance(column, Signal) and not timed:
            raise ModelError(f"{name!r} has times, but another column has none. Give all as signals or all as arrays.")
        found.append(column if timed else Signal(np.arange(len(rows)), rows))
    return _long_enough(found, names), timed


def _long_enough(signals: list[Signal], names: list[str]) -> list[Signal]:
    for signal, name in zip(signals, names, strict=True):
        if len(signal) < 2:
            raise ModelError(f"{name!r} has fewer than two samples. Give a longer record.")
    return signals


def _sampled(signals: list[Signal], period: float, begin: float) -> list[Array]:
    first, last = max(begin, *(each.time[0] for each in signals)), min(each.time[-1] for each in signals)
    count = math.floor((last - first) / period + 1e-6) + 1
    if not 0 < count <= MOST_ROWS:
        raise ModelError(
            f"a period of {period:g} s from {first:g} to {last:g} s gives {max(count, 0):,} rows, where 1 to "
            f"{MOST_ROWS:,} are allowed. Change period or begin."
        )
    time = np.minimum(first + period * np.arange(count), last)
    return [np.asarray(each.at(time), dtype=float) for each in signals]


def _row_by_row(signals: list[Signal], period: float | None, begin: float) -> list[Array]:
    lengths = [len(each) for each in signals]
    if len(set(lengths)) > 1:
        raise ModelError(f"the columns have {', '.join(map(str, lengths))} rows. Give each one value for every sample.")
    if begin and not (period and round(begin / period) < lengths[0]):
        raise ModelError("the columns have no times, so begin needs a period, and must come before their end.")
    return [each.values[round(begin / (period or 1.0)) :] for each in signals]

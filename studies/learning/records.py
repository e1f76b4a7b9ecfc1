"""Whole records of inputs and targets, evenly sampled, from runs, measured files or arrays."""

import contextlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from twinloop.errors import FileError, ModelError, suggest
from twinloop.fields import Array
from twinloop.results.measured import Measurements, read
from twinloop.results.run import Run
from twinloop.results.run_files import load_run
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
    sources: Any, inputs: Columns, targets: Columns, *, period: float | None = None, begin: float = 0.0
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
    several = isinstance(sources, Iterable) and not isinstance(sources, str | Run | Measurements | Mapping)
    for number, given in enumerate(sources if several and not hasattr(sources, "columns") else [sources]):
        source = _opened(given) if isinstance(given, str | os.PathLike) else given
        try:
            signals, timed = _signals(source, names)
            wanted = [unit or signal.unit for unit, signal in zip(wanted, signals, strict=True)]
            signals = [each.to(unit) if each.unit else each for each, unit in zip(signals, wanted, strict=True)]
            if timed and period is None:
                period = float(f"{max(np.median(np.diff(np.unique(each.time))) for each in signals):.9g}")
            columns = _sampled(signals, period, begin) if timed and period else _row_by_row(signals, period, begin)
        except ModelError as error:
            where = given if given is not source else getattr(source, "path", f"record {number}")
            raise ModelError(f"In {where}: {error}") from None
        records.append(Record(np.column_stack(columns[: len(ins)]), np.column_stack(columns[len(ins) :]), period))
    return records


def _opened(path: str | os.PathLike[str]) -> Run | Measurements:
    """A log is loaded as a run, since only a run knows which signals are held between their samples."""
    with contextlib.suppress(FileError):
        return load_run(path)
    return read(path)


def _with_units(columns: Columns) -> list[tuple[str, str]]:
    if isinstance(columns, Mapping):
        return list(columns.items())
    return [(name, "") for name in ([columns] if isinstance(columns, str) else columns)]


def _signals(source: Any, names: list[str]) -> tuple[list[Signal], bool]:
    """The named columns, all finite, and whether their times are seconds and not row numbers."""
    if isinstance(source, Measurements):
        for name in names:
            count = len(as_rows(source.values(name), f"column {name!r}"))
            if source.timed(name) and (untimed := count - len(source[name])):
                raise ModelError(f"the time is missing in {untimed} of the rows. Remove or fill those rows.")
        if all(map(source.timed, names)):
            return _signals({name: source[name] for name in names}, names)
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
            raise ModelError(
                f"the times of {name!r} go back. Sort the rows, or split the record where its clock restarts."
            )
        if isinstance(column, Signal) and not timed:
            raise ModelError(f"{name!r} has times, but another column has none. Give all as signals or all as arrays.")
        found.append(column if timed else Signal(np.arange(len(rows)), rows))
    return _long_enough(found, names), timed


def _long_enough(signals: list[Signal], names: list[str]) -> list[Signal]:
    for signal, name in zip(signals, names, strict=True):
        if len(signal) < 2 or signal.time[0] == signal.time[-1]:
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

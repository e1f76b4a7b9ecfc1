"""`Measurements`: the columns of one file."""

import contextlib
import datetime
import functools
from collections.abc import Iterator, Sequence
from numbers import Integral
from pathlib import Path

import numpy as np

from twinloop.errors import FileError, ModelError, suggest
from twinloop.fields import Array
from twinloop.results.measured.column import Column
from twinloop.results.measured.labels import tidy
from twinloop.signals import Origin, Signal, seconds_between

_MAX_COLUMNS_LISTED = 60
_FIRST_REAL_YEAR = 1971
"""A clock that was never set, or that counts from a test's start, shows 1904 or 1970."""


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about its contents."""
    try:
        yield
    except FileError as error:
        raise FileError(f"Cannot read {path}: {error}") from None


def find_column(columns: Sequence[Column], key: str | int) -> Column:
    """The column at a position, or with a heading. The unit, letter case and extra spaces may be left out."""
    if isinstance(key, str):
        loose = tidy(key).casefold()
        found = [each for each in columns if key in (each.label, each.name)] or [
            each for each in columns if loose in (tidy(each.label).casefold(), each.name.casefold())
        ]
    else:
        found = [columns[key]] if isinstance(key, Integral) and -len(columns) <= key < len(columns) else []
    if len(found) == 1:
        return found[0]
    shown = [f"{k}: {each.label!r}" for k, each in enumerate(columns) if not found or each in found]
    listed = ", ".join(shown[:_MAX_COLUMNS_LISTED]) + (" and more" if len(shown) > _MAX_COLUMNS_LISTED else "")
    if found:
        raise FileError(f"{key!r} names several columns. Choose one by its position, of {listed}.")
    raise FileError(f"it has no column {key!r}. Its columns are {listed}.")


class Measurements:
    """The columns of a file, chosen by heading or by position from zero. `data["Load"]` is a `Signal`."""

    def __init__(self, path: Path, columns: Sequence[Column], sheet: str = "", sheets: Sequence[str] = ()) -> None:
        self.path = path
        self.sheet = sheet
        """The sheet of a workbook that was read."""
        self.sheets = list(sheets)
        """All the workbook's sheets."""
        self._columns = columns

    @property
    def names(self) -> list[str]:
        """The headings in order, without their units."""
        return [column.name for column in self._columns]

    def unit(self, column: str | int) -> str:
        """A column's unit, or "" if the file states none."""
        return self._find(column).unit

    def timed(self, column: str | int) -> bool:
        """Whether a column has times, from a time column or a rate."""
        return self._find(column).clock is not None

    def is_time(self, column: str | int) -> bool:
        """Whether a column gives its own times, as a time column does."""
        return (found := self._find(column)).clock is found

    def start(self, column: str | int) -> float:
        """How many seconds after the file's earliest clock the column's own began."""
        return self._start(self._find(column).clock)[0]

    def values(self, column: str | int) -> Array:
        """A column's numbers, row by row, with NaN where one is missing. This needs no times."""
        found = self._find(column)
        with naming(self.path):
            return found.numbers.copy()

    def __getitem__(self, column: str | int) -> Signal:
        """A column against time in seconds, without the rows in which either is missing."""
        found = self._find(column)
        with naming(self.path):
            return self._signal(found, found.clock)

    def aligned(self, *columns: str | int) -> list[Signal]:
        """Columns at the same rising times, from zero, over the span that all cover.

        The times are those of the first column. Gaps in the others are interpolated, and rows that share a time are
        averaged. In a file without times, each row counts as one second.
        """
        found = [self._find(column) for column in columns]
        if not found:
            raise ModelError(f"Name the columns to align. {suggest('', self.names)}")
        timed = any(each.clock for each in found)
        with naming(self.path):
            clocks = [each.clock if timed else Column.even_times(len(each.cells), 1.0) for each in found]
            signals = [_merged(self._signal(each, clock)) for each, clock in zip(found, clocks, strict=True)]
            span = max(each.time[0] for each in signals), min(each.time[-1] for each in signals)
            time = signals[0].between(*span).time
            if not time.size:
                raise FileError(f"the columns {', '.join(repr(each.label) for each in found)} share no times.")
        zero = signals[0].origin
        origin = None if zero is None else zero + datetime.timedelta(seconds=time[0])
        return [
            Signal(time - time[0], np.interp(time, each.time, each.values), each.unit, origin=origin)
            for each in signals
        ]

    def __len__(self) -> int:
        return len(self._columns)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __repr__(self) -> str:
        described = (f"{each.name} [{each.unit}]" if each.unit else each.name for each in self._columns)
        return f"<Measurements from {self.path.name}: {', '.join(described)}>"

    def _find(self, column: str | int) -> Column:
        with naming(self.path):
            return find_column(self._columns, column)

    @functools.cached_property
    def _origins(self) -> dict[Column, Origin]:
        clocks = dict.fromkeys(each.clock for each in self._columns if each.clock)
        return {clock: clock.origin for clock in clocks if clock.origin is not None}

    @functools.cached_property
    def _zeros(self) -> dict[bool, Origin]:
        """The earliest origin of the clocks that were set, and of the others."""
        zeros: dict[bool, Origin] = {}
        for origin in self._origins.values():
            if seconds_between(zeros.setdefault(_is_set(origin), origin), origin) < 0:
                zeros[_is_set(origin)] = origin
        return zeros

    def _start(self, clock: Column | None) -> tuple[float, Origin | None]:
        if clock is None or (origin := self._origins.get(clock)) is None:
            return 0.0, None
        zero = self._zeros[_is_set(origin)]
        return seconds_between(zero, origin), zero if _is_set(origin) else None

    def _signal(self, column: Column, clock: Column | None) -> Signal:
        if clock is None:
            raise FileError(
                f"it gives no times for {column.label!r}. Name their column with time=, or give rate= in hertz."
            )
        if len(clock.cells) != len(column.cells):
            raise FileError(f"{column.label!r} has {len(column.cells)} values, but {clock.label!r} {len(clock.cells)}.")
        known = ~np.isnan(column.numbers) & ~np.isnan(clock.seconds)
        if not known.any():
            raise FileError(f"column {column.label!r} has no values.")
        start, origin = self._start(clock)
        return Signal(start + clock.seconds[known], column.numbers[known], column.unit, origin=origin)


def _is_set(origin: Origin) -> bool:
    return not isinstance(origin, datetime.datetime) or origin.year >= _FIRST_REAL_YEAR


def _merged(signal: Signal) -> Signal:
    time, group, counts = np.unique(signal.time, return_inverse=True, return_counts=True)
    return Signal(time, np.bincount(group, signal.values) / counts, signal.unit, origin=signal.origin)

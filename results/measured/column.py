"""One column of a file. Its cells become numbers only when asked for, so a flaw elsewhere never gets in the way."""

import functools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinloop.errors import FileError
from twinloop.fields import Array
from twinloop.results.measured import cells
from twinloop.results.measured.labels import seconds_in

MOST_VALUES = 250_000_000


def _look_like_spreadsheet_dates(times: Array) -> bool:
    """Whether times lie within a month, some day from 1995 to 2064, counted in days from 1900."""
    return times.size > 1 and 34_700 < times[0] < 60_000 and times[-1] - times[0] < 31


@dataclass(eq=False)
class Column:
    """`label` is the heading as written, and `name` the heading without its unit."""

    label: str
    name: str
    unit: str
    cells: NDArray[Any]
    rows: NDArray[np.intp] | None = None
    """Each cell's row in the file, from one, where that differs from its position."""
    decimal: str = "."
    clock: "Column | None" = None
    """The column that holds this one's times."""

    @classmethod
    def even_times(cls, count: int, step: float, start: float = 0.0) -> "Column":
        """The times of a file that states only their step."""
        return cls("time", "time", "s", start + step * np.arange(count))

    @functools.cached_property
    def stamped(self) -> bool:
        """Whether the cells are dates or times of day."""
        if self.cells.dtype.kind != "O":
            return False
        filled = (cell for cell in self.cells if cells.holds(cell) is not cells.Holds.NOTHING)
        return cells.is_stamp(cells.clean(next(filled, "")))

    @functools.cached_property
    def numbers(self) -> Array:
        """The cells as numbers, with NaN for the missing. Dates and times of day become seconds from the first."""
        if self.cells.dtype.kind != "O":
            found = self.cells.astype(float)
        elif self.stamped:
            found = self._elapsed()
        else:
            parsed = [cells.number(cell, self.decimal) for cell in self.cells]
            if None in parsed:
                raise self._flaw(
                    parsed.index(None),
                    f"which is not a plain number with the decimal mark {self.decimal!r}. Correct or empty the cell",
                )
            found = np.array(parsed)
        if np.isinf(found).any():
            raise self._flaw(int(np.isinf(found).argmax()), "which is not finite. Correct or empty the cell")
        found.flags.writeable = False
        return found

    @functools.cached_property
    def seconds(self) -> Array:
        """The cells as times, which never go backwards."""
        scale = 1.0 if self.stamped else seconds_in(self.unit)
        if scale is None:
            raise FileError(f"{self.label!r} is in {self.unit}, which is not a unit of time. Choose another for time=.")
        known = np.flatnonzero(~np.isnan(self.numbers))
        if (back := np.flatnonzero(np.diff(self.numbers[known]) < 0)).size:
            raise self._flaw(
                known[back[0] + 1],
                f"so time goes backwards from {cells.clean(self.cells[known[back[0]]])}. "
                "Correct the file, or give rate= to ignore this column",
            )
        if not self.unit and _look_like_spreadsheet_dates(self.numbers[known]):
            raise self._flaw(
                known[0], "which may be a spreadsheet's date in days. Give the column's unit, 'day' or 's', in units="
            )
        return self.numbers * scale

    def _flaw(self, index: int, what: str) -> FileError:
        cell = cells.clean(self.cells[index])
        row = index + 1 if self.rows is None else self.rows[index]
        return FileError(f"row {row} of column {self.label!r} holds {cell!r:.60}, {what}.")

    def _elapsed(self) -> Array:
        import pandas as pd

        texts = pd.Series([cells.clean(cell).replace(",", ".") for cell in self.cells])
        filled = np.array([cells.holds(text) is not cells.Holds.NOTHING for text in texts])
        first = int(filled.argmax())
        readings: list[Any]
        if texts[first].replace(":", "").replace(".", "").isdigit() and ":" in texts[first]:
            if texts[first].count(":") == 1 and "." in texts[first]:
                texts = "0:" + texts
            readings = [pd.to_timedelta(texts, errors="coerce")]
        elif texts[first][:4].isdigit():
            readings = [pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)]
        else:
            with warnings.catch_warnings(action="ignore"):  # pandas warns when it has to overrule dayfirst.
                readings = [pd.to_datetime(texts, dayfirst=order, errors="coerce", utc=True) for order in (True, False)]
        elapsed = [np.array((each - each[first]).dt.total_seconds(), dtype=float) for each in readings]
        valid = [each for each in elapsed if not np.isnan(each[filled]).any()]
        if not valid:
            bad = int((np.isnan(elapsed[0]) & filled).argmax())
            raise self._flaw(bad, "which is not a time like 2024-03-01 14:05:09.25 or 14:05:09.25. Correct the cell")
        if not np.array_equal(valid[0], valid[-1], equal_nan=True):
            raise self._flaw(first, "where day and month cannot be told apart. Save dates like 2024-03-01")
        return valid[0]

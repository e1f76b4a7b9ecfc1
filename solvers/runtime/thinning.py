"""Drops the rows between two sample instants if, beside each signal's range, they show nothing that a line would not.

The engine cannot decide that: when a response begins, its range is still to come.
"""

from collections.abc import Callable, Iterable

import numpy as np

from twinloop.fields import Array
from twinloop.solvers.engine.log import AT_SAMPLE, BETWEEN_SAMPLES, INSIDE_STEP

Column = tuple[Callable[[Array], np.ndarray], bool]
"""Gives a signal's values in some rows; and whether it is held."""


class Thinner:
    """For rows whose last number is their kind. It remembers the ranges that it has seen."""

    def __init__(self, columns: Iterable[Column], scores: Iterable[Callable[[Array], np.ndarray]]) -> None:
        self._columns, self._scores = list(columns), list(scores)
        self._ranges: dict[int, tuple[Array, Array]] = {}

    def thinned(self, rows: Array) -> Array:
        """Those rows that are needed. Any before the first sample instant or after the last stay."""
        if self._scores:
            self._fill_in_scores(rows)
        if not self._columns:
            return rows
        # In a long log few rows are extra, so as little as possible is done with the others.
        extra = (rows[:, -1] != AT_SAMPLE).nonzero()[0]
        period = extra - np.arange(len(extra))  # How many samples come before each.
        inside = slice(period.searchsorted(1), period.searchsorted(len(rows) - len(extra)))
        inner, period = extra[inside], period[inside]
        if not len(inner):
            return rows
        first, last = period.searchsorted(period), period.searchsorted(period, "right")
        before, after, time = inner[first] - 1, inner[last - 1] + 1, rows[:, 0]
        share = (time[inner] - time[before]) / (time[after] - time[before])
        needed = np.zeros(len(inner), bool)  # For each period, at its first inner row.
        for number, (read, held) in enumerate(self._columns):
            series = np.ascontiguousarray(read(rows).reshape(len(rows), -1).T)  # Quicker to reduce.
            value, start = series.take(inner, 1), series.take(before, 1)
            if held:
                strays = value != start
            else:
                with np.errstate(invalid="ignore"):
                    error = abs(value - start - share * (series.take(after, 1) - start))
                    strays = error > self._tolerance(number, series)
            needed[first[strays.nonzero()[1]]] = True
        kept = np.ones(len(rows), bool)
        kept[inner] = needed[first]
        # With each row as one element, NumPy copies whole runs of them at once.
        return rows.view(f"V{rows[0].nbytes}")[:, 0][kept].view(float).reshape(-1, rows.shape[1])

    def _fill_in_scores(self, rows: Array) -> None:
        """A score that has no preview, as in Python, is interpolated inside a step."""
        inside = rows[:, -1] == INSIDE_STEP
        for read in self._scores if not inside.all() else ():
            for values in read(rows).reshape(len(rows), -1).T:
                values[inside] = np.interp(rows[inside, 0], rows[~inside, 0], values[~inside])

    def _tolerance(self, number: int, series: Array) -> Array:
        """For each element of a signal, as a column."""
        low, high = np.fmin.reduce(series, 1, keepdims=True), np.fmax.reduce(series, 1, keepdims=True)
        if seen := self._ranges.get(number):
            low, high = np.fmin(low, seen[0]), np.fmax(high, seen[1])
        self._ranges[number] = low, high
        tolerance: Array = BETWEEN_SAMPLES * (high - low) + 1e-13 * np.fmax.reduce(np.fmax(-low, high))
        return tolerance

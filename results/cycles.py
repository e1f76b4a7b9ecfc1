"""`cycles`: a record cut into the loops of an output against its drive, and what each loop measures."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from twinloop import filtering, units
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.results.reports import Report
from twinloop.results.tables import Table, as_text
from twinloop.signals import Signal, on_shared_times, scalar_samples

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from twinloop.results.figures import Size

_UNFINISHED = 0.1
"""A record's first or last sample is a turn if it falls short of the nearest like turn by less than this share."""
_BASELINE = 0.12
"""The share of a branch's temperatures, at each end, that is taken for one phase alone."""
_STEEP = (0.3, 0.7)
_LEVEL = 0.1
"""An end that has over this share of the steep part's slope is still transforming."""
_DENOISED = 0.02
"""The share of a cycle's samples over which noise is filtered out before it is measured."""
_MAX_GLITCHES = 0.01
_IRREGULAR = 2
_MIN_SAMPLES, _MIN_POINTS = 10, 400
_MAX_LISTED, _MAX_DRAWN = 40, 200


class Transformation(NamedTuple):
    """Temperatures in the drive's unit. They are NaN for a branch that does not level off at both ends."""

    austenite_start: float
    austenite_finish: float
    martensite_start: float
    martensite_finish: float


@dataclass(frozen=True, eq=False)
class Cycle:
    """One loop, from a turn of the drive to its next turn the same way."""

    output: Signal
    drive: Signal

    @property
    def start(self) -> float:
        """When it begins, in seconds."""
        return float(self.drive.time[0])

    @property
    def stop(self) -> float:
        """When it ends."""
        return float(self.drive.time[-1])

    @property
    def stroke(self) -> float:
        """The output's range, without what noise adds to it."""
        return float(np.ptp(self._loop[1]))

    @property
    def drift(self) -> float:
        """How much higher the output ends than it began."""
        return float(self._loop[1][-1] - self._loop[1][0])

    @property
    def area(self) -> float:
        """The net area within the loop, closed by a straight line. For force against stroke it is the work."""
        x, y = (np.append(each, each[0]) - each[0] for each in self._loop)
        return abs(float(np.trapezoid(y, x)))

    @functools.cached_property
    def transformation(self) -> Transformation:
        """Where the tangent to each branch's steep part meets the lines through its two ends."""
        if not units.is_temperature(self.drive.unit):
            raise ModelError(
                f"Transformation temperatures need a drive in K or degC, not in {self.drive.unit or 'no unit'}."
            )
        x, y = self._loop
        turn = int(np.abs(x - x[0]).argmax())
        branches = [_corners(x[rows], y[rows]) for rows in (slice(turn + 1), slice(turn, None))]
        heating, cooling = branches if x[turn] > x[0] else branches[::-1]
        return Transformation(*heating, *cooling[::-1])

    @functools.cached_property
    def _loop(self) -> list[Array]:
        return [filtering.denoised(each.values, int(_DENOISED * len(each))) for each in (self.drive, self.output)]


class Cycles(list[Cycle]):
    """The cycles of a record, which print as a table."""

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each cycle. `frame.attrs["units"]` holds each column's unit."""
        import pandas as pd

        frame = pd.DataFrame(self._rows(self), columns=list(self._units)).rename_axis("cycle")
        frame.attrs["units"] = self._units
        return frame

    def plot(self, *, size: "Size" = None) -> "Figure":
        """The loops, from dark for the first to light for the last, and each one's stroke."""
        from matplotlib import colormaps

        from twinloop.results.figures import label, new_figure
        from twinloop.results.plots import thinned_path

        figure, (loops, strokes) = new_figure(1, 2, size=size or (10, 4.2), width_ratios=(3, 2))
        colours = colormaps["viridis"](np.linspace(0, 0.85, len(self)))
        for k in np.unique(np.linspace(0, len(self) - 1, _MAX_DRAWN).astype(int)):
            loops.plot(*thinned_path(self[k].drive.values, self[k].output.values, 500), color=colours[k], linewidth=1)
        loops.set(xlabel=label("drive", self[0].drive.unit), ylabel=label("output", self[0].output.unit))
        strokes.scatter(range(len(self)), [each.stroke for each in self], 12, colours)
        strokes.set(xlabel="cycle", ylabel=label("stroke", self._units["stroke"]))
        strokes.locator_params(axis="x", integer=True, min_n_ticks=1)
        return figure

    def __repr__(self) -> str:
        return as_text(self._table())

    def _repr_html_(self) -> str:
        return Report("").table(*self._table()).fragment()

    @property
    def _units(self) -> dict[str, str]:
        output, drive = (self[0].output.unit, self[0].drive.unit) if self else ("", "")
        change, area = units.difference(output), units.fill("{y}*{x}", {"y": output, "x": drive})
        found = {"start": "s", "stop": "s", "stroke": change, "drift": change, "area": area}
        return found | dict.fromkeys(Transformation._fields if units.is_temperature(drive) else (), drive)

    def _rows(self, chosen: Sequence[Cycle]) -> list[list[Any]]:
        thermal = Transformation._fields[0] in self._units
        return [[e.start, e.stop, e.stroke, e.drift, e.area, *(e.transformation if thermal else ())] for e in chosen]

    def _table(self) -> Table:
        shown = np.unique(np.linspace(0, len(self) - 1, min(len(self), _MAX_LISTED)).astype(int)).tolist()
        header = [name if unit in ("", "1") else f"{name} [{unit}]" for name, unit in self._units.items()]
        return ["cycle", *header], [
            [k, *row] for k, row in zip(shown, self._rows([self[k] for k in shown]), strict=True)
        ]


def cycles(output: Signal, drive: Signal, *, swing: float = 0.2) -> Cycles:
    """The whole cycles of a record. The drive turns where it goes back by at least the share `swing` of its range."""
    if not (isinstance(swing, int | float) and 0 < swing < 1):
        raise ModelError(f"swing is a share of the drive's range, between 0 and 1, not {swing!r:.60}.")
    output, drive = on_shared_times(
        *(
            Signal(
                *_without_glitches(*scalar_samples(each, name), swing), each.unit, held=each.held, origin=each.origin
            )
            for each, name in ((output, "The output"), (drive, "The drive"))
        )
    )
    found = Cycles(
        Cycle(*(Signal(e.time[a : b + 1], e.values[a : b + 1], e.unit, origin=e.origin) for e in (output, drive)))
        for a, b in itertools.pairwise(_turns(drive.values, swing)[::2])
    )
    if not found:
        raise ModelError(
            f"The drive never goes out and comes back by {swing:.0%} of its range, so there is no whole cycle. "
            "Record for longer, or lower swing=."
        )
    lengths, noise = [len(each.drive) for each in found], filtering.noise_deviation(drive.values)
    if 2 * filtering.NOISE_REACH * noise > swing * np.ptp(drive.values) and max(lengths) > _IRREGULAR * min(lengths):
        raise ModelError(
            f"The drive's noise alone reverses it by {swing:.0%} of its range, so its turns cannot be told from noise. "
            "Give drive.smoothed(window), or raise swing=."
        )
    return found


def _without_glitches(time: Array, values: Array, swing: float) -> tuple[Array, Array]:
    """Without the rare samples that leap from both neighbours by the share `swing` of the others' range."""
    from scipy.ndimage import median_filter

    steady = median_filter(values, 3, mode="mirror")
    least = swing * np.ptp(steady)
    glitches = np.abs(values - steady) > least
    # Where the others are only noise, the lone samples are the signal: a train of pulses.
    if glitches.mean() > _MAX_GLITCHES or least <= filtering.NOISE_REACH * filtering.noise_deviation(values):
        return time, values
    return time[~glitches], values[~glitches]


def _turns(x: Array, swing: float) -> list[int]:
    """The rows of the drive's extremes, high and low in turn."""
    least, last = swing * np.ptp(x), len(x) - 1
    slopes = np.sign(np.diff(x))
    (moving,) = np.nonzero(slopes)
    candidates = [0, *moving[1:][np.diff(slopes[moving]) != 0].tolist(), last]
    turns, low, high, direction = [], 0, 0, 0
    for row, value in zip(candidates, x[candidates].tolist(), strict=True):
        low, high = row if value <= x[low] else low, row if value >= x[high] else high
        if direction <= 0 and value - x[low] > least:
            turns.append(low)
            direction, high = 1, row
        elif direction >= 0 and x[high] - value > least:
            turns.append(high)
            direction, low = -1, row
    turns.append(high if direction > 0 else low)

    def unfinished(end: int, middle: int, like: int) -> bool:
        return bool(abs(x[end] - x[middle]) < (1 - _UNFINISHED) * abs(x[like] - x[middle]))

    def cut_off(rows: Array) -> bool:
        """Whether the record ends there with the drive still on its way, and not at rest or coming back."""
        return bool(np.ptp(rows) < _UNFINISHED * least)

    if len(turns) > 3 and cut_off(x[: turns[0] + 1]) and unfinished(*turns[:3]):
        del turns[0]
    if len(turns) > 2 and cut_off(x[turns[-1] :]) and unfinished(*turns[:-4:-1]):
        del turns[-1]
    return turns


def _corners(temperature: Array, y: Array) -> tuple[float, float]:
    """The lower and upper temperature of one branch's transformation."""
    if len(y) < _MIN_SAMPLES:
        return math.nan, math.nan
    # Points spaced along the curve, and not in time, so that a fast passage counts as much as a slow one.
    travel = np.append(0.0, np.cumsum(np.hypot(np.diff(temperature) * np.ptp(y), np.diff(y) * np.ptp(temperature))))
    places = np.linspace(0, travel[-1], max(len(y), _MIN_POINTS))
    along = np.interp(places, travel, temperature - temperature.min()) / np.ptp(temperature)
    y = np.interp(places, travel, y)
    ends = along <= _BASELINE, along >= 1 - _BASELINE
    if min(len(np.unique(along[rows])) for rows in ends) < 2:
        return math.nan, math.nan
    cold, hot = (np.polyfit(along[rows], y[rows], 1) for rows in ends)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (y - np.polyval(cold, along)) / np.polyval(hot - cold, along)
    steep = (_STEEP[0] <= share) & (share <= _STEEP[1]) & ~ends[0] & ~ends[1]
    if len(np.unique(along[steep])) < 2:
        return math.nan, math.nan
    # The points were chosen by their output, so it is the regressor. The other way round, noise flattens the tangent.
    run, offset = np.polyfit(y[steep], along[steep], 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = ((run * line[1] + offset) / (1 - run * line[0]) for line in (cold, hot))
    if not _BASELINE < low < high < 1 - _BASELINE or max(cold[0] * run, hot[0] * run) > _LEVEL:
        return math.nan, math.nan
    return float(temperature.min() + low * np.ptp(temperature)), float(temperature.min() + high * np.ptp(temperature))

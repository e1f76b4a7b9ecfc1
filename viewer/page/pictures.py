"""What each scope shows, as points in the units on its axes. The browser and saved figures draw the same."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from twinloop import units
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.viewer.data.layers import Layer
from twinloop.viewer.data.traces import Curve, Span, Trace, joined
from twinloop.viewer.page.scopes import COLOURS, Scopes

BINS = 1200
MAX_PAIRED_ROWS = 2**21
_CELLS = 500
"""Across a scope of one thing against another."""
_MAX_JOINED_POINTS = 20_000
_MAX_LABELS = 6
_INK = "#1d2329"


class Mark(NamedTuple):
    """A line, a set of dots or a band. `size` is a line's width, a dot's diameter or a band's opacity."""

    name: str
    curve: Curve
    colour: str
    size: float


@dataclass
class Picture:
    """One scope."""

    x: Span = (0.0, 1.0)
    y: Span = (0.0, 1.0)
    x_label: str = ""
    y_label: str = ""
    lines: list[Mark] = field(default_factory=list)
    dots: list[Mark] = field(default_factory=list)
    bands: list[Mark] = field(default_factory=list)
    events: dict[float, str] = field(default_factory=dict)
    """The label at each time, which is empty where they are many."""
    cursors: Sequence[float] = ()
    has_axis: bool = True
    note: str = ""


def drawn(scopes: Scopes, name: str, unit: str) -> Iterator[tuple[Layer, Trace, float, float]]:
    """A signal in each layer that can draw it now, from the front, with the scale and shift to a unit."""
    for layer in scopes.subject.layers:
        if (trace := layer.traces.get(name)) and trace.is_ready():
            with contextlib.suppress(ModelError):  # Since it was pinned, the name may have come to mean something else.
                yield layer, trace, *units.conversion(trace.unit, unit)


def against_time(scopes: Scopes, names: Sequence[str], *, whole: bool = False) -> Picture:
    """A scope on the shared axis. If `whole`, it has more detail, and what lies outside the span too."""
    span, (_, unit) = scopes.span, scopes.unit_of(names)
    picture = Picture(span, x_label=labelled(*scopes.subject.axis), y_label=labelled("", unit), cursors=scopes.cursors)
    (first, last), spans = scopes.subject.extent, [span]
    if whole:
        spans = [each for each in ((first, span[0]), span, (span[1], last)) if each[0] < each[1]]

    def curve(trace: Trace, scale: float, shift: float) -> Curve:
        time, values = joined([trace.window(each, BINS * (8 if whole else 1)) for each in spans])
        order = np.argsort(time, kind="stable") if len(spans) > 1 else slice(None)
        return Curve(time[order], np.where(np.isfinite(values), values * scale + shift, np.nan)[order])

    for name in names:
        front: Curve | None = None
        for layer, trace, scale, shift in drawn(scopes, name, unit):
            points = curve(trace, scale, shift)
            for edges, opacity in zip(trace.bands, (0.16, 0.26), strict=False):
                low, high = (curve(edge, scale, shift) for edge in edges)
                outline = joined([low, Curve(high.x[::-1], high.y[::-1])])
                picture.bands.append(Mark(name, outline, layer.colour, opacity))
            if front is None or not all(map(np.array_equal, points, front)):
                _add(picture, layer, name, points, scopes.colours[name], dotted=trace.dotted or len(points.x) == 1)
            front = front or points
    marks = [*picture.lines, *picture.dots, *picture.bands]
    picture.y = _padded([_within(mark.curve, span) for mark in marks])
    picture.events = _events(scopes.subject.current, span)
    return picture


def against_signal(scopes: Scopes, x: str, y: str) -> Picture:
    """One signal against another over the shared span, at the times of y's samples."""
    (_, x_unit), (_, y_unit) = scopes.unit_of([x]), scopes.unit_of([y])
    picture = Picture(x_label=labelled(x, x_unit), y_label=labelled(y, y_unit))
    group = trace.group if (trace := scopes.trace(y)) else ""
    beside = [name for name in scopes.colours if group and (each := scopes.trace(name)) and each.group == group]
    across = {each[0]: each[1:] for each in drawn(scopes, x, x_unit)}
    found = []
    for name in dict.fromkeys([y, *beside]):
        for layer, trace, scale, shift in drawn(scopes, name, y_unit):
            time, values = trace.samples(scopes.span, MAX_PAIRED_ROWS)
            if layer not in across or not len(time):
                continue
            if len(time) == MAX_PAIRED_ROWS:
                picture.note = f"The first {MAX_PAIRED_ROWS:,} rows of the span"
            other, x_scale, x_shift = across[layer]
            inside = (time >= scopes.span[0]) & (time <= scopes.span[1])
            points = Curve(other.at_each(time, MAX_PAIRED_ROWS) * x_scale + x_shift, values * scale + shift)
            found.append((layer, name, trace.dotted, Curve(points.x[inside], points.y[inside])))
            if layer is scopes.subject.current and name == y and scopes.cursors:
                at = np.array([[other.at(each), trace.at(each)] for each in scopes.cursors])
                picture.dots.append(Mark("", Curve(at[:, 0] * x_scale + x_shift, at[:, 1] * scale + shift), _INK, 8))
    picture.x, picture.y = (_padded([points[axis] for *_, points in found]) for axis in (0, 1))
    for layer, name, dotted, points in found:
        cells = _cells(points, picture)
        rows = np.flatnonzero(np.diff(cells, prepend=-2))
        if dotted := dotted or len(rows) > _MAX_JOINED_POINTS:
            rows = np.unique(cells, return_index=True)[1]
        colour = scopes.colours.get(name, COLOURS[0])
        _add(picture, layer, name, Curve(points.x[rows], points.y[rows]), colour, dotted=dotted)
    return picture


def scatter(scopes: Scopes) -> Picture:
    """The members of the cloud, with those that fail in another colour and the chosen one in black."""
    cloud, member, points = scopes.subject.cloud, scopes.subject.member, _members(scopes)
    assert cloud
    x, y = (labelled(name, unit) for name, (_, unit) in zip(scopes.cloud_axes, scopes.cloud_units(), strict=True))
    picture = Picture(_padded([points.x]), _padded([points.y]), x, y)
    cells, size = _cells(points, picture), 6 if len(points.x) <= 2000 else 3
    for name, chosen, colour in (("", ~cloud.failing, COLOURS[0]), ("fails", cloud.failing, COLOURS[1])):
        rows = np.flatnonzero(chosen)[np.unique(cells[chosen], return_index=True)[1]]
        picture.dots.append(Mark(name, Curve(points.x[rows], points.y[rows]), colour, size))
    if member is not None:
        picture.dots.append(Mark(f"member {member}", Curve(points.x[[member]], points.y[[member]]), _INK, 12))
    codes = [f"{code} = {label}" for name in scopes.cloud_axes for code, label in enumerate(cloud.columns[name].labels)]
    missing = np.count_nonzero(cells < 0)
    picture.note = ", ".join([*codes[:12], *[f"{missing:,} have no finite value here"] * bool(missing)])
    return picture


def nearest_member(scopes: Scopes, x: float, y: float) -> int:
    """The member that is drawn nearest to a point."""
    points = _members(scopes)
    with np.errstate(all="ignore"):
        gaps = np.hypot(*((each - at) / np.ptp(_padded([each])) for each, at in zip(points, (x, y), strict=True)))
    return int(np.argmin(np.where(np.isfinite(gaps), gaps, np.inf)))


def labelled(name: str, unit: str) -> str:
    """An axis label such as "angle [deg]"."""
    return f"{name} [{unit}]".strip() if unit not in ("", "1") else name


def _members(scopes: Scopes) -> Curve:
    assert scopes.subject.cloud
    columns = [np.asarray(scopes.subject.cloud.columns[name].values, float) for name in scopes.cloud_axes]
    return Curve(*(units.convert(each, *pair) for each, pair in zip(columns, scopes.cloud_units(), strict=True)))


def _add(picture: Picture, layer: Layer, name: str, points: Curve, colour: str, *, dotted: bool) -> None:
    """Add a curve behind those of the layers in front."""
    name = f"{name} ({layer.name})" if layer.colour else name
    if dotted:
        picture.dots.insert(0, Mark(name, points, layer.colour or colour, 3))
    else:
        picture.lines.insert(0, Mark(name, points, layer.colour or colour, 1.0 if layer.colour else 1.6))


def _within(curve: Curve, span: Span) -> Array:
    """The values in a span, or where it has few points, with those beyond its ends."""
    inside = curve.y[(curve.x >= span[0]) & (curve.x <= span[1])]
    return inside if len(inside) > 8 else curve.y


def _padded(arrays: Sequence[Array]) -> Span:
    values = np.concatenate([np.empty(0), *arrays])
    if not len(values := values[np.abs(values) < 1e300]):
        return 0.0, 1.0
    low, high = float(values.min()), float(values.max())
    margin = 0.07 * (high - low) if high - low > 1e-12 * abs(high) else 0.05 * abs(high) or 1.0
    return low - margin, high + margin


def _cells(points: Curve, picture: Picture) -> Array:
    """The cell of a fine grid in which each point lies, or -1."""
    spans = zip(points, (picture.x, picture.y), strict=True)
    with np.errstate(all="ignore"):
        x, y = (np.floor(_CELLS * (each - low) / (high - low)) for each, (low, high) in spans)
        cells: Array = np.nan_to_num(x * _CELLS + y, nan=-1, posinf=-1, neginf=-1)
    return cells


def _events(layer: Layer, span: Span) -> dict[float, str]:
    first, last = np.searchsorted(layer.event_times, (span[0], math.nextafter(span[1], math.inf)))
    times = layer.event_times[first:last]
    rows = np.unique(np.floor(BINS / 4 * (times - span[0]) / (span[1] - span[0])), return_index=True)[1]
    marks = dict.fromkeys(times[rows].tolist(), "")
    for row in rows if len(rows) <= _MAX_LABELS else ():
        event = layer.events[first + row]
        text = event.text or f"{event.source} {event.kind}"
        marks[event.time] = text if len(text) <= 32 else f"{text[:31]}…"
    return marks

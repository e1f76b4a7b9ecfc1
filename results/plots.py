"""A run's signals against time."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from twinloop.errors import ModelError, suggest
from twinloop.fields import Array
from twinloop.results.extremes import telling_rows
from twinloop.results.figures import COLOURS, Size, label, legend, literal, new_figure
from twinloop.results.run_data import Event, RunData
from twinloop.results.run_files import Column, pieces
from twinloop.results.tables import columns_of, element_names
from twinloop.signals import Signal
from twinloop.ticks import seconds, slack
from twinloop.units import conversion, convert, preferred

MAX_PANELS = 40
_DEFAULT_PANELS = 12
_TALLEST_DEFAULT = 6
_MAX_LINES = 64
_MAX_LEGEND_ENTRIES = 10
_MAX_LABELLED_EVENTS = 12
_BINS = 2000


def plot_run(
    run: RunData,
    *panels: str | Sequence[str],
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    title: str = "",
    between: tuple[float | str, float | str] = (-math.inf, math.inf),
    events: bool = True,
    size: Size = None,
) -> Figure:
    """One panel for each path or list of paths, or else for each logged signal.

    `units` gives the unit to show, by path or by logged unit: {"rad": "deg"}. `labels` renames paths. `size`
    is in inches.
    """
    for option, given, example in (("units", units, "{'rad': 'deg'}"), ("labels", labels, "{'lag.y': 'angle'}")):
        if not isinstance(given, Mapping | None):
            raise ModelError(f"{option} takes a dict such as {example}, not {given!r:.60}.")
    span = _span(run, between)
    columns, units, labels = columns_of(run), dict(units or {}), dict(labels or {})
    across = 2 if not panels and len(columns) > _TALLEST_DEFAULT else 1
    if not panels:
        panels = tuple(columns)[:_DEFAULT_PANELS]
        if len(columns) > _DEFAULT_PANELS:
            title = f"{title} (the first {_DEFAULT_PANELS} of {len(columns)} signals)".strip()
    asked: Sequence[Any] = panels
    groups = [[columns[path] for path in (panel if _is_list(panel) else [panel])] for panel in asked]
    if not groups or not all(groups):
        raise ModelError("There is no signal to plot. Log some with log=, and name at least one for each panel.")
    if len(groups) > MAX_PANELS:
        raise ModelError(f"A plot holds at most {MAX_PANELS} panels, not {len(groups)}. Put several signals in each.")
    known = {*columns, *(column.unit for column in columns.values() if column.unit)}
    units = {key if key in known else _full_path(columns, key): unit for key, unit in units.items()}
    if unknown := [key for key in units if key not in known]:
        raise ModelError(f"No logged signal has the path or unit {unknown[0]!r}. {suggest(unknown[0], sorted(known))}")
    labels = {columns[path].path: text for path, text in labels.items()}

    rows = math.ceil(len(groups) / across)
    size = size or ((13.0, 0.8 + 1.7 * rows) if across > 1 else None)
    figure, grid = new_figure(rows, across, title=title, size=size, sharex=True)
    stacks = [grid[side::across] for side in range(across)]
    if len(grid) > len(groups):
        stacks[-1].pop().remove()
        stacks[-1][-1].tick_params(labelbottom=True)
    redraws = []
    for axes, group in zip(chain(*stacks), groups, strict=True):
        redraws.append(_draw_panel(axes, run, group, units, labels, span))
        axes.margins(x=0)
    grid[0].set_xlim(*(end if math.isfinite(end) else None for end in span))
    for stack in stacks:
        if events:
            _mark_events(stack, run.events)
        stack[-1].set_xlabel(label("time", "s"))
    for axes, redraw in zip(chain(*stacks), redraws, strict=True):
        axes.callbacks.connect("xlim_changed", redraw)
    figure.align_ylabels()
    return figure


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Signal)


def _span(run: RunData, between: Any) -> tuple[float, float]:
    if not _is_list(between) or len(between) != 2:
        raise ModelError(f"between takes two times, such as (10, 20), not {between!r:.60}.")
    start, stop = map(seconds, between)
    if not start < stop:
        raise ModelError(f"Cannot plot from {start:g} to {stop:g} s. Give the earlier time first.")
    first = run.setup.start
    if start >= run.duration > first or stop <= first:
        raise ModelError(
            f"The run lasts from {first:g} to {run.duration:g} s, so there is nothing to plot in that span."
        )
    return start, stop


def _full_path(columns: Mapping[str, Column], name: str) -> str:
    return column.path if (column := columns.get(name)) else name


def thinned(signal: Signal, bins: int = _BINS) -> Signal:
    """The first, lowest, highest and last sample in each of `bins` spans of time, which draw the same picture."""
    if len(signal) <= 4 * bins:
        return signal
    edges = np.linspace(signal.time[0], signal.time[-1], bins, endpoint=False)
    rows = telling_rows(signal.time, signal.values, edges)
    return Signal(signal.time[rows], signal.values[rows], signal.unit, held=signal.held)


def thinned_path(x: Array, y: Array, bins: int = _BINS) -> tuple[Array, Array]:
    """The rows of a curve that keep the extremes of both coordinates."""
    kept = thinned(Signal(np.arange(len(x)), np.column_stack([x, y])), bins).values
    return kept[:, 0], kept[:, 1]


def draw_signal(axes: Axes, signal: Signal, name: str) -> None:
    """Draw a line for each element of a signal, as steps if it is held."""
    signal = thinned(signal)
    names = element_names(literal(name), signal.values.shape[1:])
    for element, values in zip(names, signal.values.reshape(len(signal), len(names)).T, strict=True):
        axes.plot(
            signal.time,
            values,
            # matplotlib leaves out of the legend any label that starts with an underscore.
            label=f" {element}" if element.startswith("_") else element,
            drawstyle="steps-post" if signal.held else "default",
            linestyle=("-", "--", ":")[len(axes.lines) // len(COLOURS) % 3],
            linewidth=1.2,
            marker="." if len(signal) == 1 else "",
        )


def _draw_panel(
    axes: Axes,
    run: RunData,
    group: Sequence[Column],
    units: Mapping[str, str],
    labels: Mapping[str, str],
    between: tuple[float, float],
) -> Callable[[Axes], None]:
    """Draw a panel, and return what draws its lines again for a closer look."""
    shown = [units.get(column.path) or preferred(column.unit, units) for column in group]
    common = next((unit for unit in shown if unit), "")
    shared = all(_same_kind(unit, common) for unit in shown)
    names = [labels.get(column.path, column.path) for column in group]
    drawn = []
    for column, unit, name in zip(group, shown, names, strict=True):
        signal = _visible(run, column, between)
        if (unit := common if shared and unit else unit) != signal.unit:
            try:
                signal = signal.to(unit)
            except ModelError as error:
                raise ModelError(
                    f"Cannot show {column.path} in {unit}: {str(error).removeprefix('Cannot convert the signal: ')}"
                ) from None
        earlier = len(axes.lines)
        draw_signal(axes, signal, name if shared or unit in ("", "1") else f"{name} [{unit}]")
        drawn.append((column, unit, axes.lines[earlier:]))
    fields = {column.path.rpartition(".")[2] for column in group} - {"u", "y"}
    heading = names[0] if len(group) == 1 else fields.pop() if shared and len(fields) == 1 else ""
    if any(math.prod(column.shape) > _MAX_LINES for column in group):
        axes.set_title(f"the first {_MAX_LINES} elements", loc="right", fontsize=8)
    axes.set_ylabel(label(heading, common if shared else ""))
    if 1 < len(axes.lines) <= _MAX_LEGEND_ENTRIES:
        legend(axes)

    def redraw(zoomed: Axes) -> None:
        start, stop = sorted(zoomed.get_xlim())
        for column, unit, lines in drawn:
            signal = thinned(_visible(run, column, (start, stop)))
            values = convert(signal.values, signal.unit, unit).reshape(len(signal), len(lines))
            for line, element in zip(lines, values.T, strict=True):
                line.set_data(signal.time, element)

    return redraw


def _same_kind(unit: str, other: str) -> bool:
    if unit and unit != other and "1" in (unit, other):
        return False  # Pint would turn a strain into degrees.
    try:
        conversion(unit, other)
    except ModelError:
        return False
    return True


def _visible(run: RunData, column: Column, between: tuple[float, float]) -> Signal:
    """The part of a signal that a plot shows, thinned piece by piece so that a long run needs little memory."""
    shape = column.shape if math.prod(column.shape) <= _MAX_LINES else (_MAX_LINES,)
    times, values = [np.empty(0)], [np.empty((0, *shape))]
    start = math.inf
    for piece in pieces(run, [column.path]):
        signal = piece[column.path]
        start = min(start, signal.time[0])
        shown = min(between[1], run.duration) - max(between[0], start)
        # One sample beyond each end carries the line to the edge.
        first, last = np.searchsorted(signal.time, between)
        rows = slice(max(first - 1, 0), last + 1)
        elements = signal.values[rows].reshape(len(signal.time[rows]), -1)[:, :_MAX_LINES]
        part = Signal(signal.time[rows], elements.reshape(len(elements), *shape))
        share = np.ptp(part.time) / shown if shown > 0 else 1.0
        part = thinned(part, math.ceil(2 * _BINS * min(share, 1.0)) + 1)
        times.append(part.time)
        values.append(part.values)
    time, samples = np.concatenate(times), np.concatenate(values)
    if column.held and len(time) and time[-1] < run.duration - slack(run.duration):
        time, samples = np.append(time, run.duration), np.concatenate([samples, samples[-1:]])
    first, last = np.searchsorted(time, between)
    rows = slice(max(first - 1, 0), last + 1)
    return Signal(time[rows], samples[rows], column.unit, held=column.held)


def _mark_events(stack: Sequence[Axes], events: Iterable[Event]) -> None:
    """Lines with labels for the few events that tell a story, and ticks along the top for the rest."""
    start, stop = stack[0].get_xlim()
    events = [event for event in events if start <= event.time <= stop]
    notes = [event for event in events if event.kind == "note"]
    choices: Sequence[list[Event]] = (events, [event for event in events if event.kind != "reset"], notes, [])
    told = next(each for each in choices if len({event.time for event in each}) <= _MAX_LABELLED_EVENTS)
    top = stack[0].get_xaxis_transform()
    pixel = (stop - start) / _BINS
    if rest := {round(event.time / pixel) for event in set(events).difference(told)}:
        stack[0].vlines(pixel * np.array([*rest]), 0.97, 1.0, transform=top, color="0.4", linewidth=0.6)
    row_ends: list[float] = []
    for time, together in groupby(sorted(told), lambda event: event.time):
        event = min(together, key=lambda each: each.kind != "note")
        text = event.text or f"{event.source} {event.kind}"
        text = text if len(text) <= 48 else f"{text[:47]}…"
        # A label goes in the lowest row with room for it; about 110 letters span the axes.
        width = (len(text) + 2) * (stop - start) / 110
        left = time if time + width <= stop else time - width
        row = next((row for row, end in enumerate(row_ends) if end <= left), len(row_ends))
        row_ends[row : row + 1] = [left + width]
        for axes in stack:
            axes.axvline(time, color="0.45", linestyle=":", linewidth=1.0)
        stack[0].annotate(
            literal(text),
            (time, 1.0),
            (0, 3 + 10 * row),
            xycoords=top,
            textcoords="offset points",
            ha="left" if left == time else "right",
            fontsize=8,
            color="0.25",
        )
    stack[0].set_xlim(start, stop)

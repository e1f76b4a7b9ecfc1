"""The scopes as Bokeh plots. Each kind is built once, with no data, and the browser fills a copy for each scope."""

import base64
import functools
import importlib.util
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from twinloop import cache
from twinloop.fields import Array
from twinloop.viewer.page.pictures import Mark, Picture

_FONT = "Inter, system-ui, sans-serif"
_FAINT, _GRID, _CURSOR = "#5b6670", "#e9edf1", "#1d2329"
_MAX_THICK_TRAVEL = 40
"""In heights of its scope. A browser draws a hairline many times faster, and a line so busy looks no thinner."""


@functools.cache
def library() -> dict[str, Any]:
    """Bokeh's `script` and the `plots` by kind. They are kept on disk, as importing Bokeh takes a second."""
    found = importlib.util.find_spec("bokeh")
    assert found and found.origin
    name = f"{cache.digest(Path(__file__).read_bytes(), found.origin, Path(found.origin).stat().st_mtime_ns)}.plots"
    if (stored := cache.read(name)) is None:
        from bokeh.resources import Resources

        script = "\n".join(Resources(mode="inline", components=["bokeh"], log_level="warn").js_raw)
        stored = json.dumps({"script": script, "plots": {kind: _plot(kind) for kind in ("time", "plane")}}).encode()
        cache.write(name, stored)
    made: dict[str, Any] = json.loads(stored)
    return made


def contents(picture: Picture) -> dict[str, Any]:
    """What fills a plot: its ranges, its cursors, and the columns of each of its data sources."""
    dots = [mark for mark in picture.dots if len(mark.curve.x)]
    counts = [len(mark.curve.x) for mark in dots]
    most = _MAX_THICK_TRAVEL * (picture.y[1] - picture.y[0])
    lines = [
        mark._replace(size=1.0) if np.nansum(abs(np.diff(mark.curve.y))) > most else mark for mark in picture.lines
    ]
    labelled = {time: text for time, text in picture.events.items() if text}
    return {
        "x": picture.x,
        "y": picture.y,
        "cursors": picture.cursors,
        "axis": picture.has_axis,
        "lines": _curves(lines),
        "bands": _curves(picture.bands),
        "dots": {
            "x": _packed(np.concatenate([[], *(mark.curve.x for mark in dots)])),
            "y": _packed(np.concatenate([[], *(mark.curve.y for mark in dots)])),
            "colour": {"runs": [[mark.colour, count] for mark, count in zip(dots, counts, strict=True)]},
            "size": {"runs": [[mark.size, count] for mark, count in zip(dots, counts, strict=True)]},
        },
        "events": {"x": list(picture.events), "bottom": [0.0 if labelled else 0.95] * len(picture.events)},
        "labels": {
            "x": [*labelled, *picture.cursors],
            "y": [1] * len(labelled) + [0] * len(picture.cursors),
            "text": [*labelled.values(), *"AB"[: len(picture.cursors)]],
            "offset": [3 + 12 * (row % 3) for row in range(len(labelled))] + [-13] * len(picture.cursors),
        },
    }


def _packed(values: Array) -> dict[str, str]:
    return {"doubles": base64.b64encode(np.ascontiguousarray(values, "<f8").data).decode()}


def _curves(marks: Sequence[Mark]) -> dict[str, Any]:
    return {
        "x": [_packed(mark.curve.x) for mark in marks],
        "y": [_packed(mark.curve.y) for mark in marks],
        "name": [mark.name for mark in marks],
        "colour": [mark.colour for mark in marks],
        "size": [mark.size for mark in marks],
    }


def _plot(kind: str) -> Any:
    from bokeh import models
    from bokeh.embed import json_item
    from bokeh.plotting import figure

    bokeh: Any = models
    timed, empty = kind == "time", contents(Picture())
    directions = "width" if timed else "both"
    box, wheel = bokeh.BoxZoomTool(dimensions=directions, name="box"), bokeh.WheelZoomTool(dimensions=directions)
    wheel.update(speed=1 / 400, zoom_on_axis=False)
    plot: Any = figure(
        name="plot",
        tools=[box, wheel, bokeh.PanTool(dimensions=directions, name="pan")],
        active_drag=box,
        active_scroll=wheel,
        toolbar_location=None,
        sizing_mode="stretch_both",
        x_range=bokeh.Range1d(0, 1),
        y_range=bokeh.Range1d(0, 1),
        extra_y_ranges={"frame": bokeh.Range1d(0, 1)},
        min_border_left=62,  # Wider than any tick label, so that the scopes line up.
        min_border_right=14,
        min_border_top=4,
        min_border_bottom=4,
        outline_line_color="#cdd4db",
        lod_threshold=None,
    )
    plot.grid.grid_line_color = _GRID
    for axis in plot.axis:
        axis.update(axis_line_color=None, minor_tick_line_color=None, major_tick_line_color="#cdd4db", major_tick_in=0)
        axis.update(major_label_text_font=_FONT, major_label_text_font_size="11px", major_label_text_color=_FAINT)
    plot.xaxis.ticker.desired_num_ticks, plot.yaxis.ticker.desired_num_ticks = (10, 4) if timed else (4, 5)
    plot.yaxis[0].formatter.update(power_limit_low=-4, power_limit_high=6)
    plot.xaxis[0].formatter.update(power_limit_low=-4, power_limit_high=9)

    def source(name: str) -> Any:
        return bokeh.ColumnDataSource({column: [] for column in empty[name]}, name=name)

    plot.patches("x", "y", source=source("bands"), fill_color="colour", fill_alpha="size", line_color=None)
    framed = {"y_range_name": "frame"}
    plot.segment("x", "bottom", "x", 1, source=source("events"), color="#8a949e", line_dash="2 3", **framed)
    label: dict[str, Any] = {
        "text_font": {"value": _FONT},
        "text_font_size": "10px",
        "text_color": _FAINT,
        "text_baseline": "top",
    }
    label |= {"background_fill_color": "white", "background_fill_alpha": 0.8}
    plot.text("x", "y", "text", source=source("labels"), x_offset=4, y_offset="offset", **label, **framed)
    plot.scatter("x", "y", source=source("dots"), size="size", fill_color="colour", fill_alpha=0.75, line_color=None)
    lines = plot.multi_line("x", "y", source=source("lines"), color="colour", line_width="size", line_join="bevel")
    tip = [("", "@name"), ("", "$snap_y{%.6g} at $snap_x{%.9g}")]
    formats = {"$snap_x": "printf", "$snap_y": "printf"}
    plot.add_tools(bokeh.HoverTool(renderers=[lines], tooltips=tip, formatters=formats, line_policy="nearest"))
    for index, dash in enumerate(("solid", "dashed") if timed else ()):
        cursor = bokeh.Span(name=f"cursor{index}", dimension="height", location=0, visible=False, editable=True)
        cursor.update(line_color=_CURSOR, line_width=1, line_dash=dash, line_alpha=0.9)
        plot.add_layout(cursor)
    return json_item(plot)

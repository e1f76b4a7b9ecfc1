"""`Regions`: the page's state as HTML for each of its parts, and the contents of each plot."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from twinloop.errors import ModelError
from twinloop.results.schematic import Schematic, plain
from twinloop.viewer.data.quantities import SLIDER_STEPS, number, unit_choices
from twinloop.viewer.data.traces import Span
from twinloop.viewer.page import layout, panes, pictures, plots
from twinloop.viewer.page.levels import draw_level
from twinloop.viewer.page.pictures import Picture
from twinloop.viewer.page.scopes import Scopes

ASSETS = Path(__file__).with_name("assets")
_MAX_OFFERED = 2000
_MAX_EVENTS_LISTED = 30
_MAX_SHARING_AN_AXIS = 4
"""More scopes than this may need scrolling."""
_STEADY_SHARE = 0.7
"""A scope keeps its range while its signals fill this much of it, so that a drag moves the curve and not the axis."""


@functools.cache
def templates(name: str) -> Any:
    """A template in the assets. It escapes every value."""
    loader, strict = jinja2.FileSystemLoader(ASSETS), jinja2.StrictUndefined
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=strict, trim_blocks=True)
    environment.filters["number"] = lambda value, digits=5: number(plain(value), digits)
    # No sorting of keys, as Bokeh defines each object before it refers to it.
    environment.policies["json.dumps_kwargs"] = {}
    environment.globals.update(
        unit_choices=unit_choices, SLIDER_STEPS=SLIDER_STEPS, HEADER=layout.HEADER, LETTER=layout.LETTER
    )
    return environment.get_template(name)


class Regions:
    """Each part is JSON text under a key, so that only those that have changed need be sent."""

    def __init__(self, scopes: Scopes, inspector: panes.Inspector) -> None:
        self._scopes, self._inspector, self._subject = scopes, inspector, scopes.subject
        self._drawings: tuple[Schematic | None, dict[str, layout.Drawing | str]] = None, {}
        self._ranges: dict[object, Span] = {}

    def pictures(self, *, whole: bool = False) -> dict[str, Picture]:
        """Each scope, by its place on the page."""
        scopes, found, ranges = self._scopes, {}, {}
        for index, names in enumerate(scopes.stack):
            picture = found[f"time{index}"] = pictures.against_time(scopes, names, whole=whole)
            key = *names, picture.y_label, scopes.zoomed
            picture.y = ranges[key] = _steady(picture.y, self._ranges.get(key, picture.y))
            picture.has_axis = index == len(scopes.stack) - 1 or len(scopes.stack) > _MAX_SHARING_AN_AXIS
            if index:
                picture.events = dict.fromkeys(picture.events, "")
        self._ranges = ranges  # type: ignore[assignment]
        if self._subject.cloud:
            found["cloud"] = pictures.scatter(scopes)
        return found | {f"pair{index}": pictures.against_signal(scopes, *xy) for index, xy in enumerate(scopes.pairs)}

    def parts(self, level: str, status: Mapping[str, Any], *, saved: bool = False) -> dict[str, str]:
        """Everything. `status` is what the header says of work and of the last action."""
        scopes, subject, macros = self._scopes, self._subject, templates("regions.html").module
        drawn, names = self.pictures(whole=saved), scopes.names
        offered = list(dict.fromkeys([*scopes.colours, *names[:_MAX_OFFERED]]))
        first, last = np.searchsorted(subject.current.event_times, np.nextafter(scopes.span, (-np.inf, np.inf)))
        listed = subject.current.events[max(first, last - _MAX_EVENTS_LISTED) : last]
        warnings = dict.fromkeys(text for layer in (subject.current, *subject.backdrop) for text in layer.warnings)
        retry = subject.kind == "scenario" and bool(names)
        html = {
            "header": macros.header(subject, status, subject.code()),
            "notices": macros.notices(subject.problem, retry, status["message"], list(warnings)),
            "tools": macros.tools(subject, scopes),
            "found": macros.found(offered, list(subject.schematic.parts)[:_MAX_OFFERED]),
            "stack": macros.stack(scopes),
            "readings": macros.readings(scopes, panes.readings(scopes)),
            "planes": macros.planes(subject, scopes, drawn, offered),
            "runs": macros.runs(subject, panes.comparison(scopes)),
            "events": macros.events(listed, last - first),
            "diagram": self.diagram(level),
            "inspector": self.blocks(self._inspector.selected),
        }
        parts = {f"html {name}": json.dumps(text) for name, text in html.items()}
        for place, picture in drawn.items():
            parts |= {f"{place} {name}": json.dumps(each) for name, each in plots.contents(picture).items()}
        return parts

    def failure(self, message: str) -> dict[str, str]:
        """The one part that says why the others could not be drawn."""
        return {"html notices": json.dumps(templates("regions.html").module.notices(message, False, "", ()))}

    def diagram(self, level: str) -> str:
        """One level of the block diagram, or where there is none, the signals to choose from."""
        schematic, macros, scopes = self._subject.schematic, templates("regions.html").module, self._scopes
        if not schematic.parts:
            return str(macros.signals(scopes.names[:200], scopes.colours))
        if self._drawings[0] is not schematic:
            self._drawings = schematic, {}
        if level not in (drawings := self._drawings[1]):
            try:
                drawings[level] = draw_level(schematic, level)
            except ModelError as error:
                drawings[level] = str(error)
        colours = {name.partition("[")[0]: colour for name, colour in reversed(scopes.colours.items())}
        return str(macros.diagram(self._subject.name, level, drawings[level], colours, self._inspector.selected))

    def blocks(self, names: list[str]) -> str:
        """The settings of some blocks."""
        parts = self._subject.schematic.parts
        blocks = [(name, parts[name], self._inspector.rows(name)) for name in names if name in parts]
        return str(templates("regions.html").module.inspector(self._subject, blocks))


def _steady(new: Span, old: Span) -> Span:
    slack = 0.04 * (new[1] - new[0])
    fits = old[0] <= new[0] + slack and new[1] - slack <= old[1]
    return old if fits and new[1] - new[0] >= _STEADY_SHARE * (old[1] - old[0]) else new

"""`Scopes`: which signals the user has plotted, in which units, and where the zoom and the cursors are."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from twinloop import units
from twinloop.errors import ModelError, suggest
from twinloop.viewer.data.quantities import USUAL_UNITS, kind_of
from twinloop.viewer.data.traces import Span, Trace
from twinloop.viewer.subjects.subject import Subject

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")
_MEASURED = "#8a949e"
MAX_SCOPES = 10
MAX_LINES = 16
MAX_PAIRS = 3
_NARROWEST = 1e-12
"""Of a span, as a share of its distance from zero."""


class Scopes:
    """It holds only names, so it outlives every rerun and reload."""

    def __init__(self, subject: Subject, wanted_units: Mapping[str, str], panels: Sequence[Sequence[str]]) -> None:
        self.subject = subject
        self.stack: list[list[str]] = []
        """The signals of each scope against time."""
        self.pairs: list[list[str]] = []
        """The x and y of each scope of one signal against another."""
        self.cloud_axes = list(subject.cloud.axes) if subject.cloud else []
        self.colours: dict[str, str] = {}
        self.units = USUAL_UNITS | dict(wanted_units)
        self.cursors: list[float] = []
        self.zoomed: Span | None = None
        self._panels: Sequence[Sequence[str]] | None = panels
        for unit, shown in wanted_units.items():
            units.conversion(unit, shown)

    @property
    def span(self) -> Span:
        """What the shared axis shows."""
        return self.zoomed or self.subject.extent

    @property
    def names(self) -> list[str]:
        """Every signal that can be plotted."""
        return list(dict.fromkeys(name for layer in self.subject.layers for name in layer.traces))

    def trace(self, name: str) -> Trace | None:
        """A signal in the foremost layer that has it."""
        return next((layer.traces[name] for layer in self.subject.layers if name in layer.traces), None)

    def unit_of(self, names: Sequence[str]) -> tuple[str, str]:
        """The unit of a scope's first signal, and that in which the scope shows it."""
        unit = next((trace.unit for trace in map(self.trace, names) if trace), "")
        return unit, units.preferred(unit, self.units)

    def cloud_units(self) -> list[tuple[str, str]]:
        """The same for each axis of the scatter."""
        found = [self.subject.cloud.columns[name].unit for name in self.cloud_axes] if self.subject.cloud else []
        return [(unit, units.preferred(unit, self.units)) for unit in found]

    def arrange(self) -> None:
        """Make the first scopes, once there are signals."""
        if self._panels is None or not any(layer.traces for layer in self.subject.layers):
            return
        panels, self._panels = self._panels, None
        for path in () if panels else self.subject.usual_signals()[:MAX_SCOPES]:
            self._add(self._elements(path))
        for names in [[name for path in panel for name in self._elements(path)] for panel in panels]:
            self._add(names, apart=True)
        self.pairs = [list(pair) for pair in self.subject.usual_pairs()][:MAX_PAIRS]

    def toggle(self, path: str, *, apart: bool = False) -> None:
        """Plot a signal or all its elements, or take them away. `apart` gives them a scope of their own."""
        names = [path] if path in self.colours else self._elements(path)
        if shown := [name for name in names if name in self.colours]:
            self.remove(shown)
        if apart or not shown:
            self._add(names, apart=apart)

    def remove(self, names: Sequence[str]) -> None:
        """Take signals out of their scopes."""
        self.stack = [kept for scope in self.stack if (kept := [name for name in scope if name not in names])]
        self.colours = {name: colour for name, colour in self.colours.items() if name not in names}

    def add_pair(self) -> None:
        """Add a scope of one signal against another: at first, the top scope's against the bottom one's."""
        if len(self.pairs) == MAX_PAIRS:
            raise ModelError(f"At most {MAX_PAIRS} scopes show one signal against another. Close one first.")
        if not (names := self.names):
            raise ModelError("There is no signal to plot.")
        self.pairs.append([self.stack[-1][0], self.stack[0][-1]] if self.stack else [names[0], names[-1]])

    def known(self, name: str) -> str:
        """A signal's name, if there is such a signal."""
        if self.trace(name) is None:
            raise ModelError(f"There is no signal {name!r:.80} to plot. {suggest(name, self.names[:2000])}")
        return name

    def choose_unit(self, unit: str, shown: str) -> None:
        """Show all that is in one unit in another."""
        units.conversion(unit, shown)
        self.units[unit] = shown

    def zoom(self, ends: Any) -> None:
        """Show a span."""
        start, stop = sorted(map(finite, ends))
        least = max(_NARROWEST * max(abs(start), abs(stop)), 1e-30)
        self.zoomed = start, start + max(finite(stop - start), least)

    def move(self, scale: float, shift: float) -> None:
        """Widen the span about a cursor in it or else its middle, and move it on by a share of its width."""
        start, stop = self.span
        centre = next((each for each in self.cursors if start < each < stop), (start + stop) / 2)
        self.zoom([centre + scale * (end - centre) + shift * (stop - start) for end in (start, stop)])

    def toggle_cursors(self) -> None:
        """Put two cursors into view, or take them away."""
        start, stop = self.span
        self.cursors = [] if self.cursors else [self.rounded(start + (stop - start) * k / 3) for k in (1, 2)]

    def place_cursor(self, time: float, which: int | None = None) -> None:
        """Move a cursor, by default the nearer one, if there are any."""
        if self.cursors:
            self.cursors[abs(self.cursors[1] - time) < abs(self.cursors[0] - time) if which is None else which] = time

    def rounded(self, time: float) -> float:
        """A time without the digits that a pointer cannot have meant."""
        return round(time, 3 - math.floor(math.log10(self.span[1] - self.span[0])))

    def _elements(self, path: str) -> list[str]:
        """The names that a path stands for. A block's name stands for its only signal."""
        if self.trace(path) is None:
            names = self.names
            inside = [name for name in names if name.rpartition(".")[0] == path]
            if found := [name for name in names if name.startswith(f"{path}[")] or inside * (len(inside) == 1):
                return found[:MAX_LINES]
        return [self.known(path)]

    def _add(self, names: Sequence[str], *, apart: bool = False) -> None:
        names = [name for name in dict.fromkeys(names) if name not in self.colours]
        if not names:
            return
        shown = self.unit_of(names)[1]
        for name in names:
            try:
                units.conversion(self.unit_of([name])[0], shown)
            except ModelError as error:
                raise ModelError(f"{name} cannot share a scope with {names[0]}: {error}.") from None
        fitting = (each for each in reversed(self.stack) if self._kind(each[0]) == self._kind(names[0]))
        scope = None if apart else next((each for each in fitting if len(each) + len(names) <= MAX_LINES), None)
        if scope is None:
            if len(self.stack) == MAX_SCOPES:
                raise ModelError(f"There is room for {MAX_SCOPES} scopes. Close one first.")
            self.stack.append(scope := [])
        for name in names:
            beside, anywhere = [self.colours[each] for each in scope], list(self.colours.values())
            rarest = min(COLOURS, key=lambda colour: (beside.count(colour), anywhere.count(colour)))
            self.colours[name] = _MEASURED if (trace := self.trace(name)) and trace.dotted else rarest
            scope.append(name)

    def _kind(self, name: str) -> object:
        trace = self.trace(name)
        return trace and (trace.group or (kind_of(trace.unit), units.is_difference(trace.unit)))


def finite(value: Any) -> float:
    """A number from the page."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
        raise ModelError(f"Expected a number, not {value!r:.40}.")
    return float(value)

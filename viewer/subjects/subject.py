"""`Subject`: what every viewed thing gives the page."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinloop.errors import ModelError, TwinloopError
from twinloop.results.schematic import Schematic, Setting
from twinloop.results.tables import Table
from twinloop.viewer.data.layers import Layer
from twinloop.viewer.data.quantities import Change
from twinloop.viewer.data.runner import CancelledError, Post, Runner
from twinloop.viewer.data.traces import Span

PIN_COLOURS = ("#7a5195", "#8c6d31", "#5b6670", "#c2185b", "#00838f", "#689f38")
_USUAL_SCOPES = 3


class Column(NamedTuple):
    """One value for each member. With `labels`, the values are indices into them."""

    values: NDArray[Any]
    unit: str = ""
    labels: Sequence[str] = ()


class Cloud(NamedTuple):
    """Members to scatter, one column against another."""

    columns: Mapping[str, Column]
    axes: tuple[str, str]
    """The columns to begin with."""
    failing: NDArray[np.bool_]


def in_words(error: BaseException) -> str:
    """An error as one message."""
    return str(error) if isinstance(error, TwinloopError) else f"{type(error).__name__}: {error}"


class Subject:
    """As it stands, a result that cannot be changed. Once started, only the page's thread touches it."""

    kind = "result"
    axis = ("time", "s")
    """What the scopes share."""
    editable: Sequence[str] = ()
    """The roles of the settings that can be changed."""

    def __init__(self, name: str, current: Layer | None = None, schematic: Schematic | None = None) -> None:
        self.name, self.current, self.schematic = name, current or Layer(name), schematic or Schematic()
        self.backdrop: list[Layer] = []
        self.pins: list[Layer] = []
        self.changes: dict[str, Change] = {}
        self.problem = ""
        """Why what is shown is not what was asked for."""
        self.summary = ""
        self.tables: Sequence[Table] = []
        self.cloud: Cloud | None = None
        self.member: int | None = None
        self.explain: Callable[[BaseException], str] = in_words
        self._pinned = 0

    def start(self, post: Post) -> None:
        """Begin any work of its own."""
        self.runner = Runner(post)

    def close(self) -> None:
        """End that work."""
        self.runner.close()

    @property
    def layers(self) -> list[Layer]:
        """All that the scopes draw, from the front to the back."""
        return [self.current, *self.pins, *self.backdrop]

    @property
    def extent(self) -> Span:
        """The span to show when the user has not zoomed."""
        spans = [layer.extent for layer in self.layers if layer.traces] or [(0.0, 1.0)]
        start, stop = min(span[0] for span in spans), max(span[1] for span in spans)
        return float(start), float(stop if stop > start else start + 1.0)

    def usual_signals(self) -> list[str]:
        """What to plot at first: each controller's setpoint, measurement and output, or else the first few signals."""
        wires, parts = self.schematic.wires, self.schematic.parts
        known = dict.fromkeys(name.partition("[")[0] for layer in self.layers for name in layer.traces)
        wanted: list[str] = []
        for name in self._controllers()[:2]:
            wanted += [wires[f"{name}.setpoint"], wires.get(f"{name}.measurement", "")]
            wanted += [f"{name}.{port}" for port in parts[name].outputs][:1]
        wired = [path for path in dict.fromkeys(wires.values()) if path in known]
        return [path for path in wanted if path in known] or list(dict.fromkeys([*wired, *known]))[:_USUAL_SCOPES]

    def usual_pairs(self) -> list[tuple[str, str]]:
        """The signals to plot against each other at first, as x and y."""
        return []

    def usual_blocks(self) -> list[str]:
        """Whose parameters to list at first."""
        return (self._controllers() or [name for name, part in self.schematic.parts.items() if part.settings])[:1]

    def value_of(self, path: str, setting: Setting) -> Any:
        """A setting as it now stands, in its own unit."""
        return self.changes[path].value if path in self.changes else self.unchanged_value(path, setting)

    def unchanged_value(self, path: str, setting: Setting) -> Any:
        """What a setting is while the user leaves it alone."""
        return setting.value

    def change(self, path: str, change: Change | None) -> None:
        """Give a setting a new value, or with None its first."""
        raise ModelError("A saved result cannot be changed. View its scenario for that.")

    def code(self) -> dict[str, str]:
        """The changes as "python" and as "options", if they can be repeated."""
        return {}

    def choose(self, member: int) -> None:
        """Look at one member of the cloud."""
        raise ModelError("There are no members to choose from here.")

    def act(self, action: str, value: Any) -> None:
        """Do something that only this kind of subject can."""
        raise ModelError(f"There is no action {action!r:.40} here.")

    def pin(self, layer: Layer | None = None) -> None:
        """Keep a layer, by default the current one, to draw behind later ones."""
        taken = {each.colour for each in self.pins}
        if not (free := [colour for colour in PIN_COLOURS if colour not in taken]):
            raise ModelError(f"At most {len(PIN_COLOURS)} runs can be overlaid. Remove one first.")
        if layer is None and not self.current.traces:
            raise ModelError("There is no run to pin yet.")
        self._pinned += 1
        name = layer.name if layer else self.current.name if self.cloud else f"pin {self._pinned}"
        self.pins.append(dataclasses.replace(layer or self.current, name=name, colour=free[0]))

    def _failed(self, error: BaseException) -> None:
        self.problem = "The run was cancelled." if isinstance(error, CancelledError) else self.explain(error)

    def _controllers(self) -> list[str]:
        return [target.rpartition(".")[0] for target in self.schematic.wires if target.endswith(".setpoint")]

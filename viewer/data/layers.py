"""`Layer`: one result among those that the scopes overlay."""

import collections
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from twinloop import blocks
from twinloop.blocks.general.scores import Score
from twinloop.fields import Array, Shape
from twinloop.results.run_data import Event, RunData
from twinloop.results.run_files import sliceable
from twinloop.results.schematic import plain
from twinloop.results.tables import columns_of
from twinloop.viewer.data.traces import Span, Trace

MAX_ELEMENTS = 256
"""Of one signal."""
MAX_EVENTS = 200_000


class Value(NamedTuple):
    """A score or a setting."""

    value: Any
    unit: str = ""


@dataclass(eq=False)
class Layer:
    """Traces by name, such as "arm.position[2]". With no `colour` of its own, each is drawn in that of its signal."""

    name: str
    traces: Mapping[str, Trace] = field(default_factory=dict)
    extent: Span = (0.0, 0.0)
    events: Sequence[Event] = ()
    scores: Mapping[str, Value] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    """Of the settings."""
    notable: Sequence[str] = ()
    """The settings to list even where no other layer differs."""
    warnings: Sequence[str] = ()
    colour: str = ""
    starts: Mapping[str, Any] = field(default_factory=dict)
    """Where states start unless the `settings` say otherwise, if that is known."""

    @functools.cached_property
    def event_times(self) -> Array:
        """When each event happened."""
        return np.array([event.time for event in self.events], float)


def elements(path: str, shape: Shape) -> dict[str, tuple[int, ...]]:
    """The index of each of a signal's first elements, by its name."""
    indices = itertools.islice(np.ndindex(*shape), MAX_ELEMENTS)
    return {f"{path}[{','.join(map(str, index))}]" if index else path: index for index in indices}


def layer_of(run: RunData, name: str, figures: Mapping[str, Any] = {}, notable: Sequence[str] = ()) -> Layer:
    """A run's layer. Its scores are the `figures`, and the final values of its score blocks."""
    setup, columns = run.setup, columns_of(run)
    traces = {
        element: Trace(
            functools.partial(sliceable, run, path), each.unit, index=index, held=each.held, end=run.duration
        )
        for path, each in columns.items()
        for element, index in elements(path, each.shape).items()
    }
    scores = {str(key): Value(plain(value)) for key, value in figures.items() if key != "realtime_factor"}
    for block, kind in setup.blocks.items():
        if is_score(kind) and (path := f"{block}.y") in run.final:
            scores[block] = Value(plain(run.final[path]), setup.units.get(path, ""))
    warnings = [*run.warnings, *([] if run.status == "complete" else [f"The run's status is: {run.status}"])]
    if crowded := len(run.events) > MAX_EVENTS:
        warnings.append(f"Its {len(run.events):,} events are not marked, as that is over {MAX_EVENTS:,}.")
    events = [] if crowded else sorted(run.events, key=lambda event: event.time)
    settings = collections.ChainMap[str, Any](setup.initial, setup.params)  # type: ignore[arg-type]
    return Layer(name, traces, (setup.start, run.duration), events, scores, settings, setup.units, notable, warnings)


@functools.cache
def is_score(kind: str) -> bool:
    """Whether the name of a class is that of a stock score."""
    found = getattr(blocks, kind, None)
    return isinstance(found, type) and issubclass(found, Score)


def differing(layers: Sequence[Layer]) -> list[str]:
    """The settings that any layer thinks notable, or in which two differ."""
    paths = dict.fromkeys(path for layer in layers for path in layer.notable)
    described = [layer.settings for layer in layers if layer.settings]
    if len(described) > 1:
        for path in dict.fromkeys(itertools.chain(*described)):
            first, *others = (each.get(path) for each in described)
            if not all(_same(first, other) for other in others):
                paths[path] = None
    return list(paths)


def _same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if all(isinstance(each, np.ndarray | float) and np.asarray(each).dtype.kind in "biuf" for each in (one, other)):
        return np.array_equal(one, other, equal_nan=True)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(plain(one) == plain(other))
